"""MA-POCA: PPO's actor, and a critic that sees the whole group."""

from typing import Any

import torch
from torch import Tensor

from headlight_trainer.algorithms.critic_memory import unroll_buffer
from headlight_trainer.algorithms.on_policy import Estimates
from headlight_trainer.algorithms.ppo import PPO, VALUE_LOSS
from headlight_trainer.compute.cuda_graphs import padded_size
from headlight_trainer.compute.transfer import Tensors, on_device
from headlight_trainer.config.algorithms import PocaTraits
from headlight_trainer.models.backbone import unroll_memory
from headlight_trainer.models.batch import Batch
from headlight_trainer.models.heads import flat_actions
from headlight_trainer.models.poca_critic import PocaCritic
from headlight_trainer.storage.group_buffer import GroupBuffer, membership_of
from headlight_trainer.storage.rollout_buffer import NONE, RolloutBuffer

_BASELINE_WEIGHT = 0.5
_SEEN = "seen_"  # the prefix of the rows that the critic reads: a batch's own, and their mates'


class POCA(PocaTraits, PPO):
    """Multi-agent posthumous credit assignment (Cohen et al. 2021, arXiv:2111.05992).

    The value comes from all members' observations. An agent's baseline sees its mates' actions
    too, but not its own, so the difference from the return is what that agent's action added.
    """

    buffer_class = GroupBuffer
    loss_is_static = True
    gather_is_static = False  # each member is gathered once, however many mates it has
    critic: PocaCritic
    _groups: Tensors  # the `GroupMembership` of the rows that the update under way learns from

    def make_critic(self) -> PocaCritic:
        return PocaCritic(self.policy.spec, self.settings.network_settings, len(self.signal_names))

    def critic_loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        errors = []
        for state, encoded in zip(self.recurrent_states, self._encode(batch), strict=True):
            if self.critic.memory and (layout := batch.layout(state)):
                encoded = unroll_memory(self.critic.memory, encoded, layout)[0]
            errors.append(batch.mean((self.critic.head(encoded) - batch.returns).square()))
        value_loss, baseline_loss = errors
        metrics = {VALUE_LOSS: value_loss, "Losses/Baseline Loss": baseline_loss}
        return value_loss + _BASELINE_WEIGHT * baseline_loss, metrics

    def estimate_values(self) -> Estimates:
        buffer = self.buffer
        self._groups = on_device(membership_of(buffer)._asdict(), buffer.device)
        batches = (Batch(self._members(buffer, rows), self.policy) for rows in self.row_passes())
        streams = [torch.cat(each) for each in zip(*map(self._encode, batches), strict=True)]
        if memory := self.critic.memory:
            streams = [
                unroll_buffer(memory, stream, buffer, state)
                for stream, state in zip(streams, self.recurrent_states, strict=True)
            ]
        value, baseline = map(self.critic.head, streams)
        stand_in, reward = self._groups["stand_in"], self._groups["reward"]
        successor = buffer["next"][stand_in]
        # If the teammate still waits for its reward, bootstrap from its value.
        waits = successor == NONE
        return Estimates(
            value, baseline, reward.where(waits, reward[stand_in]), stand_in.where(waits, successor)
        )

    def shuffle_keys(self, rows: int) -> Tensor:
        """Mates stay in one minibatch, where each is then encoded once."""
        keys = super().shuffle_keys(rows)
        return keys[self._groups["moment"]] if rows else keys

    def gather(self, buffer: Any, first_rows: Tensor, is_padded: bool) -> Tensors:
        tensors = super().gather(buffer, first_rows, is_padded)
        return tensors | self._members(buffer, tensors["rows"], is_padded)

    def _members(self, buffer: RolloutBuffer, rows: Tensor, is_padded: bool = False) -> Tensors:
        """Gather the rows' groups.

        Returns:
            The members' observations and actions, `members` [moments, M] as places among those,
            and each row's `moment` and `own` place.
        """
        moments, moment = self._groups["moment"][rows].unique(return_inverse=True)
        members = self._groups["members"][moments]
        seen, places = members.where(members != NONE, members[:, :1]).unique(return_inverse=True)
        own, places = torch.searchsorted(seen, rows), places.where(members != NONE, NONE)
        if is_padded:
            seen, places = _repeated(seen), _repeated(places)
        tensors = buffer.observations(seen, _SEEN) | {"members": places, "moment": moment}
        return tensors | buffer.take(seen, "continuous", "discrete", prefix=_SEEN) | {"own": own}

    def _encode(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The critic's features for each row's value and for its baseline."""
        seen = batch.part(_SEEN)
        sent = self.policy.head.for_environment(seen.continuous)
        actions = flat_actions(sent, seen.discrete, self.policy.spec.branches)
        # The critic pools each moment's members for its value, and each row's for its baseline.
        of_rows = batch.members.index_select(0, batch.moment)
        is_mate = (of_rows != NONE) & (of_rows != batch.own[:, None])
        sets = torch.cat([batch.members, of_rows + len(actions) * is_mate])
        encoded = self.critic(seen.encoder_inputs, actions, sets.clamp_min(0), sets != NONE)
        return encoded.index_select(0, batch.moment), encoded[-len(batch.moment) :]


def _repeated(values: Tensor) -> Tensor:
    return values[torch.arange(padded_size(len(values)), device=values.device) % len(values)]
