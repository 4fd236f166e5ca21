"""Gymnasium's spaces in terms of sensors and actions."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from trainer.envs.spec import Sensor
from trainer.envs.steps import Actions
from xorg.errors import HeadlightError

Reader = Callable[[Any], np.ndarray]
ActionWriter = Callable[[Actions], Any]


def sensors_of(
    space: spaces.Space[Any], name: str = "", pick: Callable[[Any], Any] = lambda obs: obs
) -> Iterator[tuple[Sensor, Reader]]:
    """Each leaf of an observation space, with the function that takes it from an observation."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, part in parts:
            yield from sensors_of(part, f"{name}.{key}".lstrip("."), _picker(pick, key))
    elif isinstance(space, spaces.Box) and _is_image(space):
        first, middle, last = space.shape
        if first < last:
            sensor = Sensor(name or "pixels", (middle, last, first), "uint8")
            yield sensor, lambda obs: np.moveaxis(pick(obs), 0, -1)
        else:
            yield Sensor(name or "pixels", space.shape, "uint8"), pick
    elif space.is_np_flattenable:
        sensor = Sensor(name or "state", (spaces.flatdim(space),))
        yield sensor, lambda obs: np.asarray(spaces.flatten(space, pick(obs)))
    else:
        raise HeadlightError(
            f"The observation space {space} has no fixed size. Wrap the environment so that it "
            "gives Box, Discrete, MultiDiscrete or MultiBinary values, or a Dict or Tuple of them."
        )


def actions_of(space: spaces.Space[Any]) -> tuple[int, tuple[int, ...], ActionWriter]:
    """Continuous size, branch sizes, and the function that makes the environment's action."""
    if isinstance(space, spaces.Discrete):
        return 0, (int(space.n),), lambda actions: int(actions.discrete[0, 0] + space.start)
    if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        is_binary = isinstance(space, spaces.MultiBinary)
        sizes = np.full(space.shape, 2) if is_binary else getattr(space, "nvec")  # noqa: B009
        start = getattr(space, "start", 0)
        return (
            0,
            tuple(sizes.ravel().tolist()),
            lambda actions: (actions.discrete.reshape(space.shape) + start).astype(space.dtype),
        )
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        return space.low.size, (), _box_writer(space)
    raise HeadlightError(
        f"The action space {space} is not supported. Wrap the environment so that it takes "
        "Discrete, MultiDiscrete, MultiBinary or floating-point Box actions."
    )


def _picker(outer: Callable[[Any], Any], key: str | int) -> Callable[[Any], Any]:
    return lambda obs: outer(obs)[key]


def _is_image(space: spaces.Box) -> bool:
    return space.dtype == np.uint8 and len(space.shape) == 3


def _box_writer(space: spaces.Box) -> ActionWriter:
    """Stretches -1..1 over the bounds; an unbounded dimension gets -3..3, clipped to its bound."""
    bounded = space.bounded_below & space.bounded_above
    low = np.where(bounded, space.low, -3.0).astype(np.float64)
    high = np.where(bounded, space.high, 3.0).astype(np.float64)

    def write(actions: Actions) -> np.ndarray:
        share = (actions.continuous.reshape(space.shape) + 1) / 2
        value = low * (1 - share) + high * share
        return np.asarray(value.clip(space.low, space.high), space.dtype)

    return write
