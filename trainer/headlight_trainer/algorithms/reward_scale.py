"""Reward scaling, which keeps returns near 1, or within the value bins, whatever their unit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from headlight_trainer.config.behavior import BehaviorSettings
from headlight_trainer.envs.arrays import beside, cast, library_of, to_numpy
from headlight_trainer.envs.steps import Steps
from headlight_trainer.models.value_bins import MAX_VALUE

_MAX_REWARD = 10.0  # once it is normalized
_MAX_RETURN = 0.8 * MAX_VALUE
_STATISTICS = ("count", "total", "squares", "floor")


class RewardScale:
    """Chooses the `divisor` of all rewards. Nothing is clipped, so they keep their proportions.

    Args:
        normalizes: Divide by the standard deviation of the discounted returns so far, or by more
            if a reward would then be over 10.
        has_bins: Divide by enough that every return lies within the value bins.

    Its statistics lie where the steps do: on the host, or on the device for a batch of tensors.
    """

    def __init__(
        self, gamma: float, normalizes: bool, has_bins: bool, device: torch.device
    ) -> None:
        self.divisor = torch.ones((), device=device)
        self.horizon = 1 / max(1 - gamma, 1e-3)  # the return of a reward of 1 at every step
        self._gamma, self._normalizes, self._has_bins = gamma, normalizes, has_bins
        self._open: Any = np.zeros((0, 2))  # by agent key: discounted sums of rewards and of ones
        self._statistics: Any = np.zeros(len(_STATISTICS))

    @classmethod
    def if_needed(cls, settings: BehaviorSettings, device: torch.device) -> "RewardScale | None":
        extrinsic = settings.reward_signals.extrinsic
        has_bins = bool(getattr(settings.hyperparameters, "value_bins", None))
        if extrinsic and (settings.normalize_reward or has_bins):
            return cls(extrinsic.gamma, settings.normalize_reward, has_bins, device)
        return None

    def measure(self, steps: Steps, reward: Any) -> Any:
        """Return what these steps, with these rewards, add to the statistics."""
        xp, agents, ended = library_of(reward), steps.agent, steps.ended
        self._open = beside(self._open, reward)
        if (needed := int(agents.max()) + 1 if xp is np else len(agents)) > len(self._open):
            more = xp.zeros((needed, 2), dtype=xp.float64, device=reward.device)
            self._open = xp.concatenate([self._open, more])
        sums = xp.where(steps.episode_start[:, None], 0.0, self._open[agents]) * self._gamma
        sums[:, 0] += reward
        sums[:, 1] += ~steps.episode_start
        self._open[agents[:ended]] = xp.zeros_like(sums[:ended])
        self._open[agents[ended:]] = sums[ended:]
        returns = sums[:, 0]
        floor = cast(abs(reward), "float64") * (self._normalizes / _MAX_REWARD)
        if self._has_bins:
            # Values go on past a time limit, at the episode's mean reward.
            share = (sums[:ended, 1] / self.horizon).clip(1e-3, 1)
            values = abs(returns) / _MAX_RETURN
            values[:ended] /= xp.where(steps.terminated[:ended], 1.0, share)
            floor = xp.maximum(floor, values)
        count = cast(len(agents) - steps.episode_start[:ended].sum(), "float64")
        return xp.stack([count, returns.sum(), returns @ returns, floor.max()])

    def add(self, measured: Any) -> None:
        xp = library_of(measured)
        before = beside(self._statistics, measured)
        self._statistics = before + measured
        self._statistics[3] = xp.maximum(before[3], measured[3])

    def cover(self, rewards: Any, values: Any) -> None:
        """Make room for rewards and returns that are learned from, though no agent earned them."""
        floor = max(
            float(abs(rewards).max()) * self._normalizes / _MAX_REWARD,
            float(abs(values).max()) * self._has_bins / _MAX_RETURN,
        )
        if floor > self._statistics[3]:
            self._statistics[3] = floor
            self.refresh()

    def refresh(self) -> None:
        """Bring `divisor` up to date with the statistics."""
        xp, (count, total, squares, floor) = library_of(self._statistics), self._statistics
        count = count.clip(min=1)
        variance = (squares / count - (total / count) ** 2) * self._normalizes
        std = xp.where(variance > 1e-12, variance, 1.0) ** 0.5
        self.divisor.fill_(xp.maximum(std, floor))

    def state_dict(self) -> dict[str, float]:
        return dict(zip(_STATISTICS, to_numpy(self._statistics).tolist(), strict=True))

    def load_state_dict(self, state: Mapping[str, float]) -> None:
        self._statistics = np.array([state[name] for name in _STATISTICS])
