"""Whole runs on the GPU: they learn, replay graphs, keep to their memory, resume, and are fast."""

import functools
import importlib.util
import json
import os
import shutil
import signal
import subprocess
from statistics import fmean

import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from headlight_trainer.checkpoints.checkpoint import read_checkpoint
from tests.gpu.report import DEVICE, HEADLIGHT, ON_GPU, REPORT, keep, keep_figures, record
from tests.support import ROOT, wait_until

# On a CPU these are slow, and run.sh sets the deadline on a GPU.
pytestmark = [pytest.mark.gpu, pytest.mark.timeout(0)]

ENVIRON = os.environ | {"PYTHONPATH": str(ROOT)}
FALLBACKS = ("No CUDA graph", "Pinned memory is not used", "stays in float32")
ON_POLICY = {"batch_size": 64, "buffer_size": 512, "learning_rate": 1e-3}
OFF_POLICY = {"batch_size": 32, "buffer_size": 4000, "learning_rate": 1e-3, "steps_per_update": 4}
HYPERPARAMETERS = {"ppo": ON_POLICY, "poca": ON_POLICY, "sac": OFF_POLICY, "dqn": OFF_POLICY}
STEPS = 3600


class Run:
    """One run of the real command, whose output goes into the report."""

    def __init__(self, results, name, *arguments):
        self.name, self.folder = name, results / name
        self.command = [*HEADLIGHT, "train", *map(str, arguments), "--seed=1"]
        self.command += [f"--results-dir={results}", f"--run-id={name}", f"--torch-device={DEVICE}"]

    def train(self, *flags, log=None):
        name = f"{log or self.name}.txt"
        result = record(name, *self.command, *flags, timeout_s=None, environ=ENVIRON)
        self.output = result.stdout + result.stderr
        assert result.returncode == 0, self.output
        for curve in self.folder.glob("*/curve.png"):
            shutil.copy(curve, REPORT / f"{self.name}-curve.png")
        return self

    def scalars(self, tag):
        folders = sorted({path.parent for path in self.folder.glob("*/events.out.tfevents.*")})
        for events in (EventAccumulator(str(folder)).Reload() for folder in folders):
            if tag in events.Tags()["scalars"]:
                return [event.value for event in events.Scalars(tag)]
        pytest.fail(f"{self.name} logged no {tag}")

    @property
    def checkpoint(self):
        [path] = self.folder.glob("*/checkpoint.pt")
        return read_checkpoint(path)

    @property
    def final_return(self):
        return self.scalars("Environment/Cumulative Reward")[-1]

    @property
    def profile(self):
        return json.loads((self.folder / "run_logs/speed.json").read_text())

    @property
    def steps_per_s(self):
        usage = self.profile["usage"]
        return usage["steps"] / sum(usage["seconds"].values())


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return tmp_path_factory.mktemp("results")


def quadrants(results, name, trainer="ppo", side=36, steps=STEPS, **hyperparameters):
    settings = {
        "trainer_type": trainer,
        "hyperparameters": HYPERPARAMETERS[trainer] | hyperparameters,
        "network_settings": {"hidden_units": 64, "num_layers": 1},
        "reward_signals": {"extrinsic": {"gamma": 0.1, "strength": 8}},
        "max_steps": steps,
        "summary_freq": 600,
    }
    config = {
        "preset": "auto",
        "default_settings": settings,
        "env_settings": {"env_path": "tests.gpu.quadrants:Quadrants", "num_envs": 4},
        "gym_settings": {"kwargs": {"side": side}},
    }
    (path := results / f"{name}.yaml").write_text(yaml.safe_dump(config))
    return Run(results, name, path, "--display=none")


@pytest.fixture(scope="module")
def trained(results):
    return functools.cache(lambda trainer: quadrants(results, trainer, trainer).train())


def test_torch_has_the_device():
    """Or else the tests marked cuda would all be skipped, and the report would look clean."""
    assert torch.ones(2, device=DEVICE).sum() == 2
    name = torch.cuda.get_device_name() if ON_GPU else "cpu"
    keep_figures("machine", device=name, torch=torch.__version__, cuda=torch.version.cuda)


@pytest.mark.parametrize("trainer", HYPERPARAMETERS)
def test_each_trainer_learns_with_every_fast_path_on(trained, trainer):
    run = trained(trainer)
    keep_figures(trainer, final_return=run.final_return, steps_per_s=run.steps_per_s)
    assert f"Training on {DEVICE}" in run.output
    assert run.final_return > 0.7
    assert list(run.folder.glob("*.onnx"))
    if ON_GPU:
        assert not [fallback for fallback in FALLBACKS if fallback in run.output]


@pytest.mark.parametrize("trainer", HYPERPARAMETERS)
def test_gradient_steps_are_replayed_from_graphs(trained, trainer):
    share = trained(trainer).profile["graph_share"]
    keep_figures(trainer, graph_share=share)
    assert share >= 0.95 if ON_GPU else not share


