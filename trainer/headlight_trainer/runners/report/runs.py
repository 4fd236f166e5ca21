"""Reads what a report shows from a run's folder, and notes what is missing from it."""

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from headlight_trainer.checkpoints.layout import CLIP, LOGS, STATUS
from headlight_trainer.checkpoints.location import is_event_file
from headlight_trainer.config.document import read_document
from headlight_trainer.config.stored import CONFIGURATION
from headlight_trainer.metrics.curves import Curve
from headlight_trainer.metrics.event_reader import EventReader, joined_curves, missing_spans
from headlight_trainer.metrics.summary import LENGTH, RETURN
from headlight_trainer.profiling.profile import PROFILE, SpeedProfile
from headlight_trainer.profiling.usage import ACTIVITIES, Usage
from headlight_trainer.runners.report.search import find_runs, names_of
from headlight_xorg.errors import HeadlightError

EVALUATION_RETURN = "Evaluation/Return"
UNNAMED = "Agent"  # the behavior of a log that names none
_MOST_DEPTH = 2  # of the folders in a run that hold events
_STABLE_BASELINES_TAGS = {
    "rollout/ep_rew_mean": RETURN,
    "rollout/ep_len_mean": LENGTH,
    "eval/mean_reward": EVALUATION_RETURN,
}
_DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, HeadlightError)


@dataclass
class Run:
    """What one run's folder holds. Folders of older releases and other trainers lack parts."""

    name: str
    config: dict[str, str] = field(default_factory=dict)  # by dotted key
    curves: dict[str, dict[str, Curve]] = field(default_factory=dict)  # by behavior and tag
    speed_curves: dict[str, Curve] = field(default_factory=dict)
    clips: dict[str, bytes] = field(default_factory=dict)  # by behavior
    profile: SpeedProfile | None = None
    usage: Usage | None = None
    problems: list[str] = field(default_factory=list)  # sentences that say what is missing

    def last_step(self, behavior: str) -> int:
        return max((curve[-1][0] for curve in self.curves[behavior].values()), default=0)


def read_runs(given: Sequence[str], warn: Callable[[str], None]) -> list[Run]:
    """Reads the runs at or under each path, and warns of all that it has to leave out."""
    paths = find_runs(given, warn)
    runs = [RunReader(path).read(name) for name, path in names_of(paths).items()]
    for run in runs:
        for problem in run.problems:
            warn(f"{run.name}: {problem}")
    # A log that names no behavior is drawn beside the only one that the others have.
    if len(named := {name for run in runs for name in run.curves} - {UNNAMED}) == 1:
        for run in runs:
            if run.curves.keys() == {UNNAMED}:
                run.curves = dict.fromkeys(named, run.curves[UNNAMED])
    return runs


class RunReader:
    """Reads one run's folder. Reading again takes only the events that have been added."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._event_files: dict[Path, EventReader] = {}

    def files(self) -> list[Path]:
        """The event files and clips. Hidden folders hold replaced runs, and are left out."""
        found = []
        for folder, inner, names in os.walk(self.path, followlinks=True):
            here = Path(folder)
            if here != self.path and (CONFIGURATION in names or LOGS in inner):
                inner.clear()  # another run, whose id starts with this one's
                continue
            is_last = here.name == LOGS or len(here.parts) - len(self.path.parts) >= _MOST_DEPTH
            inner[:] = [] if is_last else [name for name in inner if not name.startswith(".")]
            found += [here / name for name in names if is_event_file(name) or name == CLIP]
        return sorted(found)

    def read(self, name: str) -> Run:
        run, files = Run(name), self.files()
        with self._unless_damaged(run, self.path / CONFIGURATION) as file:
            if file.exists():
                run.config = dict(_flattened(read_document(file).values, ""))
        self._read_curves(run, [file for file in files if is_event_file(file.name)])
        for clip in (file for file in files if not is_event_file(file.name)):
            with self._unless_damaged(run, clip):
                run.clips[clip.parent.name] = clip.read_bytes()
        with self._unless_damaged(run, self.path / LOGS / PROFILE) as file:
            run.profile = SpeedProfile.model_validate_json(file.read_bytes())
            run.usage = run.profile.usage
        if run.usage is None:
            with self._unless_damaged(run, self.path / LOGS / "timers.json") as file:
                laps = json.loads(file.read_bytes()).get("children", {})
                seconds = {name: float(laps[name]["total"]) for name in ACTIVITIES if name in laps}
                run.usage = Usage(seconds=seconds) if seconds else None
        return run

    def _read_curves(self, run: Run, paths: Sequence[Path]) -> None:
        self._event_files = {path: self._event_files.get(path, EventReader(path)) for path in paths}
        by_folder: dict[str, list[EventReader]] = defaultdict(list)
        for path, file in self._event_files.items():
            with self._unless_damaged(run, path):
                file.read()
            inside = path.relative_to(self.path)
            run.problems += [f"{inside} {problem}" for problem in file.problems()]
            by_folder[str(inside.parent) if inside.parent.name else UNNAMED].append(file)
        run.speed_curves = joined_curves(by_folder.pop(LOGS, []))
        saved_steps = self._saved_steps(run)
        for behavior in sorted({*by_folder, *saved_steps}):
            files, curves = by_folder[behavior], joined_curves(by_folder[behavior])
            run.curves[behavior] = {_STABLE_BASELINES_TAGS.get(t, t): c for t, c in curves.items()}
            run.problems += _gaps(run, behavior, files, saved_steps.get(behavior, 0))
        if not run.curves:
            run.problems.append("It has no curves and no checkpoints.")

    def _saved_steps(self, run: Run) -> dict[str, int]:
        """The step of each behavior's last checkpoint, or 0 where that is not known."""
        checkpoints = self.path.glob("[!.]*/checkpoint.pt")
        steps = {checkpoint.parent.name: 0 for checkpoint in checkpoints}
        with self._unless_damaged(run, self.path / STATUS) as file:
            for behavior, status in json.loads(file.read_bytes()).items():
                for saved in [*status.get("checkpoints", ()), status.get("final_checkpoint")]:
                    if saved:
                        steps[behavior] = int(saved["steps"])
        return steps

    @contextlib.contextmanager
    def _unless_damaged(self, run: Run, file: Path) -> Iterator[Path]:
        try:
            yield file
        except FileNotFoundError:
            pass
        except _DAMAGE:
            run.problems.append(f"{file.relative_to(self.path)} cannot be read, and is left out.")


def _gaps(run: Run, behavior: str, files: Sequence[EventReader], saved_step: int) -> Iterator[str]:
    if not run.curves[behavior]:
        reached = f", although it reached step {saved_step:,}" if saved_step else ""
        yield f"{behavior} has no curves{reached}."
        return
    sections = (f"behaviors.{behavior}", "default_settings")
    periods = (run.config.get(f"{section}.summary_freq", "") for section in sections)
    period = int(next(filter(str.isdecimal, periods), 0))
    for first, last in missing_spans(files, saved_step, period):
        yield f"{behavior} has no curves from step {first:,} to step {last:,}."
    logged = max(curve[-1][0] for file in files for curve in file.curves.values())
    if logged > run.last_step(behavior):
        yield (
            f"{behavior} had reached step {logged:,} when it was started again from an earlier "
            "step. The curves follow the later start."
        )


def _flattened(value: Any, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flattened(inner, f"{key}.{name}" if key else str(name))
    elif value is not None and value != []:
        yield key, " ".join(map(str, value)) if isinstance(value, list) else str(value)
