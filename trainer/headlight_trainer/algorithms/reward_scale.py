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
        self._open: Any = np.zeros(0)  # by agent key: the discounted sum of its rewards
        self._lengths: Any = np.zeros(0)  # the same of ones, which only the bins need
        # For each step: whether it is real, its return, its reward's size, and its value.
        self._unseen: list[tuple[Any, ...]] = []
        self._statistics: Any = np.zeros(len(_STATISTICS))

    @classmethod
    def if_needed(cls, settings: BehaviorSettings, device: torch.device) -> "RewardScale | None":
        extrinsic = settings.reward_signals.extrinsic
        has_bins = bool(getattr(settings.hyperparameters, "value_bins", None))
        if extrinsic and (settings.normalize_reward or has_bins):
            return cls(extrinsic.gamma, settings.normalize_reward, has_bins, device)
        return None

    def observe(self, steps: Steps, reward: Any) -> None:
        """Take in these steps with these rewards. The statistics wait for `take_unseen`."""
        xp, agents, ended = library_of(reward), steps.agent, steps.ended
        needed = int(agents.max()) + 1 if xp is np else len(agents)
        if needed > len(self._open) or type(self._open) is not type(reward):
            more = xp.zeros(needed, dtype=xp.float64, device=reward.device)
            self._open = xp.concatenate([beside(self._open, reward), more])
            self._lengths = xp.concatenate([beside(self._lengths, reward), more])
        is_real = xp.ones_like(steps.episode_start)
        if ended:
            is_real[:ended] = ~steps.episode_start[:ended]
        values = returns = self._discounted(self._open, steps, reward)
        if self._has_bins:
            # Values go on past a time limit, at the episode's mean reward.
            lengths = self._discounted(self._lengths, steps, ~steps.episode_start)
            shares = (lengths[:ended] * max(1 - self._gamma, 1e-3)).clip(1e-3, 1)
            last = returns[:ended] / xp.where(steps.terminated[:ended], 1.0, shares)
            values = xp.concatenate([last, returns[ended:]])
        self._unseen.append((is_real, returns, abs(reward), values))
        if len(self._unseen) > 1 and type(self._unseen[0][2]) is not type(reward):
            del self._unseen[:-1]  # the steps have moved between the host and a device

    def take_unseen(self) -> Any:
        """Return what the steps since the last call add to the statistics, if there were any."""
        if not self._unseen:
            return None
        xp = library_of(self._unseen[0][0])
        is_real, returns, sizes, values = map(xp.concatenate, zip(*self._unseen, strict=True))
        self._unseen = []
        floor = xp.maximum(
            cast(sizes.max(), "float64") * (self._normalizes / _MAX_REWARD),
            abs(values).max() * (self._has_bins / _MAX_RETURN),
        )
        return xp.stack([cast(is_real.sum(), "float64"), returns.sum(), returns @ returns, floor])

    def add(self, measured: Any) -> None:
        """Add what `take_unseen` returned, here or on another rank."""
        if measured is None:
            return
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

    def _discounted(self, by_agent: Any, steps: Steps, addend: Any) -> Any:
        """Carry each agent's discounted sum one step on, and return it."""
        agents, ended = steps.agent, steps.ended
        sums = by_agent[agents] * ~steps.episode_start * self._gamma + addend
        if ended:
            by_agent[agents[:ended]] = 0 * sums[:ended]
        by_agent[agents[ended:]] = sums[ended:]
        return sums
