"""Gymnasium's observation spaces as sensors."""

import math
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from headlight_trainer.envs.arrays import cast, is_tensor, library_of, to_numpy
from headlight_trainer.envs.cameras import MAX_LABEL
from headlight_trainer.envs.gymnasium.images import ImageConverter, looks_like_image
from headlight_trainer.envs.spec import RAW_PREFIX, Sensor
from headlight_xorg.errors import HeadlightError

Keys = tuple[str | int, ...]
# gym_settings.observations: one kind for all parts, or kinds by the parts' dotted names.
Kinds = str | Mapping[str, str]

MASK = "action_mask"  # its key in an observation or an info

_ARRAY_SPACES = (spaces.Box, spaces.MultiBinary, spaces.Discrete, spaces.MultiDiscrete)
# What users may call an observation that has no parts.
_NAMES_OF_THE_WHOLE = ("", "state", "pixels", "observation", "obs")


def parts_of(space: spaces.Space[Any], keys: Keys = ()) -> Iterator[tuple[Keys, spaces.Space[Any]]]:
    """Walk the parts of `space` that are no Dict or Tuple, each with the keys that lead to it."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield keys, space
        return
    for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        yield from parts_of(part, (*keys, key))


def name_of(keys: Keys) -> str:
    """Name a part of an observation as configs and sensors do, such as `camera.depth`."""
    return ".".join(map(str, keys))


def names_for(keys: Keys) -> Sequence[str]:
    """List the names by which a config can refer to a part, from its own to its parents'."""
    return [name_of(keys[:depth]) for depth in range(len(keys), 0, -1)] or _NAMES_OF_THE_WHOLE


def declared_kind(keys: Keys, kinds: Kinds) -> str | None:
    """Look up the kind that the user has given to a part."""
    if isinstance(kinds, str):
        return kinds
    return next((kinds[name] for name in names_for(keys) if name in kinds), None)


def guess_kind(space: spaces.Space[Any]) -> str:
    """Choose the kind of a part that the user has not declared."""
    if isinstance(space, spaces.Box) and looks_like_image(space):
        return "image"
    return "vector" if _has_fixed_size(space) else "ignore"


def holds_labels(space: spaces.Space[Any]) -> bool:
    """Tell whether the bounds of an array of bytes are too small for it to be a picture."""
    return (
        isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.high.max() <= MAX_LABEL
    )


def pick(obs: Any, keys: Keys) -> Any:
    """Take one part of an observation, or of a batched one."""
    try:
        for key in keys:
            obs = obs[key]
    except (KeyError, IndexError, TypeError):
        given = f"the keys {list(obs)}" if isinstance(obs, Mapping) else reprlib.repr(obs)
        raise HeadlightError(
            f"Observation '{name_of(keys)}' is missing from {given}. Make the observation agree "
            "with the observation_space."
        ) from None
    return obs


@dataclass(frozen=True)
class Leaf:
    """Finds one part of an observation, and converts batches of it to a sensor's layout."""

    sensor: Sensor
    keys: Keys
    space: spaces.Space[Any]
    convert: Callable[[Any], Any]  # [N, *space.shape] -> [N, *sensor.shape]

    def collect(self, observations: Sequence[Any]) -> Any:
        """This part of several single observations, as one batch."""
        values = [pick(obs, self.keys) for obs in observations] if self.keys else observations
        if len(values) == 1 and type(values[0]) is np.ndarray:
            return self._checked(values[0][None], 1)  # with no copy
        if is_tensor(values[0]):
            values = [to_numpy(value) for value in values]
        return self._checked(values, len(values))

    def of_batch(self, obs: Any, count: int) -> Any:
        """This part of a batched environment's observation. Tensors stay tensors."""
        return self._checked(pick(obs, self.keys), count)

    def numbers(self, obs: Any) -> tuple[np.ndarray, tuple[int, ...]]:
        """This part of any number of observations as [N, ...], and the axes that N stands for."""
        given, shape = pick(obs, self.keys), self.space.shape
        if shape is None:  # such as text, of which a batch is a sequence
            is_single = self.space.contains(given)
            values = self._checked([given] if is_single else given, 0)
            return values, () if is_single else (len(values),)
        values = to_numpy(given)
        leading = values.shape[: max(0, values.ndim - len(shape))]
        if values.shape[len(leading) :] != shape or values.dtype.kind not in "biuf":
            raise HeadlightError(
                f"Observation '{self.sensor.name}' has the shape {values.shape} and the type "
                f"{values.dtype}, but the policy was trained on {self.space}."
            )
        return values.reshape(-1, *shape), leading

    def _checked(self, values: Any, count: int) -> Any:
        if not isinstance(self.space, _ARRAY_SPACES):
            return np.array([spaces.flatten(self.space, value) for value in values])
        try:
            batch = values.detach() if is_tensor(values) else np.asarray(values)
        except ValueError:  # their shapes differ
            batch = np.asarray(None)
        promised = (count, *(self.space.shape or ()))
        if not (is_tensor(batch) or batch.dtype.kind in "biuf"):
            found = f"holds {reprlib.repr(values)}"
        # A discrete value often comes in an array of its own.
        elif batch.shape == promised or (batch.shape == (count, 1) and not self.space.shape):
            return batch
        else:
            is_whole = batch.shape[:1] == (count,)
            shape = (
                tuple(batch.shape[1:]) if is_whole else f"{tuple(batch.shape)} for {count} copies"
            )
            found = f"has the shape {shape}"
        raise HeadlightError(
            f"Observation '{self.sensor.name}' {found}, but its space promises numbers of the "
            f"shape {self.space.shape}. Make what reset() and step() return agree with the "
            "environment's observation_space."
        )


