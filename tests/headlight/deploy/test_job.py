"""What is sent, and what the host is told to run."""

import os
import re
import shlex
import subprocess
import threading
import zipfile
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import yaml

from headlight.deploy import containers
from headlight.deploy.image import build_arguments
from headlight.deploy.job import plan
from headlight.deploy.trackers import TRACKER_VARIABLES
from headlight.flags import parse_run, run_parser
from headlight_trainer.config.writing import to_yaml
from headlight_trainer.envs.unity.build import find_player
from headlight_xorg.errors import HeadlightError
from tests.support import ROOT
from tests.xorg.stand_ins import write_script


def touch(*names):
    for name in map(Path, names):
        name.parent.mkdir(parents=True, exist_ok=True)
        name.write_text(name.name)
        name.chmod(0o755 if name.suffix == ".x86_64" else 0o644)


@pytest.fixture
def arrive(runs, monkeypatch):
    """Moves to a folder that holds only the job's files, and reads its command there."""

    def arrive(job):
        folder = runs.folder / "host"
        for name, blob in job.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(b"".join(blob.chunks()))
            (folder / name).chmod(0o755)
        monkeypatch.chdir(folder)
        arguments = job.command[job.command.index("train") + 1 :]
        return parse_run(run_parser("train", ""), arguments)[0].resolve()

    return arrive


def test_only_the_builds_own_files_go(runs):
    build = ["Game.x86_64", "UnityPlayer.so", "libdecor-0.so.0", "Game_Data/Managed/a.dll"]
    touch(*build, ".env", "notes/id_rsa", "Game_BurstDebugInformation_DoNotShip/x", "levels/1.json")
    job = plan(["--env", "Game"], extras=[Path("levels")])
    assert set(job.files) == {f"./{name}" for name in (*build, "levels/1.json")}


@pytest.mark.parametrize("given", ["../My Game", "../My Game/G.x86_64", "../game.zip"])
def test_a_build_from_anywhere_arrives_whole(runs, arrive, monkeypatch, given):
    touch("My Game/G.x86_64", "My Game/G_Data/level0", "project/x")
    with zipfile.ZipFile("game.zip", "w") as archive:
        for name in ("My Game/G.x86_64", "My Game/G_Data/level0"):
            archive.write(name)
    monkeypatch.chdir("project")
    player = find_player(arrive(plan(["--env", given])).env_settings.env_path)
    assert player.is_relative_to(runs.folder / "host")
    assert (player.parent / "G_Data/level0").read_text() == "level0"


def test_a_registered_build_goes_with_its_arguments(runs, arrive, monkeypatch):
    touch("served/G.x86_64")
    with zipfile.ZipFile("served/game.zip", "w") as archive:
        archive.write("served/G.x86_64")
    with HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}/served"
        entry = {"linux_url": f"{site}/game.zip", "additional_args": ["--scene", "two"]}
        Path("served/list.yaml").write_text(yaml.safe_dump({"environments": [{"Mine": entry}]}))
        monkeypatch.setenv("HEADLIGHT_REGISTRY", f"{site}/list.yaml")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        job = plan(["--env", "Mine", "--env-args", "-own"])
        server.shutdown()
    there = arrive(job).env_settings
    assert find_player(there.env_path).is_relative_to(runs.folder / "host")
    assert there.env_args == ("-own", "--scene", "two")


def test_arguments_stay_text_and_results_stay_on_the_host(runs, arrive):
    config = runs.config({"checkpoint_settings": {"force": True}})
    odd = "it's $(a) run"
    job = plan(
        [
            *("--results-dir", str(config), str(config), "--run-id", odd, "--env", "demo"),
            *("--env-args", "--force", "a b", "--image"),
        ]
    )
    there = arrive(job)
    start = there.checkpoint_settings
    assert (start.run_id, start.results_dir) == (odd, containers.RESULTS)
    assert start.resume_if_exists and not start.force
    assert there.env_settings.env_args == ("--force", "a b", "--image")
    assert job.preflight[-3:] == ["--force", "a b", "--image"]


