import os
import subprocess
import sys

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


def test_names_that_the_terminal_cannot_show_are_escaped(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("behaviors: {Zoë: {}}", encoding="utf-8")
    command = [sys.executable, "-m", "headlight", "check", config]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert rb"Zo\xeb:" in output
