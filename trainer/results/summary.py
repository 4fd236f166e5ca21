"""Gathers one behaviour's figures over each summary period."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from trainer.envs.steps import Aggregation, Stat, Steps

RETURN = "Environment/Cumulative Reward"
LENGTH = "Environment/Episode Length"
_RECENT_EPISODES = 100
_MOST_CURVE_POINTS = 2000
_COMBINE = {
    Aggregation.AVERAGE: fmean,
    Aggregation.HISTOGRAM: fmean,
    Aggregation.SUM: sum,
    Aggregation.MOST_RECENT: lambda values: values[-1],
}


class Period(NamedTuple):
    scalars: dict[str, float]
    histograms: dict[str, list[float]]


class Summary:
    def __init__(self, reward_strength: float = 1.0) -> None:
        self.recent_returns: deque[float] = deque(maxlen=_RECENT_EPISODES)
        self.curve: list[tuple[int, float]] = []  # step, mean return
        self.checkpoint_returns: dict[int, float] = {}
        self._reward_strength = reward_strength
        self._values: dict[str, list[float]] = defaultdict(list)
        self._aggregations = {RETURN: Aggregation.HISTOGRAM}

    @property
    def recent_return(self) -> float | None:
        return fmean(self.recent_returns) if self.recent_returns else None

    def add_episodes(self, steps: Steps) -> None:
        whole = np.isfinite(steps.episode_return)
        returns = steps.episode_return[whole].tolist()
        self.recent_returns += returns
        self._values[RETURN] += returns
        # ML-Agents counts one step fewer, and the curves should overlay.
        self._values[LENGTH] += (steps.episode_length[whole] - 1).tolist()

    def add_stats(self, stats: Iterable[Stat]) -> None:
        for stat in filter(Stat.is_finite, stats):
            self._values[stat.tag].append(stat.value)
            self._aggregations[stat.tag] = stat.aggregation

    def add(self, scalars: Mapping[str, float]) -> None:
        for tag, value in scalars.items():
            self._values[tag].append(value)

    def close_period(self, step: int) -> Period:
        period = Period({}, {})
        for tag, values in self._values.items():
            if values:
                aggregation = self._aggregations.get(tag, Aggregation.AVERAGE)
                period.scalars[tag] = _COMBINE[aggregation](values)  # type: ignore[operator]
                if aggregation == Aggregation.HISTOGRAM:
                    period.histograms[f"{tag}_hist"] = values
        self._values = defaultdict(list)
        if (mean := period.scalars.get(RETURN)) is not None:
            period.scalars["Policy/Extrinsic Reward"] = mean * self._reward_strength
            if len(self.curve) >= _MOST_CURVE_POINTS:
                del self.curve[1::2]
            self.curve.append((step, mean))
        return period

    def state_dict(self) -> dict[str, Any]:
        return {
            "recent_returns": list(self.recent_returns),
            "curve": self.curve,
            "checkpoint_returns": self.checkpoint_returns,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.recent_returns += state["recent_returns"]
        self.curve = list(state["curve"])
        self.checkpoint_returns = dict(state["checkpoint_returns"])
