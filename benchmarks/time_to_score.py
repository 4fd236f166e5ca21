"""The steps and updates that `--preset efficient` needs for a score, and their price on an H100.

Each run has the fixed ratio of updates that `auto` would settle on with that card and that supply
of frames, so its counts do not depend on this machine. The seconds are an estimate. They leave out
the start, and are the longer of two times: the gradient steps', and the environment's.

A run has the preset's own max_steps, and is stopped at the score. With --final it has the task's.
"""

import math
import shutil
import time
from statistics import median
from typing import NamedTuple

import numpy as np
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmarks import harness
from benchmarks.harness import BASE, OURS, Row

SUMMARY_FREQ = 500
PATIENCE = 4  # a run is given up after so many times its task's length
RETURN = "Environment/Cumulative Reward"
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
    "reaching": Task("Reaching, 32x32", "benchmarks.envs.reaching:Reaching", 0.5, 20_000),
    "reaching-state": Task(
        "Reaching, with a critic that sees the state",
        "benchmarks.envs.reaching:ReachingWithState",
        0.5,
        20_000,
        ("--set=network_settings.critic_only=[state]",),
    ),
    "reacher": Task("MuJoCo's Reacher, from its state", "Reacher-v5", -5.5, 20_000),
}


class Outcome(NamedTuple):
    steps: float  # to the score; infinite if the run never reached it
    updates: float
    update_s: float  # the price of one
    final_return: float  # over the last fifth of the run; NaN if it was stopped at the score

    def seconds(self, frames_per_s):
        if self.steps == math.inf:
            return math.inf
        return max(self.updates * self.update_s, self.steps / frames_per_s)


def price_s(algorithm, batch_size):
    """Interpolate between the measured sizes, and go on along the same line above them."""
    (small, large), (cheap, dear) = H100_MS[algorithm]
    return (cheap + (dear - cheap) * max(0, batch_size - small) / (large - small)) / 1000


def steps_to(score, steps, returns):
    """The first step at which the mean of two summaries in a row reaches the score.

    The first summary is left out, because it holds only the episodes that luck ended early.
    """
    reached = np.flatnonzero((returns[2:] + returns[1:-1]) / 2 >= score)
    return float(steps[reached[0] + 2]) if len(reached) else math.inf


def ratio_for(frames_per_s, update_s, bounds):
    """The steps for each update at which the card keeps up with the frames, within the bounds."""
    return float(np.clip(frames_per_s * update_s, *bounds))


def settings_of(run):
    """What the preset chose for the run's one behavior, or None until that has appeared."""
    if not (path := run / "configuration.yaml").exists():
        return None
    behaviors = yaml.safe_load(path.read_text()).get("behaviors") or {}
    return next((each for each in behaviors.values() if "hyperparameters" in each), None)


def curve_of(run):
    """The steps of the summaries so far, and their mean returns."""
    points = []
    for file in run.glob("*/events.out.*"):
        if RETURN in (events := EventAccumulator(str(file)).Reload()).Tags()["scalars"]:
            points += [(point.step, point.value) for point in events.Scalars(RETURN)]
    return np.reshape(sorted(points), (-1, 2)).T


def run_until(trial, command, is_enough):
    with trial.start(command) as process:
        while process.poll() is None and not is_enough():
            time.sleep(4)  # a look at the event file is slow
        if process.returncode:
            raise trial.failure()


def row_for(task):
    def side(trial):
        options, run = trial.options, trial.folder / "run"
        env = harness.write_player(trial.folder, task.env) if task.is_player else task.env
        length = round(options.scale * task.steps)
        own = {"summary_freq": SUMMARY_FREQ, "threaded": False}
        if options.final:
            own["max_steps"] = length
        if trial.sources == harness.ROOT:  # version 0.2.0 has one size
            own["preset_size"] = options.size
        config = {"preset": "efficient", "default_settings": own}
        command = trial.train_command(config, "--env", env, "--no-compile", *task.flags)

        run_until(trial, command, lambda: settings_of(run))
        settings = settings_of(run)
        hyper = settings["hyperparameters"]
        update_s = price_s(settings["trainer_type"], hyper["batch_size"])
        if (ratio := hyper["steps_per_update"]) == "auto":
            ratio = ratio_for(options.frames_per_s, update_s, hyper["auto_steps_per_update"])
        shutil.rmtree(run)

        def is_decided():
            steps, returns = curve_of(run)
            is_hopeless = steps.max(initial=0) >= PATIENCE * length
            return is_hopeless or steps_to(task.score, steps, returns) < math.inf

        command.append(f"--set=hyperparameters.steps_per_update={ratio}")
        run_until(trial, command, lambda: not options.final and is_decided())
        steps, returns = curve_of(run)
        if not len(steps):
            raise harness.Failed("No episode ended.")
        needed = steps_to(task.score, steps, returns)
        final = float(returns[steps > 0.8 * steps[-1]].mean()) if options.final else math.nan
        return Outcome(needed, max(0, needed - hyper["buffer_init_steps"]) / ratio, update_s, final)

    return Row(f"{task.title}, to {task.score}", {OURS: side})


def cells_for(outcomes, frames_per_s):
    def show(values, form):
        known = (each for each in values if not math.isnan(each))
        return "; ".join("never" if each == math.inf else format(each, form) for each in known)

    return [
        show([each.steps for each in outcomes], ",.0f"),
        show([each.updates for each in outcomes], ",.0f"),
        show([median(each.seconds(frames_per_s) for each in outcomes)], ".2f"),
        show([each.final_return for each in outcomes], ".3g"),
    ]


def main():
    parser = harness.make_parser(__doc__, seeds=3)
    add = parser.add_argument
    add("--scale", type=float, default=1, help="of every task's length")
    add("--size", default="large", help="the preset_size (default: %(default)s)")
    add("--frames-per-s", type=float, default=math.inf, help="their supply (default: unlimited)")
    add("--final", action="store_true", help="train for each task's length, and show the return")
    options = parser.parse_args()
    rows = {name: row_for(task) for name, task in TASKS.items()}
    results = harness.measure(rows, options)
    header = ["Task", "Version", "Steps, by seed", "Updates", "Estimated seconds", "Final return"]
    names = {OURS: OURS, BASE: options.base}
    lines = [
        [rows[name].title, names[who], *cells_for(outcomes, options.frames_per_s)]
        for name, sides in results.items()
        for who, outcomes in sides.items()
        if outcomes
    ]
    harness.print_table(header, lines)
    harness.finish(results)


if __name__ == "__main__":
    main()
