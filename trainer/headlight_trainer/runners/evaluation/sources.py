"""Where trained policies come from: a run, one checkpoint or an ONNX file."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from headlight_trainer.checkpoints.location import Location, locate
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.models.actor import Actor, TorchActor
from headlight_trainer.models.onnx.actor import OnnxActor, OnnxModel

if TYPE_CHECKING:
    from headlight_trainer.checkpoints.checkpoint import Checkpoint
    from headlight_trainer.checkpoints.saved_run import SavedRun


class PolicySource(ABC):
    """The policies that one path holds, by behavior."""

    specs: dict[str, BehaviorSpec]
    configuration: Path | None  # of the run that they come from, if it is known
    is_whole_run: bool

    @property
    def checkpoints(self) -> Iterable["Checkpoint"]:
        return ()

    @abstractmethod
    def actor(self, behavior: str, live: BehaviorSpec | None = None) -> Actor | None:
        """The behavior's actor, or None if it does not fit the `live` sensors and actions."""

    @abstractmethod
    def origin(self, behavior: str) -> str:
        """Which file the behavior's policy is from, as a phrase."""

    def seed(self, seed: int) -> None:  # noqa: B027
        """Make the actions that are sampled from now on repeat."""


class CheckpointSource(PolicySource):
    """The checkpoints of a run, or one of them."""

    def __init__(self, saved: "SavedRun", is_whole_run: bool = True) -> None:
        self._saved = saved
        self.specs = {name: checkpoint.spec for name, checkpoint in saved.checkpoints.items()}
        self.configuration = saved.configuration
        self.is_whole_run = is_whole_run

    @property
    def checkpoints(self) -> Iterable["Checkpoint"]:
        return self._saved.checkpoints.values()

    def actor(self, behavior: str, live: BehaviorSpec | None = None) -> Actor | None:
        import torch

        with torch.random.fork_rng(devices=[]):  # the caller's own draws stay as they would be
            policy = self._saved.policy(behavior, live)
        return TorchActor(policy) if live is None or policy.spec.fits(live) else None

    def origin(self, behavior: str) -> str:
        return self._saved.source(behavior)

    def seed(self, seed: int) -> None:
        import torch

        torch.manual_seed(seed)


class OnnxSource(PolicySource):
    """One ONNX file. It needs no torch."""

    def __init__(self, path: Path) -> None:
        self.model = OnnxModel(path)
        spec = self.model.spec()
        self.specs = {spec.name: spec}
        self.configuration = Location(path).configuration
        self.is_whole_run = False
        self._seed: int | None = None

    def actor(self, behavior: str, live: BehaviorSpec | None = None) -> Actor | None:
        if live and not self.model.fits(live):
            return None
        return OnnxActor(self.model, live or self.specs[behavior], self._seed)

    def origin(self, behavior: str) -> str:
        return f"the model {self.model.path}"

    def seed(self, seed: int) -> None:
        import onnxruntime

        onnxruntime.set_seed(seed)
        self._seed, self.model = seed, OnnxModel(self.model.path)  # a session is seeded when made


def open_source(given: str | Path, warn: Callable[[str], None], best: bool = False) -> PolicySource:
    """Open a run, a checkpoint or an ONNX file, here or under ./results."""
    found = locate(given)
    if found.path.suffix.lower() == ".onnx" and found.path.is_file() and not best:
        return OnnxSource(found.path)
    from headlight_trainer.checkpoints.saved_run import SavedRun

    return CheckpointSource(SavedRun.open(found, warn, best=best), bool(found.behaviors))
