"""Gymnasium's action spaces as continuous actions and discrete branches."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from headlight_trainer.envs.arrays import cast, is_tensor, library_of, to_numpy
from headlight_trainer.envs.gymnasium.observations import Keys, parts_of
from headlight_trainer.envs.steps import Actions
from headlight_xorg.errors import HeadlightError

# Where a bound is missing, -1..1 stands for this much on each side. PPO's heads divide by the same
# number, so an unbounded action is the Gaussian's own sample.
UNBOUNDED_SCALE = 3.0


class ActionCodec:
    """Converts between a policy's `Actions` and the values of an action space, which may nest.

    `limit` puts a Box's missing bound that far from zero, or twice as far from its other bound.
    """

    def __init__(self, space: spaces.Space[Any], limit: float | None = None) -> None:
        self.continuous = 0
        self.branches: tuple[int, ...] = ()
        self._space = space
        self._parts: dict[Keys, _Box | _Branches] = {}
        for keys, part in parts_of(space):
            if isinstance(part, spaces.Box):
                self._parts[keys] = _Box(part, self.continuous, limit)
                self.continuous += part.low.size
            else:
                self._parts[keys] = _Branches(part, len(self.branches))
                self.branches += _branches_of(part)
        self.is_unbounded = any(part.is_unbounded for part in self._parts.values())

    def batched(self, actions: Actions) -> Any:
        """Give the actions as a vector environment takes them. Tensors stay on their device."""
        return nested(self._space, (part.decode(actions) for part in self._parts.values()))

    def single(self, actions: Actions) -> list[Any]:
        """Give one action for each row, of the type that the space samples."""
        if whole := self._parts.get(()):
            return list(whole.decode(actions))
        rows = zip(*(part.decode(actions) for part in self._parts.values()), strict=True)
        return [nested(self._space, iter(row)) for row in rows]

    def encode(self, given: Any, rows: int) -> Actions:
        """Reverse `batched` for so many rows. Continuous actions are clipped to their bounds."""
        actions = Actions(
            np.empty((rows, self.continuous), np.float32),
            np.empty((rows, len(self.branches)), np.int64),
        )
        try:
            for keys, part in self._parts.items():
                part.encode(_table(given, keys, (rows, *part.shape)), actions)
        except ValueError as error:
            raise HeadlightError(f"The actions do not fit {self._space}: {error}.") from None
        return actions

    def read_mask(self, given: Any, rows: int) -> np.ndarray:
        """Lay out an environment's masks for so many agents as [rows, sum(branches)] bool."""
        mask = _flat_mask(self._space, given, rows)
        if mask.size != rows * sum(self.branches):
            raise HeadlightError(
                f"The action mask has {mask.size / rows:g} entries. It needs one for each of the "
                f"{sum(self.branches)} choices, with 1 for allowed."
            )
        return mask.reshape(rows, -1) != 0

    def sample_mask(self, mask: np.ndarray) -> Any:
        """Give one agent's [sum(branches)] mask in the form that `space.sample(mask=...)` takes."""
        masks = np.split(mask.astype(np.int8), np.cumsum(self.branches)[:-1])
        by_part = (
            None
            if isinstance(part, _Box)
            else (tuple(masks[part.columns]) if part.shape else masks[part.columns.start])
            for part in self._parts.values()
        )
        return nested(self._space, by_part)


class _Box:
    """Stretches -1..1 over the bounds."""

    def __init__(self, space: spaces.Box, first: int, limit: float | None) -> None:
        self.shape, self.columns = space.shape, slice(first, first + space.low.size)
        self._dtype, self._is_whole = str(space.dtype), not np.issubdtype(space.dtype, np.floating)
        # Some environments spell "unbounded" as the largest float.
        has_low, has_high = space.low.astype(float) > -1e30, space.high.astype(float) < 1e30
        low, high = np.where(has_low, space.low, 0.0), np.where(has_high, space.high, 0.0)
        reach = (limit or UNBOUNDED_SCALE) * (1 + (has_low | has_high))
        low, high = np.where(has_low, low, high - reach), np.where(has_high, high, low + reach)
        self.is_unbounded = not (limit or (has_low & has_high).all())
        bounds = (space.low, space.high) if self.is_unbounded else (low, high)
        self._constants = _Constants((high + low) / 2, (high - low) / 2, *bounds)

    def decode(self, actions: Actions) -> Any:
        values = actions.continuous[:, self.columns].reshape(-1, *self.shape)
        (middle, half, low, high), library = self._constants.beside(values), library_of(values)
        values = middle + half * values
        values = values.round() if self._is_whole else values
        values = library.minimum(library.maximum(values, low), high)
        return values.astype(self._dtype) if library is np else cast(values, self._dtype)

    def encode(self, values: np.ndarray, into: Actions) -> None:
        middle, half, low, high = self._constants.beside(values)
        scaled = (values.clip(low, high) - middle) / np.where(half, half, 1)
        into.continuous[:, self.columns] = scaled.reshape(len(values), -1)


