"""Shows a run's progress: live bars on a terminal or in a notebook, and plain lines elsewhere."""

import time
from collections import deque
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, cast

from headlight_trainer.checkpoints.layout import REPLACED
from headlight_trainer.learning.replay_schedule import ReplaySchedule
from headlight_trainer.profiling.live import BehaviorState
from headlight_trainer.training.callbacks import Callback, EvaluationEvent, SummaryEvent
from headlight_trainer.training.run import Run
from headlight_trainer.utils.console import printable

if TYPE_CHECKING:
    from rich.console import RenderableType

_BARS_EVERY_S = 0.5
_LINES_EVERY_S = 60.0
_RATE_WINDOW_S = 120.0
_NAMES_CHECKED_AFTER_S = 20.0


class ProgressDisplay(Callback):
    """Prints a line at each summary, and says what the user should know as the run goes."""

    def __init__(self) -> None:
        self._began_at = self._shown_at = self._status_shown_at = time.monotonic()
        self._paces: dict[str, deque[tuple[float, int]]] = {}
        self._evaluations: dict[str, str] = {}  # the latest of each behavior

    def on_start(self, run: Run) -> None:
        self._began_at = time.monotonic()
        self._note_paces(run)
        if run.folder.files.has_replaced:
            aside = run.folder.given / REPLACED
            run.console.say(f"The run that was here is kept in {aside}.")

    def on_summary(self, run: Run, event: SummaryEvent) -> None:
        summary_freq = run.controller.trainers[event.behavior].settings.summary_freq
        if event.step % summary_freq == 0 and not run.console.in_notebook:
            self._note_paces(run)
            self._say_lines(run, [event.behavior])

    def on_evaluation(self, run: Run, event: EvaluationEvent) -> None:
        best = ", the best so far" if event.is_best else ""
        score = "" if event.metric == "return" else f"{event.metric} {event.score:.4g}, "
        self._evaluations[event.behavior] = (
            f"{event.behavior}: evaluation of step {event.step:,}: {score}return "
            f"{event.mean_return:.3f} over {len(event.returns)} episodes{best}"
        )
        if not run.console.in_notebook:
            run.console.say(self._evaluations[event.behavior])

    def on_tick(self, run: Run) -> None:
        now = time.monotonic()
        self._note_paces(run)
        if now - self._began_at > _NAMES_CHECKED_AFTER_S:
            self._check_names(run)
        if absent := run.controller.kept_waiting_by():
            run.console.warn_once(
                f"Every behavior here has finished, but the run waits for "
                f"{', '.join(map(repr, absent))}, saved in {run.folder.given} and not seen since. "
                "If the environment no longer has it, stop the run and move its folder away.",
                topic="absent behaviors",
            )
        if run.console.is_live and now - self._shown_at >= _BARS_EVERY_S:
            self._show_bars(run, run.status_lines)
        elif now - self._shown_at >= _LINES_EVERY_S:
            self._say_lines(run, list(run.steps))

    def on_end(self, run: Run) -> None:
        if run.has_failed:
            return
        self._check_names(run)
        self._note_paces(run)
        if run.console.in_notebook:  # where the last frame stays
            self._show_bars(run, [])
        for name, trainer in run.controller.trainers.items():
            run.console.say(f"{name} ended at {self.progress(run, name)}")
            if run.config.checkpoint_settings.inference:
                continue
            cloning = trainer.schedule.cloning
            has_learned = trainer.updates or (cloning and cloning.steps_taken)
            if not has_learned and trainer.step >= trainer.settings.max_steps:
                run.console.warn(
                    f"{name} made no update, so it learned nothing this time. Raise max_steps, "
                    "or lower the buffer_size or buffer_init_steps that an update waits for."
                )
            elif trainer.has_auto_ratio and trainer.updates:
                ratio = cast(ReplaySchedule, trainer.schedule).ratio.steps_per_update
                run.console.say(f"  {name} took one gradient step for every {ratio:.3g} steps.")
            for path in run.outputs(name):
                run.console.say(f"  {run.folder.shown(path)}")

    def _note_paces(self, run: Run) -> None:
        now = time.monotonic()
        for name, step in run.steps.items():
            pace = self._paces.setdefault(name, deque())
            pace.append((now, step))
            while len(pace) > 2 and now - pace[1][0] > _RATE_WINDOW_S:
                pace.popleft()

    def progress(self, run: Run, name: str) -> BehaviorState:
        trainer, pace = run.controller.trainers[name], self._paces[name]
        now = pace[-1][0]
        if trainer.finished:  # the time of evaluation and pictures at the end does not count
            now = next((at for at, step in pace if step == trainer.step), now)
        since, step_then = pace[0]
        rate = (trainer.step - step_then) / max(now - since, 1e-9)
        score = trainer.summary.recent_return
        return BehaviorState(name, trainer.step, trainer.settings.max_steps, score, rate)

    def _show_bars(self, run: Run, status_lines: Sequence[str]) -> None:
        self._shown_at = time.monotonic()
        rows = [self.progress(run, name) for name in run.steps]
        run.console.show_live(progress_bars(rows, [*self._evaluations.values(), *status_lines]))

    def _say_lines(self, run: Run, names: Sequence[str]) -> None:
        now = self._shown_at = time.monotonic()
        for progress in (self.progress(run, name) for name in names):
            left = "" if run.console.is_live else _time_left(progress)
            run.console.say(f"{progress.name}: {progress}{left and f', {left}'}")
        if not run.console.is_live and now - self._status_shown_at >= _LINES_EVERY_S:
            self._status_shown_at = now
            for line in run.status_lines:
                run.console.say(line)

    def _check_names(self, run: Run) -> None:
        if unmatched := run.controller.unmatched_names():
            run.console.warn_once(
                f"No agent so far has the behavior {', '.join(map(repr, unmatched))} of the "
                f"config. The environment has {', '.join(map(repr, run.steps))}.",
                topic="unmatched behaviors",
            )


def progress_bars(rows: Sequence[BehaviorState], footer: Sequence[str]) -> "RenderableType":
    """Draw a line for each behavior and then the footer, all of which fit 80 columns."""
    from rich.console import Group
    from rich.progress_bar import ProgressBar
    from rich.table import Column, Table
    from rich.text import Text

    name, bar = Column(max_width=14, no_wrap=True), Column(width=10)
    table = Table.grid(name, bar, *(Column(no_wrap=True) for _ in range(4)), padding=(0, 1))
    for row in rows:
        table.add_row(
            Text(printable(row.name), "bold"),
            ProgressBar(row.max_steps, row.step),
            f"{_short(row.step)}/{_short(row.max_steps)}",
            "no episode yet" if row.mean_return is None else f"return {_short(row.mean_return)}",
            f"{_short(row.steps_per_s)} steps/s",
            _time_left(row),
        )
    lines = (Text(printable(line), "dim", no_wrap=True, overflow="ellipsis") for line in footer)
    return Group(table, *lines)


def _time_left(progress: BehaviorState) -> str:
    if progress.seconds_left is None:
        return ""
    left = timedelta(seconds=round(progress.seconds_left))
    return f"{left.days}d left" if left.days else f"{left} left"


def _short(number: float) -> str:
    """Format a number with three digits and a prefix, as in 12.3k."""
    for prefix in ("", "k", "M", "G"):
        if abs(number) < 999.5:
            return f"{number if abs(number) >= 0.001 else 0:.3g}{prefix}"
        number /= 1000
    return f"{number * 1e12:.0e}"
