"""A trial is one setting, trained once for each seed in a folder of its own."""

import hashlib
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Literal, NamedTuple

from headlight_trainer.checkpoints.layout import status_numbers
from headlight_trainer.runners.sweep.space import Settings, describe
from headlight_trainer.utils.files import lock_folder, write_atomically
from headlight_xorg.system.redaction import redacted

State = Literal["done", "pruned", "failed", "unfinished"]

_MAX_NAME_LENGTH = 100


@dataclass(eq=False)
class Trial:
    """A trial's folder, which holds its config, and a run, a log and a score for each seed.

    Whoever trains the trial holds its lock. The runs inherit it, so it is free again only when
    those of a killed sweep have saved and gone.
    """

    path: Path
    settings: Settings = field(default_factory=dict)
    lock: int | None = None

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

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

    def scores(self, seeds: Sequence[int]) -> dict[int, float]:
        """Return the scores of those seeds' runs that have finished."""
        scores = {}
        for seed in seeds:
            with suppress(OSError, ValueError):
                scores[seed] = float(self.run_of(seed).with_suffix(".score").read_text())
        return scores

    def lessons(self, seeds: Sequence[int], curricula: Sequence[str]) -> float:
        """Return how many lessons of these parameters a run has passed, on average."""
        runs = [status_numbers(self.run_of(seed), "lesson_num") for seed in seeds if curricula]
        return float(sum(run.get(name, 0) for run in runs for name in curricula) / len(seeds))


class Outcome(NamedTuple):
    """How far a trial has come, with its scores by seed."""

    trial: Trial
    state: State
    scores: dict[int, float]
    lessons: float

    @property
    def score(self) -> float:
        return fmean(self.scores.values())


def record_score(run: Path, score: float) -> None:
    """Mark a seed's run as finished."""
    write_atomically(run.with_suffix(".score"), f"{score!r}\n".encode())


def folder_name(settings: Settings) -> str:
    """Return a plain name that shows the settings, and differs whenever they do."""
    exact = describe(settings) or "base"
    name = re.sub(r"[^A-Za-z0-9_.=+-]", "_", redacted(exact, {}).replace(" ", "+"))
    if name == exact.replace(" ", "+") and len(name) <= _MAX_NAME_LENGTH:
        return name
    return f"{name[:_MAX_NAME_LENGTH]}-{hashlib.sha256(os.fsencode(exact)).hexdigest()[:6]}"
