"""Finds the folders of runs, and gives them short names."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from headlight_trainer.checkpoints.location import locate
from headlight_trainer.utils.run_names import RESULTS_DIR


def find_runs(
    given: Sequence[str], warn: Callable[[str], None], results: Path = Path(RESULTS_DIR)
) -> list[Path]:
    """Returns the runs at or under each path or run id. What exists and is no run is skipped."""
    found, skipped = [], []
    for each in given:
        location = locate(each, results)
        runs = [run.resolve() for run in location.runs()]
        found += runs
        skipped += [] if runs else [each]
        if not (runs or os.path.lexists(each)) or len(skipped) == len(given):
            raise location.no_run("Give a run's id or folder, or a folder of runs.")
    if skipped:
        warn(f"Skipped what holds no run: {', '.join(skipped)}")
    return list(dict.fromkeys(found))


def names_of(paths: Sequence[Path]) -> dict[str, Path]:
    """Names each path by as few of its last parts as tell them all apart."""
    for count in range(1, max((len(path.parts) for path in paths), default=0)):
        named = {str(Path(*path.parts[-count:])): path for path in paths}
        if len(named) == len(paths):
            return named
    return {str(path): path for path in paths}
