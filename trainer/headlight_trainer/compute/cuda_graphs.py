"""Functions as CUDA graphs: one upload, one launch of hundreds of kernels, and one download."""

import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from headlight_trainer.compute import cuda_recorder
from headlight_trainer.compute.cuda_recorder import CudaRecorder, Role
from headlight_trainer.compute.transfer import (
    Arrays,
    Function,
    Lookup,
    Packed,
    Result,
    copy_to,
    download,
    gather,
    on_device,
    pins_memory,
)
from headlight_trainer.envs.arrays import to_numpy

_MOST_GRAPHS = 64
_ALIGNMENT = 16
# Sums in another order, bfloat16, and units on the edge of a ReLU keep right answers apart.
_TOLERANCE = 0.02


class GraphedFunction:
    """Calls `function` on the device, through a graph for each shape of input if there is CUDA.

    The function may draw random numbers, overwrite `writes` and update the tensors that `state`
    lists, such as weights. It must change nothing else.
    """

    def __init__(
        self,
        name: str,
        function: Function,
        device: torch.device,
        role: Role,
        writes: Sequence[Tensor] = (),
        state: Callable[[], Iterable[Tensor]] = tuple,
    ) -> None:
        self.recorder = cuda_recorder.recorder_for(device, role)
        self.was_replayed = False  # whether the last call was a graph's
        self._name = name
        self._function = function
        self._device = device
        self._writes = writes
        self._state = state
        self._graphs: dict[Hashable, _Graph] = {}
        self._has_failed = False

    def __call__(self, inputs: Arrays) -> Result:
        if self.recorder:
            key, arrays = _signature(inputs)
            graph = self._graphs.get(key) or self._adopt(self.recorder, key, inputs)
            self.was_replayed = graph is not None
            if graph:
                return graph.launch(arrays)
            self.recorder.join()
        return self._call_plainly(inputs)

    def _adopt(self, recorder: CudaRecorder, key: Hashable, inputs: Arrays) -> "_Graph | None":
        """Record a graph, and keep it if it gives the plain call's result."""
        if self._has_failed or not recorder.can_record or len(self._graphs) >= _MOST_GRAPHS:
            return None
        recorder.wait_for_device()  # or the other stream could change the weights in between
        before = [(tensor.detach(), tensor.detach().clone()) for tensor in self._state()]
        random_state = recorder.random_state()

        def rewind() -> None:
            recorder.join()
            recorder.rewind(random_state)
            for tensor, value in before:
                tensor.copy_(value)

        # The plain call comes first, so that an error of the function's own is raised as it is.
        expected = self._outcome(self._call_plainly(inputs))
        try:
            graph = _Graph(recorder, self._function, inputs, self._device)
            rewind()
            for written in self._writes:
                written.zero_()
            if all(map(_is_close, expected, self._outcome(graph.launch(_signature(inputs)[1])))):
                self._graphs[key] = graph
                return graph
            cause = "its result differs from the plain one"
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
        finally:
            rewind()
        self._has_failed = True  # the graphs that passed their check stay in use
        warnings.warn(f"No CUDA graph for {self._name} ({cause}), so it is slower.", stacklevel=1)
        return None

    def _call_plainly(self, inputs: Arrays) -> Result:
        return download(self._function(on_device(inputs, self._device)), self._device)

    def _outcome(self, result: Result) -> list[Tensor]:
        return [torch.tensor(x) for x in (*result.read().values(), *map(to_numpy, self._writes))]


class _Graph:
    """One recording. All of its inputs lie in one block of bytes, which one copy fills."""

    def __init__(
        self, recorder: CudaRecorder, function: Function, example: Arrays, device: torch.device
    ) -> None:
        self._recorder = recorder
        self._pins = pins_memory(device)
        self._example = example  # keeps the columns alive, whose addresses the graph holds
        arrays = _signature(example)[1]
        self._fields, self._size = [], 0
        for array in arrays:
            # Row numbers, choices and counts all fit in half the bytes.
            dtype = np.dtype("int32") if array.dtype == np.int64 else array.dtype
            self._fields.append((array.shape, dtype, self._size))
            self._size += -(-array.size * dtype.itemsize // _ALIGNMENT) * _ALIGNMENT
        block = self._pack(arrays)
        self._block = copy_to(torch.empty_like(block, device=device), block)
        views = {
            id(array): self._block[start : start + array.size * dtype.itemsize]
            .view(getattr(torch, dtype.name))
            .view(shape)
            for array, (shape, dtype, start) in zip(arrays, self._fields, strict=True)
        }

        def unpacked(given: np.ndarray | Lookup) -> Tensor:
            if isinstance(given, Lookup):
                return gather(given.column, views[id(given.rows)])
            return views[id(given)].to(getattr(torch, given.dtype.name))

        self._replay, self._outputs = recorder.record(
            lambda: Packed(function({name: unpacked(x) for name, x in example.items()}), device)
        )

    def launch(self, arrays: list[np.ndarray]) -> Result:
        return self._recorder.launch(self._replay, self._block, self._pack(arrays), self._outputs)

    def _pack(self, arrays: list[np.ndarray]) -> Tensor:
        packed = torch.empty(self._size, dtype=torch.uint8, pin_memory=self._pins)
        block = packed.numpy()
        for array, (shape, dtype, start) in zip(arrays, self._fields, strict=True):
            np.ndarray(shape, dtype, block, start)[...] = array
        return packed


def _signature(inputs: Arrays) -> tuple[Hashable, list[np.ndarray]]:
    """All that a graph holds fixed about its inputs, and the distinct arrays that it uploads."""
    key, arrays, places = [], list[np.ndarray](), dict[int, int]()
    for name, given in inputs.items():
        column, array = (id(given.column), given.rows) if isinstance(given, Lookup) else (0, given)
        if (place := places.setdefault(id(array), len(arrays))) == len(arrays):
            arrays.append(array)
        key.append((name, column, place, array.shape))
    return tuple(key), arrays


def _is_close(expected: Tensor, found: Tensor) -> bool:
    expected, found = expected.double(), found.double()
    if not expected.isfinite().all():  # the caller's to report, and no fault of the graph
        return True
    return bool((expected - found).norm() <= _TOLERANCE * expected.norm() + 1e-5)
