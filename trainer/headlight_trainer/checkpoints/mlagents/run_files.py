"""What mlagents-learn keeps beside a checkpoint. A run that was killed lacks some of it."""

import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from headlight_trainer.checkpoints.layout import read_status
from headlight_trainer.config.stored import CONFIGURATION


class RunFiles:
    """The files around one checkpoint. What is missing or damaged reads as empty."""

    def __init__(self, checkpoint: Path, step: int) -> None:
        self._checkpoint, self._step = checkpoint.absolute(), step
        self._folder = self._checkpoint.parent.resolve()
        numbered = re.fullmatch(rf"(.+)-{step}", checkpoint.stem)
        self.behavior = numbered[1] if numbered else self._folder.name

    def models(self) -> list[Path]:
        """The ONNX files that may show the behavior's sensors, the likeliest first."""
        own = [
            self._checkpoint.with_suffix(".onnx"),
            self._folder / f"{self.behavior}-{self._step}.onnx",
            self._folder.parent / f"{self.behavior}.onnx",
        ]
        others = (p for p in self._folder.glob("*.onnx") if p.name.startswith(self.behavior))
        return [*own, *sorted(others)]

    def settings(self) -> dict[str, Any]:
        """The behavior's section of configuration.yaml."""
        with suppress(OSError, yaml.YAMLError, TypeError, ValueError, KeyError):
            config = yaml.safe_load((self._folder.parent / CONFIGURATION).read_bytes())
            return dict(dict(config["behaviors"]).get(self.behavior) or config["default_settings"])
        return {}

    def status(self, key: str) -> dict[str, float]:
        """The number under `key` in training_status.json, by behavior or parameter."""
        entries = read_status(self._folder.parent).items()
        found = {name: entry.get(key) for name, entry in entries if isinstance(entry, dict)}
        return {name: x for name, x in found.items() if isinstance(x, int | float)}

    def curves(self) -> dict[str, list[tuple[int, float]]]:
        """TensorBoard's scalars up to the checkpoint's step, by tag."""
        from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

        points: dict[str, dict[int, float]] = {}
        for path in sorted(self._folder.glob("events.out.tfevents.*")):
            with suppress(Exception):  # a damaged file can raise nearly anything
                for event in LegacyEventFileLoader(str(path)).Load():
                    for value in event.summary.value:
                        is_scalar = value.HasField("simple_value")
                        if is_scalar and math.isfinite(value.simple_value):
                            points.setdefault(value.tag, {})[event.step] = value.simple_value
        return {
            tag: sorted(point for point in curve.items() if point[0] <= self._step)
            for tag, curve in points.items()
        }
