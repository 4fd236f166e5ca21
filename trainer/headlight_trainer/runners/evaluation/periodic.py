"""`eval_settings`: scores the policy in another process while training goes on."""

import contextlib
import copy
import json
import math
import os
import socket
import subprocess
import sys
import tempfile
import time
import zlib
from collections import Counter, deque
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import fmean

import cloudpickle

from headlight_trainer.checkpoints.checkpoint import Checkpoint, read_checkpoint
from headlight_trainer.checkpoints.layout import BEST
from headlight_trainer.config.run import RunConfig
from headlight_trainer.envs.select import backend_for
from headlight_trainer.envs.steps import EnvCommand
from headlight_trainer.runners.evaluation import worker
from headlight_trainer.runners.evaluation.evaluator import eval_config_of
from headlight_trainer.runners.evaluation.scores import Scores
from headlight_trainer.runners.evaluation.worker import EvalJob, EvalReport
from headlight_trainer.training.best_model import BestModels, Score
from headlight_trainer.training.callbacks import Callback, EvaluationEvent
from headlight_trainer.training.run import Run
from headlight_xorg.errors import HeadlightError
from headlight_xorg.system.scratch import Scratch
from headlight_xorg.system.tether import Tethered

_EVALUATIONS_BY_DEFAULT = 10
# Snapshots wait their turn, but not so many that they fill memory or keep the run's end waiting.
_MAX_WAITING, _MAX_WAITING_S = 10, 30.0
_MAX_FAILURES = 3
_SCORING_KEYS = {"episodes", "seed", "sample", "max_episode_steps"}


@dataclass(frozen=True)
class _Snapshot:
    checkpoints: dict[str, Checkpoint]
    command: EnvCommand
    is_old_best: bool = False


