"""Takes readings of a run's usage, rarely enough that they cost next to nothing."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from headlight_trainer.profiling.cpu_load import CpuLoad
from headlight_trainer.profiling.process_tree import ProcessTree
from headlight_trainer.profiling.profile import ProcessLoad
from headlight_trainer.profiling.usage import ACTIVITIES, Usage
from headlight_trainer.utils.timers import Timers
from headlight_xorg.gpu.gpus import Gpu
from headlight_xorg.gpu.monitor import GpuMonitor

_EVERY_S = 1.0
# A reading scans the machine's process table, so on a crowded one they are spaced further apart.
_MAX_COST_SHARE = 0.004
_RECENT_S = 120.0


class Meter:
    """Counts a run's usage from its first reading."""

    def __init__(self, timers: Timers, gpus: Sequence[Gpu]) -> None:
        self._timers = timers
        self._tree = ProcessTree()
        self._load = CpuLoad()
        self._gpus = GpuMonitor(gpus)
        self._first: Usage | None = None
        self._first_cpu_s: dict[int, float] = {}
        self._readings: deque[Usage] = deque()
        self._due_at = 0.0

    @property
    def is_due(self) -> bool:
        return time.perf_counter() >= self._due_at

    def read(self, counts: Usage) -> None:
        """`counts` holds what the run counts itself: steps, gradient steps and decoding."""
        began, gpus, readings = time.thread_time(), self._gpus, self._readings
        gpus.read()
        seconds = self._timers.so_far(ACTIVITIES)
        readings.append(
            replace(
                counts,
                seconds=seconds,
                cpu_s=self._tree.cpu_s(),
                taken_cpu_s=self._load.taken_s(time.perf_counter()),
                gpu_samples=gpus.samples,
                gpu_load_sum=gpus.load_sum,
                gpu_memory_bytes=gpus.memory_bytes,
            )
        )
        if self._first is None:
            self._first = readings[0]
            self._first_cpu_s = {p.pid: spent.cpu_s for p, spent in self._tree.living.items()}
        while len(readings) > 2 and readings[-1].wall_s - readings[1].wall_s > _RECENT_S:
            readings.popleft()
        cost_s = time.thread_time() - began
        self._due_at = time.perf_counter() + max(_EVERY_S, cost_s / _MAX_COST_SHARE)

    def whole(self) -> Usage:
        return self._readings[-1] - self._first if self._first else Usage()

    def recent(self) -> Usage:
        return self._readings[-1] - self._readings[0] if self._readings else Usage()

    def processes(self) -> list[ProcessLoad]:
        """Return the load of each process that was alive at the last reading."""
        per_s, before = self.whole().per_s, self._first_cpu_s
        return [
            ProcessLoad(kind=kind, pid=each.pid, cores=per_s(cpu_s - before.get(each.pid, 0)))
            for each, (kind, cpu_s) in self._tree.living.items()
        ]

    def close(self) -> None:
        self._gpus.close()
