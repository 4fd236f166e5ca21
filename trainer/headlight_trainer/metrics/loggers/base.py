"""What a logger is, and what it is told of its run."""

import importlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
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


def import_tracker(name: str) -> ModuleType:
    """Import an experiment tracker's library, which is an extra of the same name."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise HeadlightError(
            f"loggers: {name} cannot be imported ({error}). "
            f"Install it with: pip install 'headlight-rl[{name}]'"
        ) from None


def resumed_id(run: RunInfo, tracker: str) -> str | None:
    """Return the id under which a tracker knew a resumed run. One that starts anew has none."""
    if not run.resumed_steps:
        return None
    try:
        return str(json.loads(_id_file(run, tracker).read_bytes())["id"])
    except (OSError, ValueError, LookupError, TypeError):
        return None


def remember_id(run: RunInfo, tracker: str, tracker_id: str) -> None:
    """Keep a tracker's id of the run for a later resume."""
    write_atomically(_id_file(run, tracker), json.dumps({"id": tracker_id}).encode())


def _id_file(run: RunInfo, tracker: str) -> Path:
    return run.path / "run_logs" / f"{tracker}.json"
