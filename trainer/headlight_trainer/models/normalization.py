"""Turns stored observations into network inputs."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from headlight_trainer.envs.spec import Sensor

CLAMP = 5.0
_ROWS_PER_UPDATE = 256
_FEWEST_ROWS = 8  # among fewer, an outlier cannot be told from the rest
_OUTLIER_DEVIATIONS = 20.0
_LEAST_REACH = 1.0  # so that a rare flag or a value in -1..1 is never an outlier
_BATCHES_FOR_A_SHIFT = 3
_WORTH_A_WARNING = 100.0  # as a multiple of the reach


class Moments(NamedTuple):
    """The count, mean and summed squared deviation of each column of a batch, in float64."""

    rows: int
    mean: Tensor
    squares: Tensor


class Normalizer(nn.Module):
    """Standardizes each column by its running mean and variance.

    An outlier enters them as if it were 20 standard deviations away, so that one explosion in a
    simulation cannot flatten every later input. A change of scale is followed in full once it
    holds for most rows of three batches on end.
    """

    count: Tensor
    mean: Tensor
    squares: Tensor
    shift: Tensor
    scale: Tensor

    def __init__(self, size: int, name: str = "") -> None:
        super().__init__()
        self._name, self._has_warned = name, False
        self._batches_shifted: Tensor | int = 0  # on end, for each column
        # The moments are float64, since a long run adds to them billions of times.
        self.register_buffer("count", torch.ones((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("squares", torch.ones(size, dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.shift) * self.scale).clamp_(-CLAMP, CLAMP)

    def measure(self, batch: Tensor) -> Moments:
        """The moments of an [N, size] batch, with its outliers drawn in."""
        batch = self._without_outliers(batch.to(self.mean, copy=True))
        mean = batch.mean(0)
        return Moments(len(batch), mean, batch.sub_(mean).square_().sum(0))

    def update(self, moments: Moments) -> None:
        shift, before = moments.mean.to(self.mean) - self.mean, self.count.clone()
        self.count += moments.rows
        self.mean += shift * (moments.rows / self.count)
        self.squares += moments.squares.to(self.mean)
        self.squares += shift.square() * (before * moments.rows / self.count)
        self.shift.copy_(self.mean)
        self.scale.copy_((self.count / self.squares).sqrt())

    def _without_outliers(self, batch: Tensor) -> Tensor:
        is_first = self.count <= 1
        std = torch.where(is_first, 0.0, (self.squares / self.count).sqrt())
        reach = (_OUTLIER_DEVIATIONS * std).clamp_min(_LEAST_REACH)
        farthest = torch.maximum(batch.amax(0) - self.mean, self.mean - batch.amin(0))
        if not (farthest > reach).any():
            self._batches_shifted = 0
            return batch
        is_shifted = (batch - self.mean).abs_().median(0).values > reach
        self._batches_shifted = torch.where(is_shifted, self._batches_shifted + 1, 0)
        is_trusted = is_first | (self._batches_shifted >= _BATCHES_FOR_A_SHIFT)
        median = batch.median(0).values
        own_reach = _OUTLIER_DEVIATIONS * (batch - median).abs_().median(0).values
        center = torch.where(is_trusted, median, self.mean)
        reach = torch.where(is_trusted, torch.maximum(reach, own_reach), reach)
        self._warn_of(batch, (batch - center).abs_() / reach)
        return batch.clamp(center - reach, center + reach)

    def _warn_of(self, batch: Tensor, excess: Tensor) -> None:
        if not self._has_warned and excess.max() > _WORTH_A_WARNING:
            self._has_warned = True
            row, column = divmod(int(excess.argmax()), batch.shape[1])
            warnings.warn(
                f"Sensor '{self._name}' sent {batch[row, column]:.3g} at index {column}, far from "
                "its other values. Normalization limits what such values add to its moments.",
                stacklevel=1,
            )


class Preprocessor(nn.Module):
    """Normalizes vectors and lays out images, once for the actor and all of its critics.

    Without `updates_itself`, the caller pools `take_moments` over the ranks and calls `update`.
    """

    def __init__(
        self, sensors: Sequence[Sensor], normalize: bool, updates_itself: bool = True
    ) -> None:
        super().__init__()
        self._unseen: list[Sequence[np.ndarray | Tensor]] = []
        self._unseen_rows = 0
        self.updates_itself = updates_itself
        self._by_position = {
            position: Normalizer(sensor.size, sensor.name)
            for position, sensor in enumerate(sensors)
            if normalize and len(sensor.shape) == 1 and sensor.size
        }
        self.normalizers = nn.ModuleDict({str(at): each for at, each in self._by_position.items()})

    def forward(self, obs: Sequence[Tensor]) -> list[Tensor]:
        """Images become [N, C, H, W], still channels-last in memory. Bytes stay bytes."""
        inputs = [x.permute(0, 3, 1, 2) if x.ndim == 4 else x for x in obs]
        for position, normalizer in self._by_position.items():
            inputs[position] = normalizer(inputs[position])
        return inputs

    def observe(self, obs_of: Callable[[int], np.ndarray | Tensor]) -> None:
        """Take in what each sensor, by its position, has seen. The values must not change later.

        Moments are updated every few hundred rows, which is far cheaper than at every step.
        """
        if not self._by_position:
            return
        self._unseen.append(seen := list(map(obs_of, self._by_position)))
        self._unseen_rows += len(seen[0])
        if self._unseen_rows >= _ROWS_PER_UPDATE and self.updates_itself:
            self.update(self._measure())

    def take_moments(self) -> dict[int, Moments]:
        """The moments of what was observed since the last call, on the CPU."""
        if self._unseen_rows < _FEWEST_ROWS:
            return {}
        return {
            position: Moments(rows, mean.cpu(), squares.cpu())
            for position, (rows, mean, squares) in self._measure().items()
        }

    def update(self, moments: Mapping[int, Moments]) -> None:
        for position, each in moments.items():
            self._by_position[position].update(each)

    def _measure(self) -> dict[int, Moments]:
        batches = map(_joined, zip(*self._unseen, strict=True))
        self._unseen, self._unseen_rows = [], 0
        return {
            position: normalizer.measure(batch)
            for (position, normalizer), batch in zip(
                self._by_position.items(), batches, strict=True
            )
        }


def _joined(parts: Sequence[np.ndarray | Tensor]) -> Tensor:
    if all(isinstance(part, np.ndarray) for part in parts):
        return torch.from_numpy(np.concatenate(parts))
    device = next(part.device for part in parts if isinstance(part, Tensor))
    return torch.cat([torch.as_tensor(part, device=device) for part in parts])


def as_float(x: Tensor) -> Tensor:
    """Bytes as floats in 0..1, and floats as they are."""
    return x.float().mul_(1 / 255) if x.dtype == torch.uint8 else x
