"""What the pool needs to know of an environment."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from trainer.envs.uplink import Uplink


@dataclass(frozen=True)
class Launch:
    """One life of one worker."""

    worker: int
    workers: int
    seed: int
    log: Path


class Host(Protocol):
    """Pickled to each worker, where `run` drives the environment until told to quit."""

    @property
    def restartable(self) -> bool: ...

    def title(self, worker: int) -> str:
        """How messages refer to this worker's environment."""

    def run(self, uplink: Uplink, launch: Launch) -> None: ...
