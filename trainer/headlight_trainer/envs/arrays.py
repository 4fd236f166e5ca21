"""Helpers for values that may be numpy arrays or torch tensors. None of them imports torch."""

import sys
from typing import Any

import numpy as np

# Reading a tensor waits for its device, so totals and checks are read only this often.
STEPS_PER_DEVICE_READ = 32


def is_tensor(values: Any) -> bool:
    """Tell whether `values` is a torch tensor. None can exist before torch is imported."""
    if type(values) is np.ndarray:
        return False
    return isinstance(values, getattr(sys.modules.get("torch"), "Tensor", ()))


def library_of(values: Any) -> Any:
    """Return torch for a tensor and numpy for all else, for the functions that both have."""
    return sys.modules["torch"] if is_tensor(values) else np


def to_numpy(values: Any) -> np.ndarray:
    """Return `values` as an array on the host, which copies a tensor from its device."""
    return values.detach().cpu().numpy() if is_tensor(values) else np.asarray(values)


def cast(values: Any, dtype: str) -> Any:
    """Return `values` with the named dtype, on the same device, copied only if that differs."""
    if is_tensor(values):
        return values.to(getattr(library_of(values), dtype))
    if values.dtype == dtype:
        return values
    if values.dtype.kind != "f":
        return values.astype(dtype)
    # What overflows becomes infinite, which the check for non-finite values then reports.
    with np.errstate(over="ignore"):
        return values.astype(dtype)


def beside(values: Any, other: Any) -> Any:
    """Return `values` as the same kind of array as `other`, on the same device."""
    if is_tensor(other):
        return library_of(other).as_tensor(values, device=other.device)
    return to_numpy(values)
