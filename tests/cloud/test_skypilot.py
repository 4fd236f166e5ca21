"""skypilot.yaml: SkyPilot's own parser reads it, and its scripts run against a stand-in sudo."""

import json
import os
import shlex
import subprocess

import pytest
import yaml

from tests.support import ROOT
from tests.xorg.stand_ins import write_script

TASK = yaml.safe_load((ROOT / "skypilot.yaml").read_text())
PARSE = """
import json, socket, sys
def refuse(*_): raise SystemExit("the parser used the network")
socket.socket.connect = socket.getaddrinfo = refuse
import sky
from sky.data import storage_utils
from sky.utils import dag_utils
dag = dag_utils.load_chain_dag_from_yaml("skypilot.yaml", env_overrides=json.loads(sys.argv[1]))
[task] = dag.tasks
task.validate_name(), task.validate_run(), task.expand_and_validate_workdir()
print(json.dumps({
    "buckets": {at: [each.name, each.mode.value] for at, each in task.storage_mounts.items()},
    "spot": [each.use_spot for each in task.resources],
    "retries": [each.job_recovery["max_restarts_on_errors"] for each in task.resources],
    "held_back": storage_utils.get_excluded_files("."),
}))
"""


def test_skypilots_parser(tmp_path):
    if not (python := os.environ.get("SKYPILOT_PYTHON")):
        pytest.skip("run `make test-skypilot` for the test that needs SkyPilot")
    for name in ("skypilot.yaml", ".skyignore", ".gitignore"):
        (tmp_path / name).write_text((ROOT / name).read_text())
    for name in (".env", "builds/Game", "results/ppo"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def parse(**given):
        environ = {"HOME": tmp_path / "home", "SKYPILOT_DISABLE_USAGE_COLLECTION": "1"}
        command = [python, "-c", PARSE, json.dumps(list(given.items()))]
        return subprocess.run(command, cwd=tmp_path, env=environ, capture_output=True, text=True)

    done = parse(BUCKET="my-bucket", RUN_ID="first")
    assert done.returncode == 0, done.stderr
    task = json.loads(done.stdout)
    assert task["buckets"] == {"/results": ["my-bucket", "MOUNT_CACHED"]}
    assert (task["spot"], task["retries"]) == ([True] * 3, [2] * 3)
    assert sorted(task["held_back"]) == [".env", "results"]
    assert "'RUN_ID' is None" in parse(BUCKET="my-bucket").stderr


@pytest.mark.parametrize(
    ("nodes", "gpus", "service"),
    [(1, 1, "train"), (1, 4, "train-all-gpus"), (2, 1, "train-all-gpus")],
)
def test_the_run_script(tmp_path, nodes, gpus, service):
    write_script(tmp_path / "sudo", '#!/bin/sh\necho "$*"; env')
    write_script(tmp_path / "ip", '#!/bin/sh\n[ "$5" = 127.0.0.2 ] && echo "2: ens5 inet $5/8"')
    environ = TASK["envs"] | {
        "PATH": f"{tmp_path}:{os.defpath}",
        "BUCKET": "my-bucket",
        "WANDB_API_KEY": "hunter2",
        "RUN_ID": "it's a $run",
        "HEADLIGHT_ARGS": "--num-envs 4",
        "SKYPILOT_NUM_NODES": str(nodes),
        "SKYPILOT_NUM_GPUS_PER_NODE": str(gpus),
        "SKYPILOT_NODE_RANK": str(nodes - 1),
        "SKYPILOT_NODE_IPS": "127.0.0.1\n127.0.0.2",
    }
    said = subprocess.check_output(["bash", "-c", TASK["run"]], env=environ, text=True)
    (kept, *command), lines = said.splitlines()[0].split(), said.splitlines()[1:]
    seen = dict(line.partition("=")[::2] for line in lines)
    given = {name: seen[name] for name in kept.partition("=")[2].split(",")}
    assert given["WANDB_API_KEY"] == "hunter2" and "hunter2" not in said.splitlines()[0]
    assert command[-2:] == [service, service]
    assert shlex.split(given["HEADLIGHT_ARGS"]) == ["--run-id=it's a $run", "--num-envs", "4"]
    assert [given["HEADLIGHT_RESULTS"]] == list(TASK["file_mounts"])
    files = "".join((ROOT / name).read_text() for name in command if name.endswith(".yml"))
    assert all(name in files for name in given)
    if nodes > 1:
        assert (given["HEADLIGHT_FIRST_NODE"], given["GLOO_SOCKET_IFNAME"]) == ("127.0.0.1", "ens5")