class PeriodicEvaluation(Callback):
    """Has each snapshot scored, offers it as the best, and stops training at the goal."""

    def __init__(self, config: RunConfig, best: BestModels) -> None:
        assert config.eval_settings
        self._settings = config.eval_settings
        self._config = eval_config_of(config)
        if self._config.env_settings.env_path is None:
            raise HeadlightError(
                "eval_settings needs an environment of its own, and the Unity Editor is only one. "
                "Set eval_settings.env_path to a build."
            )
        backend_for(self._config)  # so that a wrong build is refused before anything is written
        self._best = best
        self._snapped_steps: dict[str, int] = {}
        self._waiting: deque[_Snapshot] = deque()
        self._under_way: _Snapshot | None = None
        self._sent_at = self._took_s = 0.0
        self._stale = Counter[str]()  # evaluations since each behavior's best
        self._last_measure = ""
        self._failures = 0
        self._process: Tethered | None = None
        self._files = contextlib.ExitStack()  # the policies of the evaluation under way

    def on_start(self, run: Run) -> None:
        self._scratch = Scratch()
        self._start_process(run)

    def on_turn(self, run: Run) -> None:
        if any(self._is_due(run, name) for name in run.controller.trainers):
            self._take_snapshot(run)
            self._send_next(run)
            goals = self._settings.stop_at, self._settings.stop_at_return, self._settings.patience
            if any(goal is not None for goal in goals) and run.config.env_settings.lockstep:
                self._wait_for_all(run)  # or the clock would decide where the run stops

    def on_tick(self, run: Run) -> None:
        self._collect(run, wait_s=0.0)

    def on_end(self, run: Run) -> None:
        try:
            if not run.is_cut_short:
                if any(self._snapped(run, name) < step for name, step in run.steps.items()):
                    self._take_snapshot(run)
                self._wait_for_all(run)
        finally:
            self._stop_process()
            self._files.close()
            self._scratch.remove()

    def _snapped(self, run: Run, name: str) -> int:
        return self._snapped_steps.get(name, run.controller.saved_steps.get(name, 0))

    def _is_due(self, run: Run, name: str) -> bool:
        trainer = run.controller.trainers[name]
        usual = max(1, trainer.settings.max_steps // _EVALUATIONS_BY_DEFAULT)
        interval = self._settings.interval or usual
        return trainer.step // interval > self._snapped(run, name) // interval

    def _take_snapshot(self, run: Run) -> None:
        self._snapped_steps = run.steps
        if self._failures >= _MAX_FAILURES:
            return
        trainers = run.controller.trainers
        checkpoints = {name: copy.deepcopy(each.checkpoint()) for name, each in trainers.items()}
        own = {
            name: self._config.environment_parameters[name].model_dump()
            for name in self._settings.environment_parameters
        }
        command = EnvCommand({**run.controller.curriculum.command().parameters, **own})
        self._waiting.append(_Snapshot(checkpoints, command))
        room = min(_MAX_WAITING, max(1, _MAX_WAITING_S / max(self._took_s, 1e-3)))
        while len(self._waiting) > room:
            self._waiting.popleft()

    def _send_next(self, run: Run) -> None:
        if self._under_way or not self._waiting:
            return
        if self._process is None:
            self._start_process(run)
        self._under_way = self._old_best(run, self._waiting[0]) or self._waiting.popleft()
        self._sent_at = time.monotonic()
        self._files.close()
        files: dict[str, Path] = {}
        for name, checkpoint in self._under_way.checkpoints.items():
            # Nameless, so that nothing is lost if the temporary folder is cleaned.
            file = self._files.enter_context(tempfile.TemporaryFile(dir=self._scratch.path))  # noqa: SIM115
            policy = replace(checkpoint, parts={"policy": checkpoint.parts["policy"]})
            file.write(policy.to_bytes(keep_secrets=True))
            file.flush()
            files[name] = Path(f"/proc/{os.getpid()}/fd/{file.fileno()}")
        device = run.controller.trainers[name].policy.device
        self._send(EvalJob(files, self._under_way.command, str(device)))

    def _wait_for_all(self, run: Run) -> None:
        while (self._under_way or self._waiting) and not run.stop_request:
            self._collect(run, wait_s=0.1)

    def _collect(self, run: Run, wait_s: float) -> None:
        if self._under_way and self._connection.poll(wait_s):
            snapshot, self._under_way = self._under_way, None
            self._took_s = time.monotonic() - self._sent_at
            try:
                report = self._connection.recv()
            except (EOFError, OSError):
                report = EvalReport(error="Its process ended.")
            self._take_report(run, snapshot, report)
        self._send_next(run)

    def _take_report(self, run: Run, snapshot: _Snapshot, report: EvalReport) -> None:
        self._failures = self._failures + 1 if report.error else 0
        warnings = [f"Evaluation: {warning}" for warning in report.warnings]
        if report.error:
            self._stop_process()
            warnings.append(f"An evaluation failed, and training goes on. {report.error}")
        if self._failures >= _MAX_FAILURES:
            self._waiting.clear()
            warnings.append("No more evaluations are tried. Mend eval_settings, and resume.")
        for warning in warnings:
            run.console.warn_once(warning)
        for name, scores in report.scores.items():
            self._take_scores(run, snapshot, name, scores)

    def _take_scores(self, run: Run, snapshot: _Snapshot, name: str, scores: Scores) -> None:
        checkpoint, settings, metrics = snapshot.checkpoints[name], self._settings, scores.metrics
        metric, sign = settings.metric, -1 if settings.minimize else 1
        values = metrics.get(metric) or scores.by_tag.get(metric.removeprefix("Evaluation/"))
        if not values:
            run.console.warn_once(
                f"No episode of '{name}' reported eval_settings.metric, '{metric}', so that "
                f"evaluation cannot be the best. It has: {', '.join(metrics)}."
            )
        mean = fmean(values) if values else math.nan
        score = Score(sign * mean, checkpoint.step, len(scores), self._measure(snapshot))
        if is_best := bool(values) and self._best.is_beaten_by(run, name, score):
            self._best.keep(run, checkpoint, score)
            self._best.write(run)
        if snapshot.is_old_best:
            return
        info = {f"Evaluation/{tag}": fmean(each) for tag, each in scores.by_tag.items()}
        event = EvaluationEvent(
            name, score.step, scores, scores.lengths, info, is_best, metric, mean
        )
        run.callbacks.call("on_evaluation", run, event)
        self._stale[name] = 0 if is_best else self._stale[name] + bool(values)
        if settings.stop_at is not None and score.value >= sign * settings.stop_at:
            reason = f"its {metric} has reached {settings.stop_at:g}"
        elif settings.stop_at_return is not None and fmean(scores) >= settings.stop_at_return:
            reason = f"it has reached a return of {settings.stop_at_return:g}"
        elif settings.patience and self._stale[name] >= settings.patience:
            reason = f"{self._stale[name]} evaluations have brought no new best"
        else:
            return
        if not (trainer := run.controller.trainers[name]).finished:
            run.console.say(f"{name} stops: {reason}.")
            trainer.stop()

    def _old_best(self, run: Run, snapshot: _Snapshot) -> _Snapshot | None:
        """The best checkpoints, if their scores must be taken again to compare with `snapshot`."""
        measure, checkpoints = self._measure(snapshot), {}
        if measure == self._last_measure:
            return None
        self._last_measure = measure
        for name in snapshot.checkpoints:
            if (best := self._best.best(run, name)) and best.measure != measure:
                with contextlib.suppress(HeadlightError):
                    checkpoints[name] = read_checkpoint(run.path / name / BEST)
        is_whole = len(checkpoints) == len(snapshot.checkpoints)
        return _Snapshot(checkpoints, snapshot.command, is_old_best=True) if is_whole else None

    def _measure(self, snapshot: _Snapshot) -> str:
        """Names the metric and the episodes. Scores compare while it is the same."""
        env = self._config.env_settings
        own = self._settings.model_dump(include=_SCORING_KEYS)
        gym = self._config.gym_settings.model_dump(
            mode="json", exclude={"placement"}, fallback=lambda each: type(each).__name__
        )
        parts = [env.env_path, env.env_args, own, gym, snapshot.command.parameters]
        digest = zlib.crc32(json.dumps(parts, sort_keys=True).encode())
        return f"evaluation {'-' * self._settings.minimize}{self._settings.metric} ({digest:08x})"

    def _start_process(self, run: Run) -> None:
        """Start the worker on the run's own display, since a GPU may allow only one X server."""
        display, (ours, theirs) = run.env_manager.displays[0], socket.socketpair()
        command = [sys.executable, "-P", "-m", worker.__name__]
        with theirs:
            self._process = Tethered(
                display.wrap([*command, str(theirs.fileno()), str(self._scratch.path)]),
                pass_fds=[theirs.fileno()],
                env=display.environ() | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
            )
        self._connection = Connection(ours.detach())
        self._send((self._config, "host" if display.has_x else display.backend))

    def _send(self, message: object) -> None:
        # If the process has gone, reading its answer says so.
        with contextlib.suppress(OSError):
            self._connection.send_bytes(cloudpickle.dumps(message))

    def _stop_process(self) -> None:
        if self._process:
            self._connection.close()
            self._process.stop()
            self._process = None
