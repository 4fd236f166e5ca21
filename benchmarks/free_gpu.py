"""A callback that stands in for a GPU that takes no time, and reports the trainer's CPU time.

It is the only benchmark code that reaches into headlight, and it does so by the few names that
`take_the_gpu_off_the_clock` replaces. What a GPU would compute still runs, but is not counted. Nor
are CUDA's own calls. The rest of the host's work is, including any copy of a frame that it makes.
"""

import functools
import json
import time
from pathlib import Path
from unittest import mock

import psutil
import torch

from headlight_trainer.compute import cuda_recorder, transfer
from headlight_trainer.training.run_logger import RunLogger

_PLAYERS_WAIT_S = 0.002


class CpuClock:
    """This thread's CPU time, less that of the functions which it is told to leave out."""

    def __init__(self):
        self._is_paused, self._left_out_s = False, 0.0

    def seconds(self):
        return time.thread_time() - self._left_out_s

    def leaving_out(self, function):
        @functools.wraps(function)
        def untimed(*arguments, **keywords):
            if self._is_paused:
                return function(*arguments, **keywords)
            began, self._is_paused = time.thread_time(), True
            try:
                return function(*arguments, **keywords)
            finally:
                self._left_out_s += time.thread_time() - began
                self._is_paused = False

        return untimed


CLOCK = CpuClock()


class Recorder:
    """A `CudaRecorder` whose graphs repeat their work on the CPU, off the clock."""

    can_record = True

    def record(self, work):
        outputs = CLOCK.leaving_out(work)()
        return lambda: outputs.vector.copy_(work().vector), outputs

    def launch(self, replay, *given):
        *copies, outputs = given
        self._run(replay, copies[0] if len(copies) == 1 else [copies])  # 0.2.0 gives one pair
        return transfer.Result(outputs.unpack(outputs.vector.detach().numpy()))

    @CLOCK.leaving_out
    def _run(self, replay, copies):
        for target, source in copies:
            target.copy_(source)
        replay()

    def random_state(self):
        return torch.get_rng_state()

    def rewind(self, state):
        torch.set_rng_state(state)

    def join(self):
        pass

    def wait_for_device(self):
        pass


def take_the_gpu_off_the_clock():
    # Unlike an assignment, a patch fails if its name is gone.
    mock.patch.object(cuda_recorder, "recorder_for", lambda *_: Recorder()).start()
    transfer.shares_memory = lambda _: False  # or 0.2.0 would skip its uploads
    # The critic's pass over the buffer is in no graph.
    torch.Tensor.index_select = CLOCK.leaving_out(torch.Tensor.index_select)
    torch.nn.Module.__call__ = CLOCK.leaving_out(torch.nn.Module.__call__)
    # Its work comes by the second, and a second here holds far fewer steps than with a GPU.
    RunLogger.tick = CLOCK.leaving_out(RunLogger.tick)


class FreeGpu:
    """Writes to `out` the CPU seconds, steps and turns between two steps, and stops the run."""

    def __init__(self, first_step, last_step, out):
        self._marks, self._out = [first_step, last_step], Path(out)
        self._readings, self._turns, self._steps = [], 0, 0
        self._children = []
        take_the_gpu_off_the_clock()

    def on_turn(self, run):
        seconds = CLOCK.seconds()
        CLOCK.leaving_out(self._count)(run, seconds)

    def _count(self, run, seconds):
        steps = sum(run.steps.values())
        self._turns += steps > self._steps
        self._steps = steps
        if self._marks and steps >= self._marks[0]:
            del self._marks[0]
            self._readings.append((seconds, steps, self._turns))
            self._children = psutil.Process().children(recursive=True)
            if not self._marks:
                first, last = self._readings
                self._out.write_text(json.dumps([b - a for a, b in zip(first, last, strict=True)]))
                run.stop("the timing is over")
        self._wait_for_players()

    def _wait_for_players(self):
        """Let all players finish their steps, as if each had a core of its own."""
        idle_looks = 0
        while self._children and idle_looks < 2:
            time.sleep(_PLAYERS_WAIT_S)
            is_busy = any(each.status() == psutil.STATUS_RUNNING for each in self._children)
            idle_looks = 0 if is_busy else idle_looks + 1
