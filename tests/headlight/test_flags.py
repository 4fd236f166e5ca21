import os
import subprocess
import sys

import pytest
import yaml


def checked(runs, *arguments):
    result = runs.command("check", *arguments)
    assert result.code == 0, result.err
    return yaml.safe_load(result.out), result.err


def test_flags_beat_the_file_and_prefixes_work(runs):
    path = runs.config({"env_settings": {"num_envs": 2, "base_port": 7000}})
    config, _ = checked(runs, path, "--num-envs", 3, "--run", "007", "--max-steps=1e3")
    assert (config["env_settings"]["num_envs"], config["env_settings"]["base_port"]) == (3, 7000)
    assert config["checkpoint_settings"]["run_id"] == "007"
    assert config["default_settings"]["max_steps"] == 1000
    assert not runs.run.parent.exists()


def test_no_arguments_mean_the_demo_and_a_config_alone_means_the_editor(runs):
    assert checked(runs)[0]["env_settings"]["env_path"] == "demo"
    assert checked(runs, runs.config())[0]["env_settings"]["env_path"] is None


def test_env_args_take_the_rest_of_the_line_with_a_hint_about_our_flags(runs):
    config, notes = checked(runs, "--env", "demo", "--env-args", "-x", "a b", "--num-envs", 4)
    assert config["env_settings"]["env_args"] == ["-x", "a b", "--num-envs", "4"]
    assert "--num-envs follows --env-args" in notes


def test_bad_flags_are_named(runs):
    assert "Did you mean --num-envs?" in runs.command("check", "--num_envs", 2).err
    assert "--num-envs is 'many'" in runs.command("check", "--num-envs", "many").err
    assert "--trainer is 'a2c'" in runs.command("check", "--trainer", "a2c").err
    assert "Did you mean 'train'?" in runs.command("trian").err
    assert "--train is obsolete" in checked(runs, "--train")[1]


def test_a_printed_config_is_utf8_in_any_locale(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("behaviors: {Zoë: {}}", encoding="utf-8")
    command = [sys.executable, "-m", "headlight", "check", config]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert "Zoë:".encode() in output


def test_the_editor_needs_no_config_and_a_build_of_that_name_has_a_path(runs):
    config, _ = checked(runs, "--env", "editor")
    assert config["env_settings"]["env_path"] is None
    assert config["default_settings"]["max_steps"] == 500_000
    assert checked(runs, "--env", "./editor")[0]["env_settings"]["env_path"] == "./editor"


def test_switches_have_both_spellings_and_those_that_are_on_can_be_turned_off(runs):
    config, _ = checked(runs, "--env", "CartPole-v1", "--gray", "--no-cuda-graphs")
    assert config["gym_settings"]["grey"] is True
    assert config["torch_settings"]["cuda_graphs"] is False


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["learning_rate=1"], "Its full name is hyperparameters.learning_rate."),
        (["num_envs=2"], "Its full name is env_settings.num_envs."),
        (["network_settings.dropout=1"], "--set network_settings.dropout: unknown key"),
        (["hyperparameters.lerning_rate=1"], "Did you mean 'learning_rate'?"),
        (["hyperparameters.beta=high"], "--set hyperparameters.beta is 'high', but must be a"),
        (["hyperparameters=1"], "holds keys"),
        (["max_steps.limit=1"], "must be a valid integer"),
        (["behaviors.Bacon.max_steps=1"], "Did you mean 'Beacon'?"),
        (["gym_settings.wrappers=[a"], "not valid YAML"),
        (["max_steps"], "write KEY=VALUE"),
        (["max_steps=1", "time_horizon=2"], "Put --set before each"),
    ],
)
def test_a_bad_set_is_named(runs, arguments, expected):
    result = runs.command("check", "--set", *arguments)
    assert result.code
    assert expected in result.err
