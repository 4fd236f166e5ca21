"""A record of when steps were taken, from which every speed is worked out.

A scripted player writes its own. With a Python environment, the trainer's callback writes it.
"""

import os
import struct
import time
from pathlib import Path

import numpy as np

_ROW = struct.Struct("2d")  # the time, and the steps that were just taken


class Tracer:
    """Writes this process's file, in the folder that BENCH_TRACE names."""

    def __init__(self):
        # Unbuffered, since it is read while the run goes on.
        path = Path(os.environ["BENCH_TRACE"], f"{os.getpid()}.trace")
        self._file = path.open("ab", buffering=0)

    def add(self, steps):
        self._file.write(_ROW.pack(time.monotonic(), steps))


class Clock:
    """A headlight callback that traces the run's steps."""

    def on_start(self, run):
        self._tracer, self._steps = Tracer(), 0

    def on_turn(self, run):
        if (steps := sum(run.steps.values())) > self._steps:
            self._tracer.add(steps - self._steps)
            self._steps = steps


class Trace:
    """The files of one run so far, merged in time: `steps[i]` were done at the time `at[i]`."""

    def __init__(self, folder):
        counts = {path: path.stat().st_size // _ROW.size for path in folder.glob("*.trace")}
        files = [np.fromfile(path, count=2 * n).reshape(n, 2) for path, n in counts.items() if n]
        rows = np.concatenate([np.empty((0, 2)), *files])
        self.at, taken = rows[rows[:, 0].argsort(kind="stable")].T
        self.steps = taken.cumsum()
        self.starts = [file[0, 0] for file in files]

    def window(self, after, seconds, cycle=1, min_step=0):
        """The first and last row of the earliest span that may be timed, or None if none yet.

        It begins after the time `after` and the step `min_step`, and lasts at least `seconds`. Its
        ends lie midway between updates that come every `cycle` steps, so it holds whole cycles.
        """
        if not len(self.at) or self.at[-1] <= after:
            return None

        def mark_from(step):
            """The row of the first midpoint from this step on."""
            mark = np.ceil((step - cycle // 2) / cycle) * cycle + cycle // 2
            return int(np.searchsorted(self.steps, mark))

        first = mark_from(max(min_step, self.steps[np.searchsorted(self.at, after)]))
        if first == len(self.at) or self.at[-1] <= self.at[first] + seconds:
            return None
        last = mark_from(self.steps[np.searchsorted(self.at, self.at[first] + seconds, "right")])
        return (first, last) if last < len(self.at) else None

    def steps_per_s(self, first, last):
        return float((self.steps[last] - self.steps[first]) / (self.at[last] - self.at[first]))
