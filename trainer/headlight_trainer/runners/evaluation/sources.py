"""Where trained policies come from: a run, one checkpoint or an ONNX file."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from headlight_trainer.checkpoints.location import Location, locate
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.models.actor import Actor
from headlight_trainer.models.onnx.actor import OnnxActor, OnnxModel
from headlight_trainer.utils.imports import garbage_collection_paused

if TYPE_CHECKING:
    from headlight_trainer.checkpoints.checkpoint import Checkpoint
    from headlight_trainer.checkpoints.saved_run import SavedRun

_MIN_WEIGHTS_FOR_GPU = 500_000  # with fewer and no camera, a CPU is done before a GPU has answered


class PolicySource(ABC):
    """The policies that one path holds, by behavior."""

    specs: dict[str, BehaviorSpec]
    configuration: Path | None  # of the run that they come from, if it is known
    is_whole_run = False
    checkpoints: Iterable["Checkpoint"] = ()

    @abstractmethod
    def actor(self, behavior: str, live: BehaviorSpec | None = None) -> Actor | None:
        """The behavior's actor, or None if it does not fit the `live` sensors and actions."""

    @abstractmethod
    def origin(self, behavior: str) -> str:
        """Which file the behavior's policy is from, as a phrase."""


class CheckpointSource(PolicySource):
    """The checkpoints of a run, or one of them. Its actors run on `device`."""

    def __init__(self, saved: "SavedRun", is_whole_run: bool = False) -> None:
        self._saved = saved
        self.specs = {name: checkpoint.spec for name, checkpoint in saved.checkpoints.items()}
        self.configuration = saved.configuration
        self.is_whole_run = is_whole_run
        self.checkpoints = saved.checkpoints.values()
        self.device = "cpu"

    @property
    def is_faster_on_gpu(self) -> bool:
        has_images = any(sensor.is_image for spec in self.specs.values() for sensor in spec.sensors)
        weights = (w for each in self.checkpoints for w in each.parts["policy"].values())
        return has_images or sum(each.numel() for each in weights) >= _MIN_WEIGHTS_FOR_GPU

    def actor(self, behavior: str, live: BehaviorSpec | None = None) -> Actor | None:
        import torch

        from headlight_trainer.models.torch_actor import TorchActor

        with torch.random.fork_rng(devices=[]):  # the caller's own draws stay as they would be
            policy = self._saved.policy(behavior, live, self.device)
        return TorchActor(policy) if live is None or policy.spec.fits(live) else None

    def origin(self, behavior: str) -> str:
        return self._saved.source(behavior)


class OnnxSource(PolicySource):
    """One ONNX file. It runs on the CPU, and needs no torch."""

    def __init__(self, path: Path) -> None:
        self._model = OnnxModel(path)
        spec = self._model.spec()
        self.specs = {spec.name: spec}
        self.configuration = Location(path).configuration

    def actor(self, behavior: str, live: BehaviorSpec | None = None) -> Actor | None:
        if live and not self._model.fits(live):
            return None
        return OnnxActor(self._model, live or self.specs[behavior])

    def origin(self, behavior: str) -> str:
        return f"the model {self._model.path}"


def open_source(given: str | Path, warn: Callable[[str], None], best: bool = False) -> PolicySource:
    """Open a run, a checkpoint or an ONNX file, here or under ./results."""
    found = locate(given)
    if found.path.suffix.lower() == ".onnx" and found.path.is_file() and not best:
        return OnnxSource(found.path)
    with garbage_collection_paused():
        from headlight_trainer.checkpoints.saved_run import SavedRun

    return CheckpointSource(SavedRun.open(found, warn, best=best), bool(found.behaviors))
