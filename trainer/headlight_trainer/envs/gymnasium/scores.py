"""The figures of whole games, where the episodes that are learned from are not those."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from headlight_trainer.envs.gymnasium.infos import Numbers
from headlight_trainer.envs.steps import Aggregation, Stat, Steps

_MAX_TAGS = 200


class Endings(NamedTuple):
    """Describes the episodes that end in one message, each array being [ended]."""

    agents: Sequence[Hashable] | np.ndarray
    terminated: Sequence[bool] | np.ndarray
    numbers: Numbers
    goes_on: np.ndarray | None = None  # only a life was lost, and the game is not over


class Scorekeeper:
    """Reports each whole game's true score and length, and the numbers in its last `info`.

    `info["episode"]` counts before a sum of rewards. An environment that gives it at all is taken
    to give it whenever a game is over, so its other terminations are lost lives.
    """

    def __init__(self, tag_prefix: str, reports_episodes: bool) -> None:
        self.reports_episodes = reports_episodes
        self.unscaled_returns: np.ndarray | None = None  # [copies] of `total_unscaled_rewards`
        self._tag_prefix = tag_prefix
        self._tags: set[str] = set()
        self._earlier_lives: dict[Hashable, tuple[float, int]] = {}

    def forget_games(self) -> None:
        self._earlier_lives.clear()
        if self.unscaled_returns is not None:
            self.unscaled_returns.fill(0)

    def forget_game(self, agent: Hashable) -> None:
        self._earlier_lives.pop(agent, None)

    def score(self, steps: Steps, endings: Endings) -> tuple[Numbers, np.ndarray]:
        """Correct the episode totals of `steps`. Where a game goes on, the return becomes NaN.

        Returns the endings' other numbers, and [ended] whether each game is over.
        """
        numbers = dict(endings.numbers)
        returns, lengths = numbers.pop("episode/r", None), numbers.pop("episode/l", None)
        numbers.pop("episode/t", None)
        is_reported = np.zeros(steps.ended, bool) if returns is None else ~np.isnan(returns)
        self.reports_episodes |= bool(is_reported.any())
        goes_on = np.zeros(steps.ended, bool) if endings.goes_on is None else endings.goes_on
        if self.reports_episodes:
            goes_on = (goes_on | steps.terminated[: steps.ended]) & ~is_reported

        if self._earlier_lives or goes_on.any():
            self._join_lives(steps, endings.agents, goes_on)
        if returns is not None:
            is_reported &= ~np.isnan(steps.episode_return)
            steps.episode_return[is_reported] = returns[is_reported]
            if lengths is not None:
                is_reported &= np.isfinite(lengths)
                steps.episode_length[is_reported] = lengths[is_reported]
        if self.unscaled_returns is not None:
            copies, is_shown = np.asarray(endings.agents), ~np.isnan(steps.episode_return)
            steps.episode_return[is_shown] = self.unscaled_returns[copies[is_shown]]
            self.unscaled_returns[copies[~goes_on]] = 0
        return numbers, ~goes_on

    def _join_lives(
        self, steps: Steps, agents: Sequence[Hashable] | np.ndarray, goes_on: np.ndarray
    ) -> None:
        for ending, agent in enumerate(agents):
            score, length = self._earlier_lives.pop(agent, (0.0, 0))
            steps.episode_return[ending] += score
            steps.episode_length[ending] += length
            if goes_on[ending]:
                totals = steps.episode_return[ending], steps.episode_length[ending]
                self._earlier_lives[agent] = totals
        steps.episode_return[goes_on] = np.nan

    def stats(self, numbers: Numbers, is_over: np.ndarray, keys: np.ndarray | None) -> list[Stat]:
        """Each number's mean over the games that are over, or with their `keys`, each one's own."""
        stats = []
        for name, values in numbers.items():
            if len(self._tags) < _MAX_TAGS:
                self._tags.add(name)
            tag, given = self._tag_prefix + name, np.flatnonzero(is_over & np.isfinite(values))
            if name not in self._tags or not len(given):
                continue
            if keys is None:
                stats.append(
                    Stat(tag, float(values[given].mean()), Aggregation.AVERAGE, len(given))
                )
            else:
                pairs = zip(values[given].tolist(), keys[given].tolist(), strict=True)
                stats += [Stat(tag, value, Aggregation.AVERAGE, agent=key) for value, key in pairs]
        return stats
