"""The numbers that losses log, which add up on the device until they are reported."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from headlight_trainer.compute import transfer
from headlight_trainer.compute.transfer import Tensors


class LoggedMeans:
    """Running means, by tag."""

    def __init__(self, device: torch.device) -> None:
        self._one = torch.ones((), device=device)
        self._totals: dict[tuple[str, ...], Tensor] = {}  # a count, and then a sum for each tag

    def add(self, scalars: Tensors) -> None:
        if (tags := tuple(scalars)) not in self._totals:
            self._totals[tags] = self._one.new_zeros(1 + len(tags))
        self._totals[tags].add_(torch.stack([self._one, *scalars.values()]))

    def tensors(self) -> list[Tensor]:
        return list(self._totals.values())

    def take(self) -> dict[str, float]:
        """Read the means since the last call, in one download."""
        totals = {str(at): each for at, each in enumerate(self._totals.values())}
        read = transfer.download(totals, self._one.device).read().values()
        counts, sums = dict[str, float](), dict[str, float]()
        for tags, (count, *values) in zip(self._totals, (x.tolist() for x in read), strict=True):
            for tag, value in zip(tags, values, strict=True) if count else ():
                counts[tag], sums[tag] = counts.get(tag, 0) + count, sums.get(tag, 0) + value
        for total in self._totals.values():
            total.zero_()
        return {tag: sums[tag] / count for tag, count in counts.items()}


def as_scalars(values: Mapping[str, Any], device: torch.device) -> Tensors:
    """Return the mean of each tensor or number as a float32 scalar on the device."""
    scalars = {}
    for tag, value in values.items():
        if not isinstance(value, Tensor):
            value = torch.full((), float(value), device=device)
        value = value.detach().to(device, torch.float32)
        scalars[tag] = value.mean() if value.ndim else value
    return scalars
