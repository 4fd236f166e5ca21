"""Random network distillation: pays for the error in imitating a fixed random network."""

from torch import Tensor

from headlight_trainer.compute.transfer import Tensors
from headlight_trainer.config.rewards import LearnedRewardSettings
from headlight_trainer.models.batch import Batch
from headlight_trainer.models.policy import Policy
from headlight_trainer.rewards.base import RewardSignal


class RND(RewardSignal):
    """Random network distillation (Burda et al. 2018, arXiv:1810.12894)."""

    def __init__(self, policy: Policy, settings: LearnedRewardSettings) -> None:
        super().__init__(policy, settings)
        self.target = self.new_backbone().requires_grad_(False)
        self.predictor = self.new_backbone()

    def raw_rewards(self, batch: Batch) -> Tensor:
        inputs = self.inputs(batch.obs)
        return (self.predictor(inputs) - self.target(inputs)).square().sum(1)

    def loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        loss = batch.mean(self.raw_rewards(batch))
        return loss, {"Losses/RND Loss": loss}
