import shutil

import pytest

from headlight_trainer.checkpoints.location import locate
from headlight_trainer.config.checkpoint import CheckpointSettings
from headlight_trainer.runners.evaluation.sources import open_source
from tests.support import ROOT


@pytest.fixture
def saved(runs):
    """A run whose id is also the name of a build's folder."""
    shutil.copytree(ROOT / "tests/fixtures/format-2/ppo", runs.folder / "results/Game")
    (runs.folder / "Game").mkdir()
    return runs


@pytest.mark.parametrize("command", ["inspect", "export", "report"])
def test_a_run_is_found_by_its_id_past_a_folder_of_that_name(saved, command):
    assert saved.command(command, "Game").code == 0


def test_such_a_run_is_evaluated_as_a_whole_run(saved):
    assert open_source("Game", print).is_whole_run


def test_a_file_is_found_under_the_results_folder(saved):
    (model,) = (saved.folder / "results/Game").glob("*.onnx")
    assert f"results/Game/{model.name}" in saved.command("inspect", f"Game/{model.name}").out


@pytest.mark.parametrize("command", ["inspect", "export", "report", "eval", "watch"])
def test_a_name_that_is_no_run_is_refused_with_both_places(runs, command):
    code, _, error = runs.command(command, "~no-such-user")
    assert code == 1 and "There is no run at ~no-such-user or results/~no-such-user" in error


@pytest.mark.parametrize("name", ["Game/", "./Game", "./results/Game/", "~/results/Game"])
def test_a_run_is_the_same_however_it_is_typed(saved, monkeypatch, name):
    monkeypatch.setenv("HOME", str(saved.folder))
    assert locate(name).path.samefile("results/Game")
    assert CheckpointSettings(run_id=name).run_id == "Game"


@pytest.mark.parametrize("part", ["CartPole-v1", "CartPole-v1/best.onnx", "CartPole-v1.onnx"])
def test_a_part_of_a_run_leads_to_its_config(saved, part):
    assert locate(f"Game/{part}").configuration.samefile("results/Game/configuration.yaml")
