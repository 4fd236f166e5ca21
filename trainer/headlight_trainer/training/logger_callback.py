"""Hands a run's metrics to its loggers."""

import inspect
import time
from collections.abc import Mapping, Sequence
from importlib.metadata import entry_points
from statistics import fmean, pstdev
from typing import Any

from headlight_trainer.config.hints import did_you_mean
from headlight_trainer.config.plugins import PluginSettings
from headlight_trainer.metrics import tags
from headlight_trainer.metrics.loggers.base import RunInfo
from headlight_trainer.metrics.tensorboard import TensorBoardLogger
from headlight_trainer.training.callbacks import (
    Callback,
    EvaluationEvent,
    Event,
    SummaryEvent,
    runs_last,
)
from headlight_trainer.training.run import Run
from headlight_trainer.utils.plugins import blaming, is_plugin_name, make_plugin
from headlight_xorg.errors import HeadlightError
from headlight_xorg.system.redaction import redacted

_PACKAGE = "headlight_trainer.metrics.loggers"
_BUILT_IN = {
    "csv": f"{_PACKAGE}.csv:CsvLogger",
    "wandb": f"{_PACKAGE}.wandb:WandbLogger",
    "mlflow": f"{_PACKAGE}.mlflow:MlflowLogger",
}
_TENSORBOARD = "tensorboard"
# Clips come ever more rarely, so that a long run's events stay small, and take little of its time.
_CLIPS_APART_S, _CLIPS_APART_SHARE, _CLIPS_COST_SHARE = 30.0, 0.1, 0.005


class Loggers(Callback):
    """Calls TensorBoard's logger and those of the config. One that fails later on is dropped.

    It writes after the other callbacks, so that what they log is filed under the same step.
    """

    def __init__(self, named: Sequence[PluginSettings]) -> None:
        self._loggers: list[tuple[str, Any]] = [(_TENSORBOARD, TensorBoardLogger())]
        self._loggers += [(each.name, _make(each)) for each in named if each.name != _TENSORBOARD]
        self._started: list[tuple[str, Any]] = []
        self._began_at = self._next_clip_at = 0.0
        self._next_clips_at: dict[str, float] = {}

    def on_start(self, run: Run) -> None:
        self._began_at = time.monotonic()
        # Steps that only act are no part of a run's training.
        path = run.folder.logs / "inference" if run.folder.is_read_only else run.path
        config = redacted(run.config.model_dump(mode="json", fallback=repr))
        info = RunInfo(
            run.config.checkpoint_settings.run_id, path, config, run.controller.saved_steps
        )
        for name, logger in self._loggers:
            if hasattr(logger, "start"):
                with blaming(f"The logger {name}, at its start,"):
                    logger.start(info)
            self._started.append((name, logger))
        if unloaded := [
            f"{plugin.name} ({plugin.value})"
            for plugin in entry_points(group="mlagents.stats_writer")
            if plugin.module.partition(".")[0] != "mlagents"
        ]:
            run.console.warn(
                f"These mlagents.stats_writer plugins are not loaded: {', '.join(unloaded)}. "
                "Name a class with write(step, scalars) under `loggers` instead."
            )

    @runs_last
    def on_summary(self, run: Run, event: SummaryEvent) -> None:
        self._write(run, "write", event, {**event.scalars, **run.take_logged(event.behavior)})
        self._write(run, "write_histograms", event, event.histograms)
        self._write_clip(run, event)

    @runs_last
    def on_evaluation(self, run: Run, event: EvaluationEvent) -> None:
        scalars = {
            tags.EVALUATION_RETURN: event.mean_return,
            "Evaluation/Return Std": pstdev(event.returns),
            "Evaluation/Episode Length": fmean(event.lengths),
        }
        if event.metric != "return":
            scalars[tags.EVALUATION_SCORE] = event.score
        others = {**event.info, **run.take_logged(event.behavior, of_evaluation=True)}
        taken = tags.RESERVED | scalars.keys()
        scalars |= {tags.beside(name, taken): value for name, value in others.items()}
        self._write(run, "write", event, scalars)

    @runs_last
    def on_end(self, run: Run) -> None:
        try:
            for name, step in run.steps.items():
                left = run.take_logged(name) | run.take_logged(name, of_evaluation=True)
                self._write(run, "write", Event(name, step), left)
        finally:
            self._close(run)

    def _close(self, run: Run) -> None:
        outcome = "failed" if run.has_failed else "interrupted" if run.stop_request else "finished"
        for name, logger in self._started:
            if close := getattr(logger, "close", None):
                try:
                    with blaming(f"The logger {name}, as it closed,"):
                        close(**{"outcome": outcome} if _takes(close, "outcome") else {})
                except HeadlightError as error:
                    run.console.warn(redacted(str(error)))

    def _write_clip(self, run: Run, event: SummaryEvent) -> None:
        began = time.monotonic()
        due_at = max(self._next_clip_at, self._next_clips_at.get(event.behavior, 0.0))
        if began < due_at or run.is_cut_short:
            return
        if gif := run.controller.trainers[event.behavior].clip.to_gif():
            self._write(run, "write_video", event, {"Environment/Clip": gif})
        apart_s = max(_CLIPS_APART_S, _CLIPS_APART_SHARE * (began - self._began_at))
        self._next_clips_at[event.behavior] = began + apart_s
        self._next_clip_at = began + (time.monotonic() - began) / _CLIPS_COST_SHARE

    def _write(self, run: Run, method_name: str, event: Event, values: Mapping[str, Any]) -> None:
        if not values:
            return
        prefix = f"{event.behavior}/" if len(run.controller.trainers) > 1 else ""
        for name, logger in list(self._loggers):
            if (method := getattr(logger, method_name, None)) is None:
                continue
            try:
                with blaming(f"The logger {name}"):
                    if _takes(method, "behavior"):
                        method(event.step, dict(values), behavior=event.behavior)
                    else:
                        method(event.step, {prefix + tag: each for tag, each in values.items()})
            except HeadlightError as error:
                if name == _TENSORBOARD:
                    raise  # the disk that holds the checkpoints is failing
                self._loggers.remove((name, logger))
                run.console.warn(redacted(f"{error}\nTraining goes on without that logger."))


def _takes(method: Any, parameter: str) -> bool:
    return parameter in inspect.signature(method).parameters


def _make(settings: PluginSettings) -> Any:
    name = settings.name
    if not (is_plugin_name(name) or name in _BUILT_IN):
        hint = did_you_mean(name, _BUILT_IN) or f"Use {', '.join(_BUILT_IN)}."
        raise HeadlightError(f"loggers: there is no '{name}'. {hint} Your own is module:Class.")
    logger = make_plugin(_BUILT_IN.get(name, name), settings.kwargs, "loggers")
    if not callable(getattr(logger, "write", None)):
        raise HeadlightError(f"loggers: {name} needs a method write(self, step, scalars).")
    return logger
