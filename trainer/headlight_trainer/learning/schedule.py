"""What every schedule has: the learners of one algorithm, and the steps queued on the device."""

import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor

from headlight_trainer.algorithms.base import Algorithm, Metrics, Objective
from headlight_trainer.compute.transfer import Result
from headlight_trainer.learning.cloning import Cloning
from headlight_trainer.learning.footprint import measure_footprint
from headlight_trainer.learning.learner import Learner
from headlight_trainer.learning.logged import LoggedMeans
from headlight_trainer.learning.optimizer import Adam
from headlight_trainer.models.placement import dynamic_layer, place

MAX_QUEUED = 2  # gradient steps: enough to keep a GPU busy while the host serves the players


class Schedule:
    """Decides when an algorithm learns, and from which rows. This one leaves that to its `update`.

    It is made after the algorithm, so its optimizers get every module that the algorithm holds.
    """

    def __init__(self, algorithm: Algorithm) -> None:
        self.algorithm = algorithm
        self.overlaps = False  # whether rows may be added while an update is paused
        self.lag = 0.0  # gradient steps that were due but not yet taken as actions were chosen
        self.graphed_steps = 0  # gradient steps that replayed a CUDA graph
        policy, hyper = algorithm.policy, algorithm.hyper
        for network in algorithm.networks():
            place(network, policy.device)
        self.footprint = measure_footprint(policy, algorithm.networks(), hyper.batch_size)
        algorithm.max_rows = self.footprint.max_rows
        algorithm.rows_per_pass = self.footprint.rows_per_pass
        algorithm.update_schedule = self

        self.logged = logged = LoggedMeans(policy.device)
        objectives, targets = algorithm.all_objectives(), algorithm.target_links()
        self.learner = Learner("updating", algorithm, objectives, algorithm.gather, logged, targets)
        self.learner.gather_is_static = algorithm.gather_is_static
        self.signal_learners = {}
        for name, signal in algorithm.signals.items():
            own = {name: Objective(signal.loss, [signal], adam_epsilon=1e-8)}
            self.signal_learners[name] = Learner(name, algorithm, own, signal.gather, logged)
            self.signal_learners[name].gather_is_static = signal.gather_is_static
        self.cloning = (
            Cloning(self.learner, algorithm, logged)
            if algorithm.settings.behavioral_cloning
            else None
        )
        self._queued: deque[Result] = deque()
        self._is_device_busy = False
        if self.learner.graph.recorder:
            algorithm.buffer.wait_for_reads = self.join
            policy.register_state_dict_pre_hook(lambda *_: self.join())
        if objectives and self.footprint.max_rows < hyper.batch_size:
            warnings.warn(
                f"A minibatch of {hyper.batch_size:,} steps does not fit in memory, so the losses "
                f"of '{policy.spec.name}' see {self.footprint.max_rows:,} at a time, and their "
                "gradients are added up.",
                stacklevel=1,
            )

    @property
    def learners(self) -> list[Learner]:
        cloning = [self.cloning.learner] if self.cloning else []
        return [self.learner, *self.signal_learners.values(), *cloning]

    def optimizers(self) -> dict[str, Adam]:
        """Return every optimizer, under its name in checkpoints."""
        named = {n: each for learner in self.learners for n, each in learner.optimizers.items()}
        is_only = len(self.learner.objectives) == 1
        return {
            "optimizer" if is_only and not at else f"{name}_optimizer": optimizer
            for at, (name, optimizer) in enumerate(named.items())
        }

    def review(self) -> str | None:
        """Use graphs only while they would freeze no code of the user's.

        Returns:
            What keeps the losses from being static, and how to mend that.
        """
        kind, obstacle = type(self.algorithm), dynamic_layer(self.algorithm.networks())
        for learner in self.learners:
            learner.graph.is_static = obstacle is None
        if not (obstacle or kind.loss_is_static):
            self.learner.graph.is_static = False
            return f"{kind.__name__} does not declare `loss_is_static = True`"
        return obstacle

    def note_decision(self, step: int) -> None:
        """Called each time that the policy acts."""

    def is_due(self) -> bool:
        algorithm = self.algorithm
        own = algorithm.buffer.transitions
        held = algorithm.group.transitions_of(algorithm.policy.spec.name, own)
        return held > algorithm.hyper.buffer_size

    def may_pause(self) -> bool:
        """Whether the update under way should let the players take a step."""
        return False

    def update(self, step: int) -> Iterator[Metrics]:
        raise self.algorithm.missing_method("update(self, step)")

    def pretrain(self, steps: int) -> Iterator[Metrics]:
        """Clone before the first step, until `steps` gradient steps have been taken."""
        assert self.cloning
        yield from self._queue(self.cloning.pretrain(steps))
        self.join()
        for target in self.algorithm.target_links():
            target._replace(tau=1.0).follow()

    def join(self) -> None:
        """Have all later work on the device come after the gradient steps that are queued."""
        self.learner.graph.join()

    def _train_signals(self, buffer: Any, rows: Tensor | int) -> None:
        for name, learner in self.signal_learners.items():
            self._queued.append(
                learner.step(buffer, rows, self.algorithm.signals[name].settings.learning_rate)
            )

    def _count_gradient_step(self) -> None:
        self.algorithm.gradient_steps += 1
        self.graphed_steps += self.learner.graph.was_replayed

    def _wait(self, limit: int = MAX_QUEUED) -> Iterator[Metrics]:
        """Yield until at most `limit` steps are unfinished. The caller is free to act meanwhile."""
        while True:
            while self._queued and self._queued[0].is_ready():
                self._queued.popleft()
            self._is_device_busy = len(self._queued) > limit
            if not self._is_device_busy:
                return
            yield {}

    def _clone(self, step: int) -> Iterator[Metrics]:
        return self._queue(self.cloning.steps(step) if self.cloning else ())

    def _queue(self, results: Iterable[Result]) -> Iterator[Metrics]:
        for result in results:
            self._queued.append(result)
            yield {}
            yield from self._wait()
