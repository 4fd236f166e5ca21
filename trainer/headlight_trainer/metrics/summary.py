"""Gathers one behavior's metrics over each summary period."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any, NamedTuple

from headlight_trainer.envs.steps import Aggregation, Stat
from headlight_trainer.metrics import tags
from headlight_trainer.metrics.curves import Curve, thinned
from headlight_trainer.metrics.episode_stats import EpisodeStats

_RECENT_EPISODES = 100
_MAX_CURVE_POINTS = 2000
_BIN_GROWTH = 1.001  # about 100 bins span the last tenth of a run
_COMBINE: dict[Aggregation, Any] = {Aggregation.SUM: sum, Aggregation.MOST_RECENT: list.pop}


class Period(NamedTuple):
    """The metrics of one summary period, by tag."""

    scalars: dict[str, float]
    histograms: dict[str, list[float]]


class Summary:
    """Gathers a behavior's metrics over each summary period, and keeps its learning curve.

    Wherever a run shows its "return", that is the mean total reward, own and group's, of the
    episodes that ended in one period.
    """

    def __init__(self, reward_strength: float | None = 1.0) -> None:
        """`reward_strength` is the extrinsic signal's, if there is one."""
        self.lesson_numbers: Mapping[str, int] = {}
        self.recent_returns: deque[float] = deque(maxlen=_RECENT_EPISODES)  # of single episodes
        self.curve: Curve = []
        self.checkpoint_returns: dict[int, float] = {}
        self._reward_strength = reward_strength
        self._step = 0
        self._last_tenth: deque[list[float]] = deque()  # bins of first step, episodes, total
        self._own_tags = set(tags.RESERVED)
        self._aggregations: dict[str, Aggregation] = {}
        self.discard_period()

    @property
    def recent_return(self) -> float | None:
        """The return of the latest period in which an episode ended, or of the first so far."""
        if self.curve:
            return self.curve[-1][1]
        return self._total / len(self._returns) if self._returns else None

    def add_episodes(self, episodes: EpisodeStats) -> None:
        self._step += episodes.steps
        if episodes.totals:
            total, bins = sum(episodes.totals), self._last_tenth
            self._total += total
            self.recent_returns += episodes.totals
            self._returns += episodes.returns
            self._group_returns += episodes.group_returns
            self._values[tags.LENGTH] += episodes.lengths
            if not bins or self._step > _BIN_GROWTH * bins[-1][0]:
                bins.append([self._step, 0, 0.0])
            bins[-1][1] += len(episodes.totals)
            bins[-1][2] += total
        if episodes.stats:
            self.add_stats(episodes.stats)

    def add_stats(self, stats: Iterable[Stat]) -> None:
        """Add what the environment reports, under names of its own choosing."""
        for stat in filter(Stat.is_finite, stats):
            self._stats[stat.tag] += [stat.value] * stat.samples
            self._aggregations[stat.tag] = stat.aggregation

    def add(self, scalars: Mapping[str, float]) -> None:
        """Add the trainer's own values. A period gives the mean of each tag."""
        for tag, value in scalars.items():
            self._values[tag].append(value)

    def close_period(self, step: int) -> Period:
        """Return the metrics since the last call, and add their return to the curve at `step`."""
        period = Period({tag: fmean(each) for tag, each in self._values.items() if each}, {})
        scalars = period.scalars
        for name, number in self.lesson_numbers.items():
            scalars[tags.LESSON + name] = number
        for tag in tags.LEARNED_REWARDS:  # given per step, and shown per episode as in ML-Agents
            if (per_step := scalars.pop(tag, None)) is not None and tags.LENGTH in scalars:
                scalars[tag] = per_step * (scalars[tags.LENGTH] + 1)
        if self._returns:
            self._close_returns(period, step)
        self._own_tags.update(scalars)
        for name, values in self._stats.items():
            tag, aggregation = tags.beside(name, self._own_tags), self._aggregations[name]
            if values:
                scalars[tag] = _COMBINE.get(aggregation, fmean)(values)
            if values and aggregation == Aggregation.HISTOGRAM:
                period.histograms[f"{tag}_hist"] = values
        self.discard_period()
        return period

    def discard_period(self) -> None:
        self._values: dict[str, list[float]] = defaultdict(list)
        self._stats: dict[str, list[float]] = defaultdict(list)
        self._returns: list[float] = []
        self._group_returns: list[float] = []
        self._total = 0.0

    def state_dict(self) -> dict[str, Any]:
        return {
            "recent_returns": list(self.recent_returns),
            "curve": self.curve,
            "checkpoint_returns": self.checkpoint_returns,
            "last_tenth": (self._step, list(self._last_tenth)),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.recent_returns = deque(state["recent_returns"], _RECENT_EPISODES)
        self.curve = list(state["curve"])
        self.checkpoint_returns = dict(state["checkpoint_returns"])
        self._step, bins = state.get("last_tenth", (self.curve[-1][0] if self.curve else 0, []))
        self._last_tenth = deque(map(list, bins))

    def _close_returns(self, period: Period, step: int) -> None:
        episodes, bins = len(self._returns), self._last_tenth
        for tag, values in ((tags.RETURN, self._returns), (tags.GROUP_RETURN, self._group_returns)):
            if values:  # an agent with no group counts as 0, so that the two means add up
                period.scalars[tag] = sum(values) / episodes
                period.histograms[f"{tag}_hist"] = values
        while len(bins) > 1 and bins[0][0] <= 0.9 * self._step:
            bins.popleft()
        period.scalars[tags.LAST_TENTH] = sum(b[2] for b in bins) / sum(b[1] for b in bins)
        mean = self._total / episodes
        if self._reward_strength is not None:
            period.scalars[tags.EXTRINSIC_REWARD] = mean * self._reward_strength
        if len(self.curve) >= _MAX_CURVE_POINTS:
            self.curve = thinned(self.curve, _MAX_CURVE_POINTS // 2)
        self.curve.append((step, mean))
