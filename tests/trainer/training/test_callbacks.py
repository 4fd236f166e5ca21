"""Callbacks and loggers in real runs: by name, as objects from Python, and under torchrun."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
from torch import nn

import headlight
from tests.trainer.distributed.test_ranks import torchrun

RETURN = "Environment/Cumulative Reward"
CARTPOLE = ("--env", "CartPole-v1", "--placement", "trainer")
STREAK = {"name": "examples.callback:StopAtStreak", "kwargs": {"goal": 1, "episodes": 60}}
WITH_TOKEN = {"encoder": f"{__name__}:Pretrained", "encoder_kwargs": {"token": "Zq7xW2pL9"}}
JSON_LINES = "examples.logger:JsonLines"


class BrokenLogger:
    def write(self, step, scalars):
        raise ConnectionError("the tracker is away")


class BrokenCallback:
    def on_update(self, run, event):
        if event.step > 300:
            raise ZeroDivisionError("the wheels came off")


class LogsSteps:
    def on_summary(self, run, event):
        run.log(event.behavior, "Mine/Summary", event.step)

    def on_evaluation(self, run, event):
        run.log(event.behavior, "Mine/Evaluation", event.step)

    def on_end(self, run):
        run.log("CartPole-v1", "Mine/End", run.steps["CartPole-v1"])


class KeepsWhatItIsTold:
    def __init__(self, url=""):
        pass

    def start(self, run):
        self.file, self.config = run.path / "told.json", run.config

    def write(self, step, scalars):
        pass

    def close(self, outcome):
        self.file.write_text(json.dumps([outcome, self.config]))


class Pretrained(nn.Linear):
    def __init__(self, shapes, outputs, token):
        assert token == "Zq7xW2pL9"
        super().__init__(4, outputs)

    def forward(self, observations):
        return super().forward(*observations.values())


def json_lines(runs):
    return list(map(json.loads, (runs.run / "metrics.jsonl").read_text().splitlines()))


def test_loggers_agree_a_broken_one_is_dropped_and_a_callback_stops_the_run(runs, monkeypatch):
    package = runs.folder / "site" / "old_writer-1.0.dist-info"
    package.mkdir(parents=True)
    (package / "METADATA").write_text("Name: old-writer\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[mlagents.stats_writer]\nold = old_writer:get\n")
    monkeypatch.syspath_prepend(package.parent)
    plugins = {"loggers": [f"{__name__}:BrokenLogger", "csv", JSON_LINES], "callbacks": [STREAK]}

    result = runs.train(runs.config(plugins, max_steps=10**22, summary_freq=200), *CARTPOLE)
    assert result.out.count("60 episodes in a row") == 1
    assert (runs.run / "CartPole-v1.onnx").is_file()
    assert result.err.count("ConnectionError: the tracker is away") == 1
    assert "not loaded: old (old_writer:get)" in result.err

    events = runs.events("CartPole-v1")
    expected = pytest.approx({point.step: point.value for point in events.Scalars(RETURN)})
    with (runs.run / "CartPole-v1" / "progress.csv").open() as file:
        assert {
            int(r["step"]): float(r[RETURN]) for r in csv.DictReader(file) if r[RETURN]
        } == expected
    assert {line["step"]: line[RETURN] for line in json_lines(runs) if RETURN in line} == expected
    assert 40 < events.Scalars("Streak/Episodes")[-1].value < 70


def test_a_callback_that_raises_ends_the_run_with_its_own_traceback_and_a_checkpoint(runs):
    logger = {"name": f"{__name__}:KeepsWhatItIsTold", "kwargs": {"url": "db://me:Zq7xW2pL9@db"}}
    plugins = {"callbacks": [f"{__name__}:BrokenCallback"], "loggers": [logger]}
    config = runs.config(plugins, max_steps=5000)
    error = runs.train(config, *CARTPOLE, code=1).err
    assert "BrokenCallback, in on_update, raised" in error
    assert "the wheels came off" in error
    assert "headlight_trainer" not in error
    assert 300 < runs.checkpoint("CartPole-v1").step < 5000
    outcome, told = json.loads((runs.run / "told.json").read_text())
    assert (outcome, told["loggers"][0]["kwargs"]) == ("failed", {"url": "db://REDACTED@db"})
    assert "Zq7xW2pL9" in (runs.run / "configuration.yaml").read_text()


def test_only_the_stored_config_holds_an_encoders_token_and_the_run_still_opens(runs):
    runs.train(runs.config(max_steps=100, network_settings=WITH_TOKEN), *CARTPOLE)
    assert "token" not in runs.train("--resume", "--max-steps", 200).out
    assert headlight.load(runs.run / "CartPole-v1" / "best.pt").predict([0.0] * 4)[0] in (0, 1)
    files = filter(Path.is_file, runs.run.rglob("*"))
    assert [f.name for f in files if b"Zq7xW2pL9" in f.read_bytes()] == ["configuration.yaml"]


def test_what_a_callback_logs_is_filed_under_the_step_of_its_event(runs):
    plugins = {"callbacks": [f"{__name__}:LogsSteps"], "loggers": [JSON_LINES]}
    plugins["eval_settings"] = {"episodes": 1, "interval": 200}
    config = runs.config(plugins, max_steps=400, summary_freq=200, network_settings=WITH_TOKEN)
    out = runs.train(config, *CARTPOLE).out
    lines = json_lines(runs)
    for tag, count in (("Mine/Summary", 2), ("Mine/Evaluation", 2), ("Mine/End", 1)):
        assert [line[tag] - line["step"] for line in lines if tag in line] == [0] * count
    last = [line[RETURN] for line in lines if RETURN in line][-1]
    assert f"return {last:.3f}," in out.partition("ended at")[2]


@pytest.mark.parametrize(
    ("plugins", "expected"),
    [
        ({"loggers": ["wanb"]}, "Did you mean 'wandb'?"),
        ({"loggers": [f"{__name__}:BrokenCallback"]}, "needs a method write"),
        ({"callbacks": [f"{__name__}:BrokenLogger"]}, "has no method that a run calls"),
        ({"callbacks": [STREAK["name"]]}, "missing 1 required positional argument: 'goal'"),
    ],
)
def test_a_plugin_that_does_not_fit_is_refused_and_leaves_no_run(runs, plugins, expected):
    assert expected in runs.train(runs.config(plugins), *CARTPOLE, code=1).err
    assert not list(runs.run.rglob("*.pt"))


SCRIPT = """
import headlight
from examples.a2c import A2C

