"""Turns stored observations into network inputs."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from headlight_trainer.envs.spec import Sensor

CLAMP = 5.0
_MEDIAN_ROWS = 256  # about so many of a batch's rows are sorted for its medians
_OUTLIER_DEVIATIONS = 20.0
_MIN_REACH = 1.0  # so that a rare flag or a value in -1..1 is never an outlier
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
    holds for most rows of three batches in a row.
    """

    count: Tensor
    mean: Tensor
    squares: Tensor
    shift: Tensor
    scale: Tensor
    shifted_batches: Tensor
    worst: Tensor

    def __init__(self, size: int, name: str = "") -> None:
        super().__init__()
        self._name, self._has_warned = name, False
        # The moments are float64, since a long run adds to them billions of times.
        self.register_buffer("count", torch.ones((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("squares", torch.ones(size, dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))
        self.register_buffer("shifted_batches", torch.zeros(size), persistent=False)
        self.register_buffer("worst", torch.zeros(size), persistent=False)  # outliers' sizes

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.shift) * self.scale).clamp_(-CLAMP, CLAMP)

    def measure(self, batch: Tensor) -> Moments:
        """Return the moments of an [N, size] batch, with its outliers clipped."""
        batch = self._without_outliers(batch.to(self.mean))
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

    def warn_of_outliers(self) -> None:
        """Name the worst outlier so far, once. This reads from the device."""
        if not self._has_warned and (size := float(self.worst.max())):
            self._has_warned = True
            warnings.warn(
                f"Sensor '{self._name}' sent a value of size {size:.3g} at index "
                f"{int(self.worst.argmax())}, far from its other values. Normalization limits "
                "what such values add to its moments.",
                stacklevel=1,
            )

    def _without_outliers(self, batch: Tensor) -> Tensor:
        is_first = self.count <= 1
        std = torch.where(is_first, 0.0, (self.squares / self.count).sqrt())
        reach = (_OUTLIER_DEVIATIONS * std).clamp_min(_MIN_REACH)
        sample = batch[:: max(1, len(batch) // _MEDIAN_ROWS)]
        is_shifted = 2 * ((sample - self.mean).abs_() > reach).sum(0) > len(sample)
        self.shifted_batches.add_(1).mul_(is_shifted)
        is_trusted = is_first | (self.shifted_batches >= _BATCHES_FOR_A_SHIFT)
        median = sample.median(0).values
        own_reach = _OUTLIER_DEVIATIONS * (sample - median).abs_().median(0).values
        center = torch.where(is_trusted, median, self.mean)
        reach = torch.where(is_trusted, torch.maximum(reach, own_reach), reach)
        farthest = torch.maximum(batch.amax(0) - center, center - batch.amin(0))
        self.worst.clamp_min_((farthest * (farthest > _WORTH_A_WARNING * reach)).float())
        return batch.clamp(center - reach, center + reach)


class Preprocessor(nn.Module):
    """Normalizes vectors and lays out images, once for the actor and all of its critics."""

    def __init__(self, sensors: Sequence[Sensor], normalize: bool) -> None:
        super().__init__()
        self.by_position = {
            position: Normalizer(sensor.size, sensor.name)
            for position, sensor in enumerate(sensors)
            if normalize and len(sensor.shape) == 1 and sensor.size
        }
        self.normalizers = nn.ModuleDict({str(at): each for at, each in self.by_position.items()})

    def forward(self, obs: Sequence[Tensor]) -> list[Tensor]:
        """Images become [N, C, H, W], still channels-last in memory. Bytes stay bytes."""
        inputs = [x.permute(0, 3, 1, 2) if x.ndim == 4 else x for x in obs]
        for position, normalizer in self.by_position.items():
            inputs[position] = normalizer(inputs[position])
        return inputs


def as_float(x: Tensor) -> Tensor:
    """Return bytes as floats in 0..1, and floats as they are."""
    return x.float().mul_(1 / 255) if x.dtype == torch.uint8 else x
