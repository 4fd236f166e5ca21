"""Output streams that never block the trainer, even if their reader stalls."""

import contextlib
import io
import os
import threading
from collections import deque
from typing import TextIO

_WRITE_TIMEOUT_S = 0.25
_MAX_QUEUED_WRITES = 10_000


class DetachedStream(io.TextIOBase):
    """Writes to a copy of a stream's descriptor, from a thread.

    A write waits briefly for its turn, so that lines keep their order among others' output. While
    the reader stalls, writes return at once and only the newest are kept.
    """

    def __init__(self, stream: TextIO) -> None:
        self._encoding = stream.encoding
        self._fd = os.dup(stream.fileno())
        self._waiting: deque[bytes] = deque(maxlen=_MAX_QUEUED_WRITES)
        self._is_idle = True
        self._is_closing = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._drain, daemon=True)
        self._thread.start()

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self._encoding

    def fileno(self) -> int:
        return self._fd

    def isatty(self) -> bool:
        return os.isatty(self._fd)

    def write(self, text: str) -> int:
        with self._changed:
            was_idle, self._is_idle = self._is_idle, False
            self._waiting.append(text.encode(self._encoding, "backslashreplace"))
            self._changed.notify_all()
            if was_idle:
                self._changed.wait_for(lambda: self._is_idle, _WRITE_TIMEOUT_S)
        return len(text)

    def finish(self, timeout_s: float | None) -> None:
        """Wait for the reader to take what is left, and close the descriptor once it has."""
        with self._changed:
            self._is_closing = True
            self._changed.notify_all()
        self._thread.join(timeout_s)

    def _drain(self) -> None:
        while (data := self._next()) is not None:
            # A closed terminal or pipe must not end the run.
            with contextlib.suppress(OSError):
                while data:
                    data = data[os.write(self._fd, data) :]
        os.close(self._fd)

    def _next(self) -> bytes | None:
        with self._changed:
            self._is_idle = not self._waiting
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._waiting or self._is_closing)
            return self._waiting.popleft() if self._waiting else None
