"""What crosses between a worker and the trainer."""

import enum
import math
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from headlight_trainer.envs.arrays import to_numpy
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_xorg.errors import HeadlightError

_FIELDS_OF_EACH_ENTRY = (
    "worker",
    "agent",
    "reward",
    "terminated",
    "action_mask",
    "non_finite",
    "episode_start",
)
_COLUMNS_AFTER_OBS = len(_FIELDS_OF_EACH_ENTRY) + 2  # with the episodes' returns and lengths
GROUP_COLUMNS = 3


class Column(NamedTuple):
    """The row shape and dtype of an array with a row for each entry."""

    shape: tuple[int, ...]  # of one row
    dtype: str


class AgentGroups(NamedTuple):
    """Each agent's cooperating group, and that group's rewards."""

    id: np.ndarray  # [N] unique within a player; 0 for none
    reward: np.ndarray  # [N] the part of each reward that the group earned
    episode_return: np.ndarray  # [ended] the same part of each return


@dataclass(slots=True)
class Steps:
    """The N entries that one or more workers have sent for one behavior. The first `ended`
    are last observations of episodes, and the rest wait for actions. One agent can be in both
    parts, under two keys.

    The arrays may be views of shared memory, valid until the workers get their reply. An
    environment in the trainer's process that gives torch tensors has them in `obs`, on their own
    device. In training, a batch of tensors gives steps of a fixed shape, whose `agent` is a tensor
    too: see `TensorBatch`.
    """

    spec: BehaviorSpec
    behavior_id: str  # the environment's own name for these agents, such as "Striker?team=1"
    ended: int
    obs: tuple[np.ndarray, ...]  # [N, *sensor.shape]
    worker: np.ndarray  # [N] who sent each entry; sorted within each of the two parts
    agent: np.ndarray  # [N] small keys, unique among the pool's open episodes
    reward: np.ndarray  # [N] earned by each agent's previous action
    terminated: np.ndarray  # [N] a real end; an ended entry without it was truncated
    action_mask: np.ndarray  # [N, sum(branches)]
    non_finite: np.ndarray  # [N] held NaN or infinity, which is now zero
    # [N] An episode's first entry. Its key may have been that of an agent which vanished.
    episode_start: np.ndarray
    episode_return: np.ndarray  # [ended] NaN if it held NaN or infinity, or only a life ended
    episode_length: np.ndarray  # [ended] in actions
    groups: AgentGroups | None = None

    @classmethod
    def zeros(cls, spec: BehaviorSpec, n: int, ended: int = 0) -> "Steps":
        """Make N entries of zeros, for the caller to fill."""
        columns = [np.zeros((n, *shape), dtype) for shape, dtype in step_columns(spec)]
        return cls.of_columns(spec, spec.name, ended, False, columns)

    @classmethod
    def of_columns(
        cls,
        spec: BehaviorSpec,
        behavior_id: str,
        ended: int,
        in_groups: bool,
        columns: Sequence[np.ndarray],
    ) -> "Steps":
        """Steps made of N rows of each of `step_columns(spec)`. Those of groups may be left out."""
        sensors, groups = len(spec.sensors), None
        *of_entries, returns, lengths = columns[sensors : sensors + _COLUMNS_AFTER_OBS]
        if in_groups:
            group_id, group_reward, group_returns = columns[-GROUP_COLUMNS:]
            groups = AgentGroups(group_id, group_reward, group_returns[:ended])
        fields: list[Any] = [*of_entries, returns[:ended], lengths[:ended], groups]
        obs = tuple(
            column.transpose(0, 2, 3, 1) if sensor.channels_first else column
            for sensor, column in zip(spec.sensors, columns, strict=False)
        )
        return cls(spec, behavior_id, ended, obs, *fields)

    def by_worker(self) -> list["Steps"]:
        """Each worker's entries by themselves."""
        workers = np.unique(self.worker)
        if len(workers) == 1:
            return [self]
        return [self._select(np.flatnonzero(self.worker == worker)) for worker in workers]

    def _select(self, entries: np.ndarray) -> "Steps":
        endings, groups = entries[entries < self.ended], self.groups
        if groups:
            groups = AgentGroups(
                groups.id[entries], groups.reward[entries], groups.episode_return[endings]
            )
        return replace(
            self,
            ended=len(endings),
            obs=tuple(values[entries] for values in self.obs),
            episode_return=self.episode_return[endings],
            episode_length=self.episode_length[endings],
            groups=groups,
            **{name: getattr(self, name)[entries] for name in _FIELDS_OF_EACH_ENTRY},
        )

    @property
    def team(self) -> int:
        number = self.behavior_id.rpartition("?team=")[2]
        return int(number) if number.removeprefix("-").isdecimal() else 0

    def group_keys(self) -> np.ndarray:
        """[N] equal for mates, and unique in the pool. An agent in no group is one by itself."""
        alone = -1 - self.agent
        if self.groups is None:
            return alone
        return np.where(self.groups.id > 0, self.groups.id << 16 | self.worker, alone)

    @property
    def deciding(self) -> int:
        return len(self.agent) - self.ended


