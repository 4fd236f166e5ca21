"""Moves arrays to the device and results back, without waiting for either."""

import functools
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from headlight_trainer.compute import fast_paths
from headlight_trainer.envs.arrays import to_numpy

Tensors = dict[str, Tensor]
Arrays = dict[str, Any]  # numpy arrays on the host, or tensors on any device


def upload(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Return the values as a tensor on the device. What is already there is not copied."""
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(values)
    return tensor if tensor.device == device else tensor.to(device, non_blocking=tensor.is_cpu)


def on_device(arrays: Arrays, device: torch.device) -> Tensors:
    """Upload each of the arrays."""
    return {name: upload(values, device) for name, values in arrays.items()}


def pinned_bytes(count: int) -> np.ndarray:
    """Allocate host memory that a GPU reads without another copy."""
    return torch.empty(count, dtype=torch.uint8, pin_memory=True).numpy()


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

    @functools.cached_property
    def on_host(self) -> Tensor:
        """Where the vector is downloaded to. Each replay of a graph reuses it."""
        return torch.empty(len(self.vector), pin_memory=pins_memory(self.vector.device))

    def unpack(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        return {
            name: vector[span].reshape(shape).astype(dtype)
            for name, span, shape, dtype in self._fields
        }


class Download(Result):
    """Outputs on their way from a GPU, behind whatever `stream`, the current one, has queued."""

    def __init__(self, packed: Packed, stream: torch.cuda.Stream) -> None:
        self._packed = packed
        packed.on_host.copy_(packed.vector, non_blocking=pins_memory(packed.vector.device))
        self._done = stream.record_event()

    def is_ready(self) -> bool:
        return bool(self._done.query())

    def read(self) -> dict[str, np.ndarray]:
        self._done.synchronize()
        return self._packed.unpack(self._packed.on_host.numpy())


def download(tensors: Tensors, device: torch.device) -> Result:
    """Start to bring these tensors to the host."""
    if device.type != "cuda":
        return Result(tensors)
    return Download(Packed(tensors, device), torch.cuda.current_stream(device))
