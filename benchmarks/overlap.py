"""What overlapping updates with collection costs in learning: the demo's return, with and without.

The return is that of the episodes which end in the 2,500 steps before each mark.
"""

import csv
import functools
from statistics import fmean

import yaml

from benchmarks import harness
from benchmarks.harness import BASE, OURS, ROOT, Row, cell

MARKS = (20_000, 30_000)
RETURN = "Environment/Cumulative Reward"


def returns_at_marks(threaded, trial):
    config = yaml.safe_load((ROOT / "trainer/headlight_trainer/config/demo.yaml").read_text())
    config["behaviors"]["Beacon"]["threaded"] = threaded
    # A callback ends the run, so that the schedules are those of the whole demo.
    config |= {"loggers": ["csv"], "callbacks": ["benchmarks.overlap:StopAtLastMark"]}
    trial.run(trial.train_command(config, "--env", "demo", "--num-envs", 8, "--no-compile"))
    with (trial.folder / "run/Beacon/progress.csv").open(encoding="utf-8-sig") as file:
        curve = [(int(row["step"]), float(row[RETURN])) for row in csv.DictReader(file)]
    return [next(value for step, value in curve if step >= mark) for mark in MARKS]


class StopAtLastMark:
    def on_summary(self, run, event):
        if event.step >= MARKS[-1]:
            run.stop("the last mark is reached")


def show(mark, seeds):
    values = [each[mark] for each in seeds]
    return f"{fmean(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def main():
    options = harness.make_parser(__doc__, seeds=5).parse_args()
    rows = {
        name: Row(title, {OURS: functools.partial(returns_at_marks, name == "overlapped")})
        for name, title in (("overlapped", "Overlapped"), ("in-turn", "In turn"))
    }
    results = harness.measure(rows, options)
    columns = [(who, at) for who in (OURS, BASE) for at in range(len(MARKS))]
    header = [f"{options.base if who == BASE else who}, {MARKS[at]:,}" for who, at in columns]
    lines = [
        [rows[name].title, *(cell(sides, who, functools.partial(show, at)) for who, at in columns)]
        for name, sides in results.items()
    ]
    harness.print_table(["Mean return, and its range over the seeds", *header], lines)
    harness.finish(results)


if __name__ == "__main__":
    main()
