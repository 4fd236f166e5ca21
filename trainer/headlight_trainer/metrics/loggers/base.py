"""The interface of loggers, and what the experiment trackers share."""

import importlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from headlight_trainer.utils.files import write_atomically
from headlight_xorg.errors import HeadlightError

Outcome = Literal["finished", "interrupted", "failed"]


@dataclass(frozen=True)
class RunInfo:
    """Describes the run to a logger."""

    name: str  # the run's id
    path: Path  # where the logger's files go
    config: Mapping[str, Any]  # every setting as plain values, with secrets redacted
    resumed_steps: Mapping[str, int]  # by behavior; empty for a new run


class Logger:
    """Takes a run's metrics. Only `write` is required, and a logger need not be a subclass.

    A method with a `behavior` parameter is told whose values it gets. For the others, each tag
    starts with the behavior's name in a run that has several.
    """

    def start(self, run: RunInfo) -> None:
        """Called once, before anything is written."""

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        """Take values by tag, such as "Environment/Cumulative Reward"."""
        raise NotImplementedError

    def write_histograms(self, step: int, samples: Mapping[str, Sequence[float]]) -> None:
        """Take the samples of each histogram, by tag."""

    def write_video(self, step: int, gifs: Mapping[str, bytes]) -> None:
        """Take clips of what an agent's cameras saw, as GIF files by tag."""

    def close(self) -> None:
        """Called once, however the run ends. With an `outcome` parameter, it is told how."""


class Tracker:
    """Base of the loggers for an experiment tracker, whose library is the extra of that `name`."""

    def __init__(self, name: str) -> None:
        self._id_file = f"run_logs/{name}.json"
        try:
            self.library = importlib.import_module(name)
        except ImportError as error:
            raise HeadlightError(
                f"loggers: {name} cannot be imported ({error}). "
                f"Install it with: pip install 'headlight-rl[{name}]'"
            ) from None

    def resumed_id(self, run: RunInfo) -> str | None:
        """Return the tracker's id of a resumed run, or None for a new run."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            if run.resumed_steps:
                return str(json.loads((run.path / self._id_file).read_bytes())["id"])
        return None

    def remember_id(self, run: RunInfo, tracker_id: str) -> None:
        """Keep the tracker's id of the run for a later resume."""
        write_atomically(run.path / self._id_file, json.dumps({"id": tracker_id}).encode())
