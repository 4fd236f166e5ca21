"""The one mapping between Gymnasium's spaces and a behavior's sensors and actions."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces

from headlight_trainer.envs.gymnasium.actions import UNBOUNDED_SCALE, ActionCodec
from headlight_trainer.envs.gymnasium.images import join_stacks
from headlight_trainer.envs.gymnasium.observations import (
    MASK,
    Keys,
    Kinds,
    Leaf,
    declared_kind,
    guess_kind,
    holds_labels,
    make_leaf,
    name_of,
    no_fixed_size,
    parts_of,
    pick,
    sensor_leaves,
)
from headlight_trainer.envs.gymnasium.space_json import space_from_json, space_to_json
from headlight_trainer.envs.spec import BehaviorSpec, Sensor
from headlight_xorg.errors import HeadlightError

# Of the conventions, which a saved policy keeps. Since 2, a part named action_mask can be a mask.
# Since 3, so can action_masks(), labels keep their values, and no missing bound is made up.
VERSION = 3
_SAVED_OPTIONS = ("resize", "grey", "stack", "arrives_stacked", "action_limit", "version")


class Observation(NamedTuple):
    """Holds an environment's observation in the layout that a policy takes."""

    sensors: list[np.ndarray]  # each [B, *shape], of the stacked sensor if it arrived stacked
    is_batched: bool  # if not, B is 1
    action_mask: np.ndarray | None  # [B, sum(branches)] bool, if the observation holds one


