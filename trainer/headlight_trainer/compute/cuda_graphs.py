"""Functions as CUDA graphs: one upload, one launch of hundreds of kernels, and one download."""

import warnings
from collections.abc import Callable, Hashable, Iterable

import numpy as np
import torch
from torch import Tensor

from headlight_trainer.compute import cuda_recorder
from headlight_trainer.compute.cuda_recorder import Copies, CudaRecorder, Role
from headlight_trainer.compute.transfer import Arrays, Packed, Result, Tensors, download, on_device

_MAX_GRAPHS = 64
_MIN_PADDED_ROWS = 16  # fewer take a GPU just as long
_MAX_PACKED_BYTES = 64 * 1024  # a larger input is uploaded from where it lies
_ALIGNMENT = 16
# Sums in another order, bfloat16, and units on the edge of a ReLU keep right answers apart.
_TOLERANCE = 0.02


def padded_size(count: int) -> int:
    """Round up to 16, 24, 32, 48 and so on, so that a few graphs serve any number of rows."""
    power = max(_MIN_PADDED_ROWS, 1 << (count - 1).bit_length())
    return power * 3 // 4 if _MIN_PADDED_ROWS < power * 3 // 4 >= count else power


class GraphedFunction:
    """Calls `function(tensors, *constants)`, through a graph for each shape if there is CUDA.

    The function may draw random numbers, overwrite the tensors that `writes` lists, and update
    those that `state` lists, such as weights. All else that it changes must come out the same if
    it is called twice. A result is valid until the next call.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Tensors],
        device: torch.device,
        role: Role,
        writes: Callable[[], Iterable[Tensor]] = tuple,
        state: Callable[[], Iterable[Tensor]] = tuple,
    ) -> None:
        self.recorder = cuda_recorder.recorder_for(device, role)
        self.is_static = True  # if not, the function's Python runs at every call
        self.was_replayed = False  # whether the last call was a graph's
        self._name = name
        self._function = function
        self._device = device
        self._writes = writes
        self._state = state
        self._graphs: dict[Hashable, _Graph] = {}
        self._has_failed = False

    @property
    def is_active(self) -> bool:
        """Whether calls go through graphs, and so should come in few shapes."""
        return self.recorder is not None and self.is_static

    def __call__(
        self, inputs: Arrays, *constants: Hashable, rows: int | None = None, version: Hashable = 0
    ) -> Result:
        """Queue the call.

        Args:
            inputs: Arrays or tensors, by name.
            constants: More arguments. Each combination has graphs of its own.
            rows: If given, shorter inputs are padded to so many rows, of zeros or earlier inputs.
            version: Changes when the tensors that the function reads have moved in memory.
        """
        self.was_replayed = False
        if self.recorder and self.is_static:
            shapes = [(name, rows or len(x), x.shape[1:]) for name, x in inputs.items()]
            key = (version, constants, *shapes)
            graph = self._graphs.get(key) or self._adopt(key, inputs, constants, rows)
            if graph:
                self.was_replayed = True
                return graph.launch(inputs)
        self.join()
        return self._call_plainly(inputs, constants, rows)

    def join(self) -> None:
        """Have later work on the device come after the calls so far. The host does not wait."""
        if self.recorder:
            self.recorder.join()

    def _adopt(
        self, key: Hashable, inputs: Arrays, constants: tuple[Hashable, ...], rows: int | None
    ) -> "_Graph | None":
        """Record a graph, and keep it if it gives the plain call's result."""
        recorder = self.recorder
        assert recorder
        if self._has_failed or not recorder.can_record or len(self._graphs) >= _MAX_GRAPHS:
            return None
        recorder.wait_for_device()  # or the other stream could change the weights in between
        before = [(tensor.detach(), tensor.detach().clone()) for tensor in self._state()]
        random_state = recorder.random_state()

        def rewind() -> None:
            recorder.join()
            recorder.rewind(random_state)
            for tensor, value in before:
                tensor.copy_(value)
            for written in self._writes():
                written.zero_()

        rewind()
        # The plain call comes first, so that an error of the function's own is raised as it is.
        expected = self._outcome(self._call_plainly(inputs, constants, rows))
        try:
            graph = _Graph(recorder, inputs, rows, self._device)
            graph.record(lambda tensors: self._function(tensors, *constants))
            rewind()
            if all(map(_is_close, expected, self._outcome(graph.launch(inputs)))):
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

    def _call_plainly(
        self, inputs: Arrays, constants: tuple[Hashable, ...], rows: int | None
    ) -> Result:
        if rows:
            inputs = {name: _padded(x, rows, self._device) for name, x in inputs.items()}
        return download(self._function(on_device(inputs, self._device), *constants), self._device)

    def _outcome(self, result: Result) -> list[Tensor]:
        outputs = [torch.tensor(values) for values in result.read().values()]
        if written := [tensor.flatten() for tensor in self._writes()]:
            outputs.append(torch.cat(written).cpu())
        return outputs


class _Graph:
    """One recording, and the tensors that it reads. Small arrays share a block and one upload."""

    def __init__(
        self, recorder: CudaRecorder, example: Arrays, rows: int | None, device: torch.device
    ) -> None:
        self._recorder, self._device = recorder, device
        self._inputs = {name: _padded(x, rows or len(x), device) for name, x in example.items()}
        spans, size = {}, 0
        for name, tensor in self._inputs.items():
            if isinstance(example[name], np.ndarray) and 0 < tensor.nbytes <= _MAX_PACKED_BYTES:
                spans[name] = slice(size, size + tensor.nbytes)
                size += -(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT
        # Not pinned, so CUDA has taken its contents when a copy returns, and it can be refilled.
        host = torch.zeros(size, dtype=torch.uint8)
        block = torch.zeros(size, dtype=torch.uint8, device=device)
        self._upload: Copies = [(block, host)] if size else []
        self._packed: dict[str, np.ndarray] = {}
        for name, span in spans.items():
            tensor = self._inputs[name]
            self._packed[name] = host[span].view(tensor.dtype).view(tensor.shape).numpy()
            self._inputs[name] = block[span].view(tensor.dtype).view(tensor.shape).copy_(tensor)

    def record(self, function: Callable[[Tensors], Tensors]) -> None:
        self._replay, self._outputs = self._recorder.record(
            lambda: Packed(function(dict(self._inputs)), self._device)
        )

    def launch(self, inputs: Arrays) -> Result:
        copies = list(self._upload)
        for name, values in inputs.items():
            if name in self._packed:
                self._packed[name][: len(values)] = values
            elif 0 not in values.shape:
                copies.append((self._inputs[name][: len(values)], torch.as_tensor(values)))
        return self._recorder.launch(self._replay, copies, self._outputs)


def _padded(values: np.ndarray | Tensor, rows: int, device: torch.device) -> Tensor:
    """A copy on the device with zeros after it. It keeps the layout, so no upload transposes."""
    source = torch.as_tensor(values)
    axes = [0, *sorted(range(1, source.ndim), key=source.stride, reverse=True)]
    padded = torch.empty_permuted(
        (rows, *source.shape[1:]), axes, dtype=source.dtype, device=device
    ).zero_()
    padded[: len(source)] = source
    return padded


def _is_close(expected: Tensor, found: Tensor) -> bool:
    expected, found = expected.double(), found.double()
    if not expected.isfinite().all():  # the caller's to report, and no fault of the graph
        return True
    return bool((expected - found).norm() <= _TOLERANCE * expected.norm() + 1e-5)
