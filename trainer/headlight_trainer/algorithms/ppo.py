"""Proximal policy optimization, with the meanings that ML-Agents gives its settings."""

import math
from typing import Any

import torch
from torch import Tensor

from headlight_trainer.algorithms.base import AlgorithmContext, Metrics
from headlight_trainer.algorithms.functional import scheduled
from headlight_trainer.algorithms.on_policy import OnPolicyAlgorithm
from headlight_trainer.compute.transfer import Tensors
from headlight_trainer.config.algorithms import PpoTraits
from headlight_trainer.config.hyperparameters import PpoSettings
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.models.batch import Batch
from headlight_trainer.models.heads import PolicyHead
from headlight_trainer.storage.minibatches import gather_steps

APPROX_KL, VALUE_LOSS = "Policy/Approx KL", "Losses/Value Loss"
_KL_MARGIN = 1.5  # as in Spinning Up and Stable-Baselines3
_MAX_IMPORTANCE = 2.0


class PPO(PpoTraits, OnPolicyAlgorithm):
    """PPO with a clipped objective (Schulman et al. 2017, arXiv:1707.06347)."""

    hyper: PpoSettings
    loss_is_static = True

    def __init__(self, context: AlgorithmContext) -> None:
        super().__init__(context)
        # These follow schedules, so they are tensors: a CUDA graph would freeze a number.
        self._epsilon = torch.tensor(float(self.hyper.epsilon), device=self.policy.device)
        self._beta = torch.tensor(float(self.hyper.beta), device=self.policy.device)
        if self.hyper.target_kl is not None:
            self.early_stop_limits[APPROX_KL] = _KL_MARGIN * self.hyper.target_kl

    @classmethod
    def make_head(cls, inputs: int, spec: BehaviorSpec, hyper: Any) -> PolicyHead:
        return PolicyHead(inputs, spec.continuous, spec.branches, math.log(hyper.init_std))

    def loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        log_prob, entropy = self._score(batch)

        # As in ML-Agents, each dimension and branch has a ratio of its own, unless they are joined.
        log_ratio = log_prob - batch.log_prob
        if self.hyper.joint_ratio:
            log_ratio = log_ratio.sum(dim=1, keepdim=True)
        ratio, advantage = log_ratio.exp(), batch.advantage[:, None]
        clipped = ratio.detach().clamp(1 - self._epsilon, 1 + self._epsilon)
        is_clipped = clipped * advantage < ratio * advantage
        policy_loss = -batch.mean(clipped.where(is_clipped, ratio) * advantage)

        critic_loss, metrics = self.critic_loss(batch)
        loss = policy_loss + self.hyper.value_weight * critic_loss - self._beta * entropy

        with torch.no_grad():
            metrics[APPROX_KL] = batch.mean((ratio - 1 - log_ratio).sum(dim=1))
            metrics["Policy/Clip Fraction"] = batch.mean((clipped != ratio).float())
            metrics["Losses/Policy Loss"] = policy_loss.abs()  # its size, as ML-Agents logs it
        return loss, metrics | {"Policy/Entropy": entropy}

    def critic_loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        """Return the critic's error, and its parts by tag."""
        loss = batch.mean((self.value(batch) - batch.returns).square())
        return loss, {VALUE_LOSS: loss}

    def begin_update(self, progress: float) -> Metrics:
        hyper, usual = self.hyper, self.hyper.learning_rate_schedule
        epsilon = scheduled(hyper.epsilon_schedule or usual, hyper.epsilon, 0.1, progress)
        beta = scheduled(hyper.beta_schedule or usual, hyper.beta, 1e-5, progress)
        self._epsilon.fill_(epsilon)
        self._beta.fill_(beta)
        return {"Policy/Epsilon": epsilon, "Policy/Beta": beta}

    @torch.no_grad()
    def correct_for_lag(self) -> None:
        """Clip around the present policy, and weight each step by how likely it would take it.

        Clipping around the older policies that acted would use up most of the range before the
        first step. This is the decoupled objective of Hilton et al. 2021, arXiv:2110.00641.
        """
        buffer = self.buffer
        sequences = max(1, self.rows_per_pass // buffer.sequence_length)
        for first_rows in buffer.opens_sequence().nonzero()[:, 0].split(sequences):
            batch = Batch(gather_steps(buffer, first_rows, is_padded=False), self.policy)
            log_prob, acted = (
                self._score(batch)[0],
                buffer.take(batch.rows, "log_prob", "advantage"),
            )
            importance = (log_prob - acted["log_prob"]).sum(dim=1).exp().clamp_max(_MAX_IMPORTANCE)
            buffer.write(batch.rows, log_prob=log_prob, advantage=importance * acted["advantage"])

    def _score(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return self.policy.head.score(
            batch.features(), batch.action_mask, batch.continuous, batch.discrete, batch.mean
        )
