"""Counts of steps and episodes. Ranks exchange these, so that all have the same totals."""

from dataclasses import dataclass, field

import numpy as np

from headlight_trainer.envs.steps import Stat, Steps


@dataclass(slots=True)
class EpisodeStats:
    """Counts a behavior's steps, and lists the episodes that they complete."""

    steps: int = 0
    returns: list[float] = field(default_factory=list)  # of whole episodes, less the group's part
    group_returns: list[float] = field(default_factory=list)  # empty where there are no groups
    lengths: list[int] = field(default_factory=list)  # as they are shown
    stats: list[Stat] = field(default_factory=list)
    totals: list[float] = field(default_factory=list)  # own and group's together

    def add(self, steps: Steps) -> None:
        self.steps += steps.deciding
        if not steps.ended:
            return
        whole = np.isfinite(steps.episode_return)
        returns = steps.episode_return[whole]
        self.totals += returns.tolist()
        lengths = steps.episode_length[whole]
        # ML-Agents counts one step fewer, and the curves should overlay.
        self.lengths += (lengths - 1 if steps.spec.is_from_unity else lengths).tolist()
        if steps.groups:
            self.group_returns += (shared := steps.groups.episode_return[whole]).tolist()
            returns = returns - shared
        self.returns += returns.tolist()
