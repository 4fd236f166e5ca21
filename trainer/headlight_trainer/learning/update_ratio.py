"""How many gradient steps an off-policy algorithm takes for the steps that it collects."""

import math

from headlight_trainer.config.hyperparameters import ReplaySettings

_MAX_STEPS_AHEAD = 512
_MAX_AUTO_STEPS_AHEAD = 64  # what it owes is already the least that learns well
_MAX_AUTO_UPDATES_BEHIND = 8  # for a high ratio, where one message may bring more steps than that
_MAX_STEPS_SAVED_UP = 512


class UpdateRatio:
    """Counts the gradient steps that are owed, and those that may be taken if there is time.

    With a fixed `steps_per_update` the two are the same. With `auto` they come from the two ends of
    `auto_steps_per_update`, or from its geometric mean where there is no waiting to fill.
    """

    def __init__(self, hyper: ReplaySettings) -> None:
        ratio = hyper.steps_per_update
        self.is_auto = ratio == "auto"
        self._min, self._max = hyper.auto_steps_per_update if ratio == "auto" else (ratio, ratio)
        self.usual = math.sqrt(self._min * self._max) if self.is_auto else self._max
        self._steps = self._taken = 0
        self._owed = self._allowed = 0.0

    def add_steps(self, steps: int, fills_waits: bool) -> None:
        self._steps += steps
        if self.is_auto and fills_waits:
            self._owed = max(0.0, self._owed) + steps / self._max
            saved_up = min(self._allowed, _MAX_STEPS_SAVED_UP / self._min)
            self._allowed = max(self._owed, saved_up + steps / self._min)
        else:
            # From the totals, so that no rounding builds up.
            self._owed = self._allowed = self._steps / self.usual - self._taken

    def add_gradient_step(self) -> None:
        self._taken += 1
        self._owed -= 1
        self._allowed -= 1

    @property
    def owed(self) -> int:
        return max(0, int(self._owed))

    @property
    def allowed(self) -> int:
        return max(0, int(self._allowed))

    @property
    def may_wait(self) -> bool:
        """Whether collection may run further ahead of the gradient steps that are owed."""
        if self.is_auto:
            return self._owed < max(_MAX_AUTO_STEPS_AHEAD / self._max, _MAX_AUTO_UPDATES_BEHIND)
        return self._owed * self._max < _MAX_STEPS_AHEAD

    @property
    def steps_per_update(self) -> float:
        """The ratio so far."""
        return self._steps / max(1, self._taken)
