"""PPO's loss and diagnostics, on numbers worked by hand."""

import math

import numpy as np
import pytest
import torch

from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.models.batch import Batch
from tests.support import VECTOR_SPEC, make_steps
from tests.trainer.algorithms.test_algorithms import VECTORS, behavior_of, collect, gradients_of

TWO_ACTIONS = BehaviorSpec("Agent", VECTOR_SPEC.sensors, 2)


def loss_at(ratio, advantage, **hyper):
    """One step, with both actions `ratio` times as likely as they were and a value 2 off."""
    algorithm = behavior_of(TWO_ACTIONS, hyper={"beta": 0} | hyper).algorithm
    tensors = {
        "obs_0": torch.zeros(1, 1),  # the new networks then give zeros
        "action_mask": torch.zeros(1, 0, dtype=torch.bool),
        "continuous": torch.zeros(1, 2),
        "discrete": torch.zeros(1, 0, dtype=torch.int64),
        "log_prob": torch.full((1, 2), -0.5 * math.log(2 * math.pi) - math.log(ratio)),
        "advantage": torch.tensor([float(advantage)]),
        "returns": torch.full((1, 1), 2.0),
    }
    loss, metrics = algorithm.loss(Batch(tensors, algorithm.policy))
    return loss.item(), {tag: value.item() for tag, value in metrics.items()}


@pytest.mark.parametrize(
    ("ratio", "advantage", "joint", "objective", "clipped"),
    [
        (1.15, 1, False, 1.15, 0),
        (1.15, 1, True, 1.2, 1),
        (1.05, 1, True, 1.1025, 0),
        (1.5, 1, False, 1.2, 1),
        (1.5, -1, False, -1.5, 1),
        (0.5, -1, False, -0.8, 1),
    ],
)
def test_each_dimension_is_clipped_unless_they_are_joined(
    ratio, advantage, joint, objective, clipped
):
    loss, metrics = loss_at(ratio, advantage, joint_ratio=joint, value_weight=0.25)
    assert loss == pytest.approx(0.25 * 4 - objective, abs=1e-5)
    assert metrics["Policy/Clip Fraction"] == clipped


def test_the_approximate_kl_is_of_the_whole_action():
    assert loss_at(math.e, 1)[1]["Policy/Approx KL"] == pytest.approx(2 * (math.e - 2), rel=1e-5)


def update_of(trainer="ppo", **hyper):
    spec = BehaviorSpec("Agent", VECTORS, 2, (3,))
    behavior = behavior_of(spec, hyper=hyper, trainer_type=trainer)
    collect(behavior)
    *_, metrics = behavior.algorithm.update(0)
    return behavior, metrics


@pytest.mark.parametrize("trainer", ["ppo", "poca"])
def test_target_kl_ends_an_update_early(trainer):
    fast = {"learning_rate": 0.03, "num_epoch": 8}
    whole, free = update_of(trainer, **fast)
    cut, held = update_of(trainer, **fast, target_kl=0.01)
    assert (
        0 < cut.algorithm.gradient_steps < whole.algorithm.gradient_steps / 2
        and not cut.buffer.transitions
    )
    assert 0 < held["Policy/Approx KL"] < free["Policy/Approx KL"]


def test_the_gradient_is_clipped_and_its_norm_is_reported_from_before():
    behavior, metrics = update_of(max_grad_norm=1e-3)
    assert gradients_of(behavior).norm() == pytest.approx(1e-3, rel=1e-4)
    assert metrics["Policy/Gradient Norm"] > 0.1


def test_init_std_is_the_deviation_of_the_first_actions():
    behavior = behavior_of(TWO_ACTIONS, hyper={"init_std": 0.25})
    behavior.decide([make_steps(TWO_ACTIONS, range(2000))])
    assert behavior.buffer["continuous"].std() == pytest.approx(0.25, rel=0.05)


@pytest.mark.parametrize(("slope", "explained"), [(0, 0), (0.5, 0.75), (1, 1), (-1, -3)])
def test_explained_variance(slope, explained, monkeypatch):
    behavior = behavior_of(VECTOR_SPEC, reward_signals={"extrinsic": {"gamma": 0}})
    seen = np.linspace(-1, 1, 9)
    behavior.decide([make_steps(VECTOR_SPEC, range(9), obs=[seen])])
    behavior.decide([make_steps(VECTOR_SPEC, range(9), reward=seen)])
    values = torch.as_tensor(slope * behavior.buffer["obs_0"])
    monkeypatch.setattr(behavior.algorithm, "value_from", lambda x, _: values[: len(x)])
    *_, metrics = behavior.algorithm.update(0)
    assert metrics["Policy/Explained Variance"] == pytest.approx(explained, abs=1e-5)


def test_steps_of_an_older_policy_are_weighted_and_clipped_around_the_present_one():
    behavior = behavior_of(VECTOR_SPEC)
    for _ in range(2):
        behavior.decide([make_steps(VECTOR_SPEC, range(40))])  # zeros, so both choices are even
    behavior.policy.head.branches.linear.bias.detach().copy_(torch.tensor([0.75, 0.25]).log())
    behavior.buffer["advantage"].fill_(1.0)
    behavior.algorithm.correct_for_lag()
    is_first = behavior.buffer["discrete"][:40, 0] == 0
    torch.testing.assert_close(behavior.buffer["advantage"][:40], torch.where(is_first, 1.5, 0.5))
    probabilities = behavior.buffer["log_prob"][:40, 0].exp()
    torch.testing.assert_close(probabilities, torch.where(is_first, 0.75, 0.25))
