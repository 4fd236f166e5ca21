"""`eval_settings`: scores the policy in another process while training goes on."""

import contextlib
import copy
import json
import socket
import subprocess
import sys
import time
import zlib
from collections import deque
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import fmean

import cloudpickle

from headlight_trainer.checkpoints.checkpoint import Checkpoint
from headlight_trainer.config.document import merged
from headlight_trainer.config.env_names import is_gym_id
from headlight_trainer.config.evaluation import EvalSettings
from headlight_trainer.config.parameters import lessons_of
from headlight_trainer.config.run import RunConfig
from headlight_trainer.envs.select import backend_for
from headlight_trainer.envs.steps import EnvCommand
from headlight_trainer.runners.evaluation import worker
from headlight_trainer.runners.evaluation.evaluator import Scores
from headlight_trainer.runners.evaluation.worker import EvalJob, EvalReport
from headlight_trainer.training.best_model import BestModels, Score
from headlight_trainer.training.callbacks import Callback, EvaluationEvent
from headlight_trainer.training.run import Run
from headlight_xorg.errors import HeadlightError
from headlight_xorg.system.scratch import Scratch
from headlight_xorg.system.tether import Tethered

_EVALUATIONS_BY_DEFAULT = 10
# Snapshots wait their turn, but not so many that they fill memory or keep the run's end waiting.
_MOST_WAITING, _MOST_WAITING_S = 10, 30.0
_FAILURES_TO_GIVE_UP = 3


@dataclass(frozen=True)
class _Snapshot:
    checkpoints: dict[str, Checkpoint]
    command: EnvCommand


class PeriodicEvaluation(Callback):
    """Has each snapshot scored, offers it as the best, and stops training at the goal."""

    def __init__(self, config: RunConfig, best: BestModels) -> None:
        assert config.eval_settings
        self._settings = config.eval_settings
        self._config = eval_config_of(config, self._settings)
        backend_for(self._config)  # so that a wrong build is refused before anything is written
        self._best = best
        self._snapped_steps: dict[str, int] = {}
        self._waiting: deque[_Snapshot] = deque()
        self._under_way: _Snapshot | None = None
        self._sent_at = self._took_s = 0.0
        self._without_a_best: dict[str, int] = {}
        self._failures = 0
        self._warned: set[str] = set()
        self._process: Tethered | None = None

    def on_start(self, run: Run) -> None:
        self._scratch = Scratch()
        self._start_process(run)

    def on_turn(self, run: Run) -> None:
        if any(self._is_due(run, name) for name in run.controller.trainers):
            self._take_snapshot(run)
            self._send_next(run)
            has_goal = self._settings.stop_at_return is not None or self._settings.patience
            if has_goal and run.config.env_settings.lockstep:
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
        if self._failures >= _FAILURES_TO_GIVE_UP:
            return
        trainers = run.controller.trainers
        checkpoints = {name: copy.deepcopy(each.checkpoint()) for name, each in trainers.items()}
        own = {
            name: lessons_of(parameter)[-1].value.model_dump()
            for name, parameter in self._settings.environment_parameters.items()
        }
        command = EnvCommand({**run.controller.curriculum.command().parameters, **own})
        self._waiting.append(_Snapshot(checkpoints, command))
        room = min(_MOST_WAITING, max(1, _MOST_WAITING_S / max(self._took_s, 1e-3)))
        while len(self._waiting) > room:
            self._waiting.popleft()

    def _send_next(self, run: Run) -> None:
        if self._under_way or not self._waiting:
            return
        if self._process is None:
            self._start_process(run)
        self._under_way, self._sent_at = self._waiting.popleft(), time.monotonic()
        files: dict[str, Path] = {}
        for name, checkpoint in self._under_way.checkpoints.items():
            files[name] = self._scratch.path / f"{len(files)}.pt"
            policy = replace(checkpoint, parts={"policy": checkpoint.parts["policy"]})
            files[name].write_bytes(policy.to_bytes())
        self._send(EvalJob(files, self._under_way.command))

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
        if self._failures >= _FAILURES_TO_GIVE_UP:
            self._waiting.clear()
            warnings.append("No more evaluations are tried. Mend eval_settings, and resume.")
        for warning in warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                run.console.warn(warning)
        for name, scores in report.scores.items():
            # Another environment has another name for the one behavior.
            name = name if name in snapshot.checkpoints else next(iter(snapshot.checkpoints))
            self._take_scores(run, snapshot, name, scores, report.info)

    def _take_scores(
        self, run: Run, snapshot: _Snapshot, name: str, scores: Scores, info: dict[str, float]
    ) -> None:
        checkpoint, mean, settings = (
            snapshot.checkpoints[name],
            fmean(scores.returns),
            self._settings,
        )
        score = Score(mean, checkpoint.step, len(scores.returns), self._measure(snapshot))
        if is_best := self._best.is_beaten_by(run, name, score):
            self._best.keep(run, checkpoint, score)
            self._best.write(run)
        tagged = {f"Evaluation/{tag}": value for tag, value in info.items()}
        event = EvaluationEvent(
            name, score.step, scores.returns, scores.lengths, tagged, is_best, "return", mean
        )
        run.callbacks.call("on_evaluation", run, event)
        stale = self._without_a_best[name] = 0 if is_best else self._without_a_best.get(name, 0) + 1
        if (trainer := run.controller.trainers[name]).finished:
            return
        if settings.stop_at_return is not None and mean >= settings.stop_at_return:
            run.console.say(
                f"{name} stops: it has reached a return of {settings.stop_at_return:g}."
            )
            trainer.stop()
        elif settings.patience and stale >= settings.patience:
            run.console.say(f"{name} stops: {stale} evaluations have brought no new best.")
            trainer.stop()

    def _measure(self, snapshot: _Snapshot) -> str:
        """Scores compare while the episodes are the same, also across a resume."""
        config, settings = self._config, self._settings
        env = config.env_settings
        episodes = [env.env_path, env.env_args, env.seed, settings.episodes, settings.sample]
        gym = config.gym_settings.model_dump(mode="json", fallback=lambda each: type(each).__name__)
        text = json.dumps([*episodes, gym, snapshot.command.parameters], sort_keys=True)
        return f"evaluation return ({zlib.crc32(text.encode()):08x})"

    def _start_process(self, run: Run) -> None:
        """It draws on the run's own display, since a GPU may allow only one X server."""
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


def eval_config_of(config: RunConfig, settings: EvalSettings) -> RunConfig:
    """Return the run's config, with the environment that `settings` describe."""
    env, gym = config.env_settings, config.gym_settings
    path = settings.env_path or env.env_path
    if path is None:
        raise HeadlightError(
            "eval_settings needs an environment of its own, and the Unity Editor is only one. "
            "Set eval_settings.env_path to a build."
        )
    is_same = path == env.env_path
    env_args = () if is_gym_id(path) else env.env_args
    changes = {"env_path": path, "num_envs": 1, "seed": settings.seed % 2**31, "lockstep": False}
    changes["env_args"] = env_args if settings.env_args is None else settings.env_args
    kwargs = merged(gym.kwargs, settings.kwargs) if is_same else settings.kwargs
    wrappers = gym.wrappers if settings.wrappers is None else settings.wrappers
    return config.model_copy(
        update={
            "env_settings": env.model_copy(update=changes),
            "gym_settings": gym.model_copy(update={"kwargs": kwargs, "wrappers": wrappers}),
            "environment_parameters": config.environment_parameters
            | settings.environment_parameters,
        }
    )
