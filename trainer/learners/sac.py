"""Soft actor-critic for continuous, discrete and hybrid actions.

Entropy targets and coefficients are those of ML-Agents. Its extra value network is left out:
targets come from slow copies of the two critics.
"""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn

from trainer.config.behaviour import BehaviourSettings
from trainer.config.hyperparameters import SacSettings
from trainer.learners.adam import Adam, flatten
from trainer.learners.off_policy import OffPolicy
from trainer.nets.critics import TwinCritic
from trainer.nets.heads import SoftChoice, SoftHead, pick
from trainer.policy import Policy, place
from trainer.replay import UniformSampler

_DISCRETE_ENTROPY_SHARE = 0.2


class Sac(OffPolicy):
    def __init__(self, policy: Policy, settings: BehaviourSettings, seed: int) -> None:
        super().__init__(policy, settings, seed)
        assert isinstance(settings.hyperparameters, SacSettings)
        assert isinstance(policy.head, SoftHead)
        self._hyper, self._head, spec = settings.hyperparameters, policy.head, policy.spec
        self._sampler = UniformSampler(self.store, self.random)
        self._critic = TwinCritic(spec, settings.network_settings)
        place(self._critic, policy.device)
        self._target = copy.deepcopy(self._critic).requires_grad_(False)
        self._target_weights = flatten(list(self._target.parameters()))

        # One coefficient for all continuous actions, then one for each branch.
        wanted = [-float(spec.continuous)] * bool(spec.continuous)
        wanted += [_DISCRETE_ENTROPY_SHARE * math.log(size) for size in spec.branches]
        self._wanted_entropy = torch.tensor(wanted, device=policy.device)
        start = torch.full_like(self._wanted_entropy, math.log(self._hyper.init_entcoef))
        self._log_coefficients = nn.ParameterList([nn.Parameter(start)])
        self._critic_optimiser = Adam(self._critic.parameters())
        self._actor_optimiser = Adam([*policy.parameters(), *self._log_coefficients])

    def parts(self) -> dict[str, Any]:
        return super().parts() | {
            "critic": self._critic,
            "target": self._target,
            "entropy_coefficients": self._log_coefficients,
            "critic_optimiser": self._critic_optimiser,
            "actor_optimiser": self._actor_optimiser,
        }

    def gradient_step(self, progress: float, rate: float) -> dict[str, Tensor]:
        store, policy, tensor = self.store, self.policy, self.policy.tensor
        if not len(rows := self._sampler.sample(self._hyper.batch_size).rows):
            return {}
        later = self.outcome(rows, 1)
        log_coefficients = self._log_coefficients[0]
        with torch.no_grad():
            coefficients = log_coefficients.exp()
            choice = self._head(policy.body(later.inputs), later.allowed)
            q_later = self._target(self._target.encode(later.inputs), choice.continuous)
            target = later.reward + later.discount * self._soft_value(q_later, choice, coefficients)

        inputs = policy.prepare(store.obs(rows))
        encoded = self._critic.encode(inputs)
        q = self._critic(encoded, tensor(store["continuous"][rows]))
        if self._head.branches is not None:
            taken = tensor(store["discrete"][rows]).expand(2, -1, -1)
            q = pick(self._head.branches.spread(q), taken).mean(-1, keepdim=True)
        q_losses = 0.5 * (q[..., 0] - target).square().mean(1)
        self._critic_optimiser.minimise(q_losses.sum(), rate)

        choice = self._head(policy.body(inputs), tensor(store["allowed"][rows]))
        q_now = self._critic(encoded.detach(), choice.continuous)
        value = self._soft_value(q_now, choice, coefficients).mean()
        entropy = choice.entropy.detach().mean(0)
        tuning = (log_coefficients * (entropy - self._wanted_entropy)).sum()
        self._actor_optimiser.minimise(tuning - value, rate)
        self._target_weights.lerp_(self._critic_optimiser.weights, self._hyper.tau)

        figures = {
            "Losses/Policy Loss": -value,
            "Losses/Q1 Loss": q_losses[0],
            "Losses/Q2 Loss": q_losses[1],
            "Policy/Extrinsic Value": value,
            "Policy/Entropy": entropy.sum(),
        }
        if policy.spec.continuous:
            figures["Policy/Continuous Entropy Coeff"] = coefficients[0]
        if policy.spec.branches:
            figures["Policy/Discrete Entropy Coeff"] = coefficients[-len(policy.spec.branches) :]
        return figures

    def _soft_value(self, q: Tensor, choice: SoftChoice, coefficients: Tensor) -> Tensor:
        """The lesser critic's expectation under the policy, plus the entropy's worth."""
        q = torch.minimum(*q)
        if self._head.branches is not None and choice.shares is not None:
            q = (choice.shares * self._head.branches.spread(q)).sum(-1)
        return q.mean(1) + choice.entropy @ coefficients
