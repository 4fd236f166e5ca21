"""Deep Q-learning: double, duelling, n-step, with masks and optional prioritised replay.

With several discrete branches, each has its own Q-values and all share one target.
"""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from trainer.config.behaviour import BehaviourSettings
from trainer.config.hyperparameters import DqnSettings
from trainer.learners.adam import Adam, flatten
from trainer.learners.maths import scheduled
from trainer.learners.off_policy import OffPolicy
from trainer.nets.heads import QHead, pick
from trainer.policy import Policy
from trainer.replay import PrioritisedSampler, UniformSampler


class Dqn(OffPolicy):
    def __init__(self, policy: Policy, settings: BehaviourSettings, seed: int) -> None:
        super().__init__(policy, settings, seed)
        assert isinstance(settings.hyperparameters, DqnSettings) and isinstance(policy.head, QHead)
        self._hyper, self._head = settings.hyperparameters, policy.head
        self._online = nn.ModuleDict({"body": policy.body, "head": policy.head})
        self._target = copy.deepcopy(self._online).requires_grad_(False)
        self._target_weights = flatten(list(self._target.parameters()))
        self._optimiser = Adam(self._online.parameters(), self._hyper.max_grad_norm)
        self._sampler = (
            PrioritisedSampler(self.store, self.random, self._hyper.priority_alpha)
            if self._hyper.prioritised
            else UniformSampler(self.store, self.random)
        )

    def parts(self) -> dict[str, Any]:
        return super().parts() | {"target": self._target, "optimiser": self._optimiser}

    def advance_to(self, step: int) -> None:
        hyper = self._hyper
        progress = step / max(1.0, hyper.exploration_fraction * self.settings.max_steps)
        self._head.epsilon = scheduled(
            "linear", hyper.exploration_initial, hyper.exploration_final, progress
        )

    def gradient_step(self, progress: float, rate: float) -> dict[str, Tensor]:
        hyper, store, tensor = self._hyper, self.store, self.policy.tensor
        beta = scheduled("linear", hyper.priority_beta, 1.0, progress)
        rows, weights = self._sampler.sample(hyper.batch_size, beta)
        if not len(rows):
            return {}
        later = self.outcome(rows, hyper.n_step)
        with torch.no_grad():
            valued = _q(self._target, later.inputs, later.allowed)
            judge = _q(self._online, later.inputs, later.allowed) if hyper.double else valued
            target = later.reward + later.discount * pick(valued, judge.argmax(-1)).mean(1)
        inputs, allowed = self.policy.prepare(store.obs(rows)), tensor(store["allowed"][rows])
        q = pick(_q(self._online, inputs, allowed), tensor(store["discrete"][rows]))
        losses = nn.functional.huber_loss(q, target[:, None].expand_as(q), reduction="none")
        loss = (losses if weights is None else losses * tensor(weights)[:, None]).mean()
        self._optimiser.minimise(loss, rate)

        if isinstance(self._sampler, PrioritisedSampler):
            errors = (q.detach() - target[:, None]).abs().mean(1).nan_to_num(posinf=1e6)
            self._sampler.set_priorities(rows, errors.cpu().numpy())
        if (self.updates + 1) % hyper.target_sync_updates == 0:
            self._target_weights.copy_(self._optimiser.weights)
        return {
            "Losses/Value Loss": loss,
            "Policy/Extrinsic Value Estimate": q,
            "Policy/Epsilon": torch.tensor(self._head.epsilon),
        }


def _q(network: nn.ModuleDict, inputs: list[Tensor], allowed: Tensor) -> Tensor:
    return network["head"](network["body"](inputs), allowed)
