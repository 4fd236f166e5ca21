"""Runs the user's own encoder, which `network_settings.encoder` names."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from headlight_trainer.envs.spec import Sensor
from headlight_trainer.models.normalization import as_float
from headlight_trainer.utils.plugins import blaming, load_plugin
from headlight_xorg.errors import HeadlightError

_KEY = "network_settings.encoder"
_TRIAL_BATCHES = (1, 3)


def input_shape(sensor: Sensor) -> tuple[int, ...]:
    """The shape in which a network takes one observation: (C, H, W) for an image."""
    return (sensor.shape[2], *sensor.shape[:2]) if sensor.is_image else tuple(sensor.shape)


class CustomEncoder(nn.Module):
    """The user's module, fed by sensor name and held to its contract.

    It is in training mode only while gradients are taken, so acting, targets and exports see no
    dropout and leave batch statistics alone.
    """

    def __init__(
        self, name: str, kwargs: dict[str, Any], sensors: Sequence[Sensor], outputs: int
    ) -> None:
        super().__init__()
        self.name, self.outputs = name, outputs
        self.shapes = dict(zip(_distinct_names(sensors), map(input_shape, sensors), strict=True))
        factory = load_plugin(name, _KEY)
        with blaming(f"{_KEY}: {name}(shapes={self.shapes}, outputs={outputs}, **{kwargs})"):
            module = factory(dict(self.shapes), outputs, **copy.deepcopy(kwargs))
        if not isinstance(module, nn.Module):
            raise HeadlightError(
                f"{_KEY}: {name} made a {type(module).__name__}. Derive it from torch.nn.Module."
            )
        self.module = module
        self._kept_in_eval_mode = [part for part in module.modules() if not part.training]
        self._is_learning: bool | None = None
        # Finds mistakes before training starts, and gives lazy layers their weights.
        with torch.no_grad():
            for count in _TRIAL_BATCHES:
                self([torch.zeros(count, *shape) for shape in self.shapes.values()])

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        count = inputs[0].shape[0]
        # One row has no batch statistics, and a frozen network has nothing to learn.
        self._set_mode(
            torch.is_grad_enabled()
            and count > 1
            and any(p.requires_grad for p in self.parameters())
        )
        # Copies, since other networks read the same inputs, and `view` needs the usual layout.
        named = {
            name: as_float(x).clone(memory_format=torch.contiguous_format)
            for name, x in zip(self.shapes, inputs, strict=True)
        }
        with blaming(f"{_KEY}: {self.name}.forward, given batches of {self.shapes},"):
            encoded = self.module(named)
        if not isinstance(encoded, Tensor) or encoded.shape != (count, self.outputs):
            got = list(encoded.shape) if isinstance(encoded, Tensor) else type(encoded).__name__
            raise HeadlightError(
                f"{_KEY}: {self.name}.forward returned {got} for a batch of {count}. It must "
                f"return one tensor of shape [batch, outputs], here [{count}, {self.outputs}]."
            )
        return encoded.float()

    def _set_mode(self, is_learning: bool) -> None:
        if is_learning != self._is_learning or self.module.training != is_learning:
            self._is_learning = is_learning
            self.module.train(is_learning)
            for part in self._kept_in_eval_mode:
                part.training = False


def _distinct_names(sensors: Sequence[Sensor]) -> list[str]:
    """Unity lets sensors share a name, or have none. The second `ray` becomes `ray_2`."""
    names: list[str] = []
    for position, sensor in enumerate(sensors):
        name = first_choice = sensor.name or f"obs_{position}"
        number = 1
        while name in names:
            number += 1
            name = f"{first_choice}_{number}"
        names.append(name)
    return names
