"""Keeps what an in-process environment does to the process from reaching the trainer."""

import contextlib
import contextvars
import functools
import io
import logging
import os
import random
import signal
import sys
import warnings

# signal.getsignal spends microseconds on enums, and this runs at every step.
from _signal import getsignal
from collections.abc import Callable, Sequence
from operator import attrgetter, call
from typing import Any, NamedTuple

import numpy as np

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGALRM, signal.SIGPIPE)
_OUTPUT_FDS = (1, 2)


class _Setting(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]


class _ForgivingFile(io.FileIO):
    """Drops what cannot be written, so that a print never fails a step."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


def _own_stream(fd: int) -> io.TextIOBase:
    """Open a stream on `fd` that the environment may close or rewrap."""
    try:
        raw = _ForgivingFile(fd, "w", closefd=False)
    except OSError:
        raw = _ForgivingFile(os.devnull, "w")
    return io.TextIOWrapper(io.BufferedWriter(raw), errors="backslashreplace", line_buffering=True)


def _set_warning_filters(filters: list[Any]) -> None:
    warnings.filters[:] = filters  # type: ignore[index]


def _working_folder() -> str | None:
    try:
        return os.getcwd()  # noqa: PTH109
    except FileNotFoundError:  # it has been deleted
        return None


def _enter_folder(folder: str | None) -> None:
    if folder:
        with contextlib.suppress(OSError):
            os.chdir(folder)


def _settings() -> list[_Setting]:
    settings = [
        _Setting(_working_folder, _enter_folder),
        _Setting(lambda: list(warnings.filters), _set_warning_filters),
        _Setting(functools.partial(attrgetter("level"), logging.root), logging.root.setLevel),
    ]
    if torch := sys.modules.get("torch"):
        settings += [
            _Setting(torch.is_grad_enabled, torch.set_grad_enabled),
            _Setting(torch.get_default_dtype, torch.set_default_dtype),
        ]
    return settings


class ProcessState:
    """Gives an environment its own working folder, streams, log level, warning filters and numeric
    modes while its code runs, and puts back the trainer's afterwards. The trainer's signal
    handlers always return. torch's generator is swapped too. The trainer does not draw from
    `random` and `np.random`, so those are the environment's until `close`.
    """

    def __init__(self) -> None:
        self._getters, self._setters = zip(*_settings(), strict=True)
        self._theirs: dict[int, Any] = {}  # the values that differ from ours, by position
        self._streams: tuple[Any, ...] = tuple(map(_own_stream, _OUTPUT_FDS))
        self._context = contextvars.copy_context()  # where numpy keeps its error modes
        self._random_states = random.getstate(), np.random.get_state()
        self._generator = getattr(sys.modules.get("torch"), "default_generator", None)
        self._generator_state = self._generator and self._generator.get_state()
        self._output_copies: dict[int, int] = {}
        for fd in _OUTPUT_FDS:
            with contextlib.suppress(OSError):
                self._output_copies[fd] = os.dup(fd)

    def run(self, environment_code: Callable[[], object]) -> None:
        """Call it in the environment's own state."""
        ours, handlers = list(map(call, self._getters)), list(map(getsignal, _SIGNALS))
        our_streams = sys.stdout, sys.stderr
        self._swap_generator()
        try:
            sys.stdout, sys.stderr = self._streams
            for position, value in self._theirs.items():
                self._setters[position](value)
            self._context.run(environment_code)
        finally:
            self._swap_generator()
            self._streams = sys.stdout, sys.stderr
            sys.stdout, sys.stderr = our_streams
            if list(map(getsignal, _SIGNALS)) != handlers:
                _set_handlers(handlers)
            self._theirs = {}
            if (theirs := list(map(call, self._getters))) != ours:
                self._theirs = {at: value for at, value in enumerate(theirs) if value != ours[at]}
                for position in self._theirs:
                    self._setters[position](ours[position])

    def restore_what_is_hidden(self) -> None:
        """Undo what Python cannot see cheaply: handlers set from C, and redirected descriptors."""
        _set_handlers(list(map(getsignal, _SIGNALS)))
        for fd, copy in self._output_copies.items():
            os.dup2(copy, fd)

    def close(self) -> None:
        self.restore_what_is_hidden()
        for copy in self._output_copies.values():
            os.close(copy)
        random.setstate(self._random_states[0])
        np.random.set_state(self._random_states[1])

    def _swap_generator(self) -> None:
        if self._generator:
            other, self._generator_state = self._generator_state, self._generator.get_state()
            self._generator.set_state(other)


def _set_handlers(handlers: Sequence[Any]) -> None:
    for number, handler in zip(_SIGNALS, handlers, strict=True):
        if handler is not None:
            signal.signal(number, handler if callable(handler) else signal.Handlers(handler))
