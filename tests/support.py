"""What tests of the trainer share."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pytest
import yaml

from headlight.cli import main
from headlight_trainer.envs.spec import BehaviorSpec, Sensor
from headlight_trainer.envs.steps import Steps

ROOT = Path(__file__).parent.parent
UNITY_DATA = ROOT.parent / "shared" / "data" / "ml-agents"
needs_unity_data = pytest.mark.skipif(
    not UNITY_DATA.is_dir(), reason="Unity's sample files are not beside the checkout"
)
VECTOR_SPEC = BehaviorSpec("Agent", (Sensor("state", (1,)),), 0, (2,))


def make_steps(spec, agents, *, obs=None, reward=0.0, ended=0, terminated=(), action_mask=True):
    steps = Steps.zeros(spec, len(agents), ended)
    steps.agent[:], steps.reward[:], steps.action_mask[:] = agents, reward, action_mask
    steps.terminated[: len(terminated)] = terminated
    for column, values in zip(steps.obs, obs or (), strict=False):
        column[:] = np.reshape(values, column.shape)
    return steps


def random_obs(sensors, count, random):
    return [
        random.integers(256, size=(count, *sensor.shape), dtype=np.uint8)
        if sensor.dtype == "uint8"
        else random.normal(1, 2, (count, *sensor.shape)).astype(np.float32)
        for sensor in sensors
    ]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def scene_command(scene, *arguments):
    return [sys.executable, str(ROOT / "tests/scenes/player.py"), scene, *map(str, arguments)]


def arena_command(games, *arguments):
    return [sys.executable, str(ROOT / "tests/scenes/arena.py"), games, *map(str, arguments)]


def record_expert(game, path, steps=1000):
    command = arena_command(game, "--record", path, "--steps", steps)
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
    return path


class Result(NamedTuple):
    code: int
    out: str
    err: str


class Background:
    """A real `headlight train` process."""

    def __init__(
        self, arguments, log, launcher=(sys.executable, "-P", "-m", "headlight"), **options
    ):
        self.log = log
        with log.open("w") as output:
            command = list(map(str, [*launcher, "train", *arguments]))
            self.process = subprocess.Popen(command, stdout=output, stderr=output, **options)

    @property
    def output(self):
        return self.log.read_text()

    def wait_for(self, text, count=1):
        wait_until(lambda: self.output.count(text) >= count or self.process.poll() is not None)
        assert self.output.count(text) >= count, self.output

    def children(self, word=""):
        found = []
        for child in psutil.Process(self.process.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                found += [child] * (word in " ".join(child.cmdline()) and is_running(child))
        return found


class Runs:
    """Runs the real command in a scratch folder."""

    ROOT = ROOT

    def __init__(self, folder, capfd):
        self.folder = folder
        self.run = folder / "results" / "ppo"
        self._capfd = capfd
        self._background = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for background in self._background:
            background.process.kill()
            background.process.wait()

    def build(self, scene, *arguments, name="Game.x86_64"):
        return self._launcher(scene_command(scene, *arguments), name)

    def arena(self, games, *arguments):
        outcome = self.folder / "outcome.json"
        return self._launcher(arena_command(games, "--outcome", outcome, *arguments), "Game.x86_64")

    def outcome(self):
        return json.loads((self.folder / "outcome.json").read_text())

    def status(self):
        return json.loads((self.run / "run_logs" / "training_status.json").read_text())

    def _launcher(self, command, name):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        # No exec: like many real launchers, the shell stays as the player's parent.
        path.write_text(f'#!/bin/sh\n{shlex.join(command)} "$@"\n')
        path.chmod(0o755)
        return path

    def config(self, top=None, **settings):
        hyper = {"batch_size": 64, "buffer_size": 256, "learning_rate": 3e-3}
        defaults = {"max_steps": 600, "summary_freq": 500, "network_settings": {"hidden_units": 32}}
        settings["hyperparameters"] = hyper | settings.get("hyperparameters", {})
        path = self.folder / "config.yaml"
        path.write_text(yaml.safe_dump({"default_settings": defaults | settings} | (top or {})))
        return path

    def command(self, *arguments):
        self._capfd.readouterr()
        try:
            code = main([os.fspath(a) if isinstance(a, Path) else str(a) for a in arguments])
        except SystemExit as stop:
            code = stop.code
        return Result(code, *self._capfd.readouterr())

    def train(self, *arguments, code=0):
        result = self.command("train", "--seed", 1, "--display", "none", *arguments)
        assert result.code == code, result.out + result.err
        return result

    def refused(self, *arguments):
        error = self.train(*arguments, code=1).err
        assert "Traceback" not in error
        return error

    def start(self, *arguments, **options):
        log = self.folder / f"output-{len(self._background)}.txt"
        self._background.append(Background(["--display", "none", *arguments], log, **options))
        return self._background[-1]

    def checkpoint(self, behavior="Toy"):
        from headlight_trainer.checkpoints.checkpoint import read_checkpoint

        return read_checkpoint(self.run / behavior / "checkpoint.pt")

    def final_return(self, behavior="Toy"):
        return np.mean(self.checkpoint(behavior).parts["summary"]["recent_returns"])

    def events(self, behavior="Toy"):
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

        return EventAccumulator(str(self.run / behavior)).Reload()

    def files(self):
        return {path: path.read_bytes() for path in self.run.rglob("*") if path.is_file()}


def transition_rows(buffer):
    return (buffer["next"] >= 0).nonzero()[:, 0]


def first_sensor(buffer, rows):
    """These rows' stacked observations."""
    import torch

    return buffer.observations(torch.as_tensor(rows))["obs_0"].numpy()
