"""A trial is one setting, trained once for each seed. A planner decides which trials there are."""

import hashlib
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Literal, Protocol

from headlight_trainer.runners.sweep.space import Settings, describe
from headlight_trainer.utils.files import lock_folder, write_atomically

State = Literal["running", "done", "pruned", "failed"]
# Reads a run's score at each tenth of max_steps that it has passed.
ScoresSoFar = Callable[[], Sequence[float | None]]

_LONGEST_NAME = 100


@dataclass
class Outcome:
    """How far a trial has come, on whichever machine."""

    name: str
    settings: Settings
    state: State
    scores: dict[int, float] = field(default_factory=dict)  # by seed

    @property
    def score(self) -> float:
        return fmean(self.scores.values())


class TrialFolder:
    """Holds a trial's config, and a run, a log and a score for each seed.

    Whoever trains the trial holds its lock. The runs inherit it, so it is free again only when
    those of a killed sweep have saved and gone.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.lock: int | None = None

    def claim(self) -> bool:
        """Take the lock, unless another process has it."""
        self.lock = lock_folder(self.path)
        return self.lock is not None

    def release(self) -> None:
        if self.lock is not None:
            os.close(self.lock)
            self.lock = None

    def run_of(self, seed: int) -> Path:
        return self.path / f"seed-{seed}"

    def log_of(self, seed: int) -> Path:
        return self.path / f"seed-{seed}.log"

    def record(self, seed: int, score: float) -> None:
        """Mark a seed's run as finished."""
        write_atomically(self.path / f"seed-{seed}.score", f"{score!r}\n".encode())

    def scores(self, seeds: Sequence[int]) -> dict[int, float]:
        """The scores of those seeds' runs that have finished."""
        scores = {}
        for seed in seeds:
            try:
                scores[seed] = float((self.path / f"seed-{seed}.score").read_text())
            except (OSError, ValueError):
                continue
        return scores


@dataclass(eq=False)
class Trial:
    """A trial that this process has claimed."""

    settings: Settings
    folder: TrialFolder

    @property
    def name(self) -> str:
        return self.folder.path.name


class Planner(Protocol):
    """Hands out trials, and keeps their outcomes."""

    @property
    def size(self) -> int:
        """The number of trials in the whole sweep."""

    def next_trial(self) -> Trial | None:
        """Claim a trial that was cut off, or else a new one. None if there is none for now."""

    def is_waiting(self) -> bool:
        """Whether another process holds an unfinished trial in this sweep's folder."""

    def should_prune(self, trial: Trial, scores_so_far: ScoresSoFar) -> bool:
        """Whether to give up a trial, by how its first seed compares with those of others."""

    def conclude(self, trial: Trial, state: State, scores: dict[int, float]) -> None: ...

    def outcomes(self) -> list[Outcome]: ...


class GridPlanner:
    """Goes through a list of settings. All that it knows is in the trials' folders."""

    def __init__(self, path: Path, grid: Sequence[Settings], seeds: Sequence[int]) -> None:
        self._seeds = seeds
        self._trials = [Trial(each, TrialFolder(path / folder_name(each))) for each in grid]
        self._untried = list(self._trials)
        self._failed: set[Trial] = set()

    @property
    def size(self) -> int:
        return len(self._trials)

    def next_trial(self) -> Trial | None:
        for trial in list(self._untried):
            if self._is_done(trial):
                self._untried.remove(trial)
            elif trial.folder.claim():
                self._untried.remove(trial)
                return trial
        return None

    def is_waiting(self) -> bool:
        return bool(self._untried)

    def should_prune(self, trial: Trial, scores_so_far: ScoresSoFar) -> bool:
        return False

    def conclude(self, trial: Trial, state: State, scores: dict[int, float]) -> None:
        if state == "failed":
            self._failed.add(trial)

    def outcomes(self) -> list[Outcome]:
        return [
            Outcome(each.name, each.settings, self._state(each), each.folder.scores(self._seeds))
            for each in self._trials
        ]

    def _is_done(self, trial: Trial) -> bool:
        return len(trial.folder.scores(self._seeds)) == len(self._seeds)

    def _state(self, trial: Trial) -> State:
        if self._is_done(trial):
            return "done"
        return "failed" if trial in self._failed else "running"


def folder_name(settings: Settings) -> str:
    """Return a plain name that shows the settings, and differs whenever they do."""
    exact = describe(settings) or "base"
    name = re.sub(r"[^A-Za-z0-9_.=+-]", "_", exact.replace(" ", "+"))
    if name == exact.replace(" ", "+") and len(name) <= _LONGEST_NAME:
        return name
    return f"{name[:_LONGEST_NAME]}-{hashlib.sha256(os.fsencode(exact)).hexdigest()[:6]}"
