"""The numbers in `info` at the ends of episodes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from headlight_trainer.envs.arrays import is_tensor, to_numpy

# By a name such as "episode/r": [endings] float64, with NaN where an ending lacks it.
Numbers = dict[str, np.ndarray]

_NOT_FIGURES = frozenset(
    {"final_obs", "final_observation", "final_info", "TimeLimit.truncated", "env_id", "players"}
)
_NOT_FIGURES_IN_ATARI = _NOT_FIGURES | {"lives", "frame_number", "episode_frame_number"}


def numbers_of_each(infos: Sequence[Mapping[str, Any]]) -> Numbers:
    """Collect the single numbers, however nested, in one info for each ending."""
    numbers: Numbers = {}
    for ending, info in enumerate(infos):
        for name, values, _ in arrays_in(info):
            if math.prod(values.shape) == 1:
                numbers.setdefault(name, np.full(len(infos), np.nan))[ending] = values.item()
    return numbers


def numbers_of_batch(info: Mapping[str, Any], copies: int, ended: np.ndarray) -> Numbers:
    """Collect the numbers of the `ended` copies in a vector environment's info."""
    numbers: Numbers = {}
    for name, values, is_given in arrays_in(info):
        if values.shape in ((copies,), (copies, 1)):
            numbers[name] = to_numpy(values).reshape(copies)[ended].astype(np.float64)
            if is_given is not None:
                numbers[name][~to_numpy(is_given)[ended]] = np.nan
        elif values.ndim == 0:  # one for the whole batch, as Isaac Lab logs
            numbers[name] = np.full(len(ended), float(values))
    return numbers


def arrays_in(info: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yield each array or tensor with its name, and the mask that Gymnasium puts beside it."""
    skipped = _NOT_FIGURES_IN_ATARI if "episode_frame_number" in info else _NOT_FIGURES
    for key, value in info.items():
        if key in skipped or str(key).startswith("_"):
            continue
        is_given = info.get(f"_{key}")
        if isinstance(value, Mapping):
            for name, values, is_own in arrays_in(value, f"{prefix}{key}/"):
                yield name, values, is_given if is_own is None else is_own
        elif isinstance(value, int | float | np.generic | np.ndarray):
            if (values := _unboxed(np.asarray(value))).dtype.kind in "biuf":
                yield f"{prefix}{key}", values, is_given
        elif is_tensor(value) and value.ndim < 2:
            yield f"{prefix}{key}", value.detach(), is_given


def _unboxed(values: np.ndarray) -> np.ndarray:
    """Gymnasium batches numpy's own booleans as objects, with None for the other copies."""
    if values.dtype == object and set(map(type, values.flat)) <= {np.bool_, type(None)}:
        return values.astype(np.float64)
    return values
