"""The schedule of an off-policy algorithm: a ratio of gradient steps to collected steps."""

from collections import deque
from collections.abc import Iterator

from headlight_trainer.algorithms.base import Metrics
from headlight_trainer.algorithms.off_policy import OffPolicyAlgorithm
from headlight_trainer.learning.logged import as_scalars
from headlight_trainer.learning.schedule import MAX_QUEUED, Schedule
from headlight_trainer.learning.update_ratio import UpdateRatio
from headlight_trainer.models.batch import Batch

_STEPS_PER_REPORT = 20
_MAX_REFILL_STEPS = 5000


class ReplaySchedule(Schedule):
    """Draws a minibatch from the replay for every `steps_per_update` steps, once it is warm."""

    algorithm: OffPolicyAlgorithm

    def __init__(self, algorithm: OffPolicyAlgorithm) -> None:
        super().__init__(algorithm)
        self.ratio = UpdateRatio(algorithm.hyper)
        self._buffer = algorithm.buffer
        self._sequences = algorithm.hyper.batch_size // self._buffer.sequence_length
        self._first_step: int | None = None
        self._counted: int | None = None  # the transitions that `ratio` knows of, once warm
        self._signal_steps_owed = 0.0
        self._launched_at: deque[int] = deque(maxlen=MAX_QUEUED + 1)  # the buffer's `written`

    def note_decision(self, step: int) -> None:
        if self._first_step is None:
            self._first_step = step
        self._count_new_steps()
        self.lag = self.ratio.owed

    def is_due(self) -> bool:
        buffer, hyper = self._buffer, self.algorithm.hyper
        if self._counted is None:
            # A trained policy that resumes with an empty replay would overfit its first few rows.
            refill = min((self._first_step or 0) // 10, _MAX_REFILL_STEPS)
            is_warm = buffer.is_full or buffer.transitions >= max(hyper.buffer_init_steps, refill)
            if not is_warm or buffer.transitions < max(
                1, min(hyper.batch_size, buffer.capacity // 4)
            ):
                return False
            self._counted = buffer.transitions
        self._count_new_steps()
        return self.ratio.allowed > 0

    def may_pause(self) -> bool:
        self._count_new_steps()
        return self.overlaps and self.ratio.may_wait

    def update(self, step: int) -> Iterator[Metrics]:
        algorithm, buffer = self.algorithm, self._buffer
        lr = algorithm.learning_rate_at(step)
        metrics = {"Policy/Learning Rate": lr} | algorithm.begin_update(algorithm.progress_at(step))
        # Only what is due now, so that the schedules move on even if collection never lets up.
        for _ in range(self.ratio.allowed):
            yield from self._wait()
            yield from self._give_way()
            is_reported = algorithm.gradient_steps % _STEPS_PER_REPORT == 0
            buffer.publish()
            self._launched_at.append(buffer.written)
            buffer.unread_since = self._launched_at[0]
            self._learn(lr)
            self._count_gradient_step()
            self.ratio.add_gradient_step()
            if is_reported:
                yield from self._wait(0)
            yield metrics | self._report() if is_reported else {}
        yield from self._clone(step)
        if not self.overlaps:
            self.join()

    def _learn(self, lr: float) -> None:
        algorithm, buffer = self.algorithm, self._buffer
        if self.learner.objectives:
            self._queued.append(self.learner.step(buffer, self._sequences, lr))
        else:  # the algorithm steps optimizers of its own
            self.join()
            tensors = algorithm.gather(buffer, buffer.sample(self._sequences), is_padded=False)
            logged = algorithm.train_on(Batch(tensors, algorithm.policy), lr)
            self.logged.add(as_scalars(logged, buffer.device))
        if self.signal_learners:
            usual = self.ratio.usual
            self._signal_steps_owed += usual / (
                algorithm.hyper.reward_signal_steps_per_update or usual
            )
            while self._signal_steps_owed >= 1:
                self._signal_steps_owed -= 1
                self._train_signals(buffer, self._sequences)

    def _report(self) -> Metrics:
        report = self.logged.take() | {"Policy/Lag": self.lag}
        if self.ratio.is_auto:
            report["Policy/Steps Per Update"] = self.ratio.steps_per_update
        return report

    def _give_way(self) -> Iterator[Metrics]:
        """A step that is not owed waits until a pause has passed with no player to serve."""
        written = None
        while not self.ratio.owed and written != self._buffer.written:
            written = self._buffer.written
            yield {}
            self._count_new_steps()

    def _count_new_steps(self) -> None:
        if self._counted is not None and (new := self._buffer.transitions - self._counted):
            self._counted += new
            self.ratio.add_steps(max(0, new), fills_waits=self.overlaps)
