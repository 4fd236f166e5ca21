"""From inputs to the features that heads read."""

import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from headlight_trainer.config.network import NORMALIZED_ENCODERS, NetworkSettings
from headlight_trainer.envs.spec import Sensor
from headlight_trainer.models.attention import ENTITY_WIDTH, EntityAttention
from headlight_trainer.models.custom_encoder import CustomEncoder
from headlight_trainer.models.encoders import image_encoder
from headlight_trainer.models.goals import GoalLayers
from headlight_trainer.models.layers import Memory, after_dense, dense_stack
from headlight_trainer.models.normalized_encoder import normalized_encoder


def _encoder_of(sensor: Sensor, kind: str, width: int) -> nn.Module:
    if not sensor.is_image:
        return nn.Flatten()
    if kind in NORMALIZED_ENCODERS:
        return normalized_encoder(sensor, width, is_centered=kind == "centered")
    return image_encoder(sensor, kind, width)


class Encoders(nn.ModuleList):
    """Turns all sensors but the `hidden` ones into one vector of `outputs` values.

    It holds one module for each sensor and last the attention over entities, if there are any.
    With `settings.encoder`, it holds only the user's module.
    """

    def __init__(
        self, sensors: Sequence[Sensor], settings: NetworkSettings, hidden: Collection[str] = ()
    ) -> None:
        super().__init__()
        self._read_at = [at for at, sensor in enumerate(sensors) if sensor.name not in hidden]
        sensors = [sensors[at] for at in self._read_at]
        width, self._settings = settings.widths[0], settings
        self.is_custom = settings.encoder is not None
        self._goals: list[slice] = []
        if settings.encoder:
            self.append(CustomEncoder(settings.encoder, settings.encoder_kwargs, sensors, width))
            self.outputs = width
            return
        self.extend(_encoder_of(sensor, settings.vis_encode_type, width) for sensor in sensors)
        self.buffers_at = [at for at, sensor in enumerate(sensors) if sensor.is_entities]
        self._others_at = [at for at in range(len(sensors)) if at not in self.buffers_at]
        others = [sensors[at] for at in self._others_at]
        edges = [0, *itertools.accumulate(width if s.is_image else s.size for s in others)]
        self.outputs = edges[-1]
        self._goals = [
            slice(*span)
            for sensor, span in zip(others, itertools.pairwise(edges), strict=True)
            if sensor.is_goal and sensor.size and settings.goal_conditioning_type == "hyper"
        ]
        if self.buffers_at:
            sizes = [sensors[at].shape[1] for at in self.buffers_at]
            self.append(EntityAttention(sizes, self.outputs))
            self.outputs += ENTITY_WIDTH

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        modules, inputs = list(self), [inputs[at] for at in self._read_at]
        if self.is_custom:
            return modules[0](inputs)
        parts = [
            inputs[at] if inputs[at].ndim == 2 else modules[at](inputs[at])
            for at in self._others_at
        ]
        if self.buffers_at:
            own = torch.cat(parts, dim=1) if parts else None
            parts.append(modules[-1](own, [inputs[at] for at in self.buffers_at]))
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    def dense_layers(self, extra_inputs: int = 0) -> nn.Sequential:
        """New layers that take our outputs, with `extra_inputs` joined after them."""
        inputs, settings = self.outputs + extra_inputs, self._settings
        if not self._goals:
            return dense_stack(inputs, settings.widths, settings)
        layers = GoalLayers(inputs, settings, self._goals)
        return nn.Sequential(layers, *after_dense(settings.widths[-1], settings))


class SequenceLayout(NamedTuple):
    """How a minibatch's rows line up in time."""

    order: Tensor  # [B, T] the row in each cell
    wanted: Tensor  # [N] the cells whose features are needed, counted flat
    state: Tensor  # [B, size] before the first step


def unroll_memory(memory: Memory, encoded: Tensor, layout: SequenceLayout) -> tuple[Tensor, Tensor]:
    """The wanted cells' features, and the state after step T."""
    order, wanted, state = layout
    cells = encoded.index_select(0, order.flatten()).unflatten(0, order.shape)
    features, state = memory(cells, state)
    return features.flatten(0, 1).index_select(0, wanted), state


class Backbone(nn.Module):
    """Encoders, dense layers and perhaps an LSTM, which give `outputs` features."""

    def __init__(
        self, sensors: Sequence[Sensor], settings: NetworkSettings, hidden: Collection[str] = ()
    ) -> None:
        super().__init__()
        width = settings.widths[-1]
        self.encoders = Encoders(sensors, settings, hidden)
        self.layers = self.encoders.dense_layers()
        self.memory = Memory(width, settings.memory.memory_size) if settings.memory else None
        self.memory_size = settings.memory.memory_size if settings.memory else 0
        self.outputs = self.memory.width if self.memory else width

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        """Everything before the memory."""
        return self.layers(self.encoders(inputs))

    def step(self, encoded: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step of N agents: their features and their next state."""
        return (encoded, state) if self.memory is None else self.memory.step(encoded, state)

    def unroll(self, encoded: Tensor, layout: SequenceLayout | None) -> Tensor:
        """Run the memory over a minibatch's sequences, and return its steps' features."""
        if self.memory is None or layout is None:
            return encoded
        return unroll_memory(self.memory, encoded, layout)[0]
