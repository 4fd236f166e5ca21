"""Keeps each behavior's best checkpoint and model."""

import copy
import json
import math
import re
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean

import torch

from headlight_trainer.algorithms.registry import make_policy
from headlight_trainer.checkpoints.checkpoint import Checkpoint
from headlight_trainer.checkpoints.layout import BEST, BEST_MODEL, BEST_SCORE, PREVIOUS_BEST
from headlight_trainer.models.policy import Policy
from headlight_trainer.training.callbacks import Callback, CheckpointEvent, SummaryEvent
from headlight_trainer.training.run import Run
from headlight_trainer.utils.files import remove, write_atomically

_WRITE_EVERY_S = 30.0
# A larger policy is not copied to wait in memory: it is written at once, or passed over.
_MAX_COPIED_BYTES = 16 * 2**20
# A best mean of fewer training episodes may be luck, so any mean of more replaces it.
_MIN_EPISODES = 20


@dataclass(frozen=True)
class Score:
    """How good a checkpoint is. Higher is better."""

    value: float
    step: int
    episodes: int
    measure: str

    def compares_with(self, other: "Score") -> bool:
        return _kind(self.measure) == _kind(other.measure)


def _kind(measure: str) -> tuple[str, list[str]]:
    """Return the measure's name and its lessons above 0, which decide whether scores compare."""
    name, _, lessons = measure.partition(" at lessons ")
    return name, re.findall(r"[1-9]\d*", lessons)


class BestModels(Callback):
    """Writes best.pt, best.onnx and best.json in each behavior's folder.

    With `eval_settings` it is offered the evaluations. Without, it goes by the mean return of the
    last 100 training episodes, or in self-play by the Elo rating.
    """

    def __init__(self) -> None:
        self._scores: dict[str, Score | None] = {}
        self._unwritten: dict[str, Checkpoint] = {}
        self._written_at: dict[str, float] = {}

    def best(self, run: Run, behavior: str) -> Score | None:
        if behavior not in self._scores:
            self._scores[behavior] = _read_score(run.path / behavior / BEST_SCORE)
        return self._scores[behavior]

    def is_beaten_by(self, run: Run, behavior: str, score: Score) -> bool:
        best = self.best(run, behavior)
        return best is None or not best.compares_with(score) or score.value > best.value

    def keep(self, run: Run, checkpoint: Checkpoint, score: Score) -> None:
        """Take `checkpoint` as the best. It must share no tensor with the networks that train."""
        self._scores[checkpoint.spec.name] = score
        self._unwritten[checkpoint.spec.name] = checkpoint

    def on_summary(self, run: Run, event: SummaryEvent) -> None:
        name, trainer = event.behavior, run.controller.trainers[event.behavior]
        if run.config.eval_settings or not (returns := trainer.summary.recent_returns):
            return
        value, measure = fmean(returns), "training return"
        if opponents := run.controller.opponents.get(name):
            value, measure = opponents.elo, "Elo"  # the return says little against an equal
        if lessons := run.controller.curriculum.numbers:
            measure += f" at lessons {list(lessons.values())}"
        score = Score(value, trainer.step, len(returns), measure)
        best = self.best(run, name)
        was_luck = best and best.episodes < min(score.episodes, _MIN_EPISODES)
        if run.has_failed or not (was_luck or self.is_beaten_by(run, name, score)):
            return
        if sum(weights.nbytes for weights in trainer.policy.parameters()) <= _MAX_COPIED_BYTES:
            self.keep(run, copy.deepcopy(trainer.checkpoint()), score)
        elif not run.stop_request and (trainer.finished or self._may_write(name)):
            self._scores[name] = score
            self._write(run, trainer.checkpoint(), trainer.policy)

    def on_checkpoint(self, run: Run, event: CheckpointEvent) -> None:
        self.write(run)

    def on_tick(self, run: Run) -> None:
        if any(map(self._may_write, self._unwritten)):
            self.write(run)

    def on_end(self, run: Run) -> None:
        self.write(run)

    def write(self, run: Run) -> None:
        """Write the new bests. Early in a run they come too often to write each at once."""
        while self._unwritten:
            name, checkpoint = self._unwritten.popitem()
            trainer = run.controller.trainers[name]
            with torch.random.fork_rng(devices=[]):  # a seeded run must not notice
                policy = make_policy(trainer.spec, trainer.settings, torch.device("cpu"))
            policy.load_state_dict(checkpoint.parts["policy"])
            self._write(run, checkpoint, policy)

    def _may_write(self, behavior: str) -> bool:
        return time.monotonic() - self._written_at.get(behavior, -math.inf) > _WRITE_EVERY_S

    def _write(self, run: Run, checkpoint: Checkpoint, policy: Policy) -> None:
        name = checkpoint.spec.name
        score, folder = self._scores[name], run.path / name
        assert score
        before = _read_score(folder / BEST_SCORE)
        previous = None if before and before.compares_with(score) else folder / PREVIOUS_BEST
        with run.stop_request.saving():
            onnx = run.checkpointers[name].export(policy)
            write_atomically(folder / BEST, checkpoint.to_bytes(), keep_old_as=previous)
            if onnx:
                write_atomically(folder / BEST_MODEL, onnx)
            else:
                remove(folder / BEST_MODEL)
            write_atomically(folder / BEST_SCORE, json.dumps(asdict(score)).encode())
        self._written_at[name] = time.monotonic()


def _read_score(path: Path) -> Score | None:
    try:
        return Score(**json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
