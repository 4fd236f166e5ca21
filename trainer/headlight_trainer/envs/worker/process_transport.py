"""The trainer's end of the channels to all worker processes. `channel.py` has the protocol."""

import os
import select
from array import array
from collections.abc import Iterable, Mapping
from itertools import repeat

from headlight_trainer.envs.backend import EnvBackend, Launch
from headlight_trainer.envs.steps import Actions, EnvCommand, Failure, Steps
from headlight_trainer.envs.worker.block import Block
from headlight_trainer.envs.worker.block_table import AllocateBytes, BlockTable
from headlight_trainer.envs.worker.channel import (
    ACTIONS_READY,
    COMMAND_SENT,
    QUIT,
    WORKER_NUMBER,
    EnvironmentEnded,
)
from headlight_trainer.envs.worker.process import LaunchContext, WorkerProcess
from headlight_trainer.envs.worker.shared_buffer import SharedBuffer
from headlight_trainer.envs.worker.step_writer import StepMessage


class ProcessTransport:
    """Starts and stops worker processes, and carries steps from them and actions to them.

    A turn takes two system calls and one more to wake each worker, and the same Python however
    many workers are ready.
    """

    def __init__(self, backend: EnvBackend, workers: int) -> None:
        self.backend = backend
        self._workers = workers
        self._shared = SharedBuffer.create(workers)
        self._decoding_seconds = self._shared.decoding_seconds(workers)
        self._processes: dict[int, WorkerProcess] = {}
        self._worker_of_socket: dict[int, int] = {}
        self._wake_fds: dict[int, int] = {}
        # By the id of their spec, since workers may disagree on it, and hashing one is slow.
        self._tables: dict[tuple[str, int], BlockTable] = {}
        self._ready_fd, self._workers_ready_fd = os.pipe()
        self._max_ready_bytes = workers * array(WORKER_NUMBER).itemsize
        self._read_early: list[int] = []
        self._epoll = select.epoll()
        self._epoll.register(self._ready_fd, select.EPOLLIN)

    @property
    def decoding_s(self) -> float:
        return float(self._decoding_seconds.sum())

    def start(self, launch: Launch, context: LaunchContext) -> None:
        process = WorkerProcess(
            self.backend, launch, context, self._shared.fd, self._workers_ready_fd
        )
        self._processes[launch.worker] = process
        self._worker_of_socket[process.fileno()] = launch.worker
        self._wake_fds[launch.worker] = process.wake_fd
        self._epoll.register(process, select.EPOLLIN)

    def poll(self, wait_s: float) -> tuple[list[int], list[int]]:
        """Return the workers that have delivered only steps, and those to `receive` from."""
        delivered, self._read_early, senders = self._read_early, [], []
        for fd, _ in self._epoll.poll(0 if delivered else wait_s):
            if fd == self._ready_fd:
                delivered += array(WORKER_NUMBER, os.read(fd, self._max_ready_bytes))
            else:
                senders.append(self._worker_of_socket[fd])
        return delivered, senders

    def has_ready(self) -> bool:
        return bool(self._read_early or self._epoll.poll(0, 1))

    def receive(self, worker: int) -> StepMessage | Failure | EnvironmentEnded:
        message = self._processes[worker].receive()
        if isinstance(message, StepMessage):
            for block in message.new_blocks:
                self._add(worker, block)
        return message

    def gather(self, workers: list[int], allocate: AllocateBytes | None = None) -> list[Steps]:
        """Return one `Steps` for each behavior id that these sorted workers have sent."""
        if len(workers) == 1:
            found = [table.view(workers[0]) for table in self._tables.values()]
        else:
            found = [table.gather(workers, allocate) for table in self._tables.values()]
        return list(filter(None, found))

    def answer(
        self,
        workers: Iterable[int],
        decisions: Iterable[tuple[Steps, Actions]],
        commands: Mapping[int, EnvCommand],
    ) -> None:
        for steps, actions in decisions:
            self._tables[steps.behavior_id, id(steps.spec)].scatter(steps, actions)
        if commands:
            workers = [worker for worker in workers if worker not in commands]
            for worker, command in commands.items():
                # Woken first, so that it reads a command that is too long for the socket's buffer.
                os.eventfd_write(self._wake_fds[worker], ACTIONS_READY | COMMAND_SENT)
                self._processes[worker].send(command)
        # A loop that runs in C.
        list(map(os.eventfd_write, map(self._wake_fds.__getitem__, workers), repeat(ACTIONS_READY)))

    def ask_to_quit(self, worker: int) -> None:
        os.eventfd_write(self._wake_fds[worker], QUIT)

    def stop(self, worker: int, grace_s: float) -> None:
        process = self._processes.pop(worker)
        self._epoll.unregister(process)
        del self._worker_of_socket[process.fileno()], self._wake_fds[worker]
        process.stop(grace_s)
        for table in self._tables.values():
            table.remove(worker)
        # Its number may still be in the pipe, where it would be taken for its successor's.
        self._read_early = [other for other in self.poll(0)[0] if other != worker]

    def close(self) -> None:
        self._tables.clear()
        self._epoll.close()
        self._shared.close()
        os.close(self._ready_fd)
        os.close(self._workers_ready_fd)

    def _add(self, worker: int, block: Block) -> None:
        if self._shared.map_up_to(block.extent.stop):
            for table in self._tables.values():
                table.remap()
        for table in self._tables.values():
            if (table.behavior_id, table.spec) == (block.behavior_id, block.spec):
                break
        else:
            table = BlockTable(self._shared, block.spec, block.behavior_id, self._workers)
            tables = self._tables | {(block.behavior_id, id(block.spec)): table}
            # Sorted, so that their order does not depend on which worker was first.
            self._tables = dict(sorted(tables.items(), key=lambda item: item[1].behavior_id))
        table.add(worker, block)