class _Branches:
    """Takes a branch for each entry of a Discrete, MultiDiscrete or MultiBinary."""

    is_unbounded = False

    def __init__(self, space: Any, first: int) -> None:
        self._sizes, self._dtype = _branches_of(space), str(space.dtype)
        self.shape, self.columns = space.shape, slice(first, first + len(self._sizes))
        self._start = _Constants(np.asarray(getattr(space, "start", 0), np.int64))

    def decode(self, actions: Actions) -> Any:
        values = actions.discrete[:, self.columns].reshape(-1, *self.shape)
        return cast(values + self._start.beside(values)[0], self._dtype)

    def encode(self, values: np.ndarray, into: Actions) -> None:
        choices = (values - self._start.beside(values)[0]).reshape(len(values), -1)
        if (stray := (choices < 0) | (choices >= self._sizes) | (choices % 1 > 0)).any():
            raise ValueError(f"{values.ravel()[stray.argmax()]:g} is no action of its branch")
        into.discrete[:, self.columns] = choices


class _Constants:
    """Holds arrays, and uploads them once to each device that needs them."""

    def __init__(self, *arrays: np.ndarray) -> None:
        self._arrays = arrays
        self._tensors: dict[Any, Any] = {}

    def beside(self, values: Any) -> Any:
        if not is_tensor(values):
            return self._arrays
        if values.device not in self._tensors:
            self._tensors[values.device] = [values.new_tensor(each) for each in self._arrays]
        return self._tensors[values.device]


def _branches_of(space: spaces.Space[Any]) -> tuple[int, ...]:
    if isinstance(space, spaces.Discrete):
        return (int(space.n),)
    if isinstance(space, spaces.MultiDiscrete):
        return tuple(space.nvec.ravel().tolist())
    if isinstance(space, spaces.MultiBinary):
        return (2,) * spaces.flatdim(space)
    raise HeadlightError(
        f"The action space {space} is not supported. Wrap the environment so that it takes "
        "Discrete, MultiDiscrete, MultiBinary or Box actions, or a Dict or Tuple of them."
    )


def nested(space: spaces.Space[Any], values: Iterator[Any]) -> Any:
    """Arrange a value for each of `parts_of(space)` as the space nests them."""
    if isinstance(space, spaces.Dict):
        return {key: nested(part, values) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(nested(part, values) for part in space)
    return next(values)


def _table(given: Any, keys: Keys, shape: tuple[int, ...]) -> np.ndarray:
    """Take one part of the given actions as finite numbers of this shape."""
    try:
        for key in keys:
            given = given[key]
    except (LookupError, TypeError):
        raise ValueError(f"they must be a dict or a tuple that holds {key!r}") from None
    try:
        values = to_numpy(given).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"they are no array of numbers ({error})") from None
    # A wrong shape of the right size would be scrambled, so only axes of 1 may differ.
    if values.squeeze().shape != tuple(side for side in shape if side != 1):
        raise ValueError(f"their shape is {values.shape}, and must be {shape}")
    if not np.isfinite(values).all():
        raise ValueError("they hold NaN or infinity")
    return values.reshape(shape)


def _flat_mask(space: spaces.Space[Any], given: Any, rows: int) -> np.ndarray:
    """Join a mask that is one array, an array for each branch, or nested as the space is."""
    if given is None:
        return np.ones((rows, sum(ActionCodec(space).branches)), bool)
    # A list with several rows has one entry for each agent.
    is_split = isinstance(given, tuple) or (rows == 1 and isinstance(given, list))
    masks = None
    if isinstance(space, spaces.Dict | spaces.Tuple):
        named = dict(space.items() if isinstance(space, spaces.Dict) else enumerate(space))
        if is_split and len(given) == len(named) and not np.isscalar(given[0]):
            given = dict(zip(named, given, strict=True))
        if isinstance(given, Mapping):
            masks = [_flat_mask(part, given.get(key), rows) for key, part in named.items()]
    if masks is None and is_split and given and not np.isscalar(given[0]):
        masks = [_flat_mask(spaces.Space(), branch, rows) for branch in given]
    if masks is None:
        return to_numpy(given)
    return np.concatenate([mask.reshape(rows, -1) for mask in masks if mask.size], axis=1)
