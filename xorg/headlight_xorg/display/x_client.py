"""A connection to an X server, for the few requests that reading a window takes.

Xlib and XCB take the cookie from this process's environment and wait for a frozen server forever,
and Xlib exits when a server dies. A trainer has several displays and must outlive each of them.
"""

import socket
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

from headlight_xorg.display.cookie import SCHEME
from headlight_xorg.display.server import ANSWER_TIMEOUT_S, SOCKETS

_FIRST_TCP_PORT = 6000
_ERROR, _REPLY = 0, 1


class XError(OSError):
    """The server refused the connection or a request, as when a window has just closed."""


class XClient:
    """Speaks the X11 core protocol to the display that `environ` names, on its first screen."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        host, _, address = environ.get("DISPLAY", "").rpartition(":")
        number = address.partition(".")[0]
        if not number.isdecimal():
            raise XError("DISPLAY names no display")
        self._socket = _connect(host, int(number))
        self._replies = self._socket.makefile("rb")
        try:
            self.root = self._greet(_cookie(environ, number))
        except OSError:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._replies.close()
        self._socket.close()

    def send(self, opcode: int, layout: str, *fields: int | bytes, detail: int = 0) -> None:
        """Send a request. `layout` is the `struct` format of its fields."""
        body = _padded(struct.pack(f"<{layout}", *fields))
        self._socket.sendall(struct.pack("<BBH", opcode, detail, 1 + len(body) // 4) + body)

    def ask(self, opcode: int, layout: str, *fields: int | bytes, detail: int = 0) -> bytes:
        """Send a request, and return its reply with the 32-byte header."""
        self.send(opcode, layout, *fields, detail=detail)
        while (header := self._read(32))[0] != _REPLY:
            if header[0] == _ERROR:
                raise XError(f"request {header[10]} got error {header[1]}")
        return header + self._read(4 * int.from_bytes(header[4:8], "little"))

    def _greet(self, cookie: bytes) -> int:
        """Open the connection, and return the root window."""
        scheme = SCHEME if cookie else b""
        greeting = struct.pack("<cxHHHH2x", b"l", 11, 0, len(scheme), len(cookie))
        self._socket.sendall(greeting + _padded(scheme) + _padded(cookie))
        accepted, words = struct.unpack("<B5xH", self._read(8))
        setup = self._read(4 * words)
        if accepted != 1:
            raise XError("the server refused the cookie")
        vendor_bytes, formats = struct.unpack_from("<H3xB", setup, 16)
        screen = 32 + vendor_bytes + -vendor_bytes % 4 + 8 * formats
        return int.from_bytes(setup[screen : screen + 4], "little")

    def _read(self, count: int) -> bytes:
        if len(data := self._replies.read(count)) < count:
            raise XError("the server closed the connection")
        return data


def _connect(host: str, number: int) -> socket.socket:
    if host not in ("", "unix"):
        return socket.create_connection((host, _FIRST_TCP_PORT + number), ANSWER_TIMEOUT_S)
    path = f"{SOCKETS}/X{number}"
    for address in (f"\0{path}", path):
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(ANSWER_TIMEOUT_S)
        if connection.connect_ex(address) == 0:
            return connection
        connection.close()
    raise XError(f"nothing listens on {path}")


def _cookie(environ: Mapping[str, str], number: str) -> bytes:
    path = Path(environ.get("XAUTHORITY") or "~/.Xauthority").expanduser()
    for _, display, scheme, cookie in _entries(path.read_bytes() if path.exists() else b""):
        if scheme == SCHEME and display in (b"", number.encode()):
            return cookie
    return b""


def _entries(xauthority: bytes) -> Iterator[list[bytes]]:
    """Yield each entry's host, display number, scheme and cookie."""
    at = 0
    while at < len(xauthority):
        fields, at = [], at + 2
        for _ in range(4):
            size = int.from_bytes(xauthority[at : at + 2])
            fields.append(xauthority[at + 2 : at + 2 + size])
            at += 2 + size
        yield fields


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)
