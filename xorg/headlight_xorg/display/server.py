"""The life of one X server: start, readiness, log and end."""

import contextlib
import os
import random
import select
import shutil
import signal
import socket
import struct
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from headlight_xorg.diagnosis.error_lines import xorg_error_lines
from headlight_xorg.diagnosis.signatures import explain, with_advice
from headlight_xorg.display.conf import DEPTH, HEIGHT, WIDTH
from headlight_xorg.display.cookie import write_xauthority
from headlight_xorg.errors import HeadlightError
from headlight_xorg.system.logs import read_log
from headlight_xorg.system.scratch import Scratch
from headlight_xorg.system.tether import Tethered

SOCKETS = Path("/tmp/.X11-unix")
CONSOLE = Path("/dev/tty0")
# The real server. /usr/bin/Xorg prefers a setuid wrapper that admits console users only.
XORG_BINARIES = ("/usr/lib/xorg/Xorg", "/usr/libexec/Xorg", "/usr/lib/Xorg")
MESA_EGL = Path("/usr/share/glvnd/egl_vendor.d/50_mesa.json")
NOBODY = 65534
STOP_GRACE_S = 0.5
ANSWER_TIMEOUT_S = 2.0
NUMBER_ATTEMPTS = 3
KEPT_LOG_PREFIX = "headlight-x-server-"
LINES_SHOWN = 12


class XServer:
    """A server with a cookie and no TCP, which cannot outlive this process."""

    def __init__(self, command: Sequence[str], environ: Mapping[str, str]) -> None:
        self.command = list(command)
        self._environ = dict(environ)
        self._scratch = Scratch()
        self._child: Tethered | None = None
        self._log_file = self.folder / "server.log"
        self._kept_log: Path | None = None
        self.number = -1

    @property
    def folder(self) -> Path:
        """Where the cookie, the config and the log are."""
        return self._scratch.path

    def start(self, timeout_s: float) -> None:
        """Return once the server accepts clients."""
        for _ in range(NUMBER_ATTEMPTS):
            self.stop()
            if problem := self._launch(timeout_s):
                self.stop()
                # Another server may have taken the number since we looked.
                if all(found.signature.id != "display-taken" for found in explain(self.log())):
                    break
            else:
                self._forget_kept_log()
                self._scratch.keep_files()
                return
        raise HeadlightError(self._failure(problem))

    def client_variables(self) -> dict[str, str]:
        return {"DISPLAY": f":{self.number}", "XAUTHORITY": str(self.folder / "Xauthority")}

    def share_cookies(self, others: Sequence["XServer"]) -> None:
        """Let a client that has this server's XAUTHORITY use `others` too."""
        with (self.folder / "Xauthority").open("ab") as cookies:
            for other in others:
                cookies.write((other.folder / "Xauthority").read_bytes())
        self._scratch.keep_files()

    def alive(self) -> bool:
        """Tell whether the server runs. This also restores a cookie that was cleaned away."""
        return self._child is not None and self._child.process.poll() is None and bool(self.folder)

    def answers(self) -> bool:
        return self.alive() and server_answers(self.number, ANSWER_TIMEOUT_S)

    def log(self) -> str:
        return read_log(self._log_file) if self._log_file.exists() else ""

    def evidence(self) -> str:
        """Return the log's (EE) lines, or else its end, and keep a copy of all of it."""
        log = self.log()
        ending = [line for line in log.splitlines() if line.strip()][-LINES_SHOWN:]
        lines = [f"| {line}" for line in xorg_error_lines(log)[:LINES_SHOWN] or ending]
        self._forget_kept_log()
        if lines:
            with contextlib.suppress(OSError):
                descriptor, name = tempfile.mkstemp(".log", KEPT_LOG_PREFIX)
                self._kept_log = Path(name)
                with os.fdopen(descriptor, "w", encoding="utf-8") as copy:
                    copy.write(log)
                lines.append(f"The server's whole log is kept in {name}")
        return "\n".join(lines)

    def ask_to_stop(self) -> None:
        if self._child is not None:
            self._child.process.terminate()

    def stop(self, grace_s: float = STOP_GRACE_S) -> None:
        if self._child is None:
            return
        self._child.stop(grace_s, signal.SIGTERM)
        # A killed server leaves its socket file, which would make the number look taken.
        if self._child.process.returncode == -signal.SIGKILL:
            with contextlib.suppress(OSError):
                (SOCKETS / f"X{self.number}").unlink()
        self._child = None

    def close(self, grace_s: float = STOP_GRACE_S) -> None:
        self.stop(grace_s)
        self._scratch.remove()

    def _user_options(self) -> dict[str, Any]:
        """Popen's options for the user that the server runs as."""
        return {}

    def _launch(self, timeout_s: float) -> str:
        """Start the server once, and say what went wrong, if anything."""
        self.number = _free_display_number()
        cookie = self.folder / "Xauthority"
        write_xauthority(cookie, self.number)
        (self.folder / "number").write_text(str(self.number))
        ready, announce = os.pipe()
        flags = ["-displayfd", str(announce), "-auth", str(cookie), "-nolisten", "tcp"]
        flags += ["-noreset", "-maxclients", "1024"]
        with os.fdopen(ready, "rb", buffering=0) as pipe:
            try:
                with self._log_file.open("wb") as output:
                    self._child = Tethered(
                        [*self.command, f":{self.number}", *flags],
                        pass_fds=[announce],
                        # Unlike SIGKILL, this lets the server release its socket and the GPU.
                        death_signal=signal.SIGTERM,
                        env={**os.environ, **self._environ},
                        stdin=subprocess.DEVNULL,
                        stdout=output,
                        stderr=output,
                        **self._user_options(),
                    )
            except OSError as error:
                return f"could not be run: {error.strerror}"
            finally:
                os.close(announce)
            # The number and its newline are two writes; closing between them kills the server.
            while select.select([pipe], [], [], timeout_s)[0]:
                announced = pipe.read(16)
                if not announced:
                    return "stopped while starting"
                if announced.endswith(b"\n"):
                    return ""
        return f"was not ready after {timeout_s:g} s"

    def _failure(self, problem: str) -> str:
        headline = f"{Path(self.command[0]).name} {problem}"
        findings = explain(self.log())
        if findings:
            headline += f": {findings[0].seen}"
        return "\n".join([headline, *map(str, findings), self.evidence()]).rstrip()

    def _forget_kept_log(self) -> None:
        if self._kept_log:
            self._kept_log.unlink(missing_ok=True)


