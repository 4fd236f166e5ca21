"""What a first look at a Python environment advises, and how many copies follow from it."""

import pickle
import random
from dataclasses import replace

import numpy as np
import pytest

from headlight_trainer.config.resolve import Request
from headlight_trainer.envs.python import backend as python_backend
from headlight_trainer.envs.python import placement
from headlight_trainer.envs.python.probe import probe
from headlight_trainer.envs.select import backend_for
from headlight_xorg.errors import HeadlightError
from tests.scenes.gyms import Counter


def probed(folder, name, **gym_settings):
    request = Request({"env_settings": {"env_path": name}, "gym_settings": gym_settings})
    backend = backend_for(request.resolve())
    probe(backend, 0, folder / "measurement")
    return request, replace(backend, measured=pickle.loads((folder / "measurement").read_bytes()))


def own_atari_batch():
    from ale_py.vector_env import AtariVectorEnv

    return AtariVectorEnv("pong", 1)


@pytest.mark.parametrize(
    ("name", "gym_settings", "advice"),
    [
        ("ALE/Pong-v5", {}, ["This is an Atari game"]),
        ("ALE/Pong-v5", {"atari": True}, []),
        (f"{__name__}:own_atari_batch", {}, ["AtariVectorEnv hides the true score"]),
    ],
)
def test_an_atari_game_that_is_set_up_unusually_gets_a_hint(tmp_path, name, gym_settings, advice):
    pytest.importorskip("ale_py")
    hints = probed(tmp_path, name, **gym_settings)[1].traits.hints
    assert len(hints) == len(advice) and all(map(str.startswith, hints, advice))


def test_the_default_copies_fill_the_cores_as_far_as_half_the_memory_allows(tmp_path, monkeypatch):
    request, backend = probed(tmp_path, "Pendulum-v1")
    assert backend.measured.memory_bytes > 2**20
    monkeypatch.setattr(placement, "own_cores", lambda: 16)
    monkeypatch.setattr(placement, "usable_cores", lambda: 16)
    monkeypatch.setattr(placement, "usable_memory_bytes", lambda: 24 * 2**30)

    def copies(memory_bytes):
        measured = backend.measured._replace(step_s=0.01, memory_bytes=memory_bytes)
        return request.resolve(replace(backend, measured=measured).env_info).env_settings.num_envs

    assert [copies(size) for size in (2**27, 2**30, 2**35)] == [32, 12, 2]


@pytest.mark.parametrize(
    ("cores", "name", "step_s", "trainer", "expected"),
    [
        (16, "Pendulum-v1", 70e-6, "ppo", (64, 15, False)),  # as HalfCheetah
        (16, "Pendulum-v1", 70e-6, "sac", (4, 1, True)),
        (16, "Pendulum-v1", 20e-6, "ppo", (8, 1, True)),
        (2, "Pendulum-v1", 70e-6, "ppo", (8, 1, True)),
        (16, "ALE/Pong-v5", 1e-3, "ppo", (32, 32, False)),
        (2, "ALE/Pong-v5", 1e-3, "ppo", (4, 1, True)),
    ],
)
def test_copies_step_beside_the_trainer_where_there_are_cores_to_spare(
    tmp_path, monkeypatch, cores, name, step_s, trainer, expected
):
    request, backend = probed(tmp_path, name, atari="ALE" in name)
    request.set("default_settings.trainer_type", trainer, "--trainer")
    backend = replace(backend, measured=backend.measured._replace(step_s=step_s, memory_bytes=1))
    for module in (placement, python_backend):
        monkeypatch.setattr(module, "own_cores", lambda: cores)
    envs = request.resolve(backend.env_info).env_settings.num_envs
    placed = backend.place(envs, cores, "auto")
    assert (envs, placed.workers, placed.backend.traits.in_process) == expected
    in_lockstep = replace(backend, lockstep=True)
    assert in_lockstep.place(8, cores, "auto").backend.traits.in_process


TRACK = {}


class InModule(Counter):
    def reset(self, **arguments):
        TRACK["count"] = super().reset(**arguments)[0]
        return TRACK["count"], {}

    def step(self, action):
        self._obs = TRACK["count"]
        TRACK["count"], *rest = super().step(action)
        return TRACK["count"], *rest


class OneAtATime(Counter):
    def __init__(self):
        super().__init__()
        assert TRACK.setdefault("owner", self) is self, "the port is taken"

    def close(self):
        del TRACK["owner"]


class Noisy(Counter):
    def __init__(self, is_global):
        super().__init__(length=9)
        self._random = random if is_global else np.random.default_rng()

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, float(self._random.random() < 0.5), *rest


@pytest.mark.parametrize(
    ("name", "kwargs", "is_shared"),
    [
        ("InModule", {}, True),
        ("OneAtATime", {}, True),
        ("Counter", {}, False),
        ("Noisy", {"is_global": True}, False),
        ("Noisy", {"is_global": False}, False),
    ],
)
def test_copies_that_share_state_get_a_process_each(tmp_path, name, kwargs, is_shared):
    backend = probed(tmp_path, f"{__name__}:{name}", kwargs=kwargs)[1]
    assert (backend.place(8, 2, "workers").workers == 8) == is_shared
    in_evaluation = backend.for_evaluation().place(8, 2, "workers")
    assert (in_evaluation.workers == 8) == (is_shared or kwargs.get("is_global", False))
    if is_shared:
        with pytest.raises(HeadlightError, match="share state"):
            backend.place(8, 2, "trainer")
