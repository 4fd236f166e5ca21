"""Reads a run, or a part of one, back from disk."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from headlight_trainer.algorithms.registry import make_policy
from headlight_trainer.checkpoints.checkpoint import (
    Checkpoint,
    DamagedCheckpoint,
    newest_whole_checkpoint,
    read_checkpoint,
)
from headlight_trainer.checkpoints.layout import BEST
from headlight_trainer.checkpoints.location import Location, locate
from headlight_trainer.config.stored import CONFIGURATION
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.models.policy import Policy
from headlight_trainer.utils.passed import use_objects_of
from headlight_xorg.errors import HeadlightError


@dataclass(frozen=True)
class SavedRun:
    """One checkpoint for each behavior of a run. Only `policy` imports the user's code."""

    path: Path  # the run's folder, or the folder of a checkpoint that lies in no run
    checkpoints: dict[str, Checkpoint]  # by behavior

    @classmethod
    def open(
        cls, run: str | Path | Location, warn: Callable[[str], None], *, best: bool = False
    ) -> "SavedRun":
        """Read a run, a behavior's folder or a checkpoint. `best` takes best.pt, not the latest."""
        found = run if isinstance(run, Location) else locate(run)
        path = found.path
        if best and path.is_file():
            raise HeadlightError(f"{path} is one file. Only a run has a best checkpoint to choose.")
        if path.is_file():
            checkpoint = read_checkpoint(path)
            return cls(found.run, {checkpoint.spec.name: checkpoint})
        if not (names := found.behaviors) and not any(path.glob("*.pt")):
            raise found.no_run("Give a run's id or folder, or a checkpoint (.pt).")
        if names:
            checkpoints = _newest_of_each(path, names, warn)
        else:
            checkpoint = newest_whole_checkpoint(path, warn)
            checkpoints = {checkpoint.spec.name: checkpoint}
        if best:
            checkpoints = {name: _best_beside(each) for name, each in checkpoints.items()}
        return cls(found.run, checkpoints)

    @property
    def configuration(self) -> Path | None:
        """The run's configuration.yaml, if there is one."""
        path = self.path / CONFIGURATION
        return path if path.is_file() else None

    def source(self, behavior: str) -> str:
        """Which step and file the behavior was loaded from, as a phrase."""
        checkpoint = self.checkpoints[behavior]
        return f"step {checkpoint.step:,} from {checkpoint.path}"

    def policy(
        self, behavior: str, live: BehaviorSpec | None = None, device: str = "cpu"
    ) -> Policy:
        """The behavior's policy. `live` is the spec that it is about to act in."""
        checkpoint = self.checkpoints[behavior]
        if live:
            checkpoint = checkpoint.with_sensors_of(live)
        if not checkpoint.knows_sensors:
            raise HeadlightError(
                f"{checkpoint.path} is from mlagents-learn, which keeps the sensors' shapes only "
                f"in its ONNX models. Put one of '{behavior}' beside it, or train on in its own "
                "environment with --resume or --initialize-from."
            )
        if self.configuration:
            use_objects_of(self.path)
        settings = checkpoint.behavior_settings()
        policy = make_policy(checkpoint.spec, settings, torch.device(device))
        try:
            policy.load_state_dict(checkpoint.parts["policy"])
        except (RuntimeError, TypeError, AttributeError) as error:
            encoder = settings.network_settings.encoder
            advice = f"Restore {encoder} to what was trained." if encoder else "Use another one."
            detail = str(error).splitlines()[-1].strip()[:300]
            raise HeadlightError(
                f"The weights in {checkpoint.path} do not fit their network. {advice}\n  {detail}"
            ) from None
        return policy


def _best_beside(checkpoint: Checkpoint) -> Checkpoint:
    assert checkpoint.path
    if not (path := checkpoint.path.with_name(BEST)).is_file():
        raise HeadlightError(
            f"There is no {path}: the run kept no best checkpoint. Take its latest instead."
        )
    return read_checkpoint(path)


def _newest_of_each(
    run: Path, names: list[str], warn: Callable[[str], None]
) -> dict[str, Checkpoint]:
    found, problems = {}, {}
    for name in names:
        try:
            checkpoint = newest_whole_checkpoint(run / name, warn)
        except DamagedCheckpoint as error:
            problems[name] = error
            continue
        is_copy = checkpoint.spec.name != name and checkpoint.spec.name in names
        if not is_copy:
            found[name] = checkpoint
    if problems and not found:
        raise next(iter(problems.values()))
    for name, problem in problems.items():
        warn(f"'{name}' is left out. {problem}")
    return found
