"""What every learned reward signal has."""

import torch
from torch import Tensor, nn

from headlight_trainer.compute.transfer import Tensors
from headlight_trainer.config.rewards import LearnedRewardSettings
from headlight_trainer.models.backbone import Backbone
from headlight_trainer.models.batch import Batch
from headlight_trainer.models.heads import flat_actions
from headlight_trainer.models.normalization import Preprocessor
from headlight_trainer.models.policy import Policy
from headlight_trainer.storage.minibatches import WEIGHT, gather_transitions
from headlight_trainer.storage.rollout_buffer import RolloutBuffer


class RewardSignal(nn.Module):
    """A reward that a network computes. A subclass writes `raw_rewards` and `loss`.

    Their batches hold single steps, with `next.obs` and `next.terminal`.
    """

    # Where it is false, the return runs on past an episode's end, so that ending costs nothing.
    stops_at_ends = False
    observes = True  # whether its normalizers follow what the agents see
    gather_is_static = True

    def __init__(self, policy: Policy, settings: LearnedRewardSettings) -> None:
        super().__init__()
        self.spec = policy.spec
        self.settings = settings
        self.network = settings.network_settings.model_copy(update={"memory": None})
        self.inputs = Preprocessor(self.spec.stacked_sensors, self.network.normalize)
        self.action_size = self.spec.continuous + sum(self.spec.branches)
        self._as_sent = policy.head.for_environment

    def new_backbone(self) -> Backbone:
        return Backbone(self.spec.stacked_sensors, self.network)

    def raw_rewards(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        """Return what to minimize, and tensors to log, by tag."""
        raise NotImplementedError

    @torch.no_grad()
    def rewards(self, batch: Batch) -> Tensor:
        return self.raw_rewards(batch) * self.settings.strength

    def gather(self, buffer: RolloutBuffer, first_rows: Tensor, is_padded: bool) -> Tensors:
        """Gather the steps of the sequences that start at these rows, for `loss`."""
        rows, mask = (each.flatten() for each in buffer.sequences_from(first_rows))
        tensors = {"rows": rows}
        if buffer.memory_size:
            is_real = mask.float()
            tensors |= {WEIGHT: is_real / is_real.mean()} if is_padded else {"rows": rows[mask]}
        return tensors | gather_transitions(buffer, tensors["rows"])

    def actions_taken(self, batch: Batch, is_recorded: bool = False) -> Tensor:
        """Return the actions as the environment got them, which is how recordings hold them."""
        sent = batch.continuous if is_recorded else self._as_sent(batch.continuous)
        return flat_actions(sent, batch.discrete, self.spec.branches)
