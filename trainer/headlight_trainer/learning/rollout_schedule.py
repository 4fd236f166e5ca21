"""The schedule of an on-policy algorithm: epochs of minibatches over its latest steps."""

from collections.abc import Iterator

import torch
from torch import Tensor

from headlight_trainer.algorithms.base import Metrics
from headlight_trainer.algorithms.on_policy import OnPolicyAlgorithm
from headlight_trainer.learning.logged import as_scalars
from headlight_trainer.learning.schedule import Schedule
from headlight_trainer.models.placement import layer_statistics
from headlight_trainer.storage.rollout_buffer import RolloutBuffer


class RolloutSchedule(Schedule):
    """Takes `num_epoch` passes over each full buffer, alone or across ranks, and then drops it."""

    algorithm: OnPolicyAlgorithm

    def __init__(self, algorithm: OnPolicyAlgorithm) -> None:
        super().__init__(algorithm)
        self._steps_planned = self._steps_left = 0
        self._summed_lag = self._decisions = 0

    def note_decision(self, step: int) -> None:
        self._summed_lag += self._steps_left
        self._decisions += 1

    def may_pause(self) -> bool:
        """The update keeps pace with the next buffer, so the lag never exceeds one update."""
        algorithm = self.algorithm
        if not (self.overlaps and self._steps_left):
            return False
        if self.learner.graph.is_active and not self._is_device_busy:
            return False  # a launch costs the players next to nothing, and shortens the lag
        done = 1 - self._steps_left / self._steps_planned
        return done > algorithm.buffer.transitions / algorithm.hyper.buffer_size

    def update(self, step: int) -> Iterator[Metrics]:
        algorithm, buffer = self.algorithm, self.algorithm.buffer
        lr = algorithm.learning_rate_at(step)
        self.lag = self._summed_lag / max(1, self._decisions)
        self._summed_lag = self._decisions = 0
        metrics = {"Policy/Learning Rate": lr, "Policy/Lag": self.lag}
        metrics |= algorithm.begin_update(algorithm.progress_at(step))
        self.logged.add(as_scalars(algorithm.compute_returns(), buffer.device))
        if self.lag:
            algorithm.correct_for_lag()

        opens = buffer.opens_sequence()
        count, size, weight = self._plan(opens)
        buffer = buffer.seal() if self.overlaps else buffer
        self._steps_planned = self._steps_left = count * algorithm.hyper.num_epoch
        for rows in self._minibatches(opens, count, size):
            if not self._learn_from(buffer, rows, lr, weight):
                break
            self._count_gradient_step()
            # The last step counts as left until the device has taken it.
            self._steps_left = max(1, self._steps_left - 1)
            yield {}
            yield from self._wait()
        yield from self._wait(0)
        self._steps_left = 0
        self._pool_layer_statistics(weight)
        if buffer is algorithm.buffer:
            buffer.clear()
        yield from self._clone(step)
        yield from self._wait(0)

        pooled: Metrics = {}
        for share, theirs in algorithm.group.all_gather((weight, metrics | self.logged.take())):
            pooled |= {tag: pooled.get(tag, 0.0) + share * value for tag, value in theirs.items()}
        yield pooled

    def _plan(self, opens: Tensor) -> tuple[int, int, float]:
        """Count an epoch's minibatches, this rank's sequences in each, and its share of each."""
        buffer, group = self.algorithm.buffer, self.algorithm.group
        own = int(opens.sum()) if buffer.memory_size else buffer.transitions
        pooled = max(1, int(group.all_reduce([own])[0]))
        whole = min(self.algorithm.hyper.batch_size // buffer.sequence_length, pooled)
        size = -(-whole * own // pooled)
        return pooled // whole, size, float(size / max(1, group.all_reduce([size])[0]))

    def _minibatches(self, opens: Tensor, count: int, size: int) -> Iterator[Tensor]:
        """Shuffle on the device. Where there are too few sequences, the first ones repeat."""
        places = torch.arange(count * size, device=opens.device) % opens.sum().clamp_min(1)
        for _ in range(self.algorithm.hyper.num_epoch):
            order = self.algorithm.shuffle_keys(len(opens)).where(opens, 2.0).argsort()
            yield from order.index_select(0, places).view(count, size)

    def _learn_from(self, buffer: RolloutBuffer, rows: Tensor, lr: float, weight: float) -> bool:
        """Take a gradient step on a minibatch, unless one of the algorithm's limits is passed."""
        learner, group, limits = (
            self.learner,
            self.algorithm.group,
            self.algorithm.early_stop_limits,
        )
        if group.size == 1 and not limits:
            if weight:
                self._queued.append(learner.step(buffer, rows, lr))
                self._train_signals(buffer, rows)
            return True
        # The optimizer steps outside the graph, since the host must first see or pool something.
        ((name, optimizer),), logged = learner.optimizers.items(), {}
        if weight:
            logged = learner.step(buffer, rows, lr, applies=False).read()
        else:  # this rank has none of the behavior's steps
            learner.set_learning_rate(lr)
            optimizer.zero_grad()
        for tag, limit in limits.items():
            if group.all_reduce([weight * float(logged.get(tag, 0.0))])[0] > limit:
                return False
        group.average_all(optimizer.gradients, weight)
        learner.apply(name)
        if weight:
            self._train_signals(buffer, rows)
        return True

    def _pool_layer_statistics(self, weight: float) -> None:
        """Each rank's BatchNorm has seen only its own part of the batches."""
        if self.algorithm.group.size > 1:
            for buffer in layer_statistics(self.algorithm.networks()):
                mean = buffer.to(torch.float64, copy=True)
                self.algorithm.group.average_all([mean], weight)
                buffer.copy_(mean if buffer.is_floating_point() else mean.round())
