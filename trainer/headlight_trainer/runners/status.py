"""Lists the runs that are training on this machine."""

import json
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from rich.console import Console, RenderableType
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from headlight_trainer.checkpoints.location import Location
from headlight_trainer.profiling.live import BehaviorState, LiveRun, RunState, find_live_runs
from headlight_trainer.runners.report.markup import NOTHING, duration, number
from headlight_trainer.runners.report.runs import names_of
from headlight_trainer.utils.console import printable

_REFRESH_S = 1.0


def live_runs_near(results: Path) -> list[LiveRun]:
    """Return this machine's runs, with those that other containers train into `results`."""
    return find_live_runs({run.resolve().parent for run in Location(results).runs()})


def status_json(results: Path) -> str:
    """Return a JSON list with an object for each run."""
    runs = live_runs_near(results)
    return json.dumps([asdict(r.first_state) | {"folder": str(r.folder)} for r in runs], indent=2)


def show_status(results: Path, *, once: bool) -> None:
    """Print the table. On a terminal it is kept up to date until Ctrl-C, unless `once`."""
    console = Console()
    if once or not console.is_terminal:
        # A pipe gets whole names, however long.
        (console if console.is_terminal else Console(width=10_000)).print(_table(results))
        return
    with Live(console=console, auto_refresh=False) as live:
        while True:
            live.update(_table(results), refresh=True)
            time.sleep(_REFRESH_S)


def time_left(state: RunState, behavior: BehaviorState) -> str:
    """Say how long a behavior has yet to train, or for how long its run has taken no step."""
    if state.is_stalled:
        return f"idle {duration(state.idle_s)}"
    left_s = behavior.seconds_left
    return NOTHING if left_s is None else duration(left_s)


def _table(results: Path) -> RenderableType:
    runs = {run.folder: run.first_state for run in live_runs_near(results)}
    if not runs:
        return "No run is training on this machine."
    names = (Column(name, overflow="fold") for name in ("Run", "Behavior"))
    headers = ("Step", "Done", "Return", "Steps/s", "Left")
    figures = (Column(name, justify="right", no_wrap=True) for name in headers)
    table = Table(*names, *figures, box=None, pad_edge=False)
    for name, folder in sorted(names_of(list(runs)).items()):
        state = runs[folder]
        for behavior in state.behaviors:
            table.add_row(*(Text(printable(cell)) for cell in [name, *_cells(state, behavior)]))
    return table


def _cells(state: RunState, behavior: BehaviorState) -> Sequence[str]:
    return [
        behavior.name,
        f"{behavior.step:,}",
        f"{min(1, behavior.step / max(1, behavior.max_steps)):.0%}",
        NOTHING if behavior.mean_return is None else number(behavior.mean_return),
        f"{behavior.steps_per_s:,.0f}",
        time_left(state, behavior),
    ]