def test_a_gymnasium_module_goes_and_its_values_keep_their_types(runs, arrive):
    touch("my_env.py", "wraps/__init__.py", "wraps/__pycache__/x.pyc", "other.py")
    Path("c.yaml").write_text(
        "env_settings: {env_path: 'my_env:make'}\n"
        "gym_settings:\n  wrappers: [wraps.Clip]\n"
        "  kwargs: {a: 010, b: '010', c: no, d: 'no', e: null, f: 1e3, g: [é, '']}\n"
    )
    here = parse_run(run_parser("train", ""), ["c.yaml"])[0].resolve()
    job = plan(["c.yaml"])
    assert set(job.files) == {"./c.yaml", "./my_env.py", "./wraps/__init__.py"}
    assert arrive(job).gym_settings == here.gym_settings


def test_recordings_and_first_weights_go(runs, arrive, monkeypatch):
    touch("demos/a.demo", "demos/a.demo.meta", "project/one.demo", "old/start.pt")
    monkeypatch.chdir("project")
    behavior = {"reward_signals": {"gail": {"demo_path": "../demos"}}, "init_path": "Toy-5.pt"}
    defaults = {
        "behavioral_cloning": {"demo_path": "one.demo"},
        "init_path": str(runs.folder / "old/start.pt"),
    }
    config = runs.config({"behaviors": {"Toy": behavior}}, **defaults)
    job = plan([str(config), "--env=demo"])
    toy = (there := arrive(job)).behaviors["Toy"]
    assert toy.init_path == "Toy-5.pt" and len(job.files) == 4
    assert Path(toy.reward_signals.gail.demo_path, "a.demo").read_text() == "a.demo"
    assert Path(toy.behavioral_cloning.demo_path).read_text() == "one.demo"
    assert Path(there.default_settings.init_path).read_text() == "start.pt"
    Path("one.demo").unlink()
    with pytest.raises(HeadlightError, match=r"no \.demo .*file at .*one\.demo"):
        plan([str(config), "--env=demo"])


def test_paths_given_by_set_and_the_evaluations_build_go(runs, arrive, monkeypatch):
    touch("a.demo", "it's é/Held.x86_64", "G.x86_64", "project/x")
    monkeypatch.chdir("project")
    config = runs.config({"behaviors": {"My.Toy": {}}})
    assignments = (
        "behavioral_cloning.demo_path=../a.demo",
        "eval_settings.env_path=../it's é/Held",
        "env_settings.env_path=../G",
        "checkpoint_settings={results_dir: mine, force: true}",
    )
    there = arrive(plan([str(config), *(f"--set={text}" for text in assignments)]))
    paths = [settings.behavioral_cloning.demo_path for settings in there.all_settings.values()]
    paths += [there.eval_settings.env_path, there.env_settings.env_path]
    assert all(Path(path).resolve().is_relative_to(runs.folder / "host") for path in paths)
    assert [Path(p).read_text() for p in paths] == ["a.demo", "a.demo", "Held.x86_64", "G.x86_64"]
    start = there.checkpoint_settings
    assert (start.results_dir, start.force) == (containers.RESULTS, False)


def test_every_plugin_goes_with_what_it_imports(runs, monkeypatch):
    code = {
        "envs.py": "import gymnasium, shared\ngymnasium.register('A-v0', 'worlds.maze:Maze')",
        "worlds/maze.py": "",
        "worlds/map.txt": "",
        "shared/__init__.py": "from . import inner",
        "shared/inner.py": "def late():\n    from constants import X",
        "constants.py": "import wandb",
        "hooks.py": "raise SystemExit('this must not run here')",
        "logs/mine.py": "import editable",
        "channel.py": "not python",
        "held_out.py": "",
        "noise.py": "",
        "nets.py": "",
    }
    others = {"unused.py": "", "wandb/run/code.py": "", "src/editable/__init__.py": ""}
    for name, text in (code | others).items():
        touch(name)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend("src")
    top = {
        "callbacks": ["hooks:Hook"],
        "side_channels": [{"name": "channel.py:Channel"}],
        "eval_settings": {"env_path": "held_out:make", "wrappers": ["noise.Add"]},
    }
    flags = ["--set=loggers=[csv, 'logs/mine.py:Log']", "--set=network_settings.encoder=nets:Net"]
    job = plan([str(runs.config(top)), "--env=envs:A-v0", *flags])
    expected = (*code, "config.yaml", "editable/__init__.py")
    assert set(job.files) == {f"./{name}" for name in expected}


