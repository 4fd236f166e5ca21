"""Times trainers once they are running. Each `*_side` function makes a side for a `Row`."""

import json
import signal
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import pynvml

from benchmarks import harness
from benchmarks.harness import CACHE, HEADLIGHT, PYTHON, cell
from benchmarks.trace import Trace

ENDLESS = {"max_steps": 10**9, "checkpoint_interval": 10**9}
SBX_PYTHON = CACHE / "headlight-sbx/bin/python"
_POLL_S = 0.5
# The official trainer fails on a port that is taken, so keep clear of other runs' defaults.
_BASE_PORT = 15005


class Speed(NamedTuple):
    steps_per_s: float
    start_s: float | None = None  # from the command to the start of the timed span
    memory_mib: float | None = None  # at its end, without the players
    gpu_busy: float | None = None  # from 0 to 1


class Rhythm(NamedTuple):
    """Says when a trainer is in its steady state."""

    cycle: int = 1  # steps from one update to the next
    min_step: int = 0  # by which it has begun to learn

    @classmethod
    def of(cls, settings):
        """From a behavior's settings. Those that leave the size to a preset are timed as is."""
        hyper = settings.get("hyperparameters", {})
        if settings.get("trainer_type") == "sac":
            return cls(min_step=hyper["buffer_init_steps"] + 256)
        return cls.of_buffer(hyper.get("buffer_size", 1))

    @classmethod
    def of_buffer(cls, steps):
        return cls(cycle=steps, min_step=steps)


@dataclass(frozen=True)
class Scene:
    """Some scripted players, from envs/walker.py."""

    players: int = 1
    agents: int = 16
    camera: int = 0  # a frame's side, or 0 for vectors
    wait_ms: float = 0

    def flags(self, folder):
        player = harness.write_player(folder, "benchmarks.envs.walker")
        flags = ["--env", player, "--num-envs", self.players, "--base-port", _BASE_PORT]
        looks = ["--agents", self.agents, "--camera", self.camera, "--wait-ms", self.wait_ms]
        return [*flags, "--env-args", *looks]


def make_parser(description, seconds):
    parser = harness.make_parser(description)
    add = parser.add_argument
    add("--seconds", type=float, default=seconds, help="to time each run (default: %(default)s)")
    add("--warm-up", type=float, default=1, metavar="S", help="untimed seconds (default: 1)")
    add("--limit", type=float, default=180, metavar="S", help="for each run (default: 180)")
    add("--peer", type=Path, default=CACHE / "headlight-peer", help="where mlagents-learn is")
    return parser


def gpu_load(device):
    """The share of the last moment in which the GPU ran kernels, or None on a CPU."""
    if not device.startswith("cuda"):
        return None
    pynvml.nvmlInit()
    # NVML and CUDA may number the cards differently, so take the busiest.
    cards = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
    return max(pynvml.nvmlDeviceGetUtilizationRates(card).gpu for card in cards) / 100


def time_command(trial, command, rhythm, tracers=1, narrows=False, **variables):
    """Start a trainer, time it, and end it.

    `tracers` is the number of processes that trace steps. A trainer that `narrows` moves to one
    core on SIGUSR1, and is timed again there. The faster of its two spans counts.
    """
    options, began = trial.options, time.monotonic()

    def time_span(process, after):
        loads = []
        while process.poll() is None:
            time.sleep(_POLL_S)
            loads.append((time.monotonic(), gpu_load(options.device)))
            if loads[-1][0] > began + options.limit:
                raise trial.failure("It ran past --limit")
            trace = Trace(trial.folder)
            if len(trace.starts) < tracers:
                continue
            warm = max(after, *trace.starts) + options.warm_up
            if window := trace.window(warm, options.seconds, *rhythm):
                start, end = trace.at[list(window)]
                busy = [load for at, load in loads if start <= at <= end and load is not None]
                memory = harness.memory_mib(harness.own_processes(process.pid))
                figures = trace.steps_per_s(*window), float(start - began), memory
                return Speed(*figures, fmean(busy) if busy else None)
        raise trial.failure()

    with trial.start(command, BENCH_TRACE=str(trial.folder), **variables) as process:
        speed = time_span(process, began)
        if narrows and options.device == "cpu":
            process.send_signal(signal.SIGUSR1)
            on_one_core = time_span(process, time.monotonic())
            speed = speed._replace(steps_per_s=max(speed.steps_per_s, on_one_core.steps_per_s))
    return speed


def headlight_side(env, settings, *flags, rhythm=None, **sections):
    """headlight on a Python environment or the demo. `sections` go into its config."""

    def side(trial, **variables):
        config = {"preset": "auto", "default_settings": settings | ENDLESS, **sections}
        config["callbacks"] = ["benchmarks.trace:Clock"]
        command = trial.train_command(config, "--env", env, *flags)
        return time_command(trial, command, rhythm or Rhythm.of(settings), **variables)

    return side


def player_sides(scene, settings):
    """headlight and mlagents-learn, on the same players with the same config."""
    config, rhythm = {"behaviors": {"Walker": settings | ENDLESS}}, Rhythm.of(settings)

    def ours(trial):
        command = trial.train_command(config, "--display", "none", *scene.flags(trial.folder))
        return time_command(trial, command, rhythm, scene.players)

    def official(trial):
        (path := trial.folder / "config.yaml").write_text(json.dumps(config))
        command = [trial.options.peer.absolute() / "bin/mlagents-learn", path, "--seed", trial.seed]
        command += ["--torch-device", trial.options.device, *scene.flags(trial.folder)]
        return time_command(trial, command, rhythm, scene.players, PYTHONPATH="")

    return {harness.OURS: ours, "mlagents": official}


def sb3_side(env, algorithm, copies=1, *, library="stable_baselines3", renders=False, **arguments):
    """Stable-Baselines3 or SBX. The `arguments` are those of its algorithm's class."""
    if algorithm == "PPO":
        rhythm = Rhythm.of_buffer(copies * arguments["n_steps"])
    else:
        rhythm = Rhythm(min_step=arguments["learning_starts"] + 256)

    def side(trial):
        command = [SBX_PYTHON, "-P"] if library == "sbx" else PYTHON
        given = arguments | {"seed": trial.seed, "device": trial.options.device}
        command = [*command, "-m", "benchmarks.peers.sb3", "time", env, "--library", library]
        command += ["--algorithm", algorithm, "--copies", copies, "--arguments", json.dumps(given)]
        if renders:
            command = [*HEADLIGHT, "exec", "--", *command, "--renders"]
        return time_command(trial, command, rhythm, narrows=not renders)

    return side


def median_of(speeds, figure="steps_per_s"):
    values = [value for speed in speeds if (value := getattr(speed, figure)) is not None]
    return median(values) if values else None


def figure_cell(sides, side, figure="steps_per_s", form="{:,.0f}"):
    def show(speeds):
        return "" if (value := median_of(speeds, figure)) is None else form.format(value)

    return cell(sides, side, show)


def ratio_cell(sides, side, other):
    """How many times as fast `side` is as `other`."""
    if not (sides.get(side) and sides.get(other)):
        return ""
    return f"{median_of(sides[side]) / median_of(sides[other]):.2f}x"
