"""Shared memory that can grow."""

import ctypes
import math
import mmap
import os

import numpy as np

# The file starts with these zeros, which nobody writes, and then a float64 for each worker.
_ZERO_BYTES = 64
_MFD_CLOEXEC = 1


class SharedBuffer:
    """An anonymous file that the trainer and all its workers have open, and claim parts of.

    The file has no name, so nothing is left behind after a kill and /dev/shm's size is no limit.
    Only the pages that are written take memory.
    """

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._map = mmap.mmap(fd, 0)

    @classmethod
    def create(cls, workers: int = 1) -> "SharedBuffer":
        fd = _anonymous_file(b"headlight-steps")
        _claim(fd, _ZERO_BYTES + 8 * workers)
        return cls(fd)

    def claim(self, size: int) -> range:
        """Take at least `size` bytes of zeros, which no other process is given."""
        extent = _claim(self.fd, size)
        self.map_up_to(extent.stop)
        return extent

    def release(self, extent: range) -> None:
        """Give the memory of a claim back to the system."""
        self._map.madvise(mmap.MADV_REMOVE, extent.start, len(extent))

    def map_up_to(self, end: int) -> bool:
        """Returns whether that took a new mapping. Earlier arrays keep the one that they have."""
        if end <= len(self._map):
            return False
        self._map = mmap.mmap(self.fd, 0)
        return True

    def as_rows(self, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        """All that is mapped, as one array of rows with this shape."""
        rows = len(self._map) // max(1, row_bytes(shape, dtype))
        return np.ndarray((rows, *shape), dtype, self._map)

    def decoding_seconds(self, workers: int) -> np.ndarray:
        """[workers] The time that each has spent on decoding, which it adds to by itself."""
        return np.ndarray((workers,), "float64", self._map, _ZERO_BYTES)

    def close(self) -> None:
        os.close(self.fd)


def row_bytes(shape: tuple[int, ...], dtype: str) -> int:
    """Return the size of one row of a column."""
    return math.prod(shape) * np.dtype(dtype).itemsize


def _anonymous_file(label: bytes) -> int:
    # Through libc, because conda builds Python against a libc too old for os.memfd_create.
    fd: int = ctypes.CDLL(None, use_errno=True).memfd_create(label, _MFD_CLOEXEC)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


def _claim(fd: int, size: int) -> range:
    size += -size % mmap.PAGESIZE
    # The processes share the file's position and the kernel moves it atomically, so this takes no
    # lock that a frozen worker could hold. Unlike truncating, a write never shrinks the file.
    end = os.lseek(fd, size, os.SEEK_CUR)
    os.pwrite(fd, b"\0", end - 1)
    return range(end - size, end)
