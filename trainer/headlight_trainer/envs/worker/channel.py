"""A worker process's end of the pool.

Steps and actions lie in shared memory. A worker says that its steps are ready by writing its number
to a pipe that all workers share, and then sleeps on an eventfd of its own. Whatever is rare, such
as a new block, statistics, a warning, an error or a command, is pickled to its socket.
"""

import os
import pickle
import threading
from array import array
from collections.abc import Generator, Sequence
from contextlib import closing
from multiprocessing.connection import Connection
from typing import NamedTuple

from headlight_trainer.envs.steps import Actions, EnvCommand, Failure, Stat
from headlight_trainer.envs.worker.shared_buffer import SharedBuffer
from headlight_trainer.envs.worker.step_writer import StepMessage, StepWriter
from headlight_xorg.errors import HeadlightError

WORKER_NUMBER = "i"  # its type in the pipe, as `array` names it
# What the trainer adds to a worker's eventfd. It adds each at most once between two reads.
ACTIONS_READY, COMMAND_SENT, QUIT = 1, 2, 4

# Yields after each step is written, and is sent the actions by behavior id and any new command.
Game = Generator[None, tuple[dict[str, Actions], EnvCommand | None], None]


class EnvironmentEnded(HeadlightError):
    """The environment has ended normally, as when the user stops Play in the Unity Editor.

    A backend raises it in the worker, and `WorkerPool.recv` raises it again in the trainer.
    """


class ChannelFds(NamedTuple):
    """The file descriptors that a worker is started with."""

    socket: int
    shared: int
    ready: int  # the pipe
    wake: int  # the eventfd


class WorkerChannel(StepWriter):
    """The `StepWriter` of a worker process, which also carries its messages to the pool."""

    def __init__(
        self,
        connection: Connection,
        fds: ChannelFds,
        worker: int,
        workers: int,
        check_cameras: bool = True,
    ) -> None:
        shared = SharedBuffer(fds.shared)
        super().__init__(shared, worker, workers, check_cameras)
        self.command: EnvCommand | None = None  # the one that came with the last reply
        self._connection = connection
        self._fds = fds
        self._number = array(WORKER_NUMBER, [worker]).tobytes()
        self._decoding_seconds = shared.decoding_seconds(workers).data
        self._send_lock = threading.Lock()
        self._has_delivered = self._is_quitting = False

    def serve(self, game: Game) -> None:
        """Play `game` until the trainer says to quit."""
        with closing(game):
            next(game)
            while (actions := self.exchange()) is not None:
                game.send((actions, self.command))

    def exchange(
        self, stats: Sequence[Stat] = (), decoding_s: float = 0.0
    ) -> dict[str, Actions] | None:
        """Deliver the reserved steps and wait for actions by behavior id. None means quit."""
        self._decoding_seconds[self._worker] += decoding_s  # type: ignore[call-overload]
        message = self.seal(stats)
        if any(message) or not self._has_delivered:
            self._has_delivered = True
            self.send(message)
        else:
            os.write(self._fds.ready, self._number)

        reply = QUIT if self._is_quitting else os.eventfd_read(self._fds.wake)
        self._is_quitting = bool(reply & QUIT)
        if not reply & ACTIONS_READY:
            return None
        self.command = self._connection.recv() if reply & COMMAND_SENT else None
        if self.command and self.command.reset:
            self.forget_episodes()
        return {
            steps.behavior_id: self._views[steps.behavior_id].read_actions()
            for steps in self.sealed
            if steps.deciding
        }

    def send(self, message: StepMessage | Failure | EnvironmentEnded) -> None:
        with self._send_lock:
            self._connection.send_bytes(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
