"""Turns signals into a request that the loop honors at its next safe point, or else by force."""

import contextlib
import os
import select
import signal
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, Self

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# The time to reach a safe point, and after saving the time for everything else.
GRACE_S = 3.0
_CLOSE = 0  # is no signal's number


class StopRequest:
    """True once a signal has asked the process to stop.

    A watchdog thread enforces a deadline, since Python runs no handler during a library's call.
    When it passes, that thread calls `rescue`, which saves what it can, and ends the process.
    """

    def __init__(self) -> None:
        self.signal: int | None = None
        self.rescue: Callable[[], None] = lambda: None
        self._previous: dict[int, Any] = {}
        self._deadline = 0.0
        self._saving = threading.RLock()
        self._is_overdue = self._has_saved = False

    def __bool__(self) -> bool:
        return self.signal is not None

    @property
    def exit_code(self) -> int:
        """128 plus the signal's number, as a shell reports it, or 0 if none came."""
        return 128 + self.signal if self.signal else 0

    def __enter__(self) -> Self:
        if threading.current_thread() is not threading.main_thread():
            return self
        for number in _SIGNALS:
            under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
            if not under_nohup:
                self._previous[number] = signal.signal(number, self._on_signal)
        self._wakeup_reader, self._wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._previous_wakeup = signal.set_wakeup_fd(self._wakeup, warn_on_full_buffer=False)
        self._watchdog = threading.Thread(target=self._watch_deadline, daemon=True)
        self._watchdog.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._previous:
            return
        signal.set_wakeup_fd(self._previous_wakeup)
        os.write(self._wakeup, bytes([_CLOSE]))
        self._watchdog.join()
        os.close(self._wakeup)
        os.close(self._wakeup_reader)
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        """Suspend the deadline while files are written, however long that takes."""
        with self._saving:
            try:
                yield
            finally:
                self._deadline = time.monotonic() + GRACE_S
                self._has_saved = bool(self)

    def _on_signal(self, number: int, _: FrameType | None) -> None:
        self.signal = self.signal or number
        if self._is_overdue:
            threading.Event().wait()  # the weights must hold still while the watchdog saves them

    def _watch_deadline(self) -> None:
        poll, is_armed = select.poll(), False
        poll.register(self._wakeup_reader, select.POLLIN)
        while True:
            left_ms = max(0.0, self._deadline - time.monotonic()) * 1000 if is_armed else None
            numbers = os.read(self._wakeup_reader, 4096) if poll.poll(left_ms) else b""
            if _CLOSE in numbers:
                return
            stops = [number for number in numbers if number in self._previous]
            if stops and is_armed and self._has_saved:
                self._deadline = 0.0  # not sooner, since a terminal can deliver one signal twice
            elif stops and not is_armed:
                self.signal, is_armed = self.signal or stops[0], True
                self._deadline = time.monotonic() + GRACE_S
            if is_armed:
                with self._saving:
                    if time.monotonic() >= self._deadline:
                        self._force_exit()

    def _force_exit(self) -> None:
        self._is_overdue = True
        try:
            signal.pthread_kill(threading.main_thread().ident or 0, self.signal or 0)
            self.rescue()
        finally:
            os._exit(self.exit_code)  # our children are tethered, and end with us
