"""From inputs to the features that heads read."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from trainer.config.behaviour import NetworkSettings
from trainer.envs.spec import Sensor
from trainer.nets.encoders import image_encoder
from trainer.nets.layers import Memory, mlp
from xorg.errors import HeadlightError


class Encoders(nn.ModuleList):
    """Encodes each image, and joins the results with the other observations."""

    def __init__(self, sensors: Sequence[Sensor], settings: NetworkSettings) -> None:
        width = settings.hidden_units
        for sensor in sensors:
            if sensor.is_entities or (sensor.is_goal and settings.goal_conditioning_type != "none"):
                kind = "attention" if sensor.is_entities else "goal_conditioning_type: hyper"
                raise HeadlightError(
                    f"Sensor '{sensor.name}' needs {kind}, which is not built yet."
                )
        super().__init__(
            image_encoder(sensor, settings.vis_encode_type, width)
            if sensor.is_image
            else nn.Flatten()
            for sensor in sensors
        )
        self.outputs = sum(width if sensor.is_image else sensor.size for sensor in sensors)

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        parts = [x if x.ndim == 2 else encoder(x) for encoder, x in zip(self, inputs, strict=True)]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)


class Body(nn.Module):
    def __init__(self, sensors: Sequence[Sensor], settings: NetworkSettings) -> None:
        super().__init__()
        width = settings.hidden_units
        self.encoders = Encoders(sensors, settings)
        self.layers = mlp(self.encoders.outputs, width, settings.num_layers)
        self.memory = Memory(width, settings.memory.memory_size) if settings.memory else None
        self.memory_size = settings.memory.memory_size if settings.memory else 0
        self.outputs = self.memory.width if self.memory else width

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        """Everything before the memory."""
        return self.layers(self.encoders(inputs))

    def step(self, encoded: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step of N agents: their features and their next state."""
        if self.memory is None:
            return encoded, state
        features, state = self.memory(encoded[:, None], state)
        return features[:, 0], state

    def unroll(self, inputs: Sequence[Tensor], state: Tensor, mask: Tensor) -> Tensor:
        """Features of the N real rows of windows with `mask` [B, T] and first `state` [B, size].

        Padding is never encoded.
        """
        encoded = self(inputs)
        if self.memory is None:
            return encoded
        padded = encoded.new_zeros(*mask.shape, encoded.shape[1])
        padded[mask] = encoded
        return self.memory(padded, state)[0][mask]
