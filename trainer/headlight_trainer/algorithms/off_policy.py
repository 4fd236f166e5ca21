"""What off-policy algorithms share: a replay, and minibatches with returns over n steps.

S is the number of reward signals.
"""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from headlight_trainer.algorithms.base import Algorithm, AlgorithmContext, Metrics
from headlight_trainer.algorithms.functional import gae, n_step_return, risen_gamma
from headlight_trainer.algorithms.hindsight import Hindsight
from headlight_trainer.algorithms.random_shift import RandomShift
from headlight_trainer.compute.transfer import Tensors
from headlight_trainer.config.algorithms import OffPolicyTraits
from headlight_trainer.models.batch import Batch
from headlight_trainer.storage.memory_budget import compresses_frames, is_memory_full
from headlight_trainer.storage.minibatches import NEXT, WEIGHT, gather_following, gather_transitions
from headlight_trainer.storage.replay_buffer import ReplayBuffer
from headlight_trainer.storage.rollout_buffer import NONE, RolloutBuffer
from headlight_trainer.utils.files import atomic_file

if TYPE_CHECKING:
    from headlight_trainer.envs.python.goals import GoalTask

REPLAY_FILE = "last_replay_buffer.npz"


class OffPolicyAlgorithm(OffPolicyTraits, Algorithm):
    """An algorithm that learns from a replay buffer, once for every `steps_per_update` steps.

    A subclass makes its networks and declares its `objectives`. One that steps optimizers of its
    own writes `train_on` instead.

    A loss may `keep` two things for the replay: `error` [N], which sets priorities, and under the
    name STATE_after the state in which its sequences leave one of the `recurrent_states`.
    """

    buffer_class = ReplayBuffer
    buffer: ReplayBuffer
    n_step = 1  # rewards that are summed before bootstrapping
    _hindsight: Hindsight | None = None

    def __init__(self, context: AlgorithmContext) -> None:
        super().__init__(context)
        if compresses_frames(self.policy.spec, self.settings):
            self.buffer.compress_frames(is_memory_full)

    def train_on(self, batch: Batch, lr: float) -> Mapping[str, Any]:
        """Take one gradient step on a minibatch, and return numbers or tensors to log, by tag."""
        raise self.missing_method("objectives(self), or train_on(self, batch, lr)")

    def use_hindsight(self, task: "GoalTask") -> None:
        """Give some steps of each minibatch a goal that their episode went on to achieve."""
        self._hindsight = Hindsight(task, self.buffer, self.hyper.hindsight, self.reward_scale)
        self.update_schedule.learner.gather_is_static = False

    @torch.no_grad()
    def gather(self, buffer: Any, first_rows: Tensor, is_padded: bool) -> Tensors:
        tensors = super().gather(buffer, first_rows, is_padded)

        def is_summed(rows: Tensor) -> Tensor:
            if buffer.memory_size:  # a memory is only run to the end of its sequence
                return buffer.continues(rows, buffer.sequence_length)
            return buffer.is_transition(rows)

        rows, mask = buffer.follow(tensors["rows"], self.n_step, is_summed)
        hindsight = self._hindsight
        if relabeled := hindsight and hindsight.relabel(tensors["rows"]):
            mask[:, 1:] &= ~relabeled.is_chosen[:, None]  # the later actions pursued another goal
        spans = mask.sum(dim=1)
        next_rows = buffer.columns["next"].take(rows.gather(1, spans[:, None] - 1)[:, 0])
        next_rows = next_rows.clamp_min(0)
        earned = buffer.columns["reward"].take(rows)
        terminal = buffer.columns["terminal"].take(next_rows)
        if relabeled:
            earned[:, 0] = relabeled.reward.where(relabeled.is_chosen, earned[:, 0])
            terminal = relabeled.terminal.where(relabeled.is_chosen, terminal)
        ends = terminal & self.stops_at_ends[:, None]
        reward, discount = n_step_return(self._rewards(rows, earned), mask, ends, self.gammas)
        tensors |= {"reward": reward, "discount": discount}
        tensors |= buffer.take(next_rows, "action_mask", prefix=NEXT)
        if buffer.priorities:
            tensors["importance"] = buffer.priorities.importance(tensors["first_rows"])
        if buffer.memory_size:
            return tensors | gather_following(buffer, tensors, first_rows, spans)
        tensors |= buffer.observations(next_rows, NEXT)
        return hindsight.with_goals(tensors, relabeled) if hindsight and relabeled else tensors

    def write_back(self, tensors: Tensors) -> None:
        if self.buffer.priorities and "error" in tensors:
            is_real = tensors[WEIGHT] > 0 if WEIGHT in tensors else 1
            self.buffer.priorities.update(tensors["first_rows"], tensors["error"] * is_real)
        # Critics do not run while agents act, so each sequence leaves its state to the next one.
        for name in self.buffer.states:
            if f"{name}_after" in tensors:
                self.buffer.write(tensors["continued"], **{name: tensors[f"{name}_after"]})

    def learned_tensors(self) -> list[Tensor]:
        tensors = [self.buffer.columns[name] for name in self.buffer.states]
        if priorities := self.buffer.priorities:
            tensors += [priorities.blocks, priorities.top]
        return super().learned_tensors() + tensors

    def save_experience(self, folder: Path) -> None:
        if self.hyper.save_replay_buffer:
            self.update_schedule.join()
            with atomic_file(folder / REPLAY_FILE) as file:
                self.buffer.save(file)

    def load_experience(self, folder: Path) -> str | None:
        if not self.hyper.save_replay_buffer:
            return None
        try:
            self.buffer.load(folder / REPLAY_FILE)
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
            return f"{folder / REPLAY_FILE} is missing or damaged, so the replay starts empty."
        return f"The replay resumes with {self.buffer.transitions:,} steps."

    def fill_replay(self, recorded: RolloutBuffer, clips_rewards: bool) -> int:
        """Put recordings in the empty replay, and return how many steps it then holds."""
        self.buffer.fill(recorded)
        rewards, following = self.buffer["reward"], self.buffer["next"]
        if clips_rewards:
            rewards.clamp_(-1, 1)
        if self.reward_scale:
            decay = (following != NONE) * self.gammas[self.signal_names.index("extrinsic")]
            self.reward_scale.cover(rewards, gae(rewards, decay, following, len(rewards)))
        return int((following != NONE).sum())

    def _rewards(self, rows: Tensor, earned: Tensor) -> Tensor:
        """[S, N, n] what each signal pays for these rows. A learned one pays as it stands now."""
        paid = {"extrinsic": self.scale(earned)}
        if self.signals:
            batch = Batch(gather_transitions(self.buffer, rows.flatten()), self.policy)
            paid |= {name: each.rewards(batch).view_as(rows) for name, each in self.signals.items()}
        return torch.stack([paid[name] for name in self.signal_names])


class ValueLearning(OffPolicyAlgorithm):
    """What SAC and DQN share: the keys for n-step returns, shifted frames and a rising discount."""

    def __init__(self, context: AlgorithmContext) -> None:
        super().__init__(context)
        self.n_step = self.hyper.n_step
        self._shift = RandomShift(self.hyper.random_shift, self.buffer)

    def begin_update(self, progress: float) -> Metrics:
        self._shift.find_cameras()
        first, extrinsic = self.hyper.initial_gamma, self.settings.reward_signals.extrinsic
        if first is not None and extrinsic:
            risen = progress * self.settings.max_steps / self.hyper.gamma_steps
            at = self.signal_names.index("extrinsic")
            self.gammas[at].fill_(risen_gamma(first, extrinsic.gamma, risen))
        return {}

    def gather(self, buffer: Any, first_rows: Tensor, is_padded: bool) -> Tensors:
        return self._shift(super().gather(buffer, first_rows, is_padded))
