"""A column of frames, each compressed without loss."""

from collections.abc import Iterable

import numpy as np
import torch
from imagecodecs import zstd_decode, zstd_encode
from torch import Tensor

_LEVEL = 1  # higher ones gain a few percent on rendered frames, at several times the cost
_OVERHEAD_BYTES = 48  # of a bytes object, with the allocator's rounding


class CompressedColumn:
    """Stands for a uint8 tensor of `shape` on the host. A row that holds nothing reads as zeros."""

    device = torch.device("cpu")

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.stored_bytes = 0
        self._frames = [b""] * shape[0]

    def __getitem__(self, rows: slice) -> Tensor:
        return self.index_select(0, torch.arange(*rows.indices(self.shape[0])))

    def index_copy_(self, dim: int, rows: Tensor, frames: Tensor) -> None:
        for row, frame in zip(rows.tolist(), frames.contiguous().numpy(), strict=True):
            self.free([row])
            self._frames[row] = data = bytes(zstd_encode(frame, _LEVEL))
            self.stored_bytes += len(data) + _OVERHEAD_BYTES

    def index_select(self, dim: int, rows: Tensor) -> Tensor:
        frames = np.zeros((len(rows), *self.shape[1:]), np.uint8)
        for row, frame in zip(rows.tolist(), frames, strict=True):
            if data := self._frames[row]:
                zstd_decode(data, out=frame.reshape(-1).data)
        return torch.from_numpy(frames)

    def free(self, rows: Iterable[int]) -> None:
        """Give these rows' memory back."""
        for row in rows:
            if data := self._frames[row]:
                self.stored_bytes -= len(data) + _OVERHEAD_BYTES
                self._frames[row] = b""
