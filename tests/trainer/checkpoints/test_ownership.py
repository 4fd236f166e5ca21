"""A run owns the files that it wrote and no others."""

import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from headlight_trainer.checkpoints.checkpoint import read_checkpoint
from headlight_trainer.checkpoints.run_folder import RunFolder
from headlight_trainer.config.checkpoint import CheckpointSettings
from headlight_trainer.envs.steps import random_actions
from headlight_trainer.training.controller import TrainerController
from headlight_trainer.utils.files import write_atomically
from tests.support import ROOT

FIXTURES = ROOT / "tests" / "fixtures"


def without_logs(files):
    return {path: data for path, data in files.items() if not path.name.startswith("Player-")}


@pytest.mark.parametrize("is_format_1", [False, True])
def test_force_sets_the_run_aside_and_leaves_others_files(runs, is_format_1):
    arguments = (
        runs.config(checkpoint_interval=100, keep_checkpoints=1),
        "--env",
        runs.build("count"),
    )
    if is_format_1:
        shutil.copytree(FIXTURES / "format-1/ppo", runs.run)
    else:
        runs.train(*arguments)
    old = without_logs(runs.files())
    kept = [
        runs.run / name for name in ("Toy/Toy-7.pt", "good.onnx", "copies/a.pt", "sub/B/B-1.pt")
    ]
    for path in kept:
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_text("mine")
    assert ".replaced" in runs.train(*arguments, "--force", "--max-steps", 300).out
    assert [path.read_text() for path in kept] == ["mine"] * 4
    assert {p: (runs.run / ".replaced" / p.relative_to(runs.run)).read_bytes() for p in old} == old
    assert sorted(path.name for path in runs.run.glob("Toy/Toy-*.pt")) == ["Toy-304.pt", "Toy-7.pt"]
    runs.train(*arguments, "--force", "--max-steps", 100)
    assert read_checkpoint(runs.run / ".replaced/Toy/checkpoint.pt").step == 304
    assert len(list(runs.run.glob(".replaced/Toy/Toy-*.pt"))) == 1


def replace_by(steps, undo=False):
    """Start with --force, and save a run of so many steps."""
    with RunFolder(CheckpointSettings(force=True)) as folder:
        folder.begin()
        status = json.dumps({"Toy": {"final_checkpoint": {"steps": steps}}})
        write_atomically(folder.path / "Toy/checkpoint.pt", str(steps).encode())
        write_atomically(folder.path / "run_logs/training_status.json", status.encode())
        if undo:
            folder.files.undo()


def saved_steps(runs):
    return sorted(int(path.read_text()) for path in runs.run.rglob("checkpoint.pt"))


def test_a_replaced_run_stays_until_a_later_one_has_trained_as_long(runs):
    for steps in (1000, 500, 0, 1, 2):
        replace_by(steps)
    assert saved_steps(runs) == [1, 2, 500, 1000]
    before = runs.files()
    replace_by(3, undo=True)
    assert runs.files() == before
    for steps in (990, 4):
        replace_by(steps)
    assert saved_steps(runs) == [4, 990]


@pytest.mark.parametrize("call", ["unlink", "hardlink_to"])
def test_a_kill_at_any_moment_of_a_force_loses_no_run(runs, monkeypatch, call):
    real = getattr(Path, call)
    for fatal in range(100):
        shutil.rmtree(runs.run, ignore_errors=True)
        for steps in (1000, 500):
            replace_by(steps)
        calls = iter(range(fatal))

        def killed_in_time(*arguments, calls=calls, **keywords):
            if next(calls, None) is None:
                raise KeyboardInterrupt
            return real(*arguments, **keywords)

        with monkeypatch.context() as patch:
            patch.setattr(Path, call, killed_in_time)
            patch.setattr("headlight_trainer.checkpoints.run_files.RunFiles.commit", lambda _: None)
            try:
                replace_by(0)
                break
            except KeyboardInterrupt:
                pass
        for steps in (1, 2):
            replace_by(steps)
        assert {500, 1000} <= set(saved_steps(runs))
    assert 4 < fatal < 99


def test_force_takes_the_files_that_other_processes_wrote_for_the_run(runs):
    shutil.copytree(FIXTURES / "format-2/ppo", runs.run)
    behavior = runs.run / "CartPole-v1"
    for name in ("CartPole-v1-99999.pt", "CartPole-v1-99999.onnx", "checkpoint-headlight.onnx"):
        shutil.copy(behavior / "best.pt", behavior / name)
    (runs.run / "run_logs/files.json").write_text("[")
    old = {path.relative_to(runs.run) for path in runs.files()}
    with RunFolder(CheckpointSettings(force=True)) as folder:
        folder.begin()
    assert {path.relative_to(runs.run / ".replaced") for path in runs.files()} == old


