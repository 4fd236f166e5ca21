"""The CPU time and memory of this process and of all that it started."""

import contextlib
import time
from collections import defaultdict
from typing import NamedTuple

import psutil

KINDS = ("trainer", "workers", "players", "display", "other")
_WORKER_MODULE = "headlight_trainer.envs.worker.main"
_X_SERVERS = ("Xorg", "Xvfb")


class Spent(NamedTuple):
    """One process's kind and its CPU time so far."""

    kind: str
    cpu_s: float


class ProcessTree:
    """Follows this process and its descendants. One that ends keeps the time that it last had."""

    def __init__(self) -> None:
        self.living: dict[psutil.Process, Spent] = {}
        self._us = psutil.Process()
        self._ended_s: dict[str, float] = defaultdict(float)

    def cpu_s(self) -> dict[str, float]:
        """Return the CPU seconds since each process began, summed by kind."""
        living = {self._us: Spent("trainer", time.process_time())}
        kinds: dict[int, str] = {}
        for process in self._us.children(recursive=True):  # parents come before their children
            with contextlib.suppress(psutil.Error), process.oneshot():
                known = self.living.get(process)
                # One that is seen between its fork and its exec cannot be classified yet.
                is_known = known and known.kind != "other"
                kind = known.kind if known and is_known else _kind(process, kinds)
                kinds[process.pid], times = kind, process.cpu_times()
                living[process] = Spent(kind, times.user + times.system)
        for process in self.living.keys() - living.keys():
            self._ended_s[self.living[process].kind] += self.living[process].cpu_s
        self.living = living
        totals = self._ended_s.copy()
        for spent in living.values():
            totals[spent.kind] += spent.cpu_s
        return {kind: totals[kind] for kind in KINDS if kind in totals}

    def environments_bytes(self) -> int:
        """Return the private memory of the workers and players at the last reading."""
        total = 0
        for process, spent in self.living.items():
            if spent.kind in ("workers", "players"):
                with contextlib.suppress(psutil.Error):
                    memory = process.memory_info()
                    total += memory.rss - memory.shared
        return total


def _kind(process: psutil.Process, kinds: dict[int, str]) -> str:
    if kinds.get(process.ppid()) in ("workers", "players"):
        return "players"
    if _WORKER_MODULE in process.cmdline():
        return "workers"
    return "display" if process.name() in _X_SERVERS else "other"
