"""A run in progress, as its callbacks see it."""

from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from torch import nn

from headlight_trainer.checkpoints.layout import BEST_MODEL, CLIP, CURVE
from headlight_trainer.checkpoints.run_folder import RunFolder
from headlight_trainer.config.run import RunConfig
from headlight_trainer.envs.manager import EnvManager
from headlight_trainer.metrics import tags
from headlight_trainer.training.callbacks import CallbackList
from headlight_trainer.training.checkpoint_manager import CheckpointManager
from headlight_trainer.training.controller import TrainerController
from headlight_trainer.utils.console import Console
from headlight_trainer.utils.stopping import StopRequest
from headlight_trainer.utils.timers import Timers


@dataclass
class Run:
    """A run in progress. Users' callbacks may rely on `config` and on what has a docstring."""

    config: RunConfig
    folder: RunFolder
    controller: TrainerController
    env_manager: EnvManager
    console: Console
    stop_request: StopRequest
    timers: Timers = field(default_factory=Timers)
    callbacks: CallbackList = field(default_factory=CallbackList)
    checkpointers: dict[str, CheckpointManager] = field(default_factory=dict)
    status_lines: list[str] = field(default_factory=list)  # shown below the progress bars
    has_failed: bool = False
    # What callbacks have logged, by behavior and whether it belongs to an evaluation.
    _logged: dict[tuple[str, bool], dict[str, list[float]]] = field(default_factory=dict)

    @property
    def path(self) -> Path:
        """The run's folder."""
        return self.folder.path

    @property
    def steps(self) -> dict[str, int]:
        """The steps so far of each behavior that has appeared."""
        return {trainer.spec.name: trainer.step for trainer in self.controller}

    @property
    def is_cut_short(self) -> bool:
        """Whether a signal or an error is ending the run."""
        return self.has_failed or bool(self.stop_request)

    def outputs(self, behavior: str) -> list[Path]:
        saved = self.checkpointers[behavior]
        extras = [saved.folder / name for name in (BEST_MODEL, CURVE, CLIP)]
        model = saved.model if saved.has_model else saved.latest
        return [model, *filter(self.folder.files.owns, extras)]

    def policy(self, behavior: str) -> nn.Module:
        """The network that a behavior is training."""
        return self.controller.trainers[behavior].policy

    def log(self, behavior: str, tag: str, value: float) -> None:
        """Log a value with the summary or evaluation under way, or else with the next summary."""
        name = self.controller.trainers[behavior].spec.name
        logged = self._logged.setdefault((name, self.callbacks.current_hook == "on_evaluation"), {})
        logged.setdefault(tag, []).append(float(value))

    def take_logged(self, behavior: str, *, of_evaluation: bool = False) -> dict[str, float]:
        logged = self._logged.pop((behavior, of_evaluation), {})
        return {tags.beside(tag): fmean(values) for tag, values in logged.items()}

    def stop(self, reason: str = "A callback has stopped the run.") -> None:
        """End training as `max_steps` would: everything is saved, and the exit code is 0."""
        if not self.controller.is_stopped:
            self.console.say(reason)
            self.controller.stop()
