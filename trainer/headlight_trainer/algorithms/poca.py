"""MA-POCA: PPO's actor, and a critic that sees the whole group."""

import numpy as np
import torch
from torch import Tensor

from headlight_trainer.algorithms.batches import Batch, columns
from headlight_trainer.algorithms.on_policy import VALUE_LOSS, Estimates
from headlight_trainer.algorithms.ppo import PPO
from headlight_trainer.compute.gradient_step import Pausing
from headlight_trainer.compute.padding import Padding
from headlight_trainer.compute.transfer import Arrays, Tensors
from headlight_trainer.config.algorithms import PocaTraits
from headlight_trainer.models.backbone import unroll_memory
from headlight_trainer.models.heads import PolicyHead, flat_actions
from headlight_trainer.models.poca_critic import PocaCritic
from headlight_trainer.storage.group_buffer import GroupBuffer, GroupMembership, membership_of
from headlight_trainer.storage.rollout_buffer import NONE, RolloutBuffer

_BASELINE_WEIGHT = 0.5


class POCA(PocaTraits, PPO):
    """Multi-agent posthumous credit assignment (Cohen et al. 2021, arXiv:2111.05992).

    The value comes from all members' observations. An agent's baseline sees its mates' actions
    too, but not its own, so the difference from the return is what that agent's action added.
    """

    buffer_class = GroupBuffer
    loss_is_static = True
    critic: PocaCritic
    _membership: GroupMembership  # of the rows that the update under way learns from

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

    def _estimate(self, buffer: RolloutBuffer) -> Pausing[Estimates]:
        self._membership = membership = membership_of(buffer)
        encodings = []
        for batch in self._in_passes(buffer):
            with torch.no_grad():
                encodings.append(self._encode(batch))
            yield {}
        with torch.no_grad():
            streams = [torch.cat(stream) for stream in zip(*encodings, strict=True)]
            if memory := self.critic.memory:
                streams = [
                    self._unroll_memory(memory, stream, state)
                    for stream, state in zip(streams, self.recurrent_states, strict=True)
                ]
            value, baseline = (self.critic.head(stream).cpu().numpy() for stream in streams)
        successor = buffer["next"][membership.stand_in]
        # A mate that still waits for its reward can only lend its value.
        waits = successor == NONE
        reward = np.where(waits, membership.reward, membership.reward[membership.stand_in])
        return Estimates(value, baseline, reward, np.where(waits, membership.stand_in, successor))

    def _shuffled(self, first_rows: np.ndarray) -> np.ndarray:
        """Mates stay in one batch, where each is then encoded once."""
        if not len(first_rows):
            return first_rows
        places = self.random.permutation(len(self._membership.members))
        return np.argsort(places[self._membership.moment[first_rows]], kind="stable")

    def _observed(self, buffer: RolloutBuffer, rows: np.ndarray, padding: Padding) -> Arrays:
        """The rows' observations and then their mates', with each moment's members among them."""
        moments, moment_of = np.unique(self._membership.moment[rows], return_inverse=True)
        members = self._membership.members[padding.pad("moments", moments, most=len(rows))]
        largest = int((members != NONE).sum(axis=1).max())
        width = padding.size("members", largest, most=members.shape[1])
        members = members[:, :width]
        if width > members.shape[1]:
            absent = np.full((len(members), width - members.shape[1]), NONE)
            members = np.concatenate([members, absent], axis=1)
        mates = np.setdiff1d(members[members != NONE], rows)
        seen = np.resize(np.append(rows, mates), len(rows) + padding.size("mates", len(mates)))
        place_of = np.empty(buffer.size + 1, np.int64)  # the extra entry is NONE's
        place_of[seen], place_of[NONE] = np.arange(len(seen)), NONE
        return (
            buffer.select_named_obs(seen)
            | columns(buffer, seen, "continuous", "discrete", prefix="all_")
            | {"members": place_of[members], "moment": moment_of, "own": place_of[rows]}
        )

    def _encode(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The critic's features for each row's value and for its baseline."""
        sent = PolicyHead.for_environment(batch.all_continuous)
        actions = flat_actions(sent, batch.all_discrete, self.policy.spec.branches)
        # The critic pools each moment's members for its value, and each row's for its baseline.
        of_rows = batch.members.index_select(0, batch.moment)
        is_mate = (of_rows != NONE) & (of_rows != batch.own[:, None])
        sets = torch.cat([batch.members, of_rows + len(actions) * is_mate])
        encoded = self.critic(batch.encoder_inputs, actions, sets.clamp_min(0), sets != NONE)
        return encoded.index_select(0, batch.moment), encoded[-len(batch.moment) :]
