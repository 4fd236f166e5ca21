"""Wraps a learner's losses in torch.compile, once a run has shown that it will gain from that."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from headlight_trainer.compute import fast_paths
from headlight_trainer.learning.schedule import Schedule

_LOOK_AFTER_S = 15.0  # of updating, so that a run that is only tried out never waits
_MIN_SECONDS_LEFT = 120.0  # compiling takes about 20 s, and saves a tenth to a third


class Compiler:
    """Times a behavior's updates on a CPU, and compiles its losses if enough of them are left.

    Args:
        is_timed: If false, only `compile: always` compiles, so that the run repeats exactly.
    """

    def __init__(self, schedule: Schedule, is_timed: bool, say: Callable[[str], None]) -> None:
        setting, learner, algorithm = (
            fast_paths.allowed().compile,
            schedule.learner,
            schedule.algorithm,
        )
        # Minibatches of changing shapes would be compiled again and again.
        is_ragged = algorithm.buffer.memory_size or not algorithm.gather_is_static
        is_ragged = is_ragged or algorithm.hyper.batch_size > algorithm.hyper.buffer_size
        is_timed &= algorithm.policy.device.type == "cpu"
        self._is_forced = setting == "always"
        self._is_pending = bool(setting and learner.objectives and not is_ragged) and (
            self._is_forced or (is_timed and bool(shutil.which(os.environ.get("CXX", "g++"))))
        )
        self._learner = learner
        self._say = say
        self._seconds = 0.0
        self._first_progress: float | None = None

    @contextmanager
    def updating(self, progress: float) -> Iterator[None]:
        """Time a stretch of updating. `progress` runs from 0 to 1."""
        if self._first_progress is None:
            self._first_progress = progress
        if self._is_pending and self._learner.graph.is_static and self._pays(progress):
            self._is_pending = False
            self._say("Compiling the losses, which takes up to a minute the first time.")
            self._learner.compile()
        began = time.perf_counter()
        yield
        self._seconds += time.perf_counter() - began

    def _pays(self, progress: float) -> bool:
        done = progress - (self._first_progress or 0.0)
        left_s = self._seconds * (1 - progress) / done if done else 0.0
        return self._is_forced or (self._seconds > _LOOK_AFTER_S and left_s > _MIN_SECONDS_LEFT)
