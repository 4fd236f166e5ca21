"""Writes one behavior's checkpoints and models when they are due."""

import time
from pathlib import Path
from typing import Any

from headlight_trainer.checkpoints.checkpoint import Diverged
from headlight_trainer.checkpoints.layout import LATEST, PREVIOUS, numbered_checkpoints
from headlight_trainer.checkpoints.run_folder import RunFolder
from headlight_trainer.models.onnx.export import export_onnx
from headlight_trainer.models.policy import Policy
from headlight_trainer.training.behavior_trainer import BehaviorTrainer
from headlight_trainer.training.callbacks import CheckpointEvent
from headlight_trainer.utils.console import Console
from headlight_trainer.utils.files import remove, write_atomically
from headlight_xorg.errors import HeadlightError

# A little under five minutes, which is the most that a kill may cost.
CHECKPOINT_EVERY_S = 240.0


class CheckpointManager:
    """Saves at the first step, at each interval, by the clock, and at the end.

    It keeps the latest checkpoint, the one before it and the newest numbered ones, under the
    names that ML-Agents uses.
    """

    def __init__(
        self, trainer: BehaviorTrainer, run: RunFolder, console: Console, *, is_saved: bool
    ) -> None:
        self.folder = run.of_behavior(trainer.spec.name)
        self.latest, self.model = self.folder / LATEST, run.path / f"{trainer.spec.name}.onnx"
        self.has_model = is_saved
        self._trainer, self._run, self._console = trainer, run, console
        self._interval = trainer.settings.steps_between_checkpoints
        self._saved_step = trainer.step if is_saved else None
        self._saved_at = time.monotonic()
        self._numbered_step = trainer.step

    @property
    def is_saved(self) -> bool:
        return self._trainer.step == self._saved_step

    @property
    def is_due(self) -> bool:
        return not self.is_saved and (
            self._saved_step is None
            or self._is_at_interval
            or self._trainer.finished
            or time.monotonic() - self._saved_at > CHECKPOINT_EVERY_S
        )

    def save(self, *, is_last: bool = False) -> CheckpointEvent:
        trainer, step = self._trainer, self._trainer.step
        if not all(weights.isfinite().all() for weights in trainer.policy.parameters()):
            raise Diverged(trainer.spec.name, step)
        if is_numbered := is_last or self._is_at_interval or trainer.finished:
            self._numbered_step = step
            if (recent := trainer.summary.recent_return) is not None:
                trainer.summary.checkpoint_returns[step] = recent
        onnx, data = self.export(trainer.policy), trainer.checkpoint().to_bytes()
        if is_numbered:
            numbered = self.folder / f"{trainer.spec.name}-{step}.pt"
            if onnx:
                write_atomically(numbered.with_suffix(".onnx"), onnx)
            write_atomically(numbered, data)
        if onnx:
            write_atomically(self.model, onnx)
        # Last, so that a checkpoint which says "finished" always has its model beside it.
        write_atomically(self.latest, data, keep_old_as=self.folder / PREVIOUS)
        for old in list(self._numbered_up_to(step).values())[: -trainer.settings.keep_checkpoints]:
            remove(old.with_suffix(".onnx"))
            remove(old)
        self._saved_step, self._saved_at, self.has_model = step, time.monotonic(), bool(onnx)
        trainer.algorithm.save_experience(self.folder)
        return CheckpointEvent(trainer.spec.name, step, self.latest, self.model if onnx else None)

    def export(self, policy: Policy) -> bytes | None:
        """Return the policy as an ONNX model, or warn and return None if it cannot be one."""
        try:
            return export_onnx(policy, warn=self._console.warn_once)
        except HeadlightError as error:
            self._console.warn_once(
                f"{error}\nTraining goes on, and checkpoints are saved as usual."
            )
            return None

    def status(self) -> dict[str, Any]:
        """The behavior's entry in training_status.json."""

        def entry(step: int, model: Path, checkpoint: Path, created: float) -> dict[str, Any]:
            return {
                "steps": step,
                "file_path": str(self._run.shown(model)),
                "reward": self._trainer.summary.checkpoint_returns.get(step),
                "creation_time": created,
                "auxillary_file_paths": [str(self._run.shown(checkpoint))],  # ML-Agents' spelling
            }

        last = self._saved_step or 0
        return {
            "checkpoints": [
                entry(step, path.with_suffix(".onnx"), path, path.stat().st_mtime)
                for step, path in self._numbered_up_to(last).items()
            ],
            "final_checkpoint": entry(last, self.model, self.latest, time.time()),
        }

    def _numbered_up_to(self, last: int) -> dict[int, Path]:
        """The run's own numbered checkpoints. Any after `last` are damaged, and were skipped."""
        found = numbered_checkpoints(self.folder).items()
        return {step: path for step, path in found if step <= last and self._run.files.owns(path)}

    @property
    def _is_at_interval(self) -> bool:
        return self._trainer.step // self._interval > self._numbered_step // self._interval
