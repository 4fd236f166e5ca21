"""Many environments, each in a worker process, behind one `recv` and one `send`."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, cast

from headlight_trainer.config.env import EnvSettings
from headlight_trainer.envs.backend import EnvBackend, Handover, Launch
from headlight_trainer.envs.logs import explain_logs, remove_logs, unused_log
from headlight_trainer.envs.restarts import RestartQuota
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.envs.steps import Actions, EnvCommand, Failure, Stat, Steps
from headlight_trainer.envs.worker.block_table import AllocateBytes
from headlight_trainer.envs.worker.inline import InlineTransport
from headlight_trainer.envs.worker.process import ContextOf
from headlight_trainer.envs.worker.process_transport import ProcessTransport
from headlight_trainer.envs.worker.step_writer import StepMessage
from headlight_xorg.errors import HeadlightError

# After a signal or an error: for a worker that is in mid-step, and for one that is quitting.
# Both end before a stop's own deadline does, so that the run can still conclude in order.
_HURRIED_STEP_S, _HURRIED_QUIT_S = 1.0, 2.5
_ANNOUNCE_WAIT_S = 3.0
_EXIT_S = 1.0  # for Python itself to end, once the environment has
_LOGS_KEPT = 5  # of a worker's first launches, and as many of its latest
# A short step deadline must not cut off the start of Python and the player.
_MIN_START_S = 10.0


@dataclass(frozen=True)
class PoolSettings:
    """The number of workers in a pool, and their seed, deadline and limits on restarts."""

    log_dir: Path
    workers: int = 1
    seed: int = 0
    timeout_s: float = 60.0
    quota: RestartQuota = field(default_factory=RestartQuota)
    is_stopping: Callable[[], bool] = lambda: False
    lockstep: bool = False
    check_cameras: bool = True
    on_demand: bool = False  # a worker is launched only by `start_games`

    @classmethod
    def from_config(
        cls, env: EnvSettings, log_dir: Path, is_stopping: Callable[[], bool] = lambda: False
    ) -> Self:
        """The settings for one worker. The caller knows how many it needs."""
        quota = RestartQuota(
            env.max_lifetime_restarts, env.restarts_rate_limit_n, env.restarts_rate_limit_period_s
        )
        return cls(
            log_dir,
            seed=env.seed,
            timeout_s=env.timeout_wait,
            quota=quota,
            is_stopping=is_stopping,
            lockstep=env.lockstep,
            check_cameras=not env.no_camera_check,
        )


@dataclass(slots=True)
class PollResult:
    """What the workers that were ready have delivered."""

    steps: list[Steps] = field(default_factory=list)  # one for each behavior id
    stats: list[Stat] = field(default_factory=list)
    lost_workers: list[int] = field(default_factory=list)  # their open episodes will never go on
    # A worker and a behavior, in its first message that has the behavior and seldom afterwards.
    announced: list[tuple[int, BehaviorSpec]] = field(default_factory=list)
    wrapper_state: dict[str, Any] | None = None  # now and then, for `BehaviorSpec.spaces`
    workers: list[int] = field(default_factory=list)  # that have delivered
    stats_by_worker: dict[int, list[Stat]] = field(default_factory=dict)


class WorkerPool:
    """Launches workers, collects their steps, answers them, and restarts those that fail.

    A worker is in mid-step, then it has `_arrived`, and then it is `_unanswered` until `send`.
    """

    def __init__(
        self,
        backend: EnvBackend,
        settings: PoolSettings,
        context_of: ContextOf,
        warn: Callable[[str], None],
    ) -> None:
        self.settings = settings
        self._backend = backend
        self._context_of = context_of
        self._warn = warn
        self._transport = self._open_transport()
        self._allocate: AllocateBytes | None = None
        self._is_closed = False
        self._running: dict[int, Launch] = {}
        self._start_at = dict.fromkeys(range(0 if settings.on_demand else settings.workers), 0.0)
        self._launches = [0] * settings.workers
        self._logs: list[list[Path]] = [[] for _ in range(settings.workers)]  # of each launch
        self._warned: set[str] = set()
        self._quotas = [replace(settings.quota) for _ in range(settings.workers)]
        self._stepping_since: dict[int, float] = {}
        self._working_since: dict[int, float] = {}  # of the running workers that have delivered
        self._has_worked = False
        self._arrived: set[int] = set()
        self._messages: dict[int, StepMessage] = {}  # of those that arrived with more than steps
        self._unanswered: set[int] = set()
        self._lost: list[int] = []
        self._wrapper_state: dict[str, Any] | None = None
        self._standing_command: EnvCommand | None = None
        self._unsent_commands: dict[int, EnvCommand] = {}
        self._games: dict[int, EnvCommand] = {}  # the last that `start_games` gave each worker

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self.close(hurry=error_type is not None)

    @property
    def decoding_s(self) -> float:
        """The time that the workers have spent on decoding, summed."""
        return self._transport.decoding_s

    def stage_in(self, allocate: AllocateBytes) -> None:
        """Gather several workers' observations into reused memory from `allocate`.

        They are then valid until the second next `recv`. One worker's stay in shared memory.
        """
        self._allocate = allocate

    def adopt(
        self, backend: EnvBackend, context_of: ContextOf, warn: Callable[[str], None]
    ) -> None:
        """Let the worker of a first look go on as this backend's, with the environment it made."""
        self._backend, self._context_of, self._warn = backend, context_of, warn
        self._transport.backend = backend
        launch = self._running[0] = replace(self._running[0], command=self._standing_command)
        self._unsent_commands[0] = cast(EnvCommand, Handover(backend, launch))
        self.send(())

    def start_due(self) -> None:
        """Launch the workers that are not running, unless they are backing off."""
        for worker in [w for w, at in self._start_at.items() if at <= time.monotonic()]:
            context = self._context_of(worker)  # first, as it may replace workers
            del self._start_at[worker]
            launch = self._next_launch(worker)
            try:
                self._transport.start(launch, context)
            except OSError as error:
                raise HeadlightError(
                    f"{self._backend.title(worker)} cannot be launched: {error}. Check the free "
                    "disk space and memory, and `ulimit -n`, or lower --num-envs."
                ) from None
            self._running[worker], self._stepping_since[worker] = launch, time.monotonic()

    def recv(self, wait_s: float, *, merge: bool = True) -> PollResult:
        """The steps of whoever is ready, or nothing after `wait_s`. Call `send` next.

        Without `merge`, each worker's steps come by themselves. Raises `EnvironmentEnded` if the
        environment has come to a normal end.
        """
        if self._start_at:
            self.start_due()
        # Taken before looking, so that a pause of our own is not held against a worker.
        now, settings = time.monotonic(), self.settings
        self._listen(wait_s)
        if settings.lockstep:
            self._wait_for_all(now + wait_s)
        if now - min(self._stepping_since.values(), default=now) > settings.timeout_s:
            self._enforce_deadlines(now)
        polled = PollResult(lost_workers=self._lost)
        self._lost = []
        if len(self._arrived) >= (settings.workers if settings.lockstep else 1):
            self._collect(polled, merge)
        return polled

    def has_ready(self) -> bool:
        """Whether a worker waits for `recv`."""
        return self._transport.has_ready()

    def set_command(self, command: EnvCommand) -> None:
        """Send a command to each running worker with its next reply, and to any started later."""
        self._standing_command = command._replace(reset=False)
        for worker in self._running:
            unsent = self._unsent_commands.get(worker, command)
            self._unsent_commands[worker] = command._replace(reset=command.reset or unsent.reset)

    def start_games(self, worker: int, command: EnvCommand) -> None:
        """Reset one worker with the command's seed. After a failure it starts there again."""
        self._games[worker] = command
        if worker in self._unanswered and self._backend.traits.can_reseed:
            self._unsent_commands[worker] = command._replace(reset=True)
            return
        if worker in self._unanswered:  # players write their recordings as they quit
            self._transport.ask_to_quit(worker)
            self._remove(worker, _HURRIED_QUIT_S + _EXIT_S)
        self.replace_worker(worker)

    def send(self, decisions: Iterable[tuple[Steps, Actions]], hold: Iterable[int] = ()) -> None:
        """Answer each worker that has delivered. Those in `hold` wait for a later call."""
        if not (workers := self._unanswered.difference(hold)):
            return
        self._unanswered -= workers
        commands = {}
        if self._unsent_commands:
            due = sorted(workers.intersection(self._unsent_commands))
            commands = {worker: self._unsent_commands.pop(worker) for worker in due}
            self._lost += [worker for worker, command in commands.items() if command.reset]
        self._transport.answer(workers, decisions, commands)
        self._stepping_since.update(dict.fromkeys(workers, time.monotonic()))

    def log_of(self, worker: int) -> Path:
        return self._running[worker].log

    def replace_worker(self, worker: int) -> None:
        """Restart a worker without counting a failure, as when its display has died."""
        if worker in self._running:
            self._remove(worker)
        self._start_at[worker] = 0.0

    def relaunch(self, seed: int) -> None:
        """Let all workers quit, and start them as a new pool with this seed would."""
        self.close()
        self.settings = replace(self.settings, seed=seed)
        self._transport, self._is_closed = self._open_transport(), False
        self._launches = [0] * self.settings.workers
        self._start_at = dict.fromkeys(range(self.settings.workers), 0.0)

    def close(self, *, hurry: bool = False) -> None:
        """Tell the workers to quit, and kill those that have not done so in time.

        They have `timeout_s`, or only seconds in a `hurry` and once the run is being stopped.
        """
        if self._is_closed:
            return
        self._is_closed = True
        self._start_at.clear()
        try:
            for worker in list(self._running):
                if self._backend.traits.in_process or worker not in self._working_since:
                    self._remove(worker)
                else:
                    self._transport.ask_to_quit(worker)
            self._wait_for_quitting(hurry)
        finally:
            for worker in list(self._running):
                self._remove(worker)
            self._transport.close()

    def _open_transport(self) -> InlineTransport | ProcessTransport:
        backend, settings = self._backend, self.settings
        if backend.traits.in_process:
            return InlineTransport(backend, settings.timeout_s, settings.is_stopping)
        return ProcessTransport(backend, settings.workers)

    def _wait_for_quitting(self, hurry: bool) -> None:
        began, timeout_s = time.monotonic(), self.settings.timeout_s
        hurried_at, has_announced = math.inf, False
        quitting = self._arrived | self._unanswered  # the others hear of it after their step
        while self._running:
            delivered, senders = self._transport.poll(0.05)
            quitting.update(delivered)
            for worker in senders:
                if isinstance(self._transport.receive(worker), StepMessage):
                    quitting.add(worker)
                else:
                    self._remove(worker, _EXIT_S)
            now = time.monotonic()
            if hurry or self.settings.is_stopping():
                hurried_at = min(hurried_at, now)
            for worker in list(self._running):
                title = self._backend.title(worker)
                hurried_s = _HURRIED_QUIT_S if worker in quitting else _HURRIED_STEP_S
                if now - hurried_at > hurried_s:
                    self._remove(worker)
                elif now - began > timeout_s:
                    self._remove(worker)
                    self._warn(f"{title} did not quit within {timeout_s:g} s, and was killed.")
                elif now - began > _ANNOUNCE_WAIT_S and hurried_at > now and not has_announced:
                    has_announced = True
                    self._warn(
                        f"Waiting up to {timeout_s:g} s (--timeout-wait) for {title} to quit."
                    )

    def _next_launch(self, worker: int) -> Launch:
        settings, logs = self.settings, self._logs[worker]
        # The seed depends on no other worker's failures, so that a seeded run repeats.
        seed = (settings.seed + worker + self._launches[worker] * settings.workers) % 2**31
        self._launches[worker] += 1
        logs.append(unused_log(settings.log_dir, worker, logs[-1] if logs else None))
        if len(logs) > 2 * _LOGS_KEPT:
            remove_logs(logs[-1 - _LOGS_KEPT])
        command = self._games.get(worker, self._standing_command)
        if command and command.seed is not None:
            seed = command.seed
        return Launch(
            worker,
            settings.workers,
            seed,
            logs[-1],
            command,
            settings.check_cameras,
            self._wrapper_state,
        )

    def _listen(self, wait_s: float) -> None:
        delivered, senders = self._transport.poll(wait_s)
        self._arrived.update(delivered)
        for worker in senders:
            self._read(worker)

    def _wait_for_all(self, until: float) -> None:
        """Wait for all workers, or until one has failed, which the next `recv` launches again."""
        while len(self._arrived) < self.settings.workers and not self._start_at:
            if (left_s := until - time.monotonic()) <= 0:
                return
            self._listen(left_s)

    def _read(self, worker: int) -> None:
        message = self._transport.receive(worker)
        if isinstance(message, StepMessage):
            self._arrived.add(worker)
            if any(message):
                self._messages[worker] = message
            if worker not in self._working_since:
                self._working_since[worker], self._has_worked = time.monotonic(), True
        elif isinstance(message, Failure):
            self._fail(worker, message)
        else:
            self._remove(worker)
            raise message

    def _collect(self, polled: PollResult, merge: bool) -> None:
        """Gather what has arrived in the order of the workers, so that lockstep runs repeat."""
        workers, gather = sorted(self._arrived), self._transport.gather
        polled.workers = workers
        self._unanswered |= self._arrived
        self._arrived.clear()
        if merge:
            polled.steps = gather(workers, self._allocate)
        else:
            polled.steps = [steps for worker in workers for steps in gather([worker])]
        for worker in sorted(self._messages):
            message = self._messages.pop(worker)
            polled.announced += [(worker, block.spec) for block in message.new_blocks]
            polled.stats += message.stats
            polled.stats_by_worker[worker] = message.stats
            if message.wrapper_state:
                polled.wrapper_state = self._wrapper_state = message.wrapper_state
            for failure in message.failures:
                title = f"A copy in {self._backend.title(worker)}"
                self._count_failure(worker, failure, title, self._working_since[worker])
                self._working_since[worker] = time.monotonic()
            for warning in message.warnings:
                if warning not in self._warned:  # by another worker, or an earlier launch
                    self._warned.add(warning)
                    self._warn(f"{self._backend.title(worker)}: {warning}")

    def _enforce_deadlines(self, now: float) -> None:
        timeout_s = self.settings.timeout_s
        for worker in sorted(self._running.keys() - self._arrived - self._unanswered):
            has_delivered = worker in self._working_since
            allowed_s = timeout_s if has_delivered else max(timeout_s, _MIN_START_S)
            if now - self._stepping_since[worker] > allowed_s:
                self._fail(worker, Failure.silence(allowed_s, has_delivered))

    def _fail(self, worker: int, failure: Failure) -> None:
        since = self._working_since.get(worker)
        self._remove(worker)
        self._count_failure(worker, failure, self._backend.title(worker), since)
        self._start_at[worker] = time.monotonic() + self._quotas[worker].delay_s()

    def _count_failure(
        self, worker: int, failure: Failure, title: str, since: float | None
    ) -> None:
        """Warn of a restart, or raise if there must be none. It had worked `since` that time."""
        now, quota = time.monotonic(), self._quotas[worker]
        quota.record(now, now - (since or now))
        if not self._has_worked:
            headline = f"{title} could not start."
        elif not (failure.restart_may_help and self._backend.traits.restartable):
            headline = f"{title} cannot go on."
        elif refusal := quota.refusal():
            headline = f"{title} is not restarted again, because {refusal}."
        else:
            self._warn(f"{title} failed and is being restarted. {failure.reason}")
            return
        # The reason goes last: where an environment raised, that is its own error.
        lines = [headline, explain_logs(self._logs[worker][-1]), failure.reason]
        raise HeadlightError("\n".join(filter(None, lines)))

    def _remove(self, worker: int, grace_s: float = 0.0) -> None:
        del self._running[worker], self._stepping_since[worker]
        self._working_since.pop(worker, None)
        self._messages.pop(worker, None)
        self._unsent_commands.pop(worker, None)
        self._arrived.discard(worker)
        self._unanswered.discard(worker)
        self._lost.append(worker)
        self._transport.stop(worker, grace_s)
