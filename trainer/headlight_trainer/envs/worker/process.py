"""The trainer's handle on one life of one worker."""

import contextlib
import os
import pickle
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Protocol

import cloudpickle

from headlight_trainer.envs.backend import EnvBackend, Launch
from headlight_trainer.envs.logs import log_files, trim_log
from headlight_trainer.envs.steps import Failure
from headlight_trainer.envs.worker.channel import ChannelFds, EnvironmentEnded
from headlight_trainer.envs.worker.step_writer import StepMessage
from headlight_xorg.system.tether import Tethered

_SOCKET_TIMEOUT = struct.pack("ll", 2, 0)


class LaunchContext(Protocol):
    """The environment variables and command prefix of a worker: in practice, a display."""

    def environ(self) -> dict[str, str]: ...

    def wrap(self, command: Sequence[str]) -> list[str]: ...


ContextOf = Callable[[int], LaunchContext]


def describe_exit(code: int) -> str:
    """Put a process's return code in words that follow "It"."""
    if code >= 0:
        return f"exited with code {code}"
    hint = ", as happens when memory runs out" if code == -signal.SIGKILL else ""
    return f"was ended by signal {-code} ({signal.strsignal(-code)}){hint}"


def _worker_environ(base: dict[str, str]) -> dict[str, str]:
    # Workers are the parallelism, so their libraries get one thread each.
    quiet = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "GRPC_VERBOSITY": "NONE"}
    environ = quiet | base | {"PYTHONUNBUFFERED": "1", "GRPC_ENABLE_FORK_SUPPORT": "0"}
    # gRPC in the player would otherwise send its loopback call to the user's proxy.
    for name in ("no_proxy", "NO_PROXY", "no_grpc_proxy"):
        exempt = base.get(name) or base.get("no_proxy") or base.get("NO_PROXY")
        environ[name] = ",".join(filter(None, [exempt, "localhost", "127.0.0.1", "::1"]))
    return environ


class WorkerProcess:
    """Starts a worker, and passes pickled messages to and from it until it is stopped."""

    def __init__(
        self,
        backend: EnvBackend,
        launch: Launch,
        context: LaunchContext,
        shared_fd: int,
        ready_fd: int,
    ) -> None:
        self.wake_fd = os.eventfd(0)
        self._log = launch.log
        ours, theirs = socket.socketpair()
        # A worker that freezes in mid-message must not freeze us.
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, _SOCKET_TIMEOUT)
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, _SOCKET_TIMEOUT)
        self._connection = Connection(ours.detach())
        fds = ChannelFds(theirs.fileno(), shared_fd, ready_fd, self.wake_fd)
        # A fresh interpreter, since a fork would share GL and gRPC state.
        command = [sys.executable, "-P", "-m", "headlight_trainer.envs.worker.main", *map(str, fds)]
        launch.log.parent.mkdir(parents=True, exist_ok=True)  # /tmp may have been cleaned
        with theirs, log_files(launch.log)[1].open("ab") as output:
            self._child = Tethered(
                context.wrap(command),
                pass_fds=fds,
                whole_tree=True,
                env=_worker_environ(context.environ()),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.send((backend, launch))

    def fileno(self) -> int:
        return self._connection.fileno()

    def receive(self) -> StepMessage | Failure | EnvironmentEnded:
        message: StepMessage | Failure | EnvironmentEnded
        try:
            message = pickle.loads(self._connection.recv_bytes())
        except (EOFError, OSError):
            self._child.stop(grace_s=0.5)
            return Failure(f"Its process {describe_exit(self._child.process.returncode)}.", True)
        return message

    def stop(self, grace_s: float = 0.0) -> None:
        self._child.stop(grace_s)
        self._connection.close()
        os.close(self.wake_fd)
        log, output = log_files(self._log)
        trim_log(log, is_closed=True)
        trim_log(output, is_closed=True)
        with contextlib.suppress(OSError):
            if not output.stat().st_size:
                output.unlink()

    def send(self, message: object) -> None:
        # If the worker has gone, the next receive or its deadline says so.
        with contextlib.suppress(OSError):
            self._connection.send_bytes(cloudpickle.dumps(message))
