"""Several ranks under the real torchrun, on gloo."""

import contextlib
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.support import Background, arena_command, scene_command, wait_until
from tests.trainer.training.test_features import lessons

SAME_WEIGHTS = "All 2 ranks hold the same weights."


@contextlib.contextmanager
def torchrun(runs, *arguments, restarts=0):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    launcher += ["--master-addr", "127.0.0.1", "--master-port", port, "--max-restarts", restarts]
    launcher += ["--no-python", Path(sys.executable).with_name("headlight")]
    flags = ["--display", "none", "--seed", 1, "--torch-device", "cpu", "--resume-if-exists"]
    job = Background([*flags, *arguments], runs.folder / "ranks.txt", launcher=launcher)
    try:
        yield job
    finally:
        job.process.terminate()
        job.process.wait()


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def variables_of_two_ranks():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    shared = os.environ | address | {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    return [shared | {"RANK": rank, "LOCAL_RANK": rank} for rank in "01"]


def by_rank(runs, first, second):
    path = runs.folder / "Game.x86_64"
    lines = [f'[ "$RANK" = 0 ] && exec {shlex.join(first)} "$@"', f'exec {shlex.join(second)} "$@"']
    path.write_text("\n".join(["#!/bin/sh", *lines]))
    path.chmod(0o755)
    return path


def test_ranks_with_other_paces_and_behaviors_and_a_crashing_player_learn_as_one(runs):
    fault = ["--fault", "crash", "--at", 50, "--once", runs.folder / "once"]
    build = by_rank(runs, scene_command("crowd"), scene_command("aim", "--wait-s", 0.002, *fault))
    network = {"hidden_units": 32, "normalize": True}
    config = runs.config(max_steps=7000, network_settings=network, normalize_reward=True)
    with torchrun(runs, config, "--env", build) as job:
        assert job.process.wait(120) == 0, job.output
    assert SAME_WEIGHTS in job.output and "rank 1: Player 0 failed" in job.output
    assert runs.final_return("Toy") > 0.78  # which rank 0 never met
    assert runs.final_return("Quick") > 0.85 and runs.final_return("Slow") > 0.85
    assert 7000 <= runs.checkpoint("Toy").step < 8000
    assert len(list(runs.run.rglob("checkpoint.pt"))) == 4


def test_poca_a_plugin_batch_norm_target_kl_and_lessons_across_ranks(runs):
    outcome, games = runs.folder / "outcome.json", "sacrifice,duel"
    build = by_rank(runs, arena_command(games), arena_command(games, "--outcome", outcome))
    encoder = "tests.trainer.algorithms.plugins:AwkwardEncoder"
    behaviors = {
        "Toy": {"trainer_type": "poca", "hyperparameters": {"target_kl": 1e-3, "num_epoch": 9}},
        "Hider": {"trainer_type": "examples.a2c:A2C", "network_settings": {"encoder": encoder}},
    }
    plan = lessons([1, 2], measure="progress", threshold=0.5)
    config = runs.config(plan | {"behaviors": behaviors}, max_steps=3000)
    with torchrun(runs, config, "--env", build) as job:
        assert job.process.wait(120) == 0, job.output
    assert SAME_WEIGHTS in job.output and runs.outcome()["parameters"] == {"length": 2}
    assert runs.checkpoint("Hider").parts["optimizer"]["step"] > 0
    assert 0 < runs.checkpoint().parts["optimizer"]["step"] < 0.5 * 9 * 3000 / 64
    assert runs.events().Scalars("Policy/Approx KL")


def test_a_frozen_rank_is_named_and_stops_collection_but_not_a_stop(runs):
    code = "from headlight_trainer.distributed import process_group as p; p._NAME_AFTER_S = 4; "
    code += "from headlight.cli import main; raise SystemExit(main())"
    arguments = [runs.config(max_steps=10**9), "--env", "CartPole-v1", "--placement", "trainer"]
    first, second = (
        runs.start(*arguments, launcher=[sys.executable, "-c", code], env=variables)
        for variables in variables_of_two_ranks()
    )
    first.wait_for("CartPole-v1: step", 2)
    second.process.send_signal(signal.SIGSTOP)
    first.wait_for("Rank 1 has not answered")
    before = sum(psutil.Process(first.process.pid).cpu_times()[:2])
    time.sleep(1)
    assert sum(psutil.Process(first.process.pid).cpu_times()[:2]) - before < 0.1

    # It thaws, and the run goes on. Then a signal to one rank alone stops both.
    second.process.send_signal(signal.SIGCONT)
    first.wait_for("CartPole-v1: step", first.output.count("CartPole-v1: step") + 2)
    second.process.terminate()
    assert [job.process.wait(30) for job in (first, second)] == [143, 143], second.output
    assert "Stopped." in first.output and runs.checkpoint("CartPole-v1").step > 1500


LEAVES_A_CALL_OPEN = """
import atexit, ctypes, os, signal, time

class SlowToFree:
    def __del__(self, sleep=time.sleep):
        sleep(0.3)

if is_leaving := os.environ["RANK"] == "1":
    garbage = SlowToFree()
    atexit.register(ctypes.PyDLL(None).sleep, 2)  # runs last, and holds the GIL

from headlight_trainer.distributed.process_group import ProcessGroup, Rank, StopRequest

with StopRequest() as stop, ProcessGroup(Rank.from_environment(), stop) as group:
    group.all_reduce([1])
    if is_leaving:
        group.start_all_reduce([1])
        signal.raise_signal(signal.SIGTERM)
    else:
        time.sleep(1)
        os._exit(0)
"""


def test_a_call_that_ends_while_its_rank_exits_does_not_abort_it():
    ranks = [
        subprocess.Popen([sys.executable, "-c", LEAVES_A_CALL_OPEN], env=variables)
        for variables in variables_of_two_ranks()
    ]
    assert [rank.wait(60) for rank in ranks] == [0, 0]


def test_a_dead_rank_leads_to_a_resume_and_a_stop_saves(runs):
    def ranks():
        return psutil.Process(job.process.pid).children()

    build = runs.build("count", "--wait-s", 0.005)
    with torchrun(runs, runs.config(max_steps=10**9), "--env", build, restarts=1) as job:
        job.wait_for("Toy: step", 3)
        next(rank for rank in ranks() if rank.environ()["RANK"] == "1").kill()
        job.wait_for("Toy resumes from step")
        resumed_at = runs.checkpoint().step
        job.wait_for("Toy: step", job.output.count("Toy: step") + 2)
        everyone = job.children()
    assert runs.checkpoint().step > resumed_at >= 1500
    wait_until(lambda: not psutil.wait_procs(everyone, 0)[1], 10)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"trainer_type": "sac", "hyperparameters": {"buffer_size": 999}}, "trainer_type: sac"),
        ({"reward_signals": {"rnd": None}}, "rnd (in default_settings)"),
        ({"self_play": {}}, "self_play"),
    ],
)
def test_what_ranks_cannot_share_is_refused_at_the_start(runs, monkeypatch, settings, named):
    for name, value in {"RANK": 0, "WORLD_SIZE": 2, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 2}.items():
        monkeypatch.setenv(name, str(value))
    assert named in runs.refused(runs.config(**settings), "--env", "demo")