class Mine(A2C):
    pass

class Count(headlight.Callback):
    updates = 0

    def on_update(self, run, event):
        self.updates += 1
        if self.updates == 3:
            run.stop()

class Keep:
    def __init__(self):
        self.tags = set()

    def write(self, step, scalars):
        self.tags |= set(scalars)

count, keep = Count(), Keep()
headlight.train(
    "CartPole-v1", trainer=Mine, callbacks=[count], loggers=[keep, "csv"], display="none",
    preset="auto", set={"hyperparameters.entropy_weight": 0, "summary_freq": 50},
)
assert count.updates == 3, count.updates
assert "Losses/Value Loss" in keep.tags, keep.tags
"""


def test_python_passes_classes_and_objects_and_gets_their_state_back(runs):
    (runs.folder / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert runs.checkpoint("CartPole-v1").settings["trainer_type"] == "__main__:Mine"


def test_under_torchrun_the_first_rank_logs_and_its_callback_stops_all(runs, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    config = runs.config({"loggers": [JSON_LINES], "callbacks": [STREAK]}, max_steps=10**9)
    with torchrun(runs, config, *CARTPOLE) as job:
        assert job.process.wait(100) == 0, job.output
    assert job.output.count("60 episodes in a row") == 1
    assert list(runs.run.rglob("metrics.jsonl")) == [runs.run / "metrics.jsonl"]
    assert 0 < json_lines(runs)[-1]["step"] <= runs.checkpoint("CartPole-v1").step < 10**6
