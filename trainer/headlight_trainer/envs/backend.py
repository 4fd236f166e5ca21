"""The interface between the trainer and one kind of environment."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from headlight_trainer.config.defaults import EnvInfo
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.envs.steps import EnvCommand
from headlight_trainer.envs.worker.channel import Game, WorkerChannel
from headlight_trainer.envs.worker.step_writer import StepWriter

if TYPE_CHECKING:
    from headlight_trainer.config.run import RunConfig
    from headlight_trainer.envs.python.goals import GoalTask
    from headlight_trainer.utils.console import Console

EnvironmentKind = Literal["build", "editor", "gym", "gym in the trainer"]

# Runs a backend by itself until its first message. False means that the user stopped.
RunOnce = Callable[["EnvBackend"], bool]


@dataclass(frozen=True)
class Launch:
    """One life of one worker, from its start until it quits or fails."""

    worker: int
    workers: int
    seed: int
    log: Path
    command: EnvCommand | None = None
    check_cameras: bool = True
    wrapper_state: dict[str, Any] | None = None  # the latest, for a worker that is restarted


class Handover(NamedTuple):
    """The command that lets the worker of a first look go on as the run's."""

    backend: "EnvBackend"
    launch: Launch
    reset: bool = False


class Placement(NamedTuple):
    """Says how a number of environments is spread over workers."""

    backend: "EnvBackend"  # the one to hand to the pool
    workers: int
    announcement: str = ""  # shown once the workers are launched
    adopts: bool = False  # the one worker is that of the first look


class BackendTraits(NamedTuple):
    """What the pool and the commands need to know of an environment."""

    kind: EnvironmentKind  # which advice about speed fits it
    restartable: bool = True  # we launch it ourselves, and so can launch it again
    can_reseed: bool = False  # a reset takes a seed, which a Unity player takes only as it starts
    in_process: bool = False  # it runs in the trainer's process, through `play`
    needs_x: bool = True  # as against EGL, or perhaps no display at all
    draws: bool = True  # False once it is known to make no use of a display
    hints: tuple[str, ...] = ()  # for the user, before it starts
    render_fps: float | None = None  # the decisions in one second of play, if it says
    is_kept: bool = False  # the first look has left it open, for the run to go on with


class EnvBackend(ABC):
    """Starts and drives one kind of environment. It is pickled to each worker.

    The defaults suit a program such as a Unity player, which runs once in each worker and needs
    no look beforehand.
    """

    @property
    @abstractmethod
    def traits(self) -> BackendTraits: ...

    @abstractmethod
    def title(self, worker: int) -> str:
        """How messages refer to this worker's environment."""

    def run(self, channel: WorkerChannel, launch: Launch) -> None:
        """Drive the environment, in a worker process, until the trainer says to quit."""
        channel.serve(self.play(channel, launch))

    def play(self, writer: StepWriter, launch: Launch) -> Game:
        """Yield after each step is written, to be sent the actions and any new command.

        A backend whose environment calls it, as a Unity player does, overrides `run` instead.
        """
        raise NotImplementedError

    @property
    def env_info(self) -> EnvInfo:
        """What default settings follow from."""
        return EnvInfo()

    def goal_task(self, config: "RunConfig", console: "Console") -> "GoalTask | None":
        """What hindsight asks for rewards, if the environment has goals and the run uses it."""
        return None

    def probed(self, run_once: RunOnce, keep: bool = False) -> "EnvBackend":
        """This backend, with what a first look shows. With `keep`, it may stay open."""
        return self

    def place(self, envs: int, cores: float, asked: str) -> Placement:
        """Spread `envs` environments over workers. `asked` is the value of --placement."""
        return Placement(self, envs)

    def copies_in(self, worker: int, workers: int) -> int:
        """How many copies of the environment this worker runs."""
        return 1

    def for_policies(self, specs: Iterable[BehaviorSpec]) -> "EnvBackend":
        """This backend, giving and taking values as it did when these policies were trained."""
        return self

    def for_evaluation(self, renders: bool = False, records: bool = False) -> "EnvBackend":
        """This backend, without what is done to episodes only for the sake of learning.

        A Python environment that `renders` or `records` gets the extra sensors of `spec.py`.
        """
        return self
