"""Keeps an exploded reward out of what is learned, and a rare one out of the statistics."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from headlight_trainer.envs.arrays import beside, cast, library_of, to_numpy
from headlight_trainer.envs.steps import Steps

# Both are multiples of the largest usual reward, or of 1.
_RARE, _EXPLODED = 100.0, 1e6
_TIMES_UNTIL_USUAL = 4
_SAVED = ("largest", "rare_count", "smallest_rare")
_MAX_USUAL = 2.0**50  # float32 cannot hold the squares of much larger returns


class RewardLimit:
    """Tracks the size of a behavior's largest usual reward.

    A reward of over 100 times that counts in full, but enters the reward scale at the usual size,
    so that it cannot flatten all others. One of over a million times that is taken for an explosion
    in the simulation, and is learned from at the usual size too. A size that keeps coming is usual.
    """

    def __init__(self, behavior: str, warn: Callable[[str], None]) -> None:
        self._behavior = behavior
        self._warn = warn
        # The largest usual size, the count and the smallest of rare ones, the largest that was cut.
        self._state: Any = np.array([0, 0, _MAX_USUAL, 0], np.float32)
        self._has_warned = False

    def apply(self, steps: Steps) -> tuple[Steps, Any]:
        """Return the steps to learn from, and their rewards as statistics should see them."""
        reward, xp = steps.reward, library_of(steps.reward)
        size = abs(reward)
        peak = size.max()
        if xp is np and peak <= self._state[0]:
            return steps, reward
        usual, count, smallest, worst = beside(self._state, reward)
        is_rare = peak > _RARE * usual.clip(min=1)
        count = count + (is_rare & (peak < _MAX_USUAL))
        smallest = xp.where(is_rare, xp.minimum(smallest, peak), smallest)
        recurs = count >= _TIMES_UNTIL_USUAL
        usual = xp.where(recurs, smallest, xp.where(is_rare, usual, xp.maximum(usual, peak)))

        unit = usual.clip(min=1)
        tamed = xp.where(size > _RARE * unit, xp.sign(reward) * usual, reward)
        has_exploded = size > _EXPLODED * unit
        worst = xp.maximum(worst, peak * has_exploded.any())
        afresh = count * ~recurs, smallest + _MAX_USUAL * recurs
        self._state = cast(xp.stack([usual, *afresh, worst]), "float32")
        if groups := steps.groups:
            shared = np.where(has_exploded, groups.reward.clip(-usual, usual), groups.reward)
            groups = groups._replace(reward=shared)
        return replace(steps, reward=xp.where(has_exploded, tamed, reward), groups=groups), tamed

    def warn_of_explosions(self) -> None:
        """Say once that a reward was cut. For a batch of tensors, this reads from the device."""
        if not self._has_warned and (worst := float(self._state[3])):
            self._has_warned = True
            self._warn(
                f"'{self._behavior}' got a reward of size {worst:.3g}, over a million times any "
                "before. It is taken for an explosion, and learned from at the usual size."
            )

    def state_dict(self) -> dict[str, float]:
        return dict(zip(_SAVED, to_numpy(self._state).tolist(), strict=False))

    def load_state_dict(self, state: Mapping[str, float]) -> None:
        self._state = np.array([*(state[name] for name in _SAVED), 0], np.float32)
