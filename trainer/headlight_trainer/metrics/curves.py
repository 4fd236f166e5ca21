"""The arithmetic of drawing curves: fewer points, a mean over seeds, and axes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Curve = list[tuple[int, float]]  # step and value, in order of step

_SUFFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))


def thinned(curve: Curve, max_points: int) -> Curve:
    """Return at most `max_points` points: both ends, and means over equal spans of steps."""
    if len(curve) <= max_points:
        return curve
    steps, values = np.array(curve[1:-1]).T
    edges = np.linspace(steps[0], steps[-1], max_points - 2, endpoint=False)
    starts = np.unique(np.searchsorted(steps, edges))
    # A point weighs as many steps as it stands for, since it may be a mean from an earlier call.
    weights = np.maximum(np.diff(steps, prepend=curve[0][0]), 1e-9)
    totals = np.add.reduceat(weights, starts)
    steps, values = (np.add.reduceat(each * weights, starts) / totals for each in (steps, values))
    return [curve[0], *zip(map(round, steps.tolist()), values.tolist(), strict=True), curve[-1]]


class Band(NamedTuple):
    """The mean of several curves and their standard deviation, each of shape [points]."""

    steps: np.ndarray
    mean: np.ndarray
    std: np.ndarray


def band_of(curves: Sequence[Curve], max_points: int) -> Band:
    """Average curves that may be logged at different steps.

    A curve that starts or ends within about one of its periods of the others is held level up to
    them. One that was cut short counts as far as it reaches.
    """
    columns = [np.array(thinned(curve, max_points)).T for curve in curves]
    steps = np.unique(np.concatenate([own_steps for own_steps, _ in columns]))
    if len(steps) > max_points:
        steps = steps[np.linspace(0, len(steps) - 1, max_points).round().astype(int)]
    values = np.array([np.interp(steps, x, y) for x, y in columns])
    for row, (x, _) in zip(values, columns, strict=True):
        slack = max(np.diff(x).max(initial=0), 0.05 * steps[-1])
        row[(steps < x[0] - slack) | (steps > x[-1] + slack)] = np.nan
    mean, counts = np.nanmean(values, axis=0), np.isfinite(values).sum(axis=0)
    variance = np.nansum((values - mean) ** 2, axis=0) / np.maximum(counts - 1, 1)
    return Band(steps, mean, np.sqrt(variance))


class Axis:
    """A range of values, with labels at no more than `max_ticks` round numbers inside it."""

    def __init__(self, low: float, high: float, max_ticks: int, margin: float = 0.0) -> None:
        size = max(abs(low), abs(high))
        # A constant curve runs through the middle.
        pad = (high - low) * margin if high - low > 1e-6 * size else 0.1 * size or 1.0
        self.low, self.high = low - pad, high + pad
        min_gap = (self.high - self.low) / (max_ticks - 0.5)
        decade = 10.0 ** math.floor(math.log10(min_gap))
        gap = next(decade * factor for factor in (1, 2, 2.5, 5, 10) if decade * factor >= min_gap)
        multiples = range(math.ceil(self.low / gap), math.floor(self.high / gap) + 1)
        self.ticks = {multiple * gap: _label(multiple * gap) for multiple in multiples}

    def position(self, values: Any) -> Any:
        """From 0 at the low end to 1 at the high one."""
        return (values - self.low) / (self.high - self.low)


def _label(number: float) -> str:
    for size, suffix in _SUFFIXES:
        if size <= abs(number) < 1000 * size:
            return f"{number / size:g}{suffix}"
    return f"{number:g}"