def make_leaf(
    keys: Keys, space: spaces.Space[Any], kind: str, resize: Sequence[int] | None, grey: bool
) -> Leaf:
    """Make the leaf that reads one part as an image, a grid, a set of entities or a vector."""
    name = name_of(keys) or {"image": "pixels", "vector": "state"}.get(kind, kind)
    if kind != "vector":
        if not (isinstance(space, spaces.Box) and len(space.shape) in (2, 3, 4)):
            raise HeadlightError(
                f"gym_settings.observations: '{name}' is {space}, and cannot be read as {kind}. "
                "That takes a Box with 2 to 4 axes."
            )
        if kind == "entities":
            shape: tuple[int, ...] = (math.prod(space.shape[:-1]), space.shape[-1])
            return Leaf(Sensor(name, shape, is_entities=True), keys, space, _reshaper(shape))
        convert = ImageConverter(space, resize, grey, keeps_values=kind == "grid")
        shape = convert(np.zeros((1, *space.shape), space.dtype)).shape[1:]
        sensor = Sensor(
            name, shape, convert.dtype, channels_first=convert.is_planar and shape[2] > 1
        )
        return Leaf(sensor, keys, space, convert)
    if not _has_fixed_size(space):
        raise no_fixed_size(space)
    sensor = Sensor(name, (spaces.flatdim(space),))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return Leaf(sensor, keys, space, _one_hot(name, space))
    return Leaf(sensor, keys, space, _reshaper(sensor.shape))


def sensor_leaves(sensors: Sequence[Sensor]) -> list[Leaf]:
    """Make a leaf for each sensor that is not empty. A name that repeats ends in its position."""
    named: dict[str, Sensor] = {}
    for position, sensor in enumerate(sensors):
        if sensor.size:
            named[f"{sensor.name}_{position}" if sensor.name in named else sensor.name] = sensor
    leaves = []
    for name, sensor in named.items():
        low, high = (0, 255) if sensor.dtype == "uint8" else (-np.inf, np.inf)
        space = spaces.Box(low, high, sensor.shape, np.dtype(sensor.dtype).type)
        convert = _as_pixels if sensor.is_image else _reshaper(sensor.shape)
        leaves.append(Leaf(sensor, (name,) if len(named) > 1 else (), space, convert))
    return leaves


def raw_leaves(space: spaces.Space[Any]) -> list[Leaf]:
    """Make a leaf for each array in an observation, which passes on its bytes unchanged."""

    def leaf(keys: Keys, part: Any) -> Leaf:
        def as_bytes(batch: Any) -> np.ndarray:
            values = np.ascontiguousarray(to_numpy(batch), part.dtype)
            return values.reshape(len(batch), -1).view(np.uint8)

        size = math.prod(part.shape) * part.dtype.itemsize
        return Leaf(Sensor(RAW_PREFIX + name_of(keys), (size,), "uint8"), keys, part, as_bytes)

    return [leaf(keys, part) for keys, part in parts_of(space) if isinstance(part, _ARRAY_SPACES)]


def no_fixed_size(space: spaces.Space[Any]) -> HeadlightError:
    """Make the error for a space that cannot become a sensor."""
    return HeadlightError(
        f"The observation space {space} has no fixed size. Wrap the environment so that it "
        "gives Box, Discrete, MultiDiscrete or MultiBinary values, or a Dict or Tuple of them."
    )


def _has_fixed_size(space: spaces.Space[Any]) -> bool:
    try:
        return space.is_np_flattenable and spaces.flatdim(space) >= 0
    except NotImplementedError:  # a space of the environment's own, such as MiniGrid's mission
        return False


def _as_pixels(batch: np.ndarray) -> np.ndarray:
    return batch.astype(np.uint8 if batch.dtype.kind in "iu" else np.float32)


def _reshaper(shape: tuple[int, ...]) -> Callable[[Any], Any]:
    return lambda batch: cast(batch.reshape(len(batch), *shape), "float32")


def _one_hot(name: str, space: Any) -> Callable[[Any], Any]:
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
    columns = np.repeat(np.arange(len(sizes)), sizes)
    choices = np.concatenate([np.arange(size) for size in sizes]) + np.ravel(space.start)[columns]

    def convert(batch: Any) -> Any:
        wanted = library_of(batch).asarray(choices, device=batch.device)
        is_chosen = batch.reshape(len(batch), len(sizes))[:, columns] == wanted
        if not is_tensor(batch) and np.count_nonzero(is_chosen) != batch.size:
            stray = batch[is_chosen.sum(axis=1) < len(sizes)][0]
            raise HeadlightError(
                f"Observation '{name}' is {stray.tolist()}, which is not in its space, {space}. "
                "Make what reset() and step() return agree with the observation_space."
            )
        return cast(is_chosen, "float32")

    return convert
