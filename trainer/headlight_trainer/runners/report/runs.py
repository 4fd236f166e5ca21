"""Reads what a report shows from a run's folder, and notes what is missing from it."""

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from google.protobuf.message import DecodeError

from headlight_trainer.checkpoints.layout import CLIP, LOGS, STATUS, read_manifest
from headlight_trainer.checkpoints.location import Location, is_event_file, locate
from headlight_trainer.config.stored import CONFIGURATION
from headlight_trainer.metrics import tags
from headlight_trainer.metrics.curves import Curve
from headlight_trainer.metrics.event_reader import EventReader, joined_curves
from headlight_trainer.profiling.profile import PROFILE, SpeedProfile
from headlight_trainer.profiling.usage import ACTIVITIES, Usage
from headlight_trainer.runners.report.scores import Measure
from headlight_xorg.system.redaction import redacted

UNNAMED = "Agent"  # the behavior of a log that names none
_MAX_DEPTH = 2  # of the folders in a run that hold events
_STABLE_BASELINES_TAGS = {
    "rollout/ep_rew_mean": tags.RETURN,
    "rollout/ep_len_mean": tags.LENGTH,
    "eval/mean_reward": tags.EVALUATION_RETURN,
}
_DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError, DecodeError)


@dataclass
class Run:
    """What one run's folder holds. Folders of older releases and other trainers lack parts."""

    name: str
    config: dict[str, str] = field(default_factory=dict)  # by dotted key, with secrets redacted
    hashes: dict[str, int] = field(default_factory=dict)  # of the config's values, secrets too
    curves: dict[str, dict[str, Curve]] = field(default_factory=dict)  # by behavior and tag
    speed_curves: dict[str, Curve] = field(default_factory=dict)
    clips: dict[str, bytes] = field(default_factory=dict)  # by behavior
    profile: SpeedProfile | None = None
    usage: Usage | None = None  # since its latest start
    seconds: float = 0.0  # of training, over all of its starts
    saved_steps: dict[str, int] = field(default_factory=dict)  # of each last checkpoint, or 0
    finished: list[str] = field(default_factory=list)  # behaviors, if only by an early stop
    problems: list[str] = field(default_factory=list)  # sentences that say what is missing

    def last_step(self, behavior: str) -> int:
        logged = (curve[-1][0] for curve in self.curves.get(behavior, {}).values())
        return max([self.saved_steps.get(behavior, 0), *logged])

    def count(self, behavior: str, key: str) -> int:
        """Return a whole number from a behavior's settings, or 0 if it is not known."""
        text = self.config.get(f"{behavior}.{key}") or self.config.get(key, "")
        return int(text) if text.isdecimal() else 0

    def is_unfinished(self, behavior: str) -> bool:
        """Whether it is still training, or was interrupted before max_steps."""
        max_steps = self.count(behavior, "max_steps")
        return behavior not in self.finished and self.last_step(behavior) < max_steps

    @property
    def is_unjudged(self) -> bool:
        """Whether it is unfinished, and its saved profile is still too short for a verdict."""
        is_empty = self.profile is not None and self.profile.limit == "unknown"
        return is_empty and any(map(self.is_unfinished, self.curves))

    @property
    def measure(self) -> Measure:
        return Measure.of(self.config, {tag for curves in self.curves.values() for tag in curves})


def read_runs(given: Sequence[str], warn: Callable[[str], None]) -> list[Run]:
    """Read the runs at or under each path or run id, and warn of all that is left out."""
    paths: dict[Path, None] = {}
    skipped = []
    for each in given:
        location = locate(each)
        found = dict.fromkeys(Location(run.resolve()).run for run in location.runs())
        paths |= found
        skipped += [] if found else [each]
        if not (found or os.path.lexists(each)) or len(skipped) == len(given):
            raise location.no_run("Give a run's id or folder, or a folder of runs.")
    if skipped:
        warn(f"Skipped what holds no run: {', '.join(skipped)}")
    runs = [RunReader(path).read(name) for name, path in names_of(list(paths)).items()]
    for run in runs:
        for problem in run.problems:
            warn(f"{run.name}: {problem}")
    # A log that names no behavior is drawn beside the only one that the others have.
    if len(named := {name for run in runs for name in run.curves} - {UNNAMED}) == 1:
        for run in runs:
            if run.curves.keys() == {UNNAMED}:
                run.curves = dict.fromkeys(named, run.curves[UNNAMED])
    return runs


