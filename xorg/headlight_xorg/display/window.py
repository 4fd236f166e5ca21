"""Takes the picture of a player's window from an X display."""

import contextlib
import os
import struct
from collections.abc import Iterator, Mapping

import numpy as np
import psutil

from headlight_xorg.display.x_client import XClient

# Requests and values of the X11 protocol and of its X-Resource extension.
_GET_ATTRIBUTES, _CONFIGURE, _GET_GEOMETRY, _QUERY_TREE, _INTERN_ATOM = 3, 12, 14, 15, 16
_GET_PROPERTY, _TRANSLATE, _GET_IMAGE, _QUERY_EXTENSION = 20, 40, 73, 98
_QUERY_CLIENT_IDS, _CLIENT_PID = 4, 2
_INPUT_OUTPUT, _VIEWABLE, _Z_PIXMAP, _STACK_MODE, _ABOVE = 1, 2, 2, 0x40, 0
_ALL_PLANES = 0xFFFFFFFF
# Toolkits keep tiny windows for their own purposes.
_MIN_SIDE = 16


def grab_window(environ: Mapping[str, str], pid: int | None = None) -> np.ndarray | None:
    """Return the topmost window of a process or its descendants, as [H, W, 3] bytes in RGB.

    `environ` is a display's, and `pid` is by default this process. Other programs' windows are
    never read. The result is None if there is no such window, or the server does not answer.

    With no window manager all players lie on one spot, and X keeps no pixels of what is covered.
    So a covered window is raised, and has a picture for the next call once it has drawn again.
    """
    with contextlib.suppress(OSError), XClient(environ) as x:
        stack = list(_visible_children(x, x.root))
        for window in _with_inner_windows(x, stack):
            if _descends_from(_owner(x, window), pid or os.getpid()):
                if window in stack[1:]:
                    x.send(_CONFIGURE, "IH2xI", window, _STACK_MODE, _ABOVE)
                    _size(x, window)  # waits, since a server drops the requests of those who leave
                    return None
                return _pixels(x, window)
    return None


def _visible_children(x: XClient, parent: int) -> Iterator[int]:
    """Yield a window's visible children, the topmost first."""
    for (child,) in reversed(list(struct.iter_unpack("<I", x.ask(_QUERY_TREE, "I", parent)[32:]))):
        kind, state = struct.unpack_from("<H12xB", x.ask(_GET_ATTRIBUTES, "I", child), 12)
        if (kind, state) == (_INPUT_OUTPUT, _VIEWABLE) and min(_size(x, child)) >= _MIN_SIDE:
            yield child


def _with_inner_windows(x: XClient, windows: list[int]) -> Iterator[int]:
    """Yield the windows and their descendants, since a window manager puts frames around them."""
    for window in windows:
        yield window
        yield from _with_inner_windows(x, list(_visible_children(x, window)))


def _owner(x: XClient, window: int) -> int:
    """The pid that the window states, or else the one that the server sees, or else 0.

    The two differ when the server is outside our container.
    """
    (atom,) = struct.unpack_from("<I", _ask_by_name(x, _INTERN_ATOM, b"_NET_WM_PID"), 8)
    pid = x.ask(_GET_PROPERTY, "5I", window, atom, 0, 0, 1)[32:36]
    if not pid and (opcode := _ask_by_name(x, _QUERY_EXTENSION, b"X-Resource")[9]):
        pid = x.ask(opcode, "3I", 1, window, _CLIENT_PID, detail=_QUERY_CLIENT_IDS)[44:48]
    return int.from_bytes(pid, "little")


def _ask_by_name(x: XClient, opcode: int, name: bytes) -> bytes:
    return x.ask(opcode, f"H2x{len(name)}s", len(name), name)


def _descends_from(pid: int, ancestor: int) -> bool:
    with contextlib.suppress(psutil.Error):
        while pid not in (0, ancestor):
            pid = psutil.Process(pid).ppid()
    return pid == ancestor


def _size(x: XClient, window: int) -> tuple[int, int]:
    width, height = struct.unpack_from("<HH", x.ask(_GET_GEOMETRY, "I", window), 16)
    return width, height


def _pixels(x: XClient, window: int) -> np.ndarray | None:
    """Read the part of a window that is on the screen. Asking for more is an error."""
    corner = np.array(
        struct.unpack_from("<hh", x.ask(_TRANSLATE, "IIhh", window, x.root, 0, 0), 12)
    )
    start = np.maximum(0, -corner)
    width, height = np.minimum(_size(x, window), _size(x, x.root) - corner) - start
    if min(width, height) <= 0:
        return None
    reply = x.ask(
        _GET_IMAGE, "IhhHHI", window, *start, width, height, _ALL_PLANES, detail=_Z_PIXMAP
    )
    if reply[1] not in (24, 32):  # its depth
        return None
    return np.frombuffer(reply, np.uint8, offset=32).reshape(height, width, 4)[..., 2::-1].copy()
