"""Proximal policy optimization, with the meanings that ML-Agents gives its settings."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from headlight_trainer.algorithms.base import AlgorithmContext, Metrics
from headlight_trainer.algorithms.batches import Batch
from headlight_trainer.algorithms.functional import scheduled
from headlight_trainer.algorithms.on_policy import (
    ENTROPY,
    POLICY_LOSS,
    VALUE_LOSS,
    OnPolicyAlgorithm,
)
from headlight_trainer.compute.transfer import Tensors
from headlight_trainer.config.algorithms import PpoTraits
from headlight_trainer.config.hyperparameters import PpoSettings
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.models.heads import PolicyHead

APPROX_KL, CLIP_FRACTION = "Policy/Approx KL", "Policy/Clip Fraction"
_KL_MARGIN = 1.5  # as in Spinning Up and Stable-Baselines3


class PPO(PpoTraits, OnPolicyAlgorithm):
    """PPO with a clipped objective (Schulman et al. 2017, arXiv:1707.06347)."""

    hyper: PpoSettings
    loss_is_static = True

    def __init_subclass__(cls) -> None:
        # A user's loss may read numbers that change, unless the class says otherwise.
        cls.loss_is_static = vars(cls).get("loss_is_static", False)

    def __init__(self, context: AlgorithmContext) -> None:
        super().__init__(context)
        self._epsilon, self._beta = self.hyper.epsilon, self.hyper.beta
        # The same two as a tensor, since a CUDA graph would freeze a number.
        self._schedule = torch.tensor([self._epsilon, self._beta], device=self.policy.device)

    @classmethod
    def make_head(cls, inputs: int, spec: BehaviorSpec, hyper: Any) -> PolicyHead:
        return PolicyHead(inputs, spec.continuous, spec.branches, math.log(hyper.init_std))

    def loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        epsilon, beta = self._schedule
        log_prob, entropy = self.policy.head.score(
            batch.features(), batch.action_mask, batch.continuous, batch.discrete, batch.mean
        )

        # As in ML-Agents, each dimension and branch has a ratio of its own, unless they are joined.
        log_ratio = log_prob - batch.log_prob
        if self.hyper.joint_ratio:
            log_ratio = log_ratio.sum(dim=1, keepdim=True)
        ratio, advantage = log_ratio.exp(), batch.advantage[:, None]
        clipped = ratio.clamp(1 - epsilon, 1 + epsilon)
        policy_loss = -batch.mean(torch.minimum(ratio * advantage, clipped * advantage))

        critic_loss, metrics = self.critic_loss(batch)
        loss = policy_loss + self.hyper.value_weight * critic_loss - beta * entropy

        with torch.no_grad():
            metrics[APPROX_KL] = batch.mean((ratio - 1 - log_ratio).sum(dim=1))
            metrics[CLIP_FRACTION] = batch.mean((clipped != ratio).float())
        return loss, metrics | {POLICY_LOSS: policy_loss, ENTROPY: entropy}

    def critic_loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        """The critic's error, and its parts by tag."""
        loss = batch.mean((self.value(batch) - batch.returns).square())
        return loss, {VALUE_LOSS: loss}

    def begin_update(self, progress: float) -> Metrics:
        hyper, usual = self.hyper, self.hyper.learning_rate_schedule
        self._epsilon = scheduled(hyper.epsilon_schedule or usual, hyper.epsilon, 0.1, progress)
        self._beta = scheduled(hyper.beta_schedule or usual, hyper.beta, 1e-5, progress)
        self._schedule.copy_(torch.tensor([self._epsilon, self._beta]))
        return {"Policy/Epsilon": self._epsilon, "Policy/Beta": self._beta}

    def _checks_gradients(self) -> bool:
        stops_early = self.hyper.target_kl is not None
        return super()._checks_gradients() or stops_early

    def _has_gone_far_enough(self, losses: Mapping[str, Any], weight: float) -> bool:
        if self.hyper.target_kl is None:
            return False
        (kl,) = self.group.all_reduce([weight * float(losses.get(APPROX_KL, 0.0))])
        return bool(kl > _KL_MARGIN * self.hyper.target_kl)