def names_of(paths: Sequence[Path]) -> dict[str, Path]:
    """Name each path by as few of its last parts as tell them apart, less those that all share."""
    if len(paths) < 2:
        return {path.name: path for path in paths}
    start = len(Path(os.path.commonpath([path.parent for path in paths])).parts)
    shared = len(os.path.commonprefix([path.parts[:start:-1] for path in paths]))  # noqa: RUF071
    for count in range(shared + 1, max(len(path.parts) for path in paths)):
        named = {"/".join(path.parts[start:][-count : -shared or None]): path for path in paths}
        if len(named) == len(paths):
            return named
    return {str(path): path for path in paths}


def flat_config(values: Mapping[str, Any]) -> dict[str, str]:
    """Return a config as text by dotted key. A behavior's name is in them only among several."""
    values = dict(values)
    defaults, behaviors = values.pop("default_settings", None), values.pop("behaviors", None) or {}
    own = behaviors if len(behaviors) > 1 else next(iter(behaviors.values()), defaults)
    return dict([*_flattened(own, ""), *_flattened(values, "")])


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
            is_last = here.name == LOGS or len(here.parts) - len(self.path.parts) >= _MAX_DEPTH
            inner[:] = [] if is_last else [name for name in inner if not name.startswith(".")]
            found += [here / name for name in names if is_event_file(name) or name == CLIP]
        return sorted(found)

    def read(self, name: str) -> Run:
        run, files = Run(name), self.files()
        with self._unless_damaged(run, self.path / CONFIGURATION) as file:
            values = yaml.load(file.read_bytes(), yaml.CSafeLoader)
            run.config = flat_config(redacted(values))
            run.hashes = {key: hash(value) for key, value in flat_config(values).items()}
        self._read_status(run)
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
        run.seconds = max(run.seconds, run.usage.wall_s if run.usage else 0.0)
        return run

    def _read_curves(self, run: Run, paths: Sequence[Path]) -> None:
        self._event_files = {
            path: self._event_files.get(path) or EventReader(path) for path in paths
        }
        by_folder: dict[str, list[EventReader]] = defaultdict(list)
        for path, file in self._event_files.items():
            with self._unless_damaged(run, path):
                file.read()
            inside = path.relative_to(self.path)
            run.problems += [f"{inside} {problem}" for problem in file.problems()]
            by_folder[str(inside.parent) if inside.parent.name else UNNAMED].append(file)
        # Each start writes one file to run_logs, from its first step. Other trainers write none.
        timed = by_folder.get(LOGS) or next(iter(by_folder.values()), [])
        run.seconds = sum(max(0.0, file.last_time - file.first_time) for file in timed)
        run.speed_curves = joined_curves(by_folder.pop(LOGS, []))
        for behavior in sorted({*by_folder, *run.saved_steps}):
            run.curves[behavior] = _with_total_return(joined_curves(by_folder[behavior]))
            if not run.curves[behavior]:
                run.problems.append(f"{behavior} has no curves.")
        if not run.curves:
            run.problems.append("It has no curves and no checkpoints.")
        for name in sorted(read_manifest(self.path) or ()):
            if is_event_file(Path(name).name) and not (self.path / name).exists():
                run.problems.append(f"{name} is gone, and so are its points.")

    def _read_status(self, run: Run) -> None:
        run.saved_steps = {file.parent.name: 0 for file in self.path.glob("[!.]*/checkpoint.pt")}
        with self._unless_damaged(run, self.path / STATUS) as file:
            for behavior, status in json.loads(file.read_bytes()).items():
                run.finished += status.get("finished", [])
                for saved in [*status.get("checkpoints", ()), status.get("final_checkpoint")]:
                    if saved:
                        run.saved_steps[behavior] = int(saved["steps"])

    @contextlib.contextmanager
    def _unless_damaged(self, run: Run, file: Path) -> Iterator[Path]:
        try:
            yield file
        except FileNotFoundError:
            pass
        except _DAMAGE:
            run.problems.append(f"{file.relative_to(self.path)} cannot be read, and is left out.")


def _with_total_return(logged: Mapping[str, Curve]) -> dict[str, Curve]:
    """Return the curves under our tags, with the group's rewards counted in the return."""
    curves = {_STABLE_BASELINES_TAGS.get(tag, tag): curve for tag, curve in logged.items()}
    if (shared := dict(curves.get(tags.GROUP_RETURN, ()))) and (own := curves.get(tags.RETURN)):
        curves[f"{tags.RETURN} (own)"] = own
        curves[tags.RETURN] = [(step, value + shared.get(step, 0)) for step, value in own]
    return curves


def _flattened(value: Any, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flattened(inner, f"{key}.{name}" if key else str(name))
    elif value is not None and value != []:
        yield key, " ".join(map(str, value)) if isinstance(value, list) else str(value)
