"""Writes one behavior's checkpoints and models, under the names that ML-Agents uses."""

import re
import time
from pathlib import Path
from typing import Any

from headlight_trainer.checkpoints.checkpoint import Checkpoint
from headlight_trainer.checkpoints.layout import LATEST, PREVIOUS
from headlight_trainer.checkpoints.run_folder import RunFolder
from headlight_trainer.utils.files import remove, write_atomically


class CheckpointWriter:
    """Keeps the latest checkpoint, the one before it, and the newest `keep` numbered ones."""

    def __init__(self, run: RunFolder, behavior: str, keep: int) -> None:
        self.folder = run.of_behavior(behavior)
        self.latest = self.folder / LATEST
        self.model = run.path / f"{behavior}.onnx"
        self._run = run
        self._keep = keep

    def save(self, checkpoint: Checkpoint, onnx: bytes | None, *, numbered: bool) -> None:
        data = checkpoint.to_bytes()
        if numbered:
            if onnx:
                write_atomically(self._numbered(checkpoint.step, ".onnx"), onnx)
            write_atomically(self._numbered(checkpoint.step, ".pt"), data)
        if onnx:
            write_atomically(self.model, onnx)
        # Last, so that a checkpoint which says "finished" always has its model beside it.
        write_atomically(self.latest, data, keep_old_as=self.folder / PREVIOUS)
        for step in self._steps_up_to(checkpoint.step)[: -self._keep]:
            remove(self._numbered(step, ".onnx"))
            remove(self._numbered(step, ".pt"))

    def status(self, step: int, rewards: dict[int, float]) -> dict[str, Any]:
        """This behavior's entry in training_status.json."""

        def entry(at: int, model: Path, checkpoint: Path, created: float) -> dict[str, Any]:
            return {
                "steps": at,
                "file_path": str(self._run.shown(model)),
                "reward": rewards.get(at),
                "creation_time": created,
                "auxillary_file_paths": [str(self._run.shown(checkpoint))],  # ML-Agents' spelling
            }

        numbered = {at: self._numbered(at, ".pt") for at in self._steps_up_to(step)}
        return {
            "checkpoints": [
                entry(at, path.with_suffix(".onnx"), path, path.stat().st_mtime)
                for at, path in numbered.items()
            ],
            "final_checkpoint": entry(step, self.model, self.latest, time.time()),
        }

    def _numbered(self, step: int, suffix: str) -> Path:
        return self.folder / f"{self.folder.name}-{step}{suffix}"

    def _steps_up_to(self, step: int) -> list[int]:
        """Of the run's own. Later ones can only be damaged files that a resume passed over."""
        pattern = re.compile(rf"{re.escape(self.folder.name)}-(\d+)\.pt")
        own = filter(self._run.files.owns, self.folder.glob("*.pt"))
        matches = (pattern.fullmatch(path.name) for path in own)
        return sorted(int(match[1]) for match in matches if match and int(match[1]) <= step)
