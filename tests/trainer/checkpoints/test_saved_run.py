import shutil
import zipfile
from collections import deque
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from headlight_trainer.checkpoints.checkpoint import (
    DamagedCheckpoint,
    newest_whole_checkpoint,
    read_checkpoint,
)
from headlight_trainer.checkpoints.saved_run import SavedRun
from headlight_trainer.config.behavior import BehaviorSettings
from headlight_trainer.envs.spec import BehaviorSpec, Sensor
from headlight_trainer.models.onnx.metadata import recorded_spec
from headlight_trainer.training.behavior_trainer import BehaviorTrainer
from headlight_trainer.training.restore import restore
from headlight_xorg.errors import HeadlightError
from tests.support import ROOT
from tests.trainer.models.test_networks import learn_from_noise, trained

A, B, C = Sensor("a", (3,)), Sensor("b", (5,)), Sensor("c", (5,))
SPEC = BehaviorSpec("Toy", (A, B, C), 0, (2, 4))


def trainer_of(spec=SPEC, **network):
    settings = BehaviorSettings(network_settings={"hidden_units": 8} | network)
    return BehaviorTrainer(spec, settings, torch.device("cpu"), 0)


def save(path, step, name="Toy"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        replace(trainer_of(replace(SPEC, name=name)).checkpoint(), step=step).to_bytes()
    )
    return path


@pytest.fixture
def run(runs):
    for name, step in {"checkpoint": 300, "Toy-200": 200, "best": 100}.items():
        save(runs.run / "Toy" / f"{name}.pt", step)
    save(runs.run / "Late" / "checkpoint.pt", 50, "Late")
    (runs.run / "configuration.yaml").write_text("behaviors: {Toy: , Late: , Never: }")
    return runs.run


def steps_in(path, warn=pytest.fail):
    return {name: each.step for name, each in SavedRun.open(path, warn).checkpoints.items()}


def test_a_run_opens_by_its_id_a_behavior_or_a_file(run, tmp_path, monkeypatch):
    shutil.copytree(run / "Toy", run / "Toy backup")
    assert steps_in("ppo") == steps_in(run) == {"Late": 50, "Toy": 300}
    assert steps_in("ppo/Toy") == {"Toy": 300}
    best = SavedRun.open(run / "Toy" / "best.pt", pytest.fail)
    assert best.configuration == run / "configuration.yaml"
    assert best.source("Toy") == f"step 100 from {run / 'Toy' / 'best.pt'}"
    lone = SavedRun.open(save(tmp_path / "kept" / "good", 7), pytest.fail)
    assert (lone.path, lone.configuration) == (tmp_path / "kept", None)
    monkeypatch.chdir(run / "Toy")
    assert SavedRun.open("best.pt", pytest.fail).path.samefile(best.configuration.parent)


def test_the_runs_own_checkpoints_come_before_copies_and_a_lost_behavior_is_named(run):
    save(run / "Toy" / "a copy.pt", 9000)
    torch.save({"weights": torch.ones(1)}, run / "Toy" / "foreign.pt")
    for name in ("Toy", "Late"):
        (run / name / "checkpoint.pt").write_bytes(b"PK")
    warnings = []
    assert steps_in(run, warnings.append) == {"Toy": 200}
    assert "Toy-200.pt at step 200" in warnings[0] and "'Late' is left out" in warnings[1]
    for gone, step in (("Toy-200.pt", 100), ("best.pt", 9000)):
        (run / "Toy" / gone).unlink()
        assert newest_whole_checkpoint(run / "Toy", warnings.append).step == step


@pytest.mark.parametrize("value", ["absent", None, "text", {}])
@pytest.mark.parametrize("key", ["step", "spec", "settings", "parts"])
def test_an_incomplete_checkpoint_is_damaged(tmp_path, key, value):
    path = save(tmp_path / "checkpoint.pt", 1)
    contents = torch.load(path) | {key: value}
    torch.save({name: x for name, x in contents.items() if x != "absent"}, path)
    with pytest.raises(DamagedCheckpoint, match="Cannot read"):
        read_checkpoint(path)


@pytest.mark.parametrize(
    "change",
    [
        {"sensors": (B, A, C)},
        {"sensors": (A, C, B)},
        {"sensors": (Sensor("all", (13,)),)},
        {"branches": (4, 2)},
    ],
)
def test_other_sensors_or_branches_cannot_resume_though_the_weights_fit(change):
    checkpoint, other, warnings = trainer_of().checkpoint(), trainer_of(replace(SPEC, **change)), []
    with pytest.raises(HeadlightError, match="the saved one observes a 3, b 5, c 5"):
        restore(other, checkpoint, weights_only=False)
    restore(other, checkpoint, weights_only=True, warn=warnings.append)
    assert "other sensors or actions" in warnings[0]


def test_a_renamed_sensor_resumes_and_another_activation_does_not():
    checkpoint = trainer_of().checkpoint()
    renamed = trainer_of(replace(SPEC, sensors=(replace(A, name="new"), B, C)))
    assert restore(renamed, checkpoint, weights_only=False, warn=pytest.fail) == []
    del checkpoint.settings["network_settings"]["activation"]  # as in format 1
    with pytest.raises(HeadlightError, match="activation was swish and is now relu"):
        restore(trainer_of(activation="relu"), checkpoint, weights_only=True)


