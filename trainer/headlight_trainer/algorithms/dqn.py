"""Deep Q-learning: double, dueling, n-step, with masks and optional prioritized replay."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from headlight_trainer.algorithms.base import AlgorithmContext, Metrics, Objective
from headlight_trainer.algorithms.functional import scheduled
from headlight_trainer.algorithms.off_policy import ValueLearning
from headlight_trainer.compute.transfer import Tensors
from headlight_trainer.config.algorithms import DqnTraits
from headlight_trainer.config.hyperparameters import DqnSettings
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.models.batch import Batch
from headlight_trainer.models.heads import DistributionalQHead, QHead, pick
from headlight_trainer.storage.priorities import Priorities
from headlight_xorg.errors import HeadlightError


class Exploration:
    """How far epsilon has fallen, from 0 to 1. A run that is given more steps does not go back."""

    progress = 0.0

    def state_dict(self) -> dict[str, float]:
        return {"progress": self.progress}

    def load_state_dict(self, state: Mapping[str, float]) -> None:
        self.progress = state["progress"]


class DQN(DqnTraits, ValueLearning):
    """DQN (Mnih et al. 2015), with parts of Rainbow (Hessel et al. 2017, arXiv:1710.02298).

    With several discrete branches, each has its own Q-values and all share one target. With several
    reward signals, the values are those of their sum, under the first signal's discount.
    """

    hyper: DqnSettings
    loss_is_static = True

    def __init__(self, context: AlgorithmContext) -> None:
        super().__init__(context)
        hyper, policy = self.hyper, self.policy
        online = nn.ModuleDict({"backbone": policy.backbone, "head": policy.head})
        self.target: Any = self.target_of(online, every=hyper.target_sync_updates)
        self.exploration = Exploration()
        self._epsilon: float | None = None
        if hyper.prioritised:
            self.buffer.priorities = Priorities(self.buffer, hyper.priority_alpha)

    @classmethod
    def make_head(cls, inputs: int, spec: BehaviorSpec, hyper: Any) -> QHead:
        if spec.continuous:
            raise HeadlightError(
                f"DQN needs discrete actions, and '{spec.name}' has continuous ones. "
                "Use sac or ppo."
            )
        settings = inputs, spec.branches, hyper.duelling, hyper.exploration_temperature
        if hyper.value_bins:
            return DistributionalQHead(*settings, hyper.value_bins)
        return QHead(*settings)

    def objectives(self) -> dict[str, Objective]:
        return {"value": Objective(self.loss, max_grad_norm=self.hyper.max_grad_norm)}

    def loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        """Return the error of the taken actions' values, and tensors to log, by tag."""
        head = self.policy.head
        with torch.no_grad():
            next_q = _q(self.target, batch.next)
            selector = _q(self.policy, batch.next) if self.hyper.double else next_q
            value = pick(next_q, selector.argmax(-1)).mean(1)
            target = (batch.reward.sum(0) + batch.discount[0] * value)[:, None]
        if isinstance(head, DistributionalQHead):
            logits = head.branches.taken(head.logits(batch.features()), batch.discrete)
            q, losses = head.bins(logits.detach()), head.bins.loss(logits, target)
        else:
            q = pick(_q(self.policy, batch), batch.discrete)
            losses = nn.functional.huber_loss(q, target.expand_as(q), reduction="none")
        if self.hyper.prioritised:
            losses = losses * batch.importance[:, None]
            batch.keep(error=(q - target).abs().mean(1))
        loss = batch.mean(losses)

        metrics = {"Losses/Value Loss": loss, "Policy/Extrinsic Value Estimate": batch.mean(q)}
        for name in self.signals:
            reward = batch.reward[self.signal_names.index(name)]
            metrics[f"Policy/{name.title()} Reward"] = batch.mean(reward)
        return loss, metrics

    def start_from_clone(self) -> None:
        self.exploration.progress = 1.0  # random actions would hide what was cloned

    def advance_to(self, step: int) -> None:
        hyper, exploration = self.hyper, self.exploration
        length = hyper.exploration_steps or hyper.exploration_fraction * self.settings.max_steps
        exploration.progress = min(1.0, max(exploration.progress, step / max(1.0, length)))
        first, last = hyper.exploration_initial, hyper.exploration_final
        if (epsilon := scheduled("linear", first, last, exploration.progress)) != self._epsilon:
            self._epsilon = epsilon
            self.policy.head.epsilon.fill_(epsilon)

    def begin_update(self, progress: float) -> Metrics:
        if priorities := self.buffer.priorities:
            priorities.beta.fill_(scheduled("linear", self.hyper.priority_beta, 1.0, progress))
        return super().begin_update(progress) | {"Policy/Epsilon": self._epsilon or 0.0}


def _q(network: Any, batch: Batch) -> Tensor:
    """[N, branches, widest branch]."""
    return network.head(batch.features(network.backbone), batch.action_mask)
