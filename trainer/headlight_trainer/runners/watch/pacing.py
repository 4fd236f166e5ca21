"""Keeps the cost of watching to a share of one core, however much there is to show."""

import math
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Paced(Generic[Value]):
    """A cached value, computed again at most every `min_s` and within a `share` of one core.

    Every tab gets the same value, so more of them cost the run nothing more.
    """

    def __init__(self, compute: Callable[[], Value], min_s: float, share: float) -> None:
        self._compute = compute
        self._min_s = min_s
        self._share = share
        self._lock = threading.Lock()
        self._due_at = -math.inf
        self._extra_s = 0.0
        self._value: Value

    def get(self) -> Value:
        with self._lock:
            if time.monotonic() >= self._due_at:
                is_first, began, self._extra_s = self._due_at < 0, time.thread_time(), 0.0
                self._value = self._compute()
                # The first time also pays for imports, and for reading all that came before.
                cost_s = 0.0 if is_first else time.thread_time() - began + self._extra_s
                self._due_at = time.monotonic() + max(self._min_s, cost_s / self._share)
            return self._value

    def expire(self) -> None:
        self._due_at = -math.inf

    def charge(self, seconds: float) -> None:
        """Count CPU time that the present computation has caused in another process."""
        self._extra_s += seconds

    @property
    def due_in_s(self) -> float:
        return max(0.0, self._due_at - time.monotonic())
