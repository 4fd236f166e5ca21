"""How the pool reaches its workers, whether they are processes or run in the trainer's own."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from headlight_trainer.envs.backend import Launch
from headlight_trainer.envs.steps import Actions, EnvCommand, Failure, Steps
from headlight_trainer.envs.worker.block_table import AllocateBytes
from headlight_trainer.envs.worker.channel import EnvironmentEnded
from headlight_trainer.envs.worker.process import LaunchContext
from headlight_trainer.envs.worker.step_writer import StepMessage


class Transport(Protocol):
    """Starts and stops workers, and carries steps from them and actions to them."""

    backend: Any  # what `start` runs

    @property
    def decoding_s(self) -> float:
        """The time that the workers have spent on decoding, summed."""

    def start(self, launch: Launch, context: LaunchContext) -> None: ...

    def poll(self, wait_s: float) -> tuple[Iterable[int], Iterable[int]]:
        """The workers that have delivered only steps, and those with a message to `receive`."""

    def has_ready(self) -> bool:
        """Whether `poll` would find a worker at once."""

    def receive(self, worker: int) -> StepMessage | Failure | EnvironmentEnded: ...

    def gather(self, workers: list[int], allocate: AllocateBytes | None = None) -> list[Steps]:
        """One `Steps` for each behavior id that these workers, which are sorted, have sent."""

    def answer(
        self,
        workers: Iterable[int],
        decisions: Iterable[tuple[Steps, Actions]],
        commands: Mapping[int, EnvCommand],
    ) -> None:
        """Let these workers take their next step."""

    def ask_to_quit(self, worker: int) -> None:
        """A worker that is in mid-step hears of it afterwards."""

    def stop(self, worker: int, grace_s: float) -> None: ...

    def close(self) -> None:
        """Called once, when all workers have been stopped."""
