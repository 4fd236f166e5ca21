"""A replay whose frames are compressed."""

import io

import numpy as np
import pytest
import torch

from headlight_trainer.config.behavior import BehaviorSettings
from headlight_trainer.envs.spec import BehaviorSpec, Sensor
from headlight_trainer.storage import memory_budget, replay_buffer, replay_file
from headlight_trainer.storage.memory_budget import MemoryBudget
from headlight_trainer.storage.replay_buffer import ReplayBuffer
from headlight_xorg.errors import HeadlightError
from tests.support import first_sensor, make_steps
from tests.trainer.algorithms.test_algorithms import CAMERA, VECTORS, behavior_of, collect
from tests.trainer.storage.test_buffers import drawn

SPEC = BehaviorSpec("Agent", (CAMERA, *VECTORS), 0, (2, 3), stack=2)


def filled(turns, capacity=50, is_memory_full=None):
    """Every value of an agent's frame is the number of the turn."""
    replay = ReplayBuffer(SPEC, capacity, holds_observations=not is_memory_full)
    if is_memory_full:
        replay.compress_frames(is_memory_full)
    for turn in range(turns):
        replay.append(make_steps(SPEC, range(3), obs=[np.full((3, *CAMERA.shape), turn)]))
    return replay


def usable_frames(replay):
    rows = drawn(replay).unique()
    return sorted(map(bytes, first_sensor(replay, rows)))


def test_training_from_it_gives_the_same_weights_bit_for_bit():
    def weights(compress):
        hyper = {"compress_replay": compress, "steps_per_update": 40}
        behavior = behavior_of(SPEC, hyper=hyper, trainer_type="dqn")
        for seed in range(3):
            collect(behavior, seed=seed)
            list(behavior.learn())
        assert bool(behavior.buffer.compressed_bytes) == compress
        return torch.cat([weight.flatten() for weight in behavior.policy.parameters()])

    assert weights(True).equal(weights(False))


@pytest.mark.parametrize("loads_compressed", [False, True])
@pytest.mark.parametrize("saves_compressed", [False, True])
def test_either_kind_loads_the_others_file(
    tmp_path, monkeypatch, saves_compressed, loads_compressed
):
    monkeypatch.setattr(replay_file, "_CHUNK_BYTES", 7 * CAMERA.size)
    saved, file = filled(30, is_memory_full=bool if saves_compressed else None), io.BytesIO()
    saved.save(file)
    (path := tmp_path / "replay.npz").write_bytes(file.getvalue())
    loaded = filled(0, is_memory_full=bool if loads_compressed else None)
    loaded.load(path)
    assert usable_frames(loaded) == usable_frames(filled(30)) != []
    assert (np.load(path)["obs_0"] == saved["obs_0"].numpy()).all()


def test_once_memory_is_full_the_oldest_rows_go_and_the_rest_stay_true(monkeypatch):
    monkeypatch.setattr(replay_buffer, "_BYTES_BETWEEN_CHECKS", 2000)
    with pytest.warns(UserWarning, match="has filled the memory") as caught:
        replay = filled(200, capacity=10_000, is_memory_full=lambda: True)
    assert len(caught) == 1 and 2000 < replay.compressed_bytes < 2600
    rows = drawn(replay, 64)
    older, newer = first_sensor(replay, rows)[:, 0, 0, ::3].T
    assert len(rows) == 64 and older.min() > 180 and (newer == older + 1).all()


def test_a_replay_that_is_too_large_is_told_to_compress_and_then_fits(monkeypatch):
    def reserve(**more):
        hyper = {"buffer_size": 10**6} | more
        settings = BehaviorSettings.model_validate(
            {"trainer_type": "dqn", "hyperparameters": hyper}
        )
        MemoryBudget().reserve(spec, settings, torch.device("cpu"))

    spec = BehaviorSpec("Agent", (Sensor("camera", (84, 84, 3), "uint8"),), 0, (5,))
    monkeypatch.setattr(memory_budget, "usable_memory_bytes", lambda: 16 * 2**30)
    with pytest.raises(HeadlightError, match=r"takes 19\.8 GiB.*set compress_replay: true"):
        reserve()
    reserve(compress_replay=True)
