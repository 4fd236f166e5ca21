"""Keeps NaN and infinity away from the trainer."""

import math
from typing import Any

import numpy as np

from headlight_trainer.envs.arrays import STEPS_PER_DEVICE_READ, is_tensor, library_of, to_numpy
from headlight_trainer.envs.steps import Steps
from headlight_xorg.errors import HeadlightError

# A fault persists when this many messages spoil episodes with no recovery between them...
_FAULTS_TO_STOP = 20
# ...where recovery is a clean episode, or this many messages, for episodes that never end.
_MESSAGES_TO_RECOVER = 1000
_ALL_BAD_MESSAGES_TO_STOP = 200


def non_finite_entries(values: Any) -> np.ndarray | None:
    """Find which of [N, ...] values hold NaN or infinity, as [N] bool. None means that none do."""
    # The quickest tests for each. A sum is finite only if every value is.
    if is_tensor(values):
        if math.isfinite(values.sum()):
            return None
    elif np.count_nonzero(np.isfinite(values)) == values.size:
        return None
    is_finite = library_of(values).isfinite(values).reshape(len(values), -1)
    entries = ~to_numpy(is_finite.all(1))
    return entries if entries.any() else None


class FiniteCheck:
    """Drops the episodes of one behavior in one worker that hold NaN or infinity."""

    def __init__(self, source: str = "") -> None:
        self._non_finite_ids: set[int] = set()
        self._faults = 0
        self._faults_ever = 0
        self._messages_since_fault = 0
        self._all_bad_messages = 0
        self._source = source  # of the latest bad value

    def mark(self, steps: Steps, entries: np.ndarray, source: str) -> None:
        """Flag as non-finite the entries for which `entries`, [N] bool, is true."""
        steps.non_finite |= entries
        self._source = source

    def clean(self, steps: Steps) -> None:
        """Zero the bad values and flag their entries."""
        for position, sensor in enumerate(steps.spec.sensors):
            values = steps.obs[position]
            if sensor.dtype == "uint8" or (entries := non_finite_entries(values)) is None:
                continue
            self.mark(steps, entries, f"sensor '{sensor.name}'")
            if is_tensor(values):  # which is the environment's own, and not ours to change
                cleaned = library_of(values).nan_to_num(values, 0.0, 0.0, 0.0)
                steps.obs = (*steps.obs[:position], cleaned, *steps.obs[position + 1 :])
            else:
                values[~np.isfinite(values)] = 0
        if (entries := non_finite_entries(steps.reward)) is not None:
            self.mark(steps, entries, "the reward")
            steps.reward[entries] = 0
        if steps.groups and self._source:
            steps.groups.reward[steps.non_finite] = 0

    def review(self, steps: Steps) -> str | None:
        """Warn of newly dropped episodes, at ever longer intervals. Raises if they persist."""
        if not self._faults and not self._non_finite_ids and not np.count_nonzero(steps.non_finite):
            return None
        fresh = set(steps.agent[steps.non_finite].tolist()) - self._non_finite_ids
        self._non_finite_ids |= fresh
        self._non_finite_ids -= set(steps.agent[: steps.ended].tolist())
        return self._count(steps, bool(fresh), bool(steps.non_finite.all()), messages=1)

    def review_in_bulk(self, steps: Steps, faults: int, are_all_bad: bool) -> str | None:
        """Review the steps of a batch of tensors since its device was last read."""
        return self._count(steps, faults > 0, are_all_bad, STEPS_PER_DEVICE_READ)

    def _count(self, steps: Steps, fresh: bool, are_all_bad: bool, messages: int) -> str | None:
        self._all_bad_messages = self._all_bad_messages + messages if are_all_bad else 0
        self._messages_since_fault = 0 if fresh else self._messages_since_fault + messages
        self._faults += fresh
        has_clean_episode = np.isfinite(steps.episode_return).any()
        if has_clean_episode or self._messages_since_fault >= _MESSAGES_TO_RECOVER:
            self._faults = 0

        subject = f"NaN or infinity in {self._source} of behavior '{steps.spec.name}'"
        if self._faults >= _FAULTS_TO_STOP or self._all_bad_messages >= _ALL_BAD_MESSAGES_TO_STOP:
            raise HeadlightError(
                f"It keeps sending {subject}. Look for a division by zero or exploding physics "
                "where that value is computed."
            )
        if not fresh:
            return None
        self._faults_ever += 1
        if self._faults_ever.bit_count() > 1:
            return None
        return f"{subject}; dropped that episode (fault {self._faults_ever} of this player)."