@pytest.mark.parametrize("trainer", HYPERPARAMETERS)
def test_gpu_memory_is_small_and_stops_growing(trained, trainer):
    if not ON_GPU:
        pytest.skip("a CPU has no memory of its own")
    peaks = trained(trainer).scalars("Speed/GPU Memory Peak MiB")
    keep_figures(trainer, peak_mib=peaks[-1])
    assert peaks[-1] < 2048
    assert peaks[-1] < 1.1 * peaks[len(peaks) // 2] + 32


def test_an_lstm_learns_what_an_untrained_one_cannot(results):
    hyper = {"batch_size": 256, "buffer_size": 1024, "num_epoch": 4, "beta": 0.02}
    memory = {"sequence_length": 16, "memory_size": 64}
    settings = {
        "hyperparameters": hyper | {"learning_rate": 0.01, "learning_rate_schedule": "constant"},
        "network_settings": {"hidden_units": 16, "num_layers": 1, "memory": memory},
        "reward_signals": {"extrinsic": {"gamma": 0.1, "strength": 16}},
        "max_steps": 30_000,
        "summary_freq": 5000,
    }
    (path := results / "parity.yaml").write_text(yaml.safe_dump({"default_settings": settings}))
    flags = ("--env=tests.gpu.parity:Parity", "--num-envs=16", "--display=none")
    run = Run(results, "parity", path, *flags).train()
    keep_figures("parity", final_return=run.final_return, steps_per_s=run.steps_per_s)
    assert run.final_return > 0.9  # with the LSTM's weights frozen, it stays near 0.53


def test_a_stopped_run_resumes_on_the_gpu_and_on_the_cpu(results):
    run = quadrants(results, "resume", steps=10**7)
    with subprocess.Popen(run.command, env=ENVIRON, stdout=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: process.poll() is not None or has_learned(run), 300)
        finally:
            process.send_signal(signal.SIGTERM)
        keep("resume-stopped.txt", process.communicate()[0])
    assert process.returncode == 128 + signal.SIGTERM

    for device in (DEVICE, "cpu"):
        step, known = run.checkpoint.step, len(run.scalars("Environment/Cumulative Reward"))
        flags = ("--resume", f"--max-steps={step + 1500}", f"--torch-device={device}")
        run.train(*flags, log=f"resume-on-{device}")
        assert f"resumes from step {step:,}" in run.output
        assert min(run.scalars("Environment/Cumulative Reward")[known:]) > 0.6


def has_learned(run):
    if not (folder := run.folder / "Quadrants").exists():
        return False
    events, tag = EventAccumulator(str(folder)).Reload(), "Environment/Cumulative Reward"
    return tag in events.Tags()["scalars"] and events.Scalars(tag)[-1].value > 0.8


def test_the_gpu_beats_the_cpu_and_graphs_cost_nothing(results):
    def steps_per_s(name, steps, *flags):
        run = quadrants(results, name, side=84, steps=steps, batch_size=256, buffer_size=1024)
        return run.train(*flags).steps_per_s

    few, many = 3000, 30_000 if ON_GPU else 3000
    speeds = {
        "as_shipped": steps_per_s("speed", many),
        "no_graphs": steps_per_s("speed-no-graphs", many, "--set=torch_settings.cuda_graphs=false"),
        "cpu": steps_per_s("speed-cpu", few, "--torch-device=cpu"),
    }
    keep_figures("steps_per_s", **speeds)
    if not ON_GPU:
        pytest.skip("all three runs were on the CPU, so there is nothing to compare")
    assert speeds["as_shipped"] > speeds["cpu"]
    assert speeds["as_shipped"] > 0.9 * speeds["no_graphs"]


def train_on_rendered_frames(results, name, *arguments):
    display = ["--display=auto", "--require-gpu" if ON_GPU else "--no-require-gpu"]
    run = Run(results, name, *arguments, *display).train()
    returns, machine = run.scalars("Environment/Cumulative Reward"), run.profile["machine"]
    keep_figures(name, returns=returns, steps_per_s=run.steps_per_s, renderer=machine["Renderer"])
    assert ("NVIDIA" in machine["Renderer"]) == ON_GPU
    return returns


def test_the_demo_learns_from_rendered_frames(results):
    if not (shutil.which("Xvfb") or shutil.which("Xorg") or os.environ.get("DISPLAY")):
        pytest.skip("the demo needs an X server, and none is installed")
    returns = train_on_rendered_frames(results, "demo", "--num-envs=2", "--max-steps=30000")
    assert fmean(returns[-2:]) > 0.6


def test_mujoco_learns_from_rendered_frames(results):
    if not importlib.util.find_spec("mujoco"):
        pytest.skip("MuJoCo is not installed")
    config = ROOT / "configs/mujoco-pixels-ppo.yaml"
    returns = train_on_rendered_frames(results, "mujoco", config, "--max-steps=20000")
    assert max(returns[-3:]) > 2 * returns[0]
