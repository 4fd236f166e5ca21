"""Players and their display, driven one blocking step at a time."""

import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from headlight_trainer.config.parameters import lessons_of
from headlight_trainer.config.resolve import Request
from headlight_trainer.config.run import RunConfig
from headlight_trainer.envs.manager import DisplayChoice, EnvManager
from headlight_trainer.envs.pool import PollResult
from headlight_trainer.envs.select import backend_for
from headlight_trainer.envs.steps import Actions, EnvCommand, Steps
from headlight_trainer.utils.console import Console
from headlight_trainer.utils.stopping import StopRequest
from headlight_xorg.errors import HeadlightError
from headlight_xorg.system.scratch import Scratch

_POLL_S = 0.2


class Players:
    """Runs each player until some of its agents ask for actions, and holds it there.

    The players end when this is closed or dropped, and with the process at the latest.
    """

    def __init__(self, config: RunConfig, display: DisplayChoice, log_dir: Path | None) -> None:
        # By worker: the steps that wait for actions. They stay valid until `answer`.
        self.waiting: dict[int, list[Steps]] = {}
        self._is_pristine = True  # nothing has been sent since the players started
        self._command = _first_lessons(config)
        # Whoever is ready is served at once. Runs still repeat, since players never meet.
        env = config.env_settings.model_copy(update={"lockstep": False})
        config = config.model_copy(update={"env_settings": env})
        backend, stack = backend_for(config), ExitStack()
        self._finalizer = weakref.finalize(self, _abandon, stack, os.getpid())
        self._stack = stack
        console = Console(quiet_stdout=True)
        self.warn = console.warn
        self.timeout_s = env.timeout_wait
        self._is_restartable = backend.traits.restartable
        with self.closed_on_error():
            logs = _log_folder(log_dir, stack)
            # The request is never entered, so the caller's signal handlers stay as they are.
            manager = EnvManager(backend, config, display, logs, console, StopRequest())
            self._manager = stack.enter_context(manager)
            manager.probe()
            manager.start(env.num_envs, "workers", self._command)
        self._pool = manager.pool

    @property
    def seed(self) -> int:
        return self._pool.settings.seed

    @property
    def are_all_waiting(self) -> bool:
        return len(self.waiting) == self._pool.settings.workers

    def receive(self) -> PollResult:
        """The next steps or losses of the players that are not waiting, if any come soon."""
        self._check_open()
        self._pool.send((), hold=self.waiting)
        try:
            self._manager.restart_dead_displays()
            polled = self._pool.recv(_POLL_S, merge=False)
            self._manager.check_renderer(polled)
        except HeadlightError:
            self.close()  # a player has gone for good
            raise
        for worker in polled.lost_workers:
            self.waiting.pop(worker, None)
        for steps in polled.steps:
            if steps.deciding:
                self.waiting.setdefault(int(steps.worker[0]), []).append(steps)
        return polled

    def answer(self, choose: Callable[[Steps], Actions]) -> None:
        """Send the actions of all the agents that wait."""
        self._check_open()
        decisions = [(steps, choose(steps)) for held in self.waiting.values() for steps in held]
        self.waiting.clear()
        self._is_pristine = False
        self._pool.send(decisions)

    def reset(self, seed: int | None = None, *, keep_new_episodes: bool = False) -> None:
        """Bring every player to the first decisions of new episodes.

        Unity takes a seed only as it starts, so a seed means new players. Without one,
        `keep_new_episodes` says that no open episode has had an action yet.
        """
        self._check_open()
        is_as_seeded = seed == self.seed and self._is_pristine
        if seed is not None and self._is_restartable and not is_as_seeded:
            self.waiting.clear()
            self._pool.relaunch(seed)
            self._is_pristine = True
        elif not (self._is_pristine or keep_new_episodes):
            self._wait_for_all()
            self._pool.set_command(self._command._replace(reset=True))
            self.waiting.clear()
        self._wait_for_all()

    def set_parameters(self, parameters: Mapping[str, Any]) -> None:
        """Send environment parameters, written as in a config, with the next actions or reset."""
        changed = _first_lessons(Request({"environment_parameters": parameters}).resolve())
        self._command = EnvCommand({**self._command.parameters, **changed.parameters})
        self._is_pristine = False
        self._pool.set_command(self._command)

    def close(self) -> None:
        if self._finalizer.detach():
            self.waiting.clear()
            self._stack.close()

    @contextmanager
    def closed_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._finalizer()
            raise

    def _wait_for_all(self) -> None:
        while not self.are_all_waiting:
            self.receive()

    def _check_open(self) -> None:
        if not self._finalizer.alive:
            raise HeadlightError("This environment is closed. Make a new one.")


def _first_lessons(config: RunConfig) -> EnvCommand:
    parameters = config.environment_parameters.items()
    return EnvCommand({name: lessons_of(each)[0].value.model_dump() for name, each in parameters})


def _log_folder(asked: Path | None, stack: ExitStack) -> Path:
    if asked is None:
        scratch = Scratch()
        stack.callback(scratch.remove)
        return scratch.path
    try:
        asked.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise HeadlightError(f"Cannot make log_dir {asked}: {error.strerror}.") from None
    return asked.absolute()


def _abandon(stack: ExitStack, owner_pid: int) -> None:
    # A fork of the caller has a copy of us, and must leave the players alone.
    if os.getpid() == owner_pid:
        stack.close()