def step_columns(spec: BehaviorSpec) -> list[Column]:
    """List the arrays of a behavior's `Steps`, in the order of its fields."""
    integer, single, double, flag = (
        Column((), dtype) for dtype in ("int64", "float32", "float64", "bool")
    )
    obs = [
        Column((s.shape[2], *s.shape[:2]) if s.channels_first else s.shape, s.dtype)
        for s in spec.sensors
    ]
    action_mask, groups = Column((sum(spec.branches),), "bool"), [integer, single, double]
    return [*obs, integer, integer, single, flag, action_mask, flag, flag, double, integer, *groups]


class Actions(NamedTuple):
    """The actions of the agents that wait in one `Steps`, in the same order."""

    continuous: np.ndarray  # [deciding, continuous] in -1..1, unless they are unbounded
    discrete: np.ndarray  # [deciding, branches]


class EnvCommand(NamedTuple):
    """New environment parameters, and whether to reset."""

    parameters: Mapping[str, Mapping[str, Any]]  # samplers, as in the config
    reset: bool = False
    seed: int | None = None  # in an evaluation: copy i plays one game, with the seed `seed + i`


def random_actions(steps: Steps, random: np.random.Generator) -> Actions:
    """Draw uniformly among the allowed actions of each agent that waits."""
    return draw_actions(steps.spec, to_numpy(steps.action_mask[steps.ended :]), random)


def draw_actions(spec: BehaviorSpec, mask: np.ndarray, random: np.random.Generator) -> Actions:
    """Draw uniformly among the allowed actions of each row of `mask`, [agents, choices]."""
    scores = np.split(random.random(mask.shape) + mask, np.cumsum(spec.branches), axis=1)
    discrete = np.array([branch.argmax(axis=1) for branch in scores[:-1]], np.int64)
    continuous = random.uniform(-1, 1, (len(mask), spec.continuous)).astype(np.float32)
    return Actions(continuous, discrete.reshape(len(spec.branches), len(mask)).T)


class Aggregation(enum.IntEnum):
    """How values are combined over a summary period, numbered as Unity numbers them."""

    AVERAGE = 0
    MOST_RECENT = 1
    SUM = 2
    HISTOGRAM = 3


# In an evaluation, a Python environment sends stats with these tags. Their value is a game's seed.
EPISODE_STARTED, GAME_OVER = "headlight/episode started", "headlight/game over"


class Stat(NamedTuple):
    """A number that the environment wants logged."""

    tag: str
    value: float
    aggregation: Aggregation
    samples: int = 1  # `value` is the mean of this many
    agent: int | None = None  # in an evaluation: the key of the episode that it describes

    def is_finite(self) -> bool:
        return math.isfinite(self.value)


class EnvironmentLost(Exception):
    """The environment crashed or quit. A new one may do better."""


class Failure(NamedTuple):
    """The reason why a worker's environment has stopped."""

    reason: str
    restart_may_help: bool

    @classmethod
    def silence(cls, seconds: float, has_delivered: bool) -> "Failure":
        what = "stopped answering for" if has_delivered else "did not connect within"
        return cls(f"It {what} {seconds:g} s. If it is only slow, raise --timeout-wait.", True)

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        if isinstance(error, HeadlightError | EnvironmentLost):
            return cls(str(error), isinstance(error, EnvironmentLost))
        # The environment's own traceback, without the frames of ours that lead to it.
        trace = error.__traceback__
        while trace and trace.tb_next and _is_ours(trace.tb_frame):
            trace = trace.tb_next
        lines = traceback.format_exception(type(error), error, trace)
        return cls(f"It raised:\n{''.join(lines).rstrip()}", restart_may_help=True)


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__package__")).startswith("headlight_trainer.")
