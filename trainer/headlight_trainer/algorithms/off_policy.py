"""The frame of an off-policy update: a replay buffer, and a ratio of updates to steps.

S is the number of reward signals.
"""

import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from headlight_trainer.algorithms.base import Algorithm, AlgorithmContext, Metrics
from headlight_trainer.algorithms.batches import (
    ACTIONS,
    NEXT,
    Batch,
    columns,
    in_sequence,
    steps_of,
)
from headlight_trainer.algorithms.functional import n_step_return
from headlight_trainer.algorithms.update_ratio import UpdateRatio
from headlight_trainer.compute.gradient_step import (
    MOST_QUEUED,
    GradientStep,
    Objective,
    Pausing,
    Piece,
    even_slices,
    logged,
)
from headlight_trainer.compute.padding import NoPadding, Padding
from headlight_trainer.compute.transfer import Arrays, Tensors, download, on_device
from headlight_trainer.config.algorithms import OffPolicyTraits
from headlight_trainer.storage.memory_budget import compresses_frames, is_memory_full
from headlight_trainer.storage.replay_buffer import ReplayBuffer
from headlight_trainer.storage.rollout_buffer import NONE, SequenceBatch
from headlight_trainer.storage.samplers import UniformSampler
from headlight_trainer.utils.files import atomic_file

REPLAY_FILE = "last_replay_buffer.npz"
_UPDATES_PER_REPORT = 20
_MOST_REFILL_STEPS = 5000


