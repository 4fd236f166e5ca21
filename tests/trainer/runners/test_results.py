import json
import os
import pty
import subprocess
import threading

import psutil
import pytest
import torch

from headlight_trainer.training import checkpoint_manager
from tests.support import UNITY_DATA, needs_unity_data, scene_command, wait_until


def test_a_behavior_that_is_absent_after_a_resume_is_named_and_keeps_its_status(runs):
    runs.train(runs.config(), "--env", runs.arena("duel,lock"))
    before = runs.status()
    resumed = runs.start(runs.config(max_steps=1200), "--env", runs.arena("lock"), "--resume")
    resumed.wait_for("the run waits for 'Hider', 'Seeker'")
    resumed.process.terminate()
    resumed.process.wait(10)
    assert runs.status().keys() == {"Hider", "Seeker", "Toy", "metadata"}
    assert runs.status()["Hider"] == before["Hider"]
    runs.train(runs.config(), "--env", runs.arena("lock"), "--force")
    assert runs.status().keys() == {"Toy", "metadata"}


def test_the_official_layout_and_tags(runs):
    config = runs.config(max_steps=2000, checkpoint_interval=480, keep_checkpoints=2)
    runs.train(config, "--env", runs.build("count"))
    assert {str(path.relative_to(runs.run)) for path in runs.files()} >= {
        *("Toy.onnx", "configuration.yaml", "Toy/checkpoint.pt"),
        *("Toy/best.pt", "Toy/best.onnx"),
        *("run_logs/Player-0.log", "run_logs/timers.json"),
    }
    numbered = sorted(path.name for path in runs.run.glob("Toy/Toy-*"))
    assert numbered == ["Toy-1920.onnx", "Toy-1920.pt", "Toy-2000.onnx", "Toy-2000.pt"]
    status = json.loads((runs.run / "run_logs/training_status.json").read_text())["Toy"]
    assert [(each["steps"], each["reward"]) for each in status["checkpoints"]] == [
        (1920, 5),
        (2000, 5),
    ]
    assert torch.load(runs.run / "Toy/checkpoint.pt", weights_only=True)["format_version"] == 3

    events = runs.events()
    policy = (
        "Entropy",
        "Learning Rate",
        "Epsilon",
        "Beta",
        "Extrinsic Reward",
        "Extrinsic Value Estimate",
        "Lag",
        *("Approx KL", "Clip Fraction", "Explained Variance", "Gradient Norm"),
    )
    assert set(events.Tags()["scalars"]) == {
        *("Environment/Cumulative Reward", "Environment/Episode Length"),
        "Environment/Last Tenth Return",
        *("Losses/Policy Loss", "Losses/Value Loss", *(f"Policy/{name}" for name in policy)),
    }
    returns = [(each.step, each.value) for each in events.Scalars("Environment/Cumulative Reward")]
    assert returns == [(500, 5), (1000, 5), (1500, 5), (2000, 5)]
    assert events.Scalars("Environment/Episode Length")[0].value == 4
    assert events.Histograms("Environment/Cumulative Reward_hist")[0].histogram_value.max == 5
    assert events.Tags()["tensors"] == ["Hyperparameters/text_summary"]


def test_the_saved_configuration_repeats_the_run_exactly(runs):
    runs.train(runs.config(), "--env", runs.build("hybrid"))
    first = runs.checkpoint().parts["policy"]
    runs.train(runs.run / "configuration.yaml", "--force")
    torch.testing.assert_close(runs.checkpoint().parts["policy"], first, rtol=0, atol=0)
    assert len(list(runs.run.glob("Toy/events.*"))) == 1
    assert "already holds a run" in runs.refused(runs.run / "configuration.yaml")


def test_checkpoints_also_go_by_the_clock_without_using_up_numbered_ones(runs, monkeypatch):
    monkeypatch.setattr(checkpoint_manager, "CHECKPOINT_EVERY_S", 0.1)
    runs.train(runs.config(), "--env", runs.build("count", "--wait-s", 0.02))
    assert 300 < torch.load(runs.run / "Toy/checkpoint-previous.pt")["step"] < 608
    assert [path.name for path in runs.run.glob("Toy/Toy-*.pt")] == ["Toy-608.pt"]


@needs_unity_data
@pytest.mark.parametrize(
    ("name", "shapes"),
    [("3DBall", [[[8]], 2, []]), ("VisualFoodCollector", [[[84, 84, 3], [1]], 3, [2]])],
)
def test_unitys_own_configs_train_unchanged(runs, name, shapes):
    build = runs.build("shapes", "--name", name, "--agents", 100, "--shapes", json.dumps(shapes))
    runs.train(
        UNITY_DATA / "configs" / "ppo" / f"{name}.yaml", "--env", build, "--max-steps", 12_400
    )
    assert runs.events(name).Scalars("Losses/Value Loss")[0].value > 0
    assert (runs.run / f"{name}.onnx").exists()


def test_a_config_alone_waits_for_the_editor_on_loopback(runs):
    trainer = runs.start(runs.config())
    trainer.wait_for("Press Play")
    (worker,) = trainer.children("headlight_trainer.envs.worker.main")
    listening = wait_until(
        lambda: [c for c in worker.net_connections() if c.status == psutil.CONN_LISTEN]
    )
    assert [(c.laddr.ip.removeprefix("::ffff:"), c.laddr.port) for c in listening] == [
        ("127.0.0.1", 5004)
    ]
    subprocess.run(scene_command("count", "--mlagents-port", 5004), check=True, timeout=60)
    assert trainer.process.wait(30) == 0 and runs.final_return() == 5


def test_a_terminal_gets_a_live_table(runs):
    ours, theirs = pty.openpty()
    shown = []

    def read():
        while b"ended at" not in b"".join(shown):
            shown.append(os.read(ours, 65536))

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    build = runs.build("count", "--wait-s", 0.03, "--name", "[bold]Toy")
    command = [os.sys.executable, "-m", "headlight", "train", runs.config(), "--env", build]
    environ = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    subprocess.run([*command, "--display", "none"], stdout=theirs, env=environ, check=True)
    reader.join(5)
    text = b"".join(shown).decode()
    assert all(part in text for part in ("\x1b[", "━", "[bold]Toy", "steps/s", "left"))
