"""The Unix sockets on which a run answers `headlight watch` and `headlight status`.

A run listens at two addresses. An abstract one needs no file, so it works whatever the results are
stored on, and the kernel lists it. A file beside the run's folder reaches other containers that
mount the results. Both ends talk only to their own user and to root.
"""

import contextlib
import errno
import os
import re
import secrets
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

_PREFIX = ".headlight-live-"
_TIMEOUT_S = 3.0
_MAX_QUESTION_BYTES = 64
_MIN_STALE_AGE_S = 60.0


class Address(NamedTuple):
    """Names one run's socket: a file in `folder`, or with no folder an abstract one."""

    name: str
    folder: Path | None = None

    @contextlib.contextmanager
    def socket_name(self) -> Iterator[str]:
        """Yield the text that `bind` and `connect` take for this address."""
        if self.folder is None:
            yield f"\0{self.name}"
            return
        # An address holds only 107 bytes, and the folder's path may be longer.
        descriptor = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield f"/proc/self/fd/{descriptor}/{self.name}"
        finally:
            os.close(descriptor)

    def ask(self, question: str) -> bytes:
        """Return the run's answer, or raise OSError."""
        with self.socket_name() as address, socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_TIMEOUT_S)
            connection.connect(address)
            if os.geteuid() not in (0, _peer_uid(connection)):
                raise PermissionError("the run is another user's")
            connection.sendall(question.encode())
            with connection.makefile("rb") as answer:
                return answer.read()


def find_addresses(folders: Iterable[Path]) -> list[Address]:
    """Return the addresses in the folders and the abstract ones, with each run only once."""
    found = {}
    with contextlib.suppress(OSError):
        listed = Path("/proc/net/unix").read_text(errors="replace")
        found = {name: Address(name) for name in re.findall(rf"@(\{_PREFIX}\w+)", listed)}
    for folder in folders:
        with contextlib.suppress(OSError):
            found |= {file.name: Address(file.name, folder) for file in folder.glob(f"{_PREFIX}*")}
    return list(found.values())


class Listener:
    """Answers questions in threads of its own, which sleep while nobody asks."""

    def __init__(self, folder: Path, answers: Mapping[str, Callable[[], bytes]]) -> None:
        self._answers = answers
        self._file = folder / f"{_PREFIX}{secrets.token_hex(8)}"
        self._sockets: list[socket.socket] = []
        _remove_stale_sockets(folder)
        for address in (Address(self._file.name), Address(self._file.name, folder)):
            self._sockets.append(listening := socket.socket(socket.AF_UNIX))
            # A mounted bucket cannot hold a socket.
            with contextlib.suppress(OSError), address.socket_name() as name:
                os.fchmod(listening.fileno(), 0o600)  # the file takes this mode
                listening.bind(name)
                listening.listen()
                threading.Thread(target=self._accept, args=[listening], daemon=True).start()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._file.unlink()
        for listening in self._sockets:
            with contextlib.suppress(OSError), listening:
                listening.shutdown(socket.SHUT_RDWR)  # wakes its thread

    def _accept(self, listening: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection, _ = listening.accept()
                if _peer_uid(connection) in (0, os.geteuid()):
                    threading.Thread(target=self._answer, args=[connection], daemon=True).start()
                else:
                    connection.close()

    def _answer(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError), connection:
            connection.settimeout(_TIMEOUT_S)
            if answer := self._answers.get(connection.recv(_MAX_QUESTION_BYTES).decode("latin-1")):
                connection.sendall(answer(), socket.MSG_NOSIGNAL)


def _peer_uid(connection: socket.socket) -> int:
    _, user, _ = struct.unpack(
        "iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    )
    return int(user)


def _remove_stale_sockets(folder: Path) -> None:
    for file in folder.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            is_old = time.time() - file.stat().st_mtime > _MIN_STALE_AGE_S
            with (
                Address(file.name, folder).socket_name() as address,
                socket.socket(socket.AF_UNIX) as s,
            ):
                s.setblocking(False)
                if is_old and s.connect_ex(address) == errno.ECONNREFUSED:
                    file.unlink()