class SpaceCodec:
    """Maps an observation space to sensors, and a policy's actions to an action space.

    `observation_space` is that of one frame. `arrives_stacked` says that the environment, as its
    user runs it, gives the latest `stack` of those along a leading axis. `kinds` are those that
    the user declared, and `saved_kinds` those that a policy was trained with, by part.
    """

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        *,
        kinds: Kinds | None = None,
        saved_kinds: Mapping[str, str] | None = None,
        resize: Sequence[int] | None = None,
        grey: bool = False,
        stack: int = 1,
        arrives_stacked: bool = False,
        action_limit: float | None = None,
        version: int = VERSION,
    ) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.resize, self.grey = list(resize) if resize else None, grey
        self.stack, self.arrives_stacked = stack, arrives_stacked
        self.action_limit = action_limit or (UNBOUNDED_SCALE if version < 3 else None)
        self.version = version
        self.actions = ActionCodec(action_space, self.action_limit)
        self.saved_kinds = saved_kinds or {}
        self.kinds: dict[str, str] = {}  # of every part, by name
        self.leaves: list[Leaf] = []
        self._mask_keys: Keys | None = None
        self._sensors: Sequence[Sensor] = ()  # if the spaces were made from these
        masks = []
        for keys, part in parts_of(observation_space):
            kind = self.kinds[name_of(keys)] = self._kind_of(keys, part, kinds or {})
            if kind == "mask":
                self._mask_keys = keys[: keys.index(MASK) + 1] if MASK in keys else keys
                masks.append((keys, part))
            elif kind != "ignore":
                self.leaves.append(make_leaf(keys, part, kind, resize, grey))
        # A mask that is all there is to see is observed too.
        self.leaves = self.leaves or [make_leaf(*mask, "vector", None, False) for mask in masks]
        if not (self.leaves or kinds):
            raise no_fixed_size(observation_space)
        if (resize or grey) and not any(leaf.sensor.is_image for leaf in self.leaves):
            raise HeadlightError("resize and grey need an image to work on. Add --pixels.")

    @classmethod
    def of_spec(cls, spec: BehaviorSpec) -> Self:
        return cls.from_json(spec.spaces) if spec.spaces else cls.of_sensors(spec)

    @classmethod
    def of_sensors(cls, spec: BehaviorSpec) -> Self:
        """Make the spaces in which `make_vec` shows a behavior.

        One sensor is a `Box`, and several are a `Dict` by name. Actions are a `Box`, a `Discrete`
        or a `MultiDiscrete`; hybrid ones are a `Dict` of "continuous" and "discrete".
        """
        leaves, actions = sensor_leaves(spec.sensors), dict[Any, spaces.Space[Any]]()
        if spec.continuous:
            actions["continuous"] = spaces.Box(-1, 1, (spec.continuous,), np.float32)
        if len(spec.branches) == 1:
            actions["discrete"] = spaces.Discrete(spec.branches[0])
        elif spec.branches:
            actions["discrete"] = spaces.MultiDiscrete(list(spec.branches))
        observed = _alone_or_dict({name_of(leaf.keys): leaf.space for leaf in leaves})
        codec = cls(observed, _alone_or_dict(actions), kinds="ignore", version=1)
        codec.leaves, codec._sensors = leaves, spec.sensors
        return codec

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        options = {"version": 2} | {key: data[key] for key in _SAVED_OPTIONS if key in data}
        pair = space_from_json(data["observation_space"]), space_from_json(data["action_space"])
        return cls(*pair, kinds=data["kinds"], **options)  # type: ignore[arg-type]

    def to_json(self) -> dict[str, Any]:
        return {
            "observation_space": space_to_json(self.observation_space),
            "action_space": space_to_json(self.action_space),
            "kinds": self.kinds,
            **{key: getattr(self, key) for key in _SAVED_OPTIONS},
        }

    def behavior_spec(self, name: str) -> BehaviorSpec:
        return BehaviorSpec(
            name,
            tuple(leaf.sensor for leaf in self.leaves),
            self.actions.continuous,
            self.actions.branches,
            self.stack,
            unbounded_actions=self.actions.is_unbounded,
            spaces=self.to_json(),
        )

    def observe(self, obs: Any, unread: Collection[str] = ()) -> Observation:
        """Convert one observation or a batch of them. Their shapes tell which it is.

        The sensors that `unread` names may be missing, and become zeros.
        """
        obs = self._by_name(obs) if self._sensors and len(self.leaves) > 1 else obs
        leaves = [leaf for leaf in self.leaves if leaf.sensor.name not in unread]
        parts = [leaf.numbers(obs) for leaf in leaves]
        leading = {part_leading for _, part_leading in parts}
        axes = next(iter(leading))
        is_stacked = self.arrives_stacked and axes[-1:] == (self.stack,)
        batch_axes = axes[:-1] if is_stacked else axes
        if len(leading) > 1 or len(batch_axes) > 1 or 0 in axes:
            stacked = f", or stacks of {self.stack} of them" if self.arrives_stacked else ""
            raise HeadlightError(
                f"The observation has the leading axes {' and '.join(map(str, sorted(leading)))}. "
                f"Give one of {self.observation_space}{stacked}, or a batch along one more axis."
            )
        count = batch_axes[0] if batch_axes else 1
        sensors = [
            join_stacks(leaf.convert(values), count)
            for leaf, (values, _) in zip(leaves, parts, strict=True)
        ]
        for position, sensor in enumerate(self._sensors or [leaf.sensor for leaf in self.leaves]):
            # No space shows an empty sensor of Unity's, but the policy takes it.
            if sensor.name in unread or (self._sensors and not sensor.size):
                sensors.insert(position, np.zeros((count, *sensor.shape), sensor.dtype))
        if (mask := self.mask_in(obs)) is not None:
            frames = self.stack if is_stacked else 1
            mask = self.read_mask(mask, count * frames)[frames - 1 :: frames]
        return Observation(sensors, bool(batch_axes), mask)

    def to_observation(self, obs: Sequence[np.ndarray], rows: int | slice = slice(None)) -> Any:
        """Reverse `observe` for a codec `of_sensors`: copy `rows` of each sensor's array."""
        values = [each[rows].copy() for each in obs if 0 not in each.shape[1:]]
        if len(values) == 1:
            return values[0]
        return {leaf.keys[0]: each for leaf, each in zip(self.leaves, values, strict=True)}

    def mask_in(self, obs: Any, info: Mapping[str, Any] | None = None) -> Any | None:
        """Find the action mask in an observation or its info, as the environment gives it."""
        if not self.actions.branches:
            return None
        if self._mask_keys is None:
            return info.get(MASK) if info else None
        return pick(obs, self._mask_keys)

    def read_mask(self, given: Any, rows: int) -> np.ndarray:
        """Lay out the masks of `rows` agents as [rows, sum(branches)] bool.

        A branch that allows nothing, as at the end of many games, allows everything. Otherwise
        its value would be that of a forbidden choice.
        """
        mask, branches = self.actions.read_mask(given, rows), self.actions.branches
        if len(branches) == 1:
            return mask | ~np.logical_or.reduce(mask, axis=1, keepdims=True)
        has_choice = np.logical_or.reduceat(mask, np.cumsum(branches) - branches, axis=1)
        return mask | ~has_choice.repeat(branches, axis=1)

    def _kind_of(self, keys: Keys, part: spaces.Space[Any], kinds: Kinds) -> str:
        declared, saved = declared_kind(keys, kinds), self.saved_kinds.get(name_of(keys))
        if saved in ("mask", "grid"):  # which were found out, whatever was declared
            return saved
        is_open = not (saved or (declared and not isinstance(kinds, str)))
        if is_open and MASK in keys and self.actions.branches and self.version > 1:
            return "mask"
        kind = declared or saved or guess_kind(part)
        return "grid" if kind == "image" and self.version > 2 and holds_labels(part) else kind

    def _by_name(self, obs: Any) -> Any:
        """Sensors may come as a list, and in order too if the policy knows no names for them."""
        names = [name_of(leaf.keys) for leaf in self.leaves]
        is_unnamed = all(re.fullmatch(r"obs_\d+|\w+_observation\w*", name) for name in names)
        if isinstance(obs, Mapping) and is_unnamed and obs.keys().isdisjoint(names):
            obs = list(obs.values())
        is_list = isinstance(obs, list | tuple) and len(obs) == len(names)
        return dict(zip(names, obs, strict=True)) if is_list else obs


def _alone_or_dict(parts: dict[Any, spaces.Space[Any]]) -> spaces.Space[Any]:
    return spaces.Dict(parts) if len(parts) > 1 else next(iter(parts.values()))
