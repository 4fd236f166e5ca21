"""The steps and updates that `--preset efficient` needs for a score, and their price on an H100.

The counts do not depend on the machine, provided that the ratio of updates is fixed: name one with
`--set hyperparameters.steps_per_update=N`. The seconds are an estimate. They leave out the start,
and are the longer of two times: the gradient steps', and the environment's at its frame rate.
"""

import math
from statistics import median
from typing import NamedTuple

import numpy as np
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmarks import harness
from benchmarks.harness import BASE, OURS, Row

SUMMARY_FREQ = 500
FRAME_RATES = {"unlimited frames": math.inf, "300 frames/s": 300}
# Batch sizes, and the milliseconds of a gradient step with each. See docs/benchmarks.md.
H100_MS = {"dqn": ((32, 256), (0.65, 1.2)), "sac": ((64, 512), (0.9, 1.4))}


class Task(NamedTuple):
    title: str
    env: str  # as for --env, or the module of a scripted player
    score: float  # a mean training return, which was fixed before any tuning
    steps: int
    flags: tuple = ()
    is_player: bool = False


TASKS = {
    "demo": Task("The demo, 64x64", "demo", 0.9, 20_000),
    "steering": Task(
        "Steering, 32x32", "benchmarks.envs.steering", 0.8, 6_000, ("--display=none",), True
    ),
    "doom": Task(
        "ViZDoom Basic, 45x60", "benchmarks.envs.doom_basic:make", 60, 30_000, ("--resize=45x60",)
    ),
    "swingup": Task(
        "dm_control's swing-up, 48x48",
        "benchmarks.envs.control_pixels:Swingup",
        400,
        24_000,
        ("--gray", "--frame-stack=3"),
    ),
    "miniworld": Task(
        "MiniWorld's room, 30x40",
        "miniworld:MiniWorld-OneRoomS6Fast-v0",
        0.9,
        20_000,
        ("--resize=30x40",),
    ),
    "reacher": Task("MuJoCo's Reacher, from its state", "Reacher-v5", -5.5, 20_000),
}


class Outcome(NamedTuple):
    steps: float  # to the score; infinite if the run never reached it
    updates: float
    update_s: float  # the price of one
    final_return: float  # over the last fifth of the run

    def seconds(self, frames_per_s):
        if self.steps == math.inf:
            return math.inf
        return max(self.updates * self.update_s, self.steps / frames_per_s)


def price_s(algorithm, batch_size):
    """Interpolate between the measured sizes, and go on along the same line above them."""
    (small, large), (cheap, dear) = H100_MS[algorithm]
    return (cheap + (dear - cheap) * max(0, batch_size - small) / (large - small)) / 1000


def steps_to(score, steps, returns):
    """The first step at which the mean of two summaries in a row reaches the score."""
    reached = np.flatnonzero((returns[1:] + returns[:-1]) / 2 >= score)
    return float(steps[reached[0] + 1]) if len(reached) else math.inf


def outcome_of(run, score):
    config = yaml.safe_load((run / "configuration.yaml").read_text())
    [(name, settings)] = config["behaviors"].items()
    hyper, events = settings["hyperparameters"], EventAccumulator(str(run / name)).Reload()
    if "Environment/Cumulative Reward" not in events.Tags()["scalars"]:
        raise harness.Failed("No episode ended.")
    curve = events.Scalars("Environment/Cumulative Reward")
    steps, returns = np.array([(point.step, point.value) for point in curve]).T
    if (ratio := hyper["steps_per_update"]) == "auto":
        ratio = events.Scalars("Policy/Steps Per Update")[-1].value
    needed = steps_to(score, steps, returns)
    updates = max(0, needed - hyper["buffer_init_steps"]) / ratio
    final = float(returns[steps > 0.8 * steps[-1]].mean())
    return Outcome(needed, updates, price_s(settings["trainer_type"], hyper["batch_size"]), final)


def row_for(task, scale):
    def side(trial):
        settings = {"max_steps": round(scale * task.steps), "summary_freq": SUMMARY_FREQ}
        config = {"preset": "efficient", "default_settings": settings | {"threaded": False}}
        env = harness.write_player(trial.folder, task.env) if task.is_player else task.env
        trial.run(trial.train_command(config, "--env", env, *task.flags))
        return outcome_of(trial.folder / "run", task.score)

    return Row(f"{task.title}, to {task.score}", {OURS: side})


def cells_for(outcomes):
    def show(values, form):
        return "; ".join("never" if each == math.inf else format(each, form) for each in values)

    times = [median(each.seconds(rate) for each in outcomes) for rate in FRAME_RATES.values()]
    return [
        show([each.steps for each in outcomes], ",.0f"),
        show([each.updates for each in outcomes], ",.0f"),
        *(show([seconds], ".1f") for seconds in times),
        show([each.final_return for each in outcomes], ".3g"),
    ]


def main():
    parser = harness.make_parser(__doc__, seeds=3)
    parser.add_argument("--scale", type=float, default=1, help="of every run's length")
    options = parser.parse_args()
    rows = {name: row_for(task, options.scale) for name, task in TASKS.items()}
    results = harness.measure(rows, options)
    header = ["Task", "Version", "Steps, by seed", "Updates"]
    header += [*(f"Estimated seconds with {rate}" for rate in FRAME_RATES), "Final return"]
    lines = [
        [rows[name].title, options.base if who == BASE else who, *cells_for(outcomes)]
        for name, sides in results.items()
        for who, outcomes in sides.items()
        if outcomes
    ]
    harness.print_table(header, lines)
    harness.finish(results)


if __name__ == "__main__":
    main()
