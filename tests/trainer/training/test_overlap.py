"""Learning that overlaps collection, and lockstep runs that repeat."""

from unittest.mock import MagicMock

import pytest
import torch

from headlight_trainer.training.overlap import Overlap
from tests.support import VECTOR_SPEC, make_steps
from tests.trainer.algorithms.test_algorithms import behavior_of

pytestmark = pytest.mark.timed


def lags(runs):
    return [event.value for event in runs.events().Scalars("Policy/Lag")]


def test_an_overlapped_update_ends_before_the_next_buffer_is_full_and_loses_no_step():
    behavior = behavior_of(VECTOR_SPEC, hyper={"batch_size": 10, "num_epoch": 4})
    schedule, paused = behavior.schedule, 0
    schedule.overlaps = True
    for _ in range(1 + 11 * 5 + 10):
        behavior.decide([make_steps(VECTOR_SPEC, range(10))])
        list(behavior.learn(lambda: True))
        paused += behavior._update is not None
        assert behavior.buffer.transitions <= 100
    assert schedule.optimizers()["optimizer"].steps_taken == 5 * 44 and paused > 40
    assert 0 < behavior.lag < 44


def test_an_overlapped_replay_algorithm_stays_within_its_debt():
    hyper = {"steps_per_update": 32, "buffer_size": 4000}
    behavior = behavior_of(VECTOR_SPEC, hyper=hyper, trainer_type="dqn")
    behavior.schedule.overlaps = True
    for _ in range(20):
        behavior.decide([make_steps(VECTOR_SPEC, range(128))])
        list(behavior.learn(lambda: True))
    assert 8 < behavior.lag < 512 / 32


@pytest.mark.parametrize(
    ("device", "ratio", "overlaps"), [("cuda", 1, True), ("cpu", "auto", True), ("cpu", 1, False)]
)
def test_one_player_overlaps_only_with_a_gpu_or_an_automatic_ratio(device, ratio, overlaps):
    behavior = behavior_of(VECTOR_SPEC, hyper={"steps_per_update": ratio}, trainer_type="dqn")
    behavior.policy.device = torch.device(device)
    controller = MagicMock(trainers={"Agent": behavior}, __iter__=lambda _: iter([behavior]))
    Overlap(controller, workers=1, allowed=True, say=print).review({"waiting": 9, "updating": 9})
    assert behavior.schedule.overlaps == overlaps


@pytest.mark.parametrize("threaded", [True, False, None])
def test_waiting_players_overlap_unless_threaded_is_false(runs, threaded):
    config = runs.config(threaded=threaded, max_steps=9000, hyperparameters={"num_epoch": 10})
    build = runs.build("masks", "--wait-s", 0.01)
    result = runs.train(config, "--env", build, "--num-envs", 2)
    assert ("overlap with collection" in result.out) == (threaded is not False)
    assert (max(lags(runs)) > 0) == (threaded is not False) and max(lags(runs)) < 40
    assert runs.final_return() > 0.85


@pytest.mark.parametrize("env", ["crowd", "CartPole-v1"])
def test_a_seeded_lockstep_run_repeats_exactly(runs, env):
    def weights(seed):
        flags = ["--placement", "workers"] if env != "crowd" else []
        build = runs.build(env) if env == "crowd" else env
        config = runs.config(max_steps=1000, threaded=True)
        runs.train(
            config, "--env", build, "--num-envs", 3, "--lockstep", "--force", "--seed", seed, *flags
        )
        parts = runs.checkpoint("Slow" if env == "crowd" else env).parts["policy"]
        return torch.cat([tensor.flatten() for tensor in parts.values()])

    first = weights(1)
    assert first.equal(weights(1)) and not first.equal(weights(2))
