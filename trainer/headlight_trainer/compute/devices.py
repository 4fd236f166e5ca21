"""Where networks run, and how the CPU is set up for them."""

import ctypes
from collections.abc import Callable

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from headlight_xorg.errors import HeadlightError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def choose_device(
    asked: str | None, render_uuid: str | None, require_gpu: bool, warn: Callable[[str], None]
) -> torch.device:
    """The training device: unless asked otherwise, the GPU that draws for the first player."""
    if asked is None and not torch.cuda.is_available():
        problem = f"torch {torch.__version__} cannot use CUDA here; `headlight preflight` says why."
        if require_gpu:
            raise HeadlightError(f"{problem} To train on the CPU, pass --torch-device cpu.")
        if render_uuid:
            warn(f"{problem} Training on the CPU.")
        asked = "cpu"
    kind, _, index = (asked or "cuda").lower().partition(":")
    if kind == "cpu":
        return torch.device("cpu")
    if kind != "cuda" or (index and not index.isdecimal()):
        raise HeadlightError(f"--torch-device is '{asked}', but must be cpu, cuda, cuda:N or auto.")
    count = torch.cuda.device_count()
    if int(index or 0) >= count:
        raise HeadlightError(
            f"--torch-device is '{asked}', but torch {torch.__version__} sees {count} CUDA "
            "devices. Run `headlight preflight`, or pass --torch-device cpu."
        )
    device = torch.device("cuda", int(index) if index else _cuda_index(render_uuid, warn))
    torch.cuda.set_device(device)
    return device


def uuid_of(cuda_index: int) -> str:
    """The UUID of a CUDA device, as NVML spells it."""
    return f"GPU-{torch.cuda.get_device_properties(cuda_index).uuid}"


def _cuda_index(uuid: str | None, warn: Callable[[str], None]) -> int:
    uuids = list(map(uuid_of, range(torch.cuda.device_count())))
    if uuid in uuids:
        return uuids.index(uuid)
    if uuid:
        warn(
            f"CUDA does not see {uuid}, the GPU that was chosen for this run, so training uses "
            f"cuda:0 ({uuids[0]}). Check CUDA_VISIBLE_DEVICES, or pass --torch-device cuda:N."
        )
    return 0


def prepare_cpu() -> None:
    """Set up this process's threads and allocator for training."""
    # Acting has one thread: idle OpenMP threads spin, and would take the players' cores.
    torch.set_num_threads(1)
    np.finfo(np.float32), np.finfo(np.float64)  # cached first, or numpy before 2.4 warns
    torch.set_flush_denormal(True)
    # numpy's own threads would spin in the same way.
    threadpool_limits(1, user_api="blas")
    # By default glibc returns each large tensor's pages to the kernel, and faults them in again.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 1 << 30)
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
