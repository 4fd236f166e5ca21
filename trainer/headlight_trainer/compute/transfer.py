"""Moves arrays to the device and results back, without waiting for either."""

import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from headlight_trainer.compute import fast_paths
from headlight_trainer.envs.arrays import to_numpy

_MOST_UNPINNED_BYTES = 64 * 1024  # CUDA queues so small a copy from any memory


class Lookup(NamedTuple):
    """Rows of a column that is already on the device, so that only their numbers cross."""

    column: Tensor
    rows: np.ndarray  # [N], or [N, stack] for frames that are joined on their last axis


Tensors = dict[str, Tensor]
Arrays = dict[str, np.ndarray | Lookup]
Function = Callable[[Tensors], Tensors]


def shares_memory(device: torch.device) -> bool:
    """Whether the device reads numpy's arrays where they are."""
    return device.type == "cpu"


def gather(column: Tensor, rows: Tensor) -> Tensor:
    """What a `Lookup` stands for."""
    if rows.ndim == 1:
        return column.index_select(0, rows)
    frames = column.index_select(0, rows.flatten()).unflatten(0, rows.shape)
    return torch.cat(frames.unbind(1), dim=-1)


def upload(values: np.ndarray | Tensor | Lookup, device: torch.device) -> Tensor:
    """The values as a tensor on the device. What is already there is not copied."""
    if isinstance(values, Lookup):
        return gather(values.column, upload(values.rows, device))
    if isinstance(values, Tensor):
        return values.to(device)
    tensor = torch.from_numpy(values)
    if shares_memory(device):
        return tensor
    return copy_to(torch.empty_like(tensor, device=device), tensor)


def on_device(arrays: Arrays, device: torch.device) -> Tensors:
    """The arrays as tensors on that device."""
    return {name: upload(values, device) for name, values in arrays.items()}


def copy_to(target: Tensor, source: Tensor) -> Tensor:
    """Queue a copy from the host like a kernel. Unless it is pinned, `source` may then change."""
    if source.nbytes > _MOST_UNPINNED_BYTES and pins_memory(target.device):
        source = source.pin_memory()
    return target.copy_(source, non_blocking=True)


def pins_memory(device: torch.device) -> bool:
    """Whether copies to and from this device go through pinned memory."""
    return device.type == "cuda" and fast_paths.allowed().pinned_memory and _pinning_works(device)


@functools.cache
def _pinning_works(device: torch.device) -> bool:
    probe = torch.arange(4096)
    try:
        if probe.pin_memory().to(device, non_blocking=True).equal(probe.to(device)):
            return True
        cause = "a copy came out wrong"
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
    warnings.warn(f"Pinned memory is not used ({cause}), so uploads are slower.", stacklevel=1)
    return False


class Result:
    """Named outputs that the host can read. These are ready at once."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values

    def is_ready(self) -> bool:
        """Whether `read` would return without waiting."""
        return True

    def read(self) -> dict[str, np.ndarray]:
        return {name: to_numpy(values) for name, values in self._values.items()}


class Packed:
    """Named tensors as one float32 vector, so that one copy brings all of them to the host."""

    def __init__(self, tensors: Tensors, device: torch.device) -> None:
        parts = [each.to(device, torch.float32).flatten() for each in tensors.values()]
        self.vector = torch.cat(parts) if parts else torch.empty(0, device=device)
        self._fields, start = [], 0
        for name, each in tensors.items():
            span = slice(start, start := start + each.numel())
            dtype = np.float32 if each.is_floating_point() else np.int64
            self._fields.append((name, span, tuple(each.shape), dtype))

    def unpack(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        return {
            name: vector[span].reshape(shape).astype(dtype)
            for name, span, shape, dtype in self._fields
        }


class Download(Result):
    """Outputs on their way from a GPU, behind whatever `stream`, the current one, has queued."""

    def __init__(self, packed: Packed, stream: torch.cuda.Stream) -> None:
        self._packed = packed
        self._vector = packed.vector.to("cpu", non_blocking=pins_memory(packed.vector.device))
        self._done = stream.record_event()

    def is_ready(self) -> bool:
        return bool(self._done.query())

    def read(self) -> dict[str, np.ndarray]:
        self._done.synchronize()
        return self._packed.unpack(self._vector.numpy())


def download(tensors: Tensors, device: torch.device) -> Result:
    """Start to bring these tensors to the host."""
    if device.type != "cuda":
        return Result(tensors)
    return Download(Packed(tensors, device), torch.cuda.current_stream(device))
