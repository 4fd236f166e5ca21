"""Real processes, real signals."""

import json
import re
import resource
import signal
import time
from pathlib import Path

import pytest

from headlight_trainer.envs import pool, restarts
from tests.support import is_running, transition_rows, wait_until

ENDLESS = {"max_steps": 10**9}
LONG_UPDATES = {"hyperparameters": {"num_epoch": 10**6}, "summary_freq": 100}


def gym_config(runs, placement, settings=None, **kwargs):
    top = {
        "env_settings": {"env_path": "tests.scenes.gyms:Toy", "num_envs": 2},
        "gym_settings": {"kwargs": kwargs, "placement": placement},
    }
    return runs.config(top, **settings or {})


@pytest.mark.timed
@pytest.mark.parametrize("moment", ["updating", "player hangs", "inline environment hangs"])
def test_sigterm_saves_and_exits_within_five_seconds(runs, moment):
    if moment == "inline environment hangs":
        trainer = runs.start(gym_config(runs, "trainer", ENDLESS, fault="hang", at=300))
    elif moment == "player hangs":
        build = runs.build("count", "--fault", "hang", "--at", 40, "--once", "failed")
        trainer = runs.start(runs.config(**ENDLESS), "--env", build)
    else:
        trainer = runs.start(runs.config(**ENDLESS, **LONG_UPDATES), "--env", runs.build("count"))
    trainer.wait_for("Toy: step 2" if moment == "updating" else "Toy: step 5")
    time.sleep(0.7)
    children = trainer.children()
    trainer.process.terminate()
    assert trainer.process.wait(5) == 143, trainer.output
    assert runs.checkpoint().step > 250 and (runs.run / "Toy.onnx").exists()
    assert "Traceback" not in trainer.output
    wait_until(lambda: not any(map(is_running, children)), 1)


def test_sigkill_leaves_nothing_even_of_frozen_children_and_the_run_resumes(runs):
    arguments = runs.config(**ENDLESS, checkpoint_interval=500), "--env", runs.build("count")
    trainer = runs.start(*arguments, "--num-envs", 2, "--display", "software")
    trainer.wait_for("Toy: step", 3)
    children = trainer.children()
    assert len(children) >= 7  # an X server, and two each of worker, launcher and player
    for child in (*trainer.children("Xvfb"), *trainer.children("player.py")):
        child.suspend()
    maps = Path(f"/proc/{trainer.process.pid}/maps").read_text().splitlines()
    named_memory = [line for line in maps if "/dev/shm/" in line and "(deleted)" not in line]
    trainer.process.kill()
    wait_until(lambda: not any(map(is_running, children)))
    assert not named_memory
    step = runs.checkpoint().step
    assert (
        f"resumes from step {step:,}"
        in runs.train(*arguments, "--resume", "--max-steps", step + 99).out
    )


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("crash", "exited with code 3"),
        pytest.param("hang", "stopped answering", marks=pytest.mark.timed),
    ],
)
def test_a_failed_player_alone_is_restarted_and_no_episode_spans_it(runs, fault, reason):
    build = runs.build("count", "--fault", fault, "--at", 12, "--once", "failed", "--wait-s", 0.02)
    config = runs.config(max_steps=4000, summary_freq=16)
    timeout_s = 1 if fault == "hang" else 60
    result = runs.train(config, "--env", build, "--num-envs", 2, "--timeout-wait", timeout_s)
    assert result.err.count("is being restarted") == 1 and reason in result.err
    assert len(list(runs.run.glob("run_logs/Player-*.log"))) == 3
    assert {mean for _, mean in runs.checkpoint().parts["summary"]["curve"]} == {5}


def test_a_lost_worker_leaves_no_transition_between_its_lives(runs, monkeypatch):
    from headlight_trainer.storage.rollout_buffer import RolloutBuffer

    steps, clear = set(), RolloutBuffer.clear

    def look_then_clear(buffer):
        rows, seen = transition_rows(buffer), buffer["obs_0"]
        steps.update((seen[buffer["next"][rows]] - seen[rows]).ravel().tolist())
        clear(buffer)

    monkeypatch.setattr(RolloutBuffer, "clear", look_then_clear)
    result = runs.train(runs.config(), "--env", runs.build("count", "--fault", "crash", "--at", 13))
    assert result.err.count("is being restarted") == 2
    assert steps == {1}


