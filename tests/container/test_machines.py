"""The recipes of docs/remote.md, in containers that stand in for those machines."""

import json
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.container.engine import REPO, build, build_arguments, call, run
from tests.machines.test_kubernetes import manifests
from tests.support import wait_until

pytestmark = pytest.mark.timeout(3600)  # the first test builds the image


def as_a_pod(name, results, *more_arguments):
    """A pod's arguments, and its settings as flags of `docker run`."""
    pod = manifests(name)["Job"]["spec"]["template"]["spec"]
    user = pod["securityContext"]
    results.mkdir(exist_ok=True)
    results.chmod(0o777)
    flags = [f"--user={user['runAsUser']}:{user['runAsGroup']}", f"-v{results}:/work/results"]
    flags += ["--cap-drop=ALL", "--security-opt=no-new-privileges"]
    return [*pod["containers"][0]["args"], *more_arguments], flags


def test_the_kubernetes_job_saves_when_evicted_and_resumes(image, tmp_path):
    arguments, flags = as_a_pod("job", tmp_path / "results")
    with ThreadPoolExecutor(1) as pool:
        name = f"headlight-test-pod-{time.time_ns()}"
        first = pool.submit(run, image, *arguments, flags=[*flags, f"--name={name}"], check=False)
        wait_until(lambda: first.done() or list(tmp_path.glob("results/first/*/*.pt")), 180)
        call("docker", "stop", "--time=60", name)
    assert first.result().returncode == 143, first.result()
    assert "into results/first" in first.result().stdout
    assert "resumes from step" in run(image, *arguments, "--max-steps=3000", flags=flags).stdout


def test_the_indexed_jobs_pods_share_a_run(image, tmp_path):
    arguments, flags = as_a_pod("ranks", tmp_path, "--env=CartPole-v1", "--max-steps=2000")
    flags += ["-eHEADLIGHT_DISPLAY=none", "-eGLOO_SOCKET_IFNAME=lo"]
    here = {"=gpu": "=1", "headlight-ranks-0.headlight-ranks": "127.0.0.1"}
    # A network of their own, since torchrun listens on every address.
    holder = run(image, "sleep", "600", flags=["--detach", "--entrypoint="]).stdout.strip()

    def pod(index):
        text = json.dumps(arguments).replace("$(JOB_COMPLETION_INDEX)", index)
        for there, local in here.items():
            text = text.replace(there, local)
        return run(image, *json.loads(text), flags=flags, network=f"container:{holder}").stdout

    with ThreadPoolExecutor(2) as pool:
        first, _ = pool.map(pod, "01")
    call("docker", "kill", holder)
    assert "on each of 2 ranks" in first and list(tmp_path.glob("first/*.onnx"))


def test_the_script_readies_a_container_that_has_only_torch(image, tmp_path):
    # The image's first layers are such a container, and are built already.
    dockerfile = (REPO / "Dockerfile").read_text()
    (tmp_path / "Dockerfile").write_text(dockerfile[: dockerfile.index("COPY ")])
    build(tmp_path, bare := "headlight:test-bare", **build_arguments())
    workspace = tmp_path / "workspace"
    tracked = subprocess.check_output(["git", "ls-files"], cwd=REPO, text=True).splitlines()
    for name in tracked:
        (workspace / "headlight" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPO / name, workspace / "headlight" / name)
    script = """
        pip freeze >before && headlight/scripts/setup-container.sh tabulate && pip freeze >after
        headlight train --display software --max-steps 1000 --resume-if-exists
    """
    flags = [f"-v{workspace}:/workspace", "-w/workspace"]
    said = run(bare, "sh", "-ec", script, flags=flags, network="host").stdout
    assert "over the torch of" in said
    assert (workspace / "before").read_text() == (workspace / "after").read_text()
    assert list(workspace.glob("results/ppo/*.onnx"))
    assert list(workspace.glob("headlight/.venv/lib/*/site-packages/tabulate*"))