class OffPolicyAlgorithm(OffPolicyTraits, Algorithm):
    """An algorithm that learns from a replay buffer, once for every `steps_per_update` steps.

    A subclass makes its networks and optimizers, and writes `train_on`.
    """

    buffer: ReplayBuffer
    n_step = 1  # rewards that are summed before bootstrapping

    def __init__(self, context: AlgorithmContext) -> None:
        super().__init__(context)
        self.ratio = UpdateRatio(self.hyper)
        self._sampler = UniformSampler(self.buffer, self.random)
        self._sequences_per_batch = self.hyper.batch_size // self.buffer.stride
        self._first_step: int | None = None
        self._counted: int | None = None  # the transitions that `ratio` knows of, once warm
        self._is_between_steps = True
        self._signal_steps_owed = 0.0
        self._report: Metrics = {}
        self._drawn_at: deque[int] = deque(maxlen=MOST_QUEUED + 1)  # the buffer's `written`
        self.buffer.wait_for_reads = self.join

    def train_on(self, batch: Batch, lr: float) -> Mapping[str, Any]:
        """Take one gradient step on a minibatch, and return numbers or tensors to log, by tag."""
        raise self._missing("train_on(self, batch, lr)")

    def make_buffer(self) -> ReplayBuffer:
        policy, memory = self.policy, self.settings.network_settings.memory
        size, stride = policy.backbone.memory_size, memory.sequence_length if memory else 1
        buffer = ReplayBuffer(policy.spec, self.hyper.buffer_size, size, stride)
        if compresses_frames(policy.spec, self.settings):
            buffer.compress_frames(is_memory_full)
        return buffer

    def advance_to(self, step: int) -> None:
        if self._first_step is None:
            self._first_step = step
        self._count_new_steps()
        self.lag = self.ratio.owed

    def is_due(self) -> bool:
        buffer, hyper = self.buffer, self.hyper
        if self._counted is None:
            # A trained policy that resumes with an empty replay would overfit its first few rows.
            refill = min((self._first_step or 0) // 10, _MOST_REFILL_STEPS)
            is_full = buffer.dropped or buffer.size == buffer.capacity
            is_warm = is_full or buffer.transitions >= max(hyper.buffer_init_steps, refill)
            if not is_warm or buffer.transitions < min(hyper.batch_size, buffer.capacity // 4):
                return False
            self._counted = buffer.completed
        self._count_new_steps()
        return self.ratio.allowed > 0

    def may_pause(self) -> bool:
        # Within a step, new rows could overwrite those that it is learning from.
        if not (self.overlaps and self._is_between_steps):
            return False
        self._count_new_steps()
        return self.ratio.may_wait

    def update(self, step: int) -> Iterator[Metrics]:
        progress, lr = min(1.0, step / self.settings.max_steps), self.learning_rate_at(step)
        # Only what is due now, so that the schedules move on even if collection never lets up.
        for _ in range(self.ratio.allowed):
            yield from self._queue.wait()
            yield from self._give_way()
            self._drawn_at.append(self.buffer.written)
            self.buffer.unread_since = self._drawn_at[0]
            self._is_between_steps = False
            yield from self._gradient_step(progress, lr)
            yield from self._train_signals_if_due()
            self._is_between_steps = True
            self._count_gradient_step()
            self.ratio.add_gradient_step()
            yield self._take_report(lr)
        if not self.overlaps:
            self.join()
        if self.cloning:
            yield from self.cloning.update(step, self.rows_per_piece)

    def save_experience(self, folder: Path) -> None:
        if self.hyper.save_replay_buffer:
            self.join()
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

    def _gradient_step(self, progress: float, lr: float) -> Pausing[None]:
        """The built-in algorithms replace this with a `GradientStep` of their own."""
        if not len(first_rows := self._sampler.sample(self._sequences_per_batch).rows):
            return
        device = self.policy.device
        tensors = on_device(self._piece_of(first_rows, NoPadding()).arrays, device)
        yield {}
        tensors |= self._rewards(tensors)
        losses = self.train_on(Batch(tensors, self.policy), lr)
        if self._is_reported:
            means = {tag: logged(value, device) for tag, value in losses.items()}
            self._queue.add(download(means, device), self._log)

    def _make_step(
        self, objectives: Sequence[Objective], after: Callable[[list[Tensors]], Tensors]
    ) -> GradientStep:
        """A step whose batches have every signal's rewards. `after` follows the optimizers."""
        state = self._changed_by_a_step
        return GradientStep("updating", objectives, state, before=self._rewards, after=after)

    def _changed_by_a_step(self) -> list[torch.Tensor]:
        states = map(self.buffer.state_tensor, self.recurrent_states)
        return [*super()._changed_by_a_step(), *states]

    @property
    def _is_reported(self) -> bool:
        """Whether the step under way is one of those whose numbers are read and logged."""
        return self.gradient_steps % _UPDATES_PER_REPORT == 0

    def _log(self, outputs: Mapping[str, np.ndarray]) -> None:
        self._report |= {tag: float(value) for tag, value in outputs.items()}

    def _take_report(self, lr: float) -> Metrics:
        """What finished steps have logged since the last call, if anything."""
        if not self._report:
            return {}
        report, self._report = self._report, {}
        if self.ratio.is_auto:
            report["Policy/Steps Per Update"] = self.ratio.steps_per_update
        return report | {"Policy/Learning Rate": lr, "Policy/Lag": self.lag}

    def _give_way(self) -> Iterator[Metrics]:
        """A step that is not owed waits until a pause has passed with no player to serve."""
        written = None
        while not self.ratio.owed and written != self.buffer.written:
            written = self.buffer.written
            yield {}
            self._count_new_steps()

    def _count_new_steps(self) -> None:
        if self._counted is not None and (new := self.buffer.completed - self._counted):
            self._counted += new
            self.ratio.add_steps(new, fills_waits=self.overlaps)

    def _train_signals_if_due(self) -> Pausing[None]:
        if not self.signals:
            return
        buffer, usual = self.buffer, self.ratio.usual
        self._signal_steps_owed += usual / (self.hyper.reward_signal_steps_per_update or usual)
        while self._signal_steps_owed >= 1:
            self._signal_steps_owed -= 1
            if len(first_rows := self._sampler.sample(self._sequences_per_batch).rows):
                rows, mask = self._sequences_from(first_rows)
                most, log = (
                    len(first_rows) * buffer.stride,
                    self._log if self._is_reported else None,
                )
                yield from self._train_signals(buffer, rows[mask], most, log)

    def _slices(self, sequences: int) -> list[slice]:
        """How a minibatch of so many sequences is cut into pieces."""
        return even_slices(sequences, max(1, self.rows_per_piece // self.buffer.stride))

    def _sequences_from(self, first_rows: np.ndarray) -> SequenceBatch:
        """The transitions that follow each row, which are one each unless there is a memory."""
        return self.buffer.follow(first_rows, self.buffer.stride, self.buffer.is_transition)

    def _piece_of(self, first_rows: np.ndarray, padding: Padding) -> Piece:
        """The sequences that start at these rows, with their returns and what followed."""
        buffer, length = self.buffer, self.buffer.stride
        has_memory = self.policy.backbone.memory is not None
        sequences = self._sequences_from(first_rows)
        rows, arrays = steps_of(sequences, padding, length)

        def counts(next_rows: np.ndarray) -> np.ndarray:
            # A memory is only run to the end of its sequence.
            is_within = buffer["episode_step"][next_rows] % length > 0 if has_memory else True
            return buffer.is_transition(next_rows) & is_within

        summed = buffer.follow(rows, self.n_step, counts)
        spans = summed.mask.sum(axis=1)
        next_rows = buffer["next"][summed.rows[np.arange(len(rows)), spans - 1]]
        arrays |= buffer.select_named_obs(rows) | columns(buffer, rows, *ACTIONS)
        arrays |= columns(buffer, next_rows, "action_mask", prefix=NEXT)
        arrays |= self._returns(summed, next_rows)
        steps = sequences.steps()
        if has_memory:
            arrays |= self._in_time(sequences, spans[:steps], padding, len(rows))
        else:
            arrays |= buffer.select_named_obs(next_rows, NEXT)
        return Piece(arrays, steps)

    def _in_time(
        self, sequences: SequenceBatch, spans: np.ndarray, padding: Padding, steps: int
    ) -> Arrays:
        """The layouts of the sequences, and of the same with one more row, for what followed.

        `continued` has the row that each one's last state belongs to, or the buffer's spare row.
        """
        buffer, length = self.buffer, self.buffer.stride
        states = ("memory", *self.recurrent_states)
        whole = buffer.follow(sequences.rows[:, 0], length + 1, lambda rows: rows != NONE)
        sequence, time = np.nonzero(sequences.mask)
        seen = padding.pad("next", whole.rows[whole.mask], most=len(whole.rows) * (length + 1))
        is_full = whole.mask.sum(axis=1) > length
        continued = np.full(padding.size("sequences", len(is_full), len(is_full)), buffer.capacity)
        continued[np.flatnonzero(is_full)] = whole.rows[is_full, -1]
        wanted = sequence, time + spans
        return (
            buffer.select_named_obs(seen, NEXT)
            | in_sequence(buffer, sequences, padding, length, steps, states)
            | in_sequence(buffer, whole, padding, length + 1, steps, states, NEXT, wanted)
            | {"continued": continued}
        )

    def _returns(self, summed: SequenceBatch, next_rows: np.ndarray) -> Arrays:
        """The environment's return and each signal's discount, and what learned rewards need."""
        buffer = self.buffer
        rewards, ends = self.scale(buffer["reward"][summed.rows]), buffer["terminal"][next_rows]
        reward, discount = np.empty((2, len(self.gammas), len(ends)), np.float32)
        for at, (gamma, stops) in enumerate(zip(self.gammas, self.stops_at_ends, strict=True)):
            reward[at], discount[at] = n_step_return(
                rewards, summed.mask, ends & stops, float(gamma)
            )
        arrays: Arrays = {"reward": reward, "discount": discount}
        if self.signals:
            times = np.arange(self.n_step).clip(max=summed.rows.shape[1] - 1)
            rows, arrays["spans"] = summed.rows[:, times].ravel(), summed.mask.sum(axis=1)
            for name, signal in self.signals.items():
                arrays |= signal.select(buffer, rows, prefix=f"{name}.")
        return arrays

    def _rewards(self, tensors: Tensors) -> Tensors:
        """[S, N] rewards over n steps. The learned ones are what their networks pay now."""
        if not self.signals:
            return {}
        rewards = list(tensors["reward"])
        times = torch.arange(self.n_step, device=self.policy.device)
        is_summed = times < tensors["spans"][:, None]
        for name, signal in self.signals.items():
            prefix, at = f"{name}.", self.signal_names.index(name)
            own = [key for key in tensors if key.startswith(prefix)]
            paid = signal.rewards({key.removeprefix(prefix): tensors.pop(key) for key in own})
            gamma = paid.new_full((), float(self.gammas[at]))
            discounted = paid.view(is_summed.shape) * gamma**times
            rewards[at] = (discounted * is_summed).sum(dim=1)
        return {"reward": torch.stack(rewards)}