class Xvfb(XServer):
    """An X server that draws into memory."""

    def __init__(self) -> None:
        binary = shutil.which("Xvfb")
        if binary is None:
            raise HeadlightError(
                "Xvfb is not installed.\nFix: Run `sudo apt-get install xvfb libgl1 "
                "libglx-mesa0 libgl1-mesa-dri`, or use headlight's image."
            )
        # Xvfb's own GLX is Mesa's, and can crash when it loads NVIDIA's EGL library.
        mesa = {"__EGL_VENDOR_LIBRARY_FILENAMES": str(MESA_EGL)} if MESA_EGL.exists() else {}
        super().__init__([binary, "-screen", "0", f"{WIDTH}x{HEIGHT}x{DEPTH}"], mesa)


class Xorg(XServer):
    """The real Xorg. Write `self.conf` before starting it.

    With `own_seat` it may run where there is a console, which only the server of seat0 opens.
    """

    def __init__(self, *, own_seat: bool = False) -> None:
        if CONSOLE.exists() and not own_seat:
            raise HeadlightError(with_advice(f"Xorg would take over the console, {CONSOLE}."))
        binary = next((path for path in XORG_BINARIES if Path(path).is_file()), None)
        if binary is None:
            raise HeadlightError(
                "Xorg is not installed.\nFix: Use headlight's image, or add xserver-xorg-core "
                "and xserver-xorg-video-dummy to yours."
            )
        super().__init__([binary], {})
        self.conf = self.folder / "xorg.conf"
        # The whole log goes to stderr, so the server needs no folder that it can write to.
        self.command += ["-config", str(self.conf), "-logfile", "/dev/null", "-verbose", "3"]
        if own_seat:
            self.command += ["-seat", "seat-headlight"]

    def _user_options(self) -> dict[str, Any]:
        if os.geteuid() != 0:
            return {}
        try:
            os.chown(self.folder / "Xauthority", NOBODY, NOBODY)
        except OSError:
            return {}  # a user namespace that maps root alone, which has no privileges to drop
        self.folder.chmod(0o755)
        self.conf.chmod(0o644)
        devices = (*Path("/dev").glob("nvidia*"), *Path("/dev/dri").glob("*"))
        groups = {device.stat().st_gid for device in devices} - {0}
        return {"user": NOBODY, "group": NOBODY, "extra_groups": sorted(groups)}


def server_answers(number: int, timeout_s: float) -> bool:
    """Greet a server with no cookie. A refusal is an answer, and a frozen server gives none."""
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(timeout_s)
        try:
            client.connect(f"\0{SOCKETS}/X{number}")  # abstract, so no cleaning removes it
            client.sendall(struct.pack("<cxH8x", b"l", 11))  # byte order, protocol version
            client.recv(1)
        except OSError as error:
            return isinstance(error, ConnectionResetError | BrokenPipeError)
    return True


def _free_display_number() -> int:
    # Left to choose, a server starts at :0 and replaces the socket of a desktop that it cannot
    # see, as when the host's /tmp/.X11-unix is mounted. Picking at random keeps parallel starts
    # apart.
    free = [number for number in range(100, 1000) if not os.access(SOCKETS / f"X{number}", os.F_OK)]
    if not free:
        raise HeadlightError(f"Displays :100 to :999 are taken. Remove old sockets in {SOCKETS}.")
    return random.SystemRandom().choice(free)
