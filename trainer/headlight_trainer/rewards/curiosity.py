"""The intrinsic curiosity module: pays for the error in predicting what an action leads to."""

import torch
from torch import Tensor, nn

from headlight_trainer.compute.transfer import Tensors
from headlight_trainer.config.rewards import LearnedRewardSettings
from headlight_trainer.models.batch import Batch
from headlight_trainer.models.layers import dense, mlp
from headlight_trainer.models.policy import Policy
from headlight_trainer.rewards.base import RewardSignal

_WIDTH = 256
_FORWARD_WEIGHT = 0.2


class Curiosity(RewardSignal):
    """The intrinsic curiosity module (Pathak et al. 2017, arXiv:1705.05363)."""

    has_trained: Tensor

    def __init__(self, policy: Policy, settings: LearnedRewardSettings) -> None:
        super().__init__(policy, settings)
        self.backbone = self.new_backbone()
        features = self.backbone.outputs
        self.inverse = mlp(2 * features, _WIDTH, 1).append(dense(_WIDTH, self.action_size, 0.1))
        self.forward_model = mlp(features + self.action_size, _WIDTH, 1)
        self.forward_model.append(dense(_WIDTH, features))
        self.register_buffer("has_trained", torch.zeros(()))

    def raw_rewards(self, batch: Batch) -> Tensor:
        before, after = self._encode(batch)
        surprise = self._surprise(before, after, self.actions_taken(batch))
        return surprise.clamp_max(1 / max(self.settings.strength, 1e-30)) * self.has_trained

    def loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        before, after = self._encode(batch)
        actions = self.actions_taken(batch)
        sizes = [self.spec.continuous, *self.spec.branches]
        forward = batch.mean(self._surprise(before, after, actions))
        guess, *logits = self.inverse(torch.cat([before, after], dim=1)).split(sizes, dim=1)
        sent, *chosen = actions.split(sizes, dim=1)
        errors = (guess - sent).square().sum(1)
        for scores, one_hot in zip(logits, chosen, strict=True):
            errors = errors + nn.functional.cross_entropy(scores, one_hot, reduction="none")
        inverse = batch.mean(errors)
        self.has_trained.fill_(1.0)
        metrics = {
            "Losses/Curiosity Forward Loss": forward,
            "Losses/Curiosity Inverse Loss": inverse,
        }
        return 10 * (_FORWARD_WEIGHT * forward + (1 - _FORWARD_WEIGHT) * inverse), metrics

    def _encode(self, batch: Batch) -> tuple[Tensor, ...]:
        """The features before and after each step."""
        both = [torch.cat(pair) for pair in zip(batch.obs, batch.next.obs, strict=True)]
        return self.backbone(self.inputs(both)).chunk(2)

    def _surprise(self, before: Tensor, after: Tensor, actions: Tensor) -> Tensor:
        predicted = self.forward_model(torch.cat([before, actions], dim=1))
        return 0.5 * (predicted - after).square().sum(1)
