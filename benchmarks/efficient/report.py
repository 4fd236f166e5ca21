"""Prints the tables of `--preset efficient` from the recorded runs, and draws their curves."""

import argparse
import math
from collections import defaultdict
from pathlib import Path
from statistics import fmean, median

from benchmarks.efficient.tasks import TASKS
from benchmarks.efficient.train import RESULTS, VARIANTS, read_results
from benchmarks.running import print_table

WINDOW = 1000  # steps over which a return is averaged
FINAL_SHARE = 0.2  # of a run, which its final score is the mean of
BASELINES = {
    "r1-ppo": "PPO",
    "r1-sac": "SAC",
    "r1-dqn": "DQN",
    "mlagents-ppo": "mlagents-learn PPO",
    "mlagents-sac": "mlagents-learn SAC",
}


def mean_between(curve, first, last):
    values = [value for step, value, _ in curve if first < step <= last]
    return fmean(values) if values else math.nan


def smoothed(curve):
    """A summary comes a few steps late, so the window is opened a little late too."""
    return [
        (step, mean_between(curve, step - 0.9 * WINDOW, step), seconds)
        for step, _, seconds in curve
        if step >= WINDOW
    ]


def reaching(run):
    """The steps to the task's score, and the CPU seconds. Both are infinite if it never came."""
    for step, value, _ in smoothed(run["curve"]):
        if value >= TASKS[run["task"]].score:
            return step, run["cpu_s"] * step / length(run)
    return math.inf, math.inf


def length(run):
    return run["curve"][-1][0]


def final_score(run, end=None):
    end = min(end or math.inf, length(run))
    return mean_between(run["curve"], (1 - FINAL_SHARE) * end, end)


def steps_text(run):
    steps = reaching(run)[0]
    return f"{round(steps, -2):,}" if steps < math.inf else f"over {round(length(run), -2):,}"


def final_text(run):
    return f"{final_score(run):.3g} at {round(length(run), -2):,}"


def main_table(runs):
    rows = []
    for name, task in TASKS.items():
        ours = runs[name, "efficient"]
        end = min(map(length, ours), default=None)
        for method, title in {"efficient": "**efficient**", **BASELINES}.items():
            if not (seeds := runs[name, method]):
                continue
            seconds = median(reaching(run)[1] for run in seeds)
            rows.append(
                [
                    f"{task.title}: {task.score:g}" if method == "efficient" else "",
                    title,
                    "; ".join(map(steps_text, seeds)),
                    f"{seconds:.0f}" if seconds < math.inf else "",
                    f"{fmean(final_score(run, end) for run in seeds):.3g}",
                    "; ".join(map(final_text, seeds)),
                ]
            )
    header = ["Task and score", "Method", "Steps to the score, by seed", "CPU seconds to it"]
    print_table(
        [*header, "Return where the preset's shortest run ends", "Final return and step, by seed"],
        rows,
    )


def ingredient_table(runs):
    """A cell has each seed's steps to the score, and its final return."""
    names = [name for name, task in TASKS.items() if not task.is_held_out]
    rows = []
    for method in ("efficient", *VARIANTS):
        cells = [
            "; ".join(f"{steps_text(run)}, {final_score(run):.3g}" for run in runs[name, method])
            for name in names
        ]
        if any(cells):
            rows.append([f"`{' '.join(VARIANTS.get(method, [method]))}`", *cells])
    print_table(["Change", *(TASKS[name].title for name in names)], rows)


def draw(runs, path):
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, NullFormatter

    figure = Figure(figsize=(11, 6), dpi=85, layout="constrained")
    *panels, legend = figure.subplots(2, 3).flat
    lines = {}
    for axes, (name, task) in zip(panels, TASKS.items(), strict=True):
        for number, (method, title) in enumerate({**BASELINES, "efficient": "efficient"}.items()):
            color = "black" if method == "efficient" else f"C{number}"
            for run in runs[name, method]:
                steps, values, _ = zip(*smoothed(run["curve"]), strict=True)
                (lines[title],) = axes.plot(steps, values, color=color, linewidth=1)
        axes.axhline(task.score, color="gray", linestyle=":")
        axes.set_title(task.title, fontsize=10)
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.xaxis.set_minor_formatter(NullFormatter())
    legend.axis("off")
    legend.legend(lines.values(), lines, loc="center", frameon=False)
    figure.supxlabel("steps", fontsize=10)
    figure.supylabel("mean training return", fontsize=10)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--curves", type=Path, help="a picture to write")
    options = parser.parse_args()
    runs = defaultdict(list)
    for run in sorted(read_results(options.results), key=lambda run: run["seed"]):
        runs[run["task"], run["method"]].append(run)
    main_table(runs)
    print()
    ingredient_table(runs)
    if options.curves:
        draw(runs, options.curves)


if __name__ == "__main__":
    main()
