"""A worker in the trainer's own process, for environments that cost less than a message."""

import contextlib
import functools
import signal
import time
from collections.abc import Callable, Iterable, Mapping

from headlight_trainer.envs.backend import EnvBackend, Launch
from headlight_trainer.envs.steps import Actions, EnvCommand, Failure, Steps
from headlight_trainer.envs.worker.block_table import AllocateBytes
from headlight_trainer.envs.worker.process import LaunchContext
from headlight_trainer.envs.worker.process_state import ProcessState
from headlight_trainer.envs.worker.shared_buffer import SharedBuffer
from headlight_trainer.envs.worker.step_writer import StepMessage, StepWriter

_WATCHDOG_S = 0.5
_CLOSE_S = 5.0


class _Interrupted(BaseException):
    """Not an Exception, so that the environment's own handlers let it through."""


class InlineTransport:
    """Stands in for `ProcessTransport`, with one worker that steps when it is read."""

    decoding_s = 0.0

    def __init__(
        self, backend: EnvBackend, timeout_s: float, is_stopping: Callable[[], bool]
    ) -> None:
        self.backend = backend
        self._timeout_s = timeout_s
        self._is_stopping = is_stopping
        self._is_running = False
        self._deadline: float | None = None

    def start(self, launch: Launch, context: LaunchContext) -> None:
        self._shared = SharedBuffer.create()
        self._writer = StepWriter(self._shared, launch.worker, launch.workers, launch.check_cameras)
        self._game = self.backend.play(self._writer, launch)
        self._reply: tuple[dict[str, Actions], EnvCommand | None] | None = None
        self._state: ProcessState | None = None
        self._previous_handler = signal.signal(signal.SIGALRM, self._watchdog)
        self._is_running = True

    def poll(self, wait_s: float) -> tuple[Iterable[int], Iterable[int]]:
        if self._is_running:
            return (), (0,)
        time.sleep(wait_s)  # it is backing off before a restart
        return (), ()

    def has_ready(self) -> bool:
        return self._is_running

    def receive(self, worker: int) -> StepMessage | Failure:
        try:
            self._call(self._advance, self._timeout_s)
            if self._state and self._reply is None:  # the environment has just been made
                self._state.restore_what_is_hidden()
            return self._writer.seal()
        except _Interrupted:
            if self._is_stopping():
                self._writer.discard()
                return self._writer.seal()
            return Failure.silence(self._timeout_s, has_delivered=True)
        except (Exception, SystemExit) as error:
            return Failure.of(error)

    def gather(self, workers: list[int], allocate: AllocateBytes | None = None) -> list[Steps]:
        return self._writer.sealed

    def answer(
        self,
        workers: Iterable[int],
        decisions: Iterable[tuple[Steps, Actions]],
        commands: Mapping[int, EnvCommand],
    ) -> None:
        command = commands.get(0)
        self._reply = {steps.behavior_id: actions for steps, actions in decisions}, command
        if command and command.reset:
            self._writer.forget_episodes()

    def ask_to_quit(self, worker: int) -> None:
        """There is nothing to ask: `stop` closes the environment."""

    def stop(self, worker: int, grace_s: float) -> None:
        self._is_running = False
        if self._state:
            with contextlib.suppress(Exception, SystemExit, _Interrupted):
                self._call(self._game.close, _CLOSE_S)
            self._state.close()
        signal.signal(signal.SIGALRM, self._previous_handler)
        self._shared.close()

    def close(self) -> None:
        """Nothing is left once the worker has been stopped."""

    def _advance(self) -> None:
        if self._reply is None:
            next(self._game)
        else:
            self._game.send(self._reply)

    def _call(self, environment_code: Callable[[], object], allowed_s: float) -> None:
        # Made at the first step, by when the trainer has imported and set up torch.
        self._state = self._state or ProcessState()
        self._state.run(functools.partial(self._call_until, environment_code, allowed_s))

    def _call_until(self, environment_code: Callable[[], object], allowed_s: float) -> None:
        try:
            self._deadline = time.monotonic() + allowed_s
            signal.setitimer(signal.ITIMER_REAL, _WATCHDOG_S, _WATCHDOG_S)
            environment_code()
        finally:
            self._deadline = None
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _watchdog(self, *_: object) -> None:
        if self._deadline and (self._is_stopping() or time.monotonic() > self._deadline):
            raise _Interrupted
