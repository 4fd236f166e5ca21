"""Captures CUDA graphs, and replays them on a stream of their own."""

import contextlib
import functools
import warnings
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from headlight_trainer.compute import fast_paths
from headlight_trainer.compute.transfer import Download, Packed, Result

Role = Literal["acting", "learning"]
Replay = Callable[[], None]
Copies = list[tuple[Tensor, Tensor]]  # each a graph's input, and the values to fill it with


class CudaRecorder:
    """Holds the graphs of one role on one device.

    They run one at a time, and their results are copied out, so they share their working memory.
    The allocator only reuses memory within one stream and one pool, so there is one of each.
    """

    def __init__(self, device: torch.device, is_urgent: bool = False) -> None:
        self.can_record = True
        self._device = device
        self._usual = torch.cuda.current_stream(device)
        self._stream = torch.cuda.Stream(device, priority=-1 if is_urgent else 0)
        self._pool = torch.cuda.graph_pool_handle()
        # Destroying a graph frees the cuBLAS workspace of its stream, which the other graphs
        # still write to (pytorch#193402). So none is ever destroyed, even one that failed.
        self._graphs: list[torch.cuda.CUDAGraph] = []

    def record(self, work: Callable[[], Packed]) -> tuple[Replay, Packed]:
        """A function that repeats the work, and the tensor that it writes its results to."""
        self._stream.wait_stream(self._usual)
        try:
            # torch.cuda.graph leaves its stream current if the capture fails, and this does not.
            with torch.cuda.stream(self._stream):
                _warm_up(work)
                return self._capture(work)
        finally:
            self.join()

    def launch(self, replay: Replay, copies: Copies, outputs: Packed) -> Result:
        """Queue the copies into a graph's inputs, its replay, and one download.

        They run after what the usual stream has queued so far, and beside what it queues later.
        """
        self._stream.wait_stream(self._usual)
        torch.cuda.set_stream(self._stream)  # a fifth of the cost of torch.cuda.stream
        try:
            for target, source in copies:
                target.copy_(source, non_blocking=True)
                if source.is_cuda:  # or the usual stream could reuse its memory before the copy
                    source.record_stream(self._stream)
            replay()
            return Download(outputs, self._stream)
        finally:
            torch.cuda.set_stream(self._usual)

    def join(self) -> None:
        """Have the usual stream wait for the launches so far. The host does not wait."""
        self._usual.wait_stream(self._stream)

    def wait_for_device(self) -> None:
        torch.cuda.synchronize(self._device)

    def random_state(self) -> Tensor:
        return torch.cuda.get_rng_state(self._device)

    def rewind(self, state: Tensor) -> None:
        torch.cuda.set_rng_state(state, self._device)

    def _capture(self, work: Callable[[], Packed]) -> tuple[Replay, Packed]:
        graph = self._new_graph()
        try:
            with torch.cuda.graph(
                graph, self._pool, self._stream, capture_error_mode="thread_local"
            ):
                outputs = work()
        except RuntimeError:
            # The pool may count as recording for good, so nothing more is captured into it.
            self.can_record = False
            self._release_generator()
            raise
        return graph.replay, outputs

    def _release_generator(self) -> None:
        """A failed capture can leave the random generator refusing to draw until another ends."""
        empty = self._new_graph()
        with contextlib.suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
            empty.capture_begin(capture_error_mode="thread_local")
            empty.capture_end()

    def _new_graph(self) -> torch.cuda.CUDAGraph:
        self._graphs.append(torch.cuda.CUDAGraph())
        return self._graphs[-1]


def _warm_up(work: Callable[[], Packed]) -> None:
    """Loads the kernels, and raises at a wait for the device, which would break a capture."""
    with warnings.catch_warnings(action="ignore"):
        work()
        torch.cuda.set_sync_debug_mode("error")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode("default")


def recorder_for(device: torch.device, role: Role) -> CudaRecorder | None:
    """This role's recorder, if graphs are to be used. Acting never queues behind learning."""
    if device.type != "cuda" or not fast_paths.allowed().cuda_graphs:
        return None
    return _recorder_of(torch.cuda.current_device() if device.index is None else device.index, role)


@functools.cache
def _recorder_of(cuda_index: int, role: Role) -> CudaRecorder:
    return CudaRecorder(torch.device("cuda", cuda_index), is_urgent=role == "acting")