@pytest.mark.parametrize("critic_width", [8, 12])
def test_a_trained_sac_actor_waits_for_critics_that_start_afresh(critic_width):
    saved, _ = trained(SPEC, "sac", {"hidden_units": 8})
    network = {"hidden_units": 8, "critic": {"hidden_units": critic_width}}
    trainer, _ = trained(SPEC, "sac", network, steps=0)
    restore(trainer, saved.checkpoint(), weights_only=True)
    learn_from_noise(trainer, 12)
    is_unchanged = all(map(torch.equal, saved.policy.parameters(), trainer.policy.parameters()))
    assert is_unchanged == (critic_width == 12)


def test_export_never_puts_an_older_checkpoint_in_the_place_of_the_runs_model(runs, run):
    assert "step 300 from" in runs.command("export", "ppo", "--unity-package", "2.3.0-exp.3").out
    assert recorded_spec(onnx.load(run / "Toy.onnx")).unity_package == "2.3.0-exp.3"
    model = (run / "Toy.onnx").read_bytes()
    assert "is left as it is" in runs.command("export", run / "Toy" / "best.pt").out
    (run / "Toy" / "checkpoint.pt").write_bytes(b"")
    assert runs.command("export", "ppo", "--out", run).code == 0
    assert (run / "Toy.onnx").read_bytes() == model
    assert sorted(path.name for path in run.glob("Toy/*.onnx")) == ["Toy-200.onnx", "best.onnx"]

    assert runs.command("export", "ppo/Late", "--out", "mine.onnx").code == 0
    assert recorded_spec(onnx.load("mine.onnx")).name == "Late"
    assert "names one file" in runs.command("export", "ppo", "--out", "mine.onnx").err
    assert "Choose a --out" in runs.command("export", "ppo", "--out", "mine.onnx/below").err
    assert runs.command("export", "ppo", "--unity-package", "release_21").code == 2


def test_export_leaves_the_files_of_mlagents_learn_whole(runs):
    shutil.copytree(ROOT / "tests" / "fixtures" / "mlagents-learn" / "ppo", runs.run)
    before = runs.files()
    assert "Toy-headlight.onnx (step 1,000" in runs.command("export", "ppo").out
    assert before.items() < runs.files().items()


def test_inspect_shows_the_whole_run_and_imports_none_of_its_code(runs, run):
    (runs.folder / "trap.py").write_text("open('imported', 'w').close()")
    contents = torch.load(run / "Late" / "checkpoint.pt")
    contents["settings"]["trainer_type"] = "trap:Algorithm"
    contents["settings"]["network_settings"]["encoder"] = "trap:Encoder"
    del contents["parts"]["summary"]
    torch.save(contents, run / "Late" / "checkpoint.pt")

    shown = runs.command("inspect", "ppo").out
    for expected in (
        "Loaded step 300 from",
        "best.pt, at step 100",
        "imports the encoder trap:Encoder",
        "is incomplete",
        "Late.onnx is missing",
        "Never is named in the run, but has no checkpoint",
    ):
        assert expected in shown
    assert not (runs.folder / "imported").exists()


def test_a_users_state_comes_back_or_is_refused_when_it_is_saved(tmp_path):
    checkpoint, path = trainer_of().checkpoint(), tmp_path / "checkpoint.pt"
    checkpoint.parts["mine"] = {
        "rates": [np.cos(1), np.int32(3)],
        "counts": np.arange(3),
        "recent": deque([np.float32(2)], 5),
        "mask": torch.tensor(-np.inf),
    }
    path.write_bytes(checkpoint.to_bytes())
    mine = read_checkpoint(path).parts["mine"]
    assert mine["rates"] == [np.cos(1), 3] and mine["mask"] == -np.inf
    assert isinstance(mine["counts"], np.ndarray) and mine["counts"].tolist() == [0, 1, 2]
    assert (mine["recent"], mine["recent"].maxlen) == (deque([2]), 5)
    checkpoint.parts["mine"]["folder"] = tmp_path
    with pytest.raises(HeadlightError, match=r"cannot hold mine\.folder"):
        checkpoint.to_bytes()


def test_numpy_numbers_that_format_2_wrote_are_read(tmp_path):
    contents = torch.load(path := save(tmp_path / "checkpoint.pt", 1))
    contents["parts"]["mine"] = {"rate": np.float64(0.5), "count": np.int64(2)}
    torch.save(contents, path)
    assert read_checkpoint(path).parts["mine"] == {"rate": 0.5, "count": 2}


@pytest.mark.parametrize(
    ("member", "expected"),
    [("obs.npy", "not a headlight checkpoint"), ("_stable_baselines3_version", "can be cloned")],
)
def test_an_intact_archive_of_another_kind_is_not_called_damaged(tmp_path, member, expected):
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.writestr(member, "2")
    with pytest.raises(HeadlightError, match=expected):
        read_checkpoint(tmp_path / "other.zip")