def test_a_used_up_quota_ends_the_run_with_its_progress_saved(runs):
    build = runs.build("count", "--fault", "crash", "--at", 10)
    error = runs.refused(runs.config(), "--env", build, "--max-lifetime-restarts", 1)
    assert "has used its 1 restarts" in error and runs.checkpoint().step == 320


@pytest.mark.parametrize(
    ("placement", "fault"), [("trainer", "raise"), ("trainer", "hang"), ("workers", "abort")]
)
def test_a_failed_gymnasium_environment_is_restarted(runs, placement, fault):
    config = gym_config(runs, placement, {"max_steps": 1000}, fault=fault, at=22, once="failed")
    timeout_s = 1 if fault == "hang" else 60
    assert "is being restarted" in runs.train(config, "--timeout-wait", timeout_s).err
    assert runs.final_return() == 5


@pytest.mark.parametrize("placement", ["trainer", "workers"])
def test_an_environments_own_error_is_the_last_thing_read(runs, placement, monkeypatch):
    monkeypatch.setattr(restarts, "_QUICK_FAILURES_TO_STOP", 1)
    error = runs.train(gym_config(runs, placement, fault="raise", at=5), code=1).err
    assert error.endswith("ZeroDivisionError: the wheels came off\n")
    assert "headlight_trainer" not in error


@pytest.mark.parametrize(
    "fate", ["died", pytest.param("stopped answering", marks=pytest.mark.timed)]
)
def test_a_failed_x_server_is_restarted_with_its_players(runs, fate):
    config = runs.config(**ENDLESS, summary_freq=50, hyperparameters={"buffer_size": 20_000})
    timeout_s = 60 if fate == "died" else 2
    trainer = runs.start(
        config, "--env", "demo", "--display", "software", "--timeout-wait", timeout_s
    )
    trainer.wait_for("Beacon: step")
    (player,) = trainer.children("headlight_trainer.envs.demo.player")
    (server,) = [child for child in trainer.children() if child.name() == "Xvfb"]
    if fate == "died":
        server.kill()
    else:
        server.suspend()
        player.suspend()  # as one that draws in a window would be
    trainer.wait_for(f"The X server {fate}")
    trainer.wait_for("Beacon: step", trainer.output.count("Beacon: step") + 2)
    assert (
        not is_running(player) and len(trainer.children("headlight_trainer.envs.demo.player")) == 1
    )


@pytest.mark.parametrize(
    ("fault", "source"), [("nan-reward", "the reward"), ("nan-obs", "sensor 'VectorSensor'")]
)
def test_one_bad_number_is_named_and_costs_only_its_episodes(runs, fault, source):
    build = runs.build("count", "--fault", fault, "--at", 7, "--once", "failed")
    result = runs.train(runs.config(network_settings={"normalize": True}), "--env", build)
    assert f"Player 0: NaN or infinity in {source} of behavior 'Toy'; dropped" in result.err
    assert runs.checkpoint().parts["summary"]["recent_returns"] == [5] * (7 * 16 - 16)


def test_bad_numbers_that_persist_stop_the_run(runs):
    build = runs.build("count", "--fault", "nan-obs", "--at", 40)
    assert "keeps sending NaN" in runs.refused(runs.config(**ENDLESS), "--env", build)
    assert runs.checkpoint().step > 600


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_nan_weights_never_replace_a_good_checkpoint(runs):
    diverging = "tests.trainer.algorithms.plugins:DivergingPPO"
    config = runs.config(trainer_type=diverging, max_steps=5000, checkpoint_interval=600)
    error = runs.refused(config, "--env", runs.build("count"))
    assert "became NaN or infinite" in error
    assert runs.checkpoint().step == 608
    assert all(weights.isfinite().all() for weights in runs.checkpoint().parts["policy"].values())


