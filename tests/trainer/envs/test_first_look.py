"""What is slow to make, or runs on a GPU, is made once, in the process that then plays it."""

import os
from pathlib import Path

import pytest

from headlight_trainer.autotune.env_count import RandomPlay
from headlight_trainer.config.resolve import Request
from headlight_trainer.envs.manager import DisplayChoice, EnvManager
from headlight_trainer.envs.select import backend_for
from headlight_trainer.envs.steps import EnvCommand
from headlight_trainer.utils.console import Console
from headlight_trainer.utils.stopping import StopRequest
from tests.support import ROOT

MODULE = """
import os, time
from gymnasium.vector import SyncVectorEnv
from tests.scenes.gyms import Counter

def made(env):
    print(os.getpid(), getattr(env, "num_envs", 1), file=open("made", "a"))
    return env

def simulator(num_envs=6):
    import torch
    from tests.trainer.envs.vector.test_batches import Simulator
    return made(Simulator(num_envs))

def slow_batch(num_envs):
    time.sleep(2.1)
    return made(SyncVectorEnv([Counter] * num_envs))
"""


@pytest.mark.parametrize(
    ("name", "asked", "copies", "in_process"),
    [("simulator", {}, 6, True), ("slow_batch", {"num_envs": 5}, 5, False)],
)
def test_the_first_look_goes_on_as_the_run(tmp_path, monkeypatch, name, asked, copies, in_process):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=":")
    Path(f"made_{name}.py").write_text(MODULE)
    request = Request({"env_settings": {"env_path": f"made_{name}:{name}", "seed": 0} | asked})
    config, lengths = request.resolve(), []
    arguments = backend_for(config), config, DisplayChoice("none"), tmp_path / "logs"
    with EnvManager(*arguments, Console(), StopRequest()) as manager:
        envs = request.resolve(manager.probe(load_torch=lambda: None)).env_settings.num_envs
        lesson = {"length": {"sampler_type": "constant", "sampler_parameters": {"value": 2.0}}}
        manager.start(envs, "auto", EnvCommand(lesson))
        play = RandomPlay(
            manager.pool, lambda polled: [lengths.extend(s.episode_length) for s in polled.steps]
        )
        play.until_all_have_started()
        while len(lengths) < 20:
            play.turn()
        assert manager.backend.traits.in_process == in_process
        ((pid, size),) = map(str.split, Path("made").read_text().splitlines())
        if in_process:  # a restart makes it as any run does
            manager.pool.replace_worker(0)
            assert manager.pool.recv(1).steps[0].deciding == copies
    assert (int(size), int(pid) == os.getpid(), set(lengths)) == (copies, in_process, {2})
