"""Starts a player, and follows it if its launcher leaves it in the background."""

import contextlib
import ctypes
import os
import signal
import subprocess
import time
from collections.abc import Sequence

from headlight_trainer.envs.steps import EnvironmentLost
from headlight_xorg.errors import HeadlightError

PORT_FLAG = "--mlagents-port"
_POLL_S = 0.02
_EXEC_S = 0.1
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


class PlayerQuit(EnvironmentLost):
    """The player closed the connection, as on Application.Quit and when Play is stopped."""


class PlayerProcess:
    """Follows the process that runs a build: the command itself, or a player that it forked."""

    def __init__(self, command: Sequence[str]) -> None:
        prctl = ctypes.CDLL(None).prctl
        # A launcher's orphans become our children, so that we can see how they end.
        prctl(_PR_SET_CHILD_SUBREAPER, 1)
        try:
            # It shares our process group, and so our tether. The death signal covers the moment
            # at which both we and the trainer are killed.
            self._launcher = subprocess.Popen(
                command, preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            )
        except OSError as error:
            raise HeadlightError(f"Linux cannot run {command[0]}: {_advice(error)}") from None
        self._pid = self._launcher.pid
        self._code: int | None = None

    def poll(self) -> int | None:
        """Return the exit code, or None while the player runs."""
        if self._code is None:
            self._code = self._reap()
            if self._code == 0 and (successor := _orphaned_player()):
                self._pid, self._code = successor, None
        return self._code

    def wait(self, timeout_s: float = float("inf")) -> None:
        deadline = time.monotonic() + timeout_s
        while self.poll() is None and time.monotonic() < deadline:
            time.sleep(_POLL_S)

    def _reap(self) -> int | None:
        if self._pid == self._launcher.pid:
            return self._launcher.poll()
        pid, status = os.waitpid(self._pid, os.WNOHANG)
        return os.waitstatus_to_exitcode(status) if pid else None


def _orphaned_player() -> int | None:
    """Return the pid of a child that was given the trainer's port, or else of one that ended."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return None
    import psutil

    # A process shows no command line while it is between two programs.
    time.sleep(_EXEC_S)
    ended = None
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            if child.status() == psutil.STATUS_ZOMBIE:
                ended = child.pid
            elif PORT_FLAG in " ".join(child.cmdline()):
                return int(child.pid)
    return ended


def _advice(error: OSError) -> str:
    if isinstance(error, PermissionError):
        return f"{error.strerror}. Keep it on a disk that is not mounted noexec."
    if isinstance(error, FileNotFoundError):
        return (
            "the program that it names as its interpreter is missing. For a script, check the #! "
            "line, and save it with Unix line endings. For a 32-bit build, rebuild it for x86_64."
        )
    return f"{error.strerror}. Build it for Linux x86_64. A launcher script needs a #! line."
