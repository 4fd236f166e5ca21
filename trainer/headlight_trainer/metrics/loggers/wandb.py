"""The logger behind `loggers: [wandb]`."""

import io
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from headlight_trainer.metrics.loggers.base import Outcome, RunInfo, Tracker

# Weights & Biases' own step may never go back, and evaluations and behaviors come out of order.
_STEP = "global_step"
_EXIT_CODES = {"finished": 0, "failed": 1, "interrupted": 255}  # wandb shows 255 as killed


class WandbLogger(Tracker):
    """Logs to Weights & Biases. Its arguments go to `wandb.init`."""

    def __init__(self, **options: Any) -> None:
        super().__init__("wandb")
        self._options = options

    def start(self, run: RunInfo) -> None:
        ours = {
            "project": self.library.env.get_project("headlight"),
            "name": run.name,
            "id": self.resumed_id(run) or secrets.token_hex(6),
            "resume": "allow" if run.resumed_steps else None,
            "dir": str(run.path / "run_logs"),
            "config": dict(run.config),
        }
        # The console and the metadata would send the command line, which can hold secrets.
        settings = {"console": "off", "x_disable_meta": True}
        settings |= self._options.pop("settings", {})
        self._run = self.library.init(**ours | self._options, settings=settings)
        self.remember_id(run, self._run.id)
        self._run.define_metric("*", step_metric=_STEP)

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        self._run.log({**scalars, _STEP: step})

    def write_histograms(self, step: int, samples: Mapping[str, Sequence[float]]) -> None:
        self.write(step, {tag: self.library.Histogram(each) for tag, each in samples.items()})

    def write_video(self, step: int, gifs: Mapping[str, bytes]) -> None:
        video = self.library.Video
        self.write(step, {tag: video(io.BytesIO(gif), format="gif") for tag, gif in gifs.items()})

    def close(self, outcome: Outcome) -> None:
        self._run.finish(exit_code=_EXIT_CODES[outcome])