def test_gray_frames_stop_the_run_early(runs):
    error = runs.refused("--env", "demo", "--no-graphics", "--num-envs", 1)
    assert "sensor 'CameraSensor' of behavior 'Beacon'" in error and "--no-graphics" in error
    assert runs.checkpoint("Beacon").step < 2000


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        pytest.param("Loading the scene", "did not connect within 3 s", marks=pytest.mark.timed),
        ("Unable to find a supported OpenGL core profile", "will never connect"),
        ("Couldn't connect to trainer on port 5005", "will never connect"),
    ],
)
def test_a_player_that_never_connects_is_explained_and_killed(runs, monkeypatch, log, expected):
    import psutil

    monkeypatch.setattr(pool, "_MIN_START_S", 3 if "within" in expected else 60)
    build = runs.build("mute", "--log", log)
    error = runs.refused(runs.config(), "--env", build, "--timeout-wait", 1)
    assert f"| {log}" in error and expected in error
    assert "Fix" in error or "within" in expected
    assert not psutil.Process().children(recursive=True)
    runs.train(runs.config(), "--env", runs.build("count"))  # the run id is not used up


def test_a_player_that_quits_at_once_is_named(runs):
    assert "It quit by itself" in runs.refused(runs.config(), "--env", runs.build("quitter"))


def test_two_runs_share_a_machine_but_not_a_run_id_and_a_hangup_saves(runs):
    build = runs.build("count", "--wait-s", 0.005)
    first = runs.start(runs.config(**ENDLESS), "--env", build)
    first.wait_for("Toy: step")
    assert "another process" in runs.refused(runs.config(), "--env", build, "--force")
    runs.train(runs.config(), "--env", build, "--run-id", "second")
    first.process.send_signal(signal.SIGHUP)  # as when its terminal is closed
    assert first.process.wait(60) == 129 and runs.checkpoint().step >= 500


def test_behavior_names_that_match_nothing_are_reported(runs):
    config, build = runs.folder / "named.yaml", runs.build("count")
    config.write_text("behaviors: {toy: }")
    assert "Rename 'toy' to 'Toy'" in runs.refused(config, "--env", build)
    config.write_text("behaviors: {Toy: {max_steps: 99}, Tyo: }")
    assert re.search("'Tyo'.*has 'Toy'", runs.train(config, "--env", build).err)


@pytest.mark.parametrize("name", ["../x", "/x", "a/../../x", "..", ""])
def test_names_cannot_lead_out_of_the_results_folder(runs, name):
    assert "run id" in runs.refused(runs.config(), "--env", "demo", "--run-id", name)
    assert "behavior name" in runs.refused(
        runs.config(), "--env", runs.build("count", "--name", name)
    )
    assert not list(runs.folder.rglob("*.pt"))


def test_a_full_disk_keeps_the_last_checkpoint(runs):
    trainer = runs.start(
        runs.config(**ENDLESS, checkpoint_interval=500), "--env", runs.build("count")
    )
    trainer.wait_for("Toy: step", 2)
    resource.prlimit(trainer.process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
    assert trainer.process.wait(60) == 1
    assert "The last checkpoint is intact" in trainer.output and "Traceback" not in trainer.output
    assert runs.checkpoint().step >= 500 and not list(runs.run.rglob("*.partial"))


def test_a_replay_that_cannot_fit_is_refused_with_a_size_that_does(runs):
    build = runs.build("shapes", "--shapes", json.dumps([[[84, 84, 3]], 1, []]))

    def config(size):
        return runs.config(trainer_type="sac", hyperparameters={"buffer_size": size}, max_steps=1)

    fitting = re.search(
        r"buffer_size to (\d+) or less", runs.refused(config(10**10), "--env", build)
    )
    assert (
        f"replay of {int(fitting[1]):,} steps takes"
        in runs.train(config(fitting[1]), "--env", build).out
    )
