"""Writes one behavior's checkpoints and models when they are due."""

import time
from typing import Any

from headlight_trainer.checkpoints.checkpoint import Diverged
from headlight_trainer.checkpoints.run_folder import RunFolder
from headlight_trainer.checkpoints.writer import CheckpointWriter
from headlight_trainer.models.onnx.export import export_onnx
from headlight_trainer.models.policy import Policy
from headlight_trainer.training.behavior_trainer import BehaviorTrainer
from headlight_trainer.training.callbacks import CheckpointEvent
from headlight_trainer.utils.console import Console
from headlight_xorg.errors import HeadlightError

# A little under five minutes, which is the most that a kill may cost.
CHECKPOINT_EVERY_S = 240.0


class CheckpointManager:
    """Saves at the first step, at each interval, by the clock, and at the end."""

    def __init__(
        self, trainer: BehaviorTrainer, folder: RunFolder, console: Console, *, is_saved: bool
    ) -> None:
        self.writer = CheckpointWriter(folder, trainer.spec.name, trainer.settings.keep_checkpoints)
        self.has_model = is_saved
        self._trainer = trainer
        self._console = console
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
        if numbered := is_last or self._is_at_interval or trainer.finished:
            self._numbered_step = step
            if (recent := trainer.summary.recent_return) is not None:
                trainer.summary.checkpoint_returns[step] = recent
        onnx = self.export(trainer.policy)
        self.writer.save(trainer.checkpoint(), onnx, numbered=numbered)
        self._saved_step, self._saved_at, self.has_model = step, time.monotonic(), bool(onnx)
        trainer.algorithm.save_experience(self.writer.folder)
        model = self.writer.model if onnx else None
        return CheckpointEvent(trainer.spec.name, step, self.writer.latest, model)

    def export(self, policy: Policy) -> bytes | None:
        """The policy as an ONNX model. One that cannot be exported still trains, and is saved."""
        try:
            return export_onnx(policy, warn=self._console.warn_once)
        except HeadlightError as error:
            self._console.warn_once(
                f"{error}\nTraining goes on, and checkpoints are saved as usual."
            )
            return None

    def status(self) -> dict[str, Any]:
        """The behavior's entry in training_status.json."""
        return self.writer.status(self._saved_step or 0, self._trainer.summary.checkpoint_returns)

    @property
    def _is_at_interval(self) -> bool:
        return self._trainer.step // self._interval > self._numbered_step // self._interval