def test_resuming_with_no_config_takes_the_runs_own(runs):
    on_host_only = plan(["--resume", "--max-steps=9"])
    assert on_host_only.resumes_on_host and not any(
        "--env" in word for word in on_host_only.command
    )

    touch("envs.py", "results/ppo/configuration.yaml")
    stored = parse_run(run_parser("train", ""), ["--env=envs:make"])[0].resolve()
    Path("results/ppo/configuration.yaml").write_text(to_yaml(stored))
    job = plan(["--resume"])
    assert "--env=envs:make" in job.command and set(job.files) == {"./envs.py"}
    assert not job.resumes_on_host


def test_only_the_chosen_trackers_variables_go_and_never_in_the_command(runs, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "hunter2")
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "hunter3")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:////home/me/mlflow.db")
    assert plan([]).variables == {}
    job = plan(["--set=loggers=[mlflow]"])
    assert job.variables == {"MLFLOW_TRACKING_TOKEN": "hunter3"}
    assert "hunter" not in str([job.command, job.preflight])


def test_the_editor_is_refused(runs):
    for arguments in ([str(runs.config())], ["--env=editor"]):
        with pytest.raises(HeadlightError, match="Add --env BUILD"):
            plan(arguments)


def test_packages_reach_pip_as_they_were_written(tmp_path):
    packages = ["a>=1,<2", "b[c] ; python_version < '4'", "d @ https://example.com/$(d)/*.whl"]
    listed = 'if [ "$1" = list ]; then echo torch==2; else printf "%s\\n" "$@"; cat "$3"; fi'
    write_script(tmp_path / "pip", f"#!/bin/sh\n{listed}")
    arguments = build_arguments(["PIP_PACKAGES=e>1 *"], packages)
    environ = {"PATH": f"{tmp_path}:{os.environ['PATH']}", **arguments}
    script = ROOT / "docker/user-packages.sh"
    said = subprocess.check_output([script], env=environ, cwd=tmp_path, text=True).splitlines()
    assert said[3:] == ["e>1", "*", *packages, "torch==2"]


def test_compose_and_deploy_agree(runs, monkeypatch):
    text = (ROOT / "docker-compose.yml").read_text()
    services = yaml.safe_load(re.sub(r"\$\{\w+:-([^}]*)\}", r"\1", text))["services"]
    monkeypatch.setenv("HEADLIGHT_DISPLAY", "host")  # about this machine, so it must not travel
    jobs = {
        "train": plan([]),
        "train-all-gpus": plan([], ranks="gpu"),
        "train-cpu": plan(["--no-require-gpu"]),
    }
    for name, job in jobs.items():
        service, hardware = services[name], job.hardware
        variables = dict(service["environment"])
        for passed_on in ("HEADLIGHT_USER", *" ".join(TRACKER_VARIABLES.values()).split()):
            del variables[passed_on]
        assert {key: value or "" for key, value in variables.items()} == hardware.environment
        assert (service.get("runtime"), service["shm_size"]) == (
            hardware.runtime,
            hardware.shm_size,
        )
        assert service["stop_grace_period"] == f"{containers.STOP_GRACE_S}s"
        command = shlex.split(service["command"])
        assert [word for word in job.command if word in command] == command
    label = f"LABEL {containers.PROTOCOL_LABEL}={containers.PROTOCOL}\n"
    assert label in (ROOT / "Dockerfile").read_text()
