"""Seconds for every way in which users call headlight, small and ten times larger.

Each figure is a whole process, with its imports. The task is Pendulum, whose episodes all have 200
steps, and each library has its own defaults.
"""

import functools
import json
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

from benchmarks import harness
from benchmarks.harness import BASE, HEADLIGHT, OURS, PYTHON, Row, cell

ENV = "Pendulum-v1"
SB3 = [*PYTHON, "-m", "benchmarks.peers.sb3"]
SIZES = (1, 10)

TRAIN = "import headlight; headlight.train({env!r}, max_steps={steps}, torch_device={device!r})"
PREDICT = """
import headlight, numpy
policy, obs = headlight.load({run!r}), numpy.zeros(3, numpy.float32)
for _ in range({calls}):
    policy.predict(obs)
"""
MAKE_VEC = """
import headlight
with headlight.make_vec({player!r}, display="none") as env:
    env.reset()
    for _ in range({steps}):
        env.step(env.action_space.sample())
"""


def our_run(trial, width=256):
    """A short run, which is made once and not timed."""
    if not (run := trial.shared / f"run-{width}").exists():
        config = {"preset": "auto", "default_settings": {"summary_freq": 400}}
        size = f"--set=network_settings.hidden_units={width}"
        trial.run(trial.train_command(config, "--env", ENV, "--max-steps=2000", size))
        shutil.move(trial.folder / "run", run)
    return run


def sb3_model(trial):
    if not (model := trial.shared / "model.zip").exists():
        arguments = json.dumps({"n_steps": 64, "policy_kwargs": {"net_arch": [256, 256]}})
        trial.run([*SB3, "train", ENV, "--steps=64", "--arguments", arguments, "--model", model])
    return model


def train_command(trial, steps):
    return trial.train_command({}, "--env", ENV, "--max-steps", steps)


def train_in_python(trial, steps):
    return [*PYTHON, "-c", TRAIN.format(env=ENV, steps=steps, device=trial.options.device)]


def sb3_train(trial, steps):
    arguments = json.dumps({"device": trial.options.device})
    return [*SB3, "train", ENV, "--steps", steps, "--arguments", arguments]


def evaluate(trial, episodes):
    return [*HEADLIGHT, "eval", our_run(trial), "--episodes", episodes]


def sb3_evaluate(trial, episodes):
    return [*SB3, "evaluate", ENV, "--model", sb3_model(trial), "--episodes", episodes]


def predict(trial, calls):
    return [*PYTHON, "-c", PREDICT.format(run=str(our_run(trial)), calls=calls)]


def sb3_predict(trial, calls):
    return [*SB3, "predict", ENV, "--model", sb3_model(trial), "--steps", calls]


def make_vec(trial, steps):
    player = harness.write_player(trial.folder, "benchmarks.envs.walker")
    return [*PYTHON, "-c", MAKE_VEC.format(player=str(player), steps=steps)]


def export(trial, weights):
    run = our_run(trial, width=round(weights**0.5))
    return [*HEADLIGHT, "export", run, "--out", "model.onnx"]


def report(trial, runs):
    for number in range(runs):
        shutil.copytree(our_run(trial), trial.folder / f"runs/run-{number}")
    return [*HEADLIGHT, "report", "runs"]


def time_to_end(make_command, trial, size):
    command, began = make_command(trial, size), time.monotonic()
    trial.run(command)
    return time.monotonic() - began


def time_sweep_start(trial, settings):
    """From the command to the first step of any of its runs."""
    (config := trial.folder / "config.yaml").write_text("callbacks: [benchmarks.trace:Clock]")
    rates = ",".join(f"{number + 1}e-4" for number in range(settings))
    command = [*HEADLIGHT, "sweep", config, "--env", ENV, "--torch-device", trial.options.device]
    command.append(f"--set=hyperparameters.learning_rate={rates}")
    began = time.monotonic()
    with trial.start(command, BENCH_TRACE=str(trial.folder)) as process:
        while not any(path.stat().st_size for path in trial.folder.glob("*.trace")):
            if process.poll() is not None:
                raise trial.failure()
            time.sleep(0.05)
        return time.monotonic() - began


def whole(make_command):
    return functools.partial(time_to_end, make_command)


# A title, the small size, and each side's function of a trial and a size.
CALLS = {
    "train": ("`headlight train`, {:,} steps", 2048, {OURS: whole(train_command)}),
    "train-python": (
        "`headlight.train`, {:,} steps",
        2048,
        {OURS: whole(train_in_python), "sb3": whole(sb3_train)},
    ),
    "eval": ("`eval`, {:,} episodes", 32, {OURS: whole(evaluate), "sb3": whole(sb3_evaluate)}),
    "predict": ("`predict`, {:,} calls", 2000, {OURS: whole(predict), "sb3": whole(sb3_predict)}),
    "make-vec": ("`make_vec`, {:,} steps of 16 agents", 300, {OURS: whole(make_vec)}),
    "export": ("`export`, about {:,} weights", 256**2, {OURS: whole(export)}),
    "report": ("`report`, {:,} runs", 2, {OURS: whole(report)}),
    "sweep": ("A sweep's first step, {:,} settings", 2, {OURS: time_sweep_start}),
}


def at_both_sizes(timer, small):
    def side(trial):
        parts = [replace(trial, folder=Path(tempfile.mkdtemp(dir=trial.folder))) for _ in SIZES]
        return [timer(part, small * factor) for part, factor in zip(parts, SIZES, strict=True)]

    return side


def row_for(title, usual_size, timers, scale):
    small = max(1, round(scale * usual_size))
    sides = {who: at_both_sizes(timer, small) for who, timer in timers.items()}
    return Row(title.format(small), sides)


def main():
    parser = harness.make_parser(__doc__)
    parser.add_argument("--scale", type=float, default=1, help="of every size")
    options = parser.parse_args()
    rows = {name: row_for(*call, options.scale) for name, call in CALLS.items()}
    results = harness.measure(rows, options)
    titles = {OURS: "headlight", BASE: options.base, "sb3": "Stable-Baselines3"}

    def show(seeds):
        return ", then ".join(f"{median(each):.1f}" for each in zip(*seeds, strict=True))

    lines = [
        [rows[name].title, *(cell(sides, who, show) for who in titles)]
        for name, sides in results.items()
    ]
    harness.print_table(["Seconds, and then for ten times as much", *titles.values()], lines)
    harness.finish(results)


if __name__ == "__main__":
    main()
