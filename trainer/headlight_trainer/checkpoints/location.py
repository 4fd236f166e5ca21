"""Finds the run that an id, a path or a file stands for. It reads no checkpoint."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from headlight_trainer.checkpoints.layout import LATEST, LOGS, behaviors_saved_in
from headlight_trainer.config.stored import CONFIGURATION
from headlight_trainer.utils.run_names import RESULTS_DIR, expand_home
from headlight_xorg.errors import HeadlightError

_MAX_DEPTH = 5


@dataclass(frozen=True)
class Location:
    """A file, a behavior's folder, a run's folder or a folder of runs. It need not exist."""

    path: Path
    searched: tuple[Path, ...] = ()  # every place that the name could have meant

    @property
    def behaviors(self) -> list[str]:
        """The behaviors with a checkpoint, if this is a run's folder."""
        return [] if (self.path / LATEST).exists() else behaviors_saved_in(self.path)

    @property
    def run(self) -> Path:
        """The folder of the run that this is or lies in, or else its own folder."""
        folder = self.path.parent if self.path.is_file() else self.path
        if (folder / CONFIGURATION).exists() or Location(folder).behaviors:
            return folder
        above = folder.resolve().parent if folder.name in ("", "..") else folder.parent
        is_run = (above / CONFIGURATION).exists() or (above / LOGS).is_dir()
        return above if is_run else folder

    @property
    def configuration(self) -> Path | None:
        """The run's configuration.yaml, if there is one."""
        return path if (path := self.run / CONFIGURATION).is_file() else None

    def runs(self, depth: int = _MAX_DEPTH) -> Iterator[Path]:
        """Yield this folder if it is a run, and otherwise the runs inside it.

        `mlagents-learn` writes its config only as it ends, and Stable-Baselines3 only events.
        """
        with contextlib.suppress(OSError):
            with os.scandir(self.path) as entries:
                is_folder = {entry.name: entry.is_dir() for entry in entries}
            if is_folder.keys() & {CONFIGURATION, LOGS} or any(map(is_event_file, is_folder)):
                yield self.path
            elif depth:
                for name in sorted(is_folder, key=_natural_order):
                    if is_folder[name] and not name.startswith("."):
                        yield from Location(self.path / name).runs(depth - 1)

    def no_run(self, advice: str = "Give a run's id or folder.") -> HeadlightError:
        """Return the error for a location that does not hold what the caller needs."""
        places = " or ".join(map(str, self.searched or [self.path]))
        return HeadlightError(f"There is no run at {places}. {advice}")

    def _holds_results(self) -> bool:
        if self.path.is_file():
            return bool(self.path.suffix)  # a build may have the name of its run
        return any(self.path.glob("*.pt")) or bool(self.behaviors) or any(self.runs())


def locate(
    name: str | os.PathLike[str], results_dir: str | os.PathLike[str] = RESULTS_DIR
) -> Location:
    """Return what `name` stands for: the path itself, or else that path under `results_dir`."""
    places = tuple(dict.fromkeys([expand_home(name), expand_home(results_dir) / name]))
    existing = [Location(path, places) for path in places if os.path.exists(path)]  # noqa: PTH110
    if len(existing) > 1:
        existing.sort(key=lambda each: not each._holds_results())
    return existing[0] if existing else Location(places[0], places)


def is_event_file(name: str) -> bool:
    """Tell an event file by its name, as TensorBoard does."""
    return "tfevents" in name and not name.startswith(".")


def _natural_order(name: str) -> list[str]:
    """Put seed-2 before seed-10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