@pytest.mark.parametrize("call", ["fsync", "link"])
def test_force_on_a_full_disk_is_undone(runs, monkeypatch, call):
    shutil.copytree(FIXTURES / "format-2/ppo", runs.run)
    before, real, room = runs.files(), os.link, iter(range(5))

    def full(*arguments):
        if len(arguments) == 2 and next(room, None) is not None:
            return real(*arguments)
        raise OSError(errno.ENOSPC, "No space left on device")

    for name in {"fsync", call}:
        monkeypatch.setattr(os, name, full)
    assert "Free some space" in runs.refused("--env=CartPole-v1", "--force")
    assert without_logs(runs.files()) == before


class Mover:
    def __init__(self, to):
        self.to = to

    def on_summary(self, run, event):
        if event.step == 200:
            run.path.rename(self.to) if self.to else shutil.rmtree(run.path)


@pytest.mark.parametrize("to", ["kept", ""])
def test_a_run_whose_folder_is_renamed_or_deleted_stays_whole(runs, to):
    mover = {"callbacks": [{"name": f"{__name__}:Mover", "kwargs": {"to": to}}]}
    assert "Warning" in runs.train(runs.config(mover, summary_freq=100), "--env=CartPole-v1").err
    assert list(Path("results").iterdir()) == ([] if to else [Path("results/ppo")])
    place = ("--results-dir", ".", "--run-id", to) if to else ()
    assert "is finished" in runs.train("--resume", *place).out


def test_the_demo_never_replaces_another_run_unasked(runs):
    shutil.copytree(FIXTURES / "format-1/ppo", runs.run)
    before, error = runs.files(), runs.refused("--force")
    assert "--env editor" in error and "--env demo" in error and runs.files() == before


@pytest.fixture
def seeker_comes_late(monkeypatch):
    decide = TrainerController.decide

    def without_the_seeker(self, polled, workers):
        if sum(trainer.step for trainer in self) > 100:
            return decide(self, polled, workers)
        hidden = [steps for steps in polled.steps if steps.spec.name == "Seeker"]
        polled.steps = [steps for steps in polled.steps if steps.spec.name != "Seeker"]
        random = np.random.default_rng(0)
        replies = [(steps, random_actions(steps, random)) for steps in hidden if steps.deciding]
        return decide(self, polled, workers) + replies

    monkeypatch.setattr(TrainerController, "decide", without_the_seeker)


def test_a_late_behavior_that_is_refused_undoes_the_start(runs, seeker_comes_late):
    env = "--env", runs.arena("duel")
    runs.train(runs.config(max_steps=200), *env)
    first = runs.checkpoint("Seeker")
    out = runs.train(runs.config(max_steps=250), *env, "--force", "--initialize-from", "ppo").out
    assert f"Seeker starts from weights of step {first.step}" in out
    before = without_logs(runs.files())
    only_hider = {"behaviors": {"Hider": {"checkpoint_interval": 20}}}
    (runs.folder / "hider.yaml").write_text(yaml.safe_dump(only_hider))
    assert "has the behavior 'Seeker'" in runs.refused("hider.yaml", *env, "--force")
    assert without_logs(runs.files()) == before


def test_resume_takes_the_runs_own_config_and_names_what_another_changes(runs):
    runs.train(
        runs.config(reward_signals={"extrinsic": {"gamma": 0.5}}), "--env", runs.build("count")
    )
    _, out, err = runs.train("--resume", "--max-steps", 620)
    assert "max_steps was 600 and is now 620" in out and "made no update" in err
    stored = yaml.safe_load((runs.run / "configuration.yaml").read_text())["behaviors"]["Toy"]
    assert stored["reward_signals"]["extrinsic"]["gamma"] == 0.5
    out = runs.train(runs.config(max_steps=640), "--env", runs.build("count"), "--resume").out
    assert "Toy: reward_signals.extrinsic.gamma was 0.5 and is now 0.99" in out


def test_a_resumed_run_of_mlagents_learn_keeps_every_file(runs):
    shutil.copytree(FIXTURES / "mlagents-learn/toy", runs.run)
    before = runs.files()
    more = "--max-steps", 1300, "--set", "keep_checkpoints=1", "--set", "checkpoint_interval=100"
    out = runs.train("--resume", "--env", runs.build("hybrid"), *more).out
    assert "resumes from" in out and "critic_layout" not in out
    for path, data in before.items():
        original = runs.run / "run_logs/originals" / path.relative_to(runs.run)
        assert (original if original.exists() else path).read_bytes() == data
