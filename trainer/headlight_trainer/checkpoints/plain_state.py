"""Turns state dicts into what torch.load reads with weights_only=True, and back."""

import copy
from collections import Counter, OrderedDict, deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from headlight_xorg.errors import HeadlightError

_ARRAY, _DEQUE = "__numpy__", "__deque__"
_DICTS, _SEQUENCES = (dict, OrderedDict, Counter), (list, tuple, set)
_LEAVES = (type(None), bool, int, float, complex, str, bytes)
_TORCH = (torch.Tensor, torch.Size, torch.dtype, torch.device)


def to_plain(value: Any, at: str) -> Any:
    """Return `value` with numpy's types and deques written as plain ones. `at` names it."""
    kind = type(value)
    if kind in _LEAVES or isinstance(value, _TORCH):
        return value
    if isinstance(value, np.generic):
        return to_plain(value.item(), at)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        return {_ARRAY: torch.from_numpy(value.copy())}
    if kind is deque:
        return {_DEQUE: (to_plain(list(value), at), value.maxlen)}
    if kind in _SEQUENCES:
        return kind(to_plain(item, at) for item in value)
    if kind in _DICTS:
        plain = copy.copy(value)  # which keeps a module's _metadata
        plain.clear()
        for key, item in value.items():
            plain[to_plain(key, at)] = to_plain(item, f"{at}.{key}")
        return plain
    raise HeadlightError(
        f"A checkpoint cannot hold {at}, which is a {kind.__name__}. Let its state_dict return "
        "tensors, arrays, numbers, text, lists and dicts. To leave an attribute out of "
        "checkpoints, begin its name with an underscore."
    )


def from_plain(value: Any) -> Any:
    """Undo `to_plain`. Dicts are changed in place."""
    if type(value) in (list, tuple):
        return type(value)(map(from_plain, value))
    if not isinstance(value, dict):
        return value
    if _ARRAY in value:
        return value[_ARRAY].numpy()
    if _DEQUE in value:
        return deque(*from_plain(value[_DEQUE]))
    for key, item in value.items():
        value[key] = from_plain(item)
    return value


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    """Yield the tensors of nested dicts and lists."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def numpy_numbers() -> list[Any]:
    """Return the safe globals that load format 2's numpy scalars as Python numbers."""

    def scalar(dtype: np.dtype[Any], data: bytes) -> Any:
        return np.frombuffer(data, dtype).item()

    names = [(scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]
    return [*names, np.dtype, *{type(np.dtype(code)) for code in "?bhilBHILefd"}]
