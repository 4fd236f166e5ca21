"""Splits the trainer's wall time between its activities."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any


class Timers:
    """Adds up the seconds of each activity, from one clock reading for each lap."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._counts: dict[str, int] = defaultdict(int)
        self._mark = time.perf_counter()
        self._last = ""

    def lap(self, activity: str) -> None:
        """Add the time since the last lap to `activity`."""
        now = time.perf_counter()
        self.seconds[activity] += now - self._mark
        self._counts[activity] += 1
        self._mark, self._last = now, activity

    def so_far(self, cycle: Sequence[str]) -> dict[str, float]:
        """Return the seconds of the activities in `cycle`, including the one under way."""
        seconds = {name: self.seconds.get(name, 0.0) for name in cycle}
        if self._last in cycle:
            under_way = cycle[(cycle.index(self._last) + 1) % len(cycle)]
            seconds[under_way] += time.perf_counter() - self._mark
        return seconds

    def as_tree(self) -> dict[str, Any]:
        """Return the totals in the format of ML-Agents' timers.json."""
        children = {
            name: {"total": total, "count": self._counts[name], "self": total}
            for name, total in self.seconds.items()
        }
        total = sum(self.seconds.values())
        return {"name": "root", "total": total, "count": 1, "self": 0.0, "children": children}
