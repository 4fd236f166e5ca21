"""Hindsight experience replay (Andrychowicz et al. 2017, arXiv:1707.01495), with future goals."""

import warnings
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from headlight_trainer.algorithms.reward_scale import RewardScale
from headlight_trainer.compute import transfer
from headlight_trainer.compute.transfer import Tensors
from headlight_trainer.storage.futures import Futures
from headlight_trainer.storage.minibatches import NEXT
from headlight_trainer.storage.replay_buffer import ReplayBuffer

if TYPE_CHECKING:
    from headlight_trainer.envs.python.goals import GoalTask


class Relabeled(NamedTuple):
    """What N steps become under goals that their episodes went on to achieve."""

    is_chosen: Tensor  # [N] the others keep their real goal
    goal: Tensor  # [N, size]
    reward: Tensor  # [N]
    terminal: Tensor  # [N]


class Hindsight:
    """Gives a `share` of each minibatch other goals. Only goals and rewards leave the device.

    A step is relabeled only if the task's reward for its real goal is what it was really paid.
    """

    def __init__(
        self, task: "GoalTask", buffer: ReplayBuffer, share: float, scale: RewardScale | None
    ) -> None:
        self._task, self._buffer, self._share, self._scale = task, buffer, share, scale
        self._achieved, self._desired = (f"obs_{at}" for at in task.sensors)
        self._futures = Futures(buffer)
        self._ends_at_goal: bool | None = None  # as seen so far, if the task cannot say

    def relabel(self, rows: Tensor) -> Relabeled | None:
        """Draw new goals for these transitions. If that cannot be done right, warn and give up."""
        if not self._share:
            return None
        buffer, following = self._buffer, self._buffer.columns["next"].take(rows)
        (goal,) = buffer.take(self._futures.draw(rows), self._achieved).values()
        steps = buffer.take(following, self._achieved, self._desired, "terminal")
        steps |= buffer.take(rows, "reward") | {"goal": goal}
        read = transfer.download(steps, buffer.device).read()
        try:
            judged = transfer.upload(self._judge(*read.values()), buffer.device)
        except Exception as error:
            self._share = 0
            warnings.warn(
                f"'{buffer.spec.name}' learns without hindsight from here on. Its compute_reward "
                "must give the reward of step() from the two goals alone, with an empty info "
                f"({type(error).__name__}: {error}). See docs/gymnasium.md#goals.",
                stacklevel=1,
            )
            return None
        is_chosen = (judged[0] > 0) & (torch.rand_like(judged[0]) < self._share)
        return Relabeled(is_chosen, goal, judged[1], judged[2] > 0)

    def with_goals(self, tensors: Tensors, relabeled: Relabeled) -> Tensors:
        """Put the new goals in every stacked frame of a minibatch's steps and of what followed."""
        goal = relabeled.goal.repeat(1, self._buffer.spec.stack)
        return tensors | {
            name: goal.where(relabeled.is_chosen[:, None], tensors[name])
            for name in (self._desired, NEXT + self._desired)
        }

    def _judge(
        self,
        achieved: np.ndarray,
        desired: np.ndarray,
        terminal: np.ndarray,
        paid: np.ndarray,
        goal: np.ndarray,
    ) -> np.ndarray:
        """[3, N]: whether a step may be relabeled, and its reward and termination if it is."""
        pairs = np.tile(achieved, (2, 1)), np.concatenate([desired, goal])
        real, reward = rewards = self._task.rewards(*pairs).reshape(2, -1)
        agrees = np.isclose(real, paid, rtol=1e-3, atol=1e-4) & np.isfinite(reward)
        if agrees.mean() < 0.5:
            raise ValueError(f"it gave {real[~agrees][0]:g} for a step of {paid[~agrees][0]:g}")
        if (ends := self._task.terminations(*pairs)) is None:
            is_reached = rewards == self._task.rewards(achieved, achieved)
            if is_reached[0].any() and self._ends_at_goal is not False:
                self._ends_at_goal = bool(terminal[is_reached[0]].all())
            ends = is_reached & bool(self._ends_at_goal)
        by_real_goal, by_new_goal = ends.reshape(2, -1)
        terminal = by_new_goal | ((terminal > 0) & ~by_real_goal)  # a fall ends it under any goal
        reward = np.where(agrees, reward, 0)
        if self._scale:
            self._scale.cover(reward, np.where(terminal, reward, reward * self._scale.horizon))
        return np.stack([agrees, reward, terminal], dtype=np.float32)
