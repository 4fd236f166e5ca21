import numpy as np
import pytest
import torch

from headlight_trainer.algorithms.batches import Batch
from headlight_trainer.compute.gradient_step import finished
from headlight_trainer.compute.padding import NoPadding, Padding
from headlight_trainer.compute.transfer import on_device
from headlight_trainer.config.behavior import BehaviorSettings
from headlight_trainer.envs.spec import BehaviorSpec, Sensor
from headlight_trainer.envs.steps import AgentGroups
from headlight_trainer.training.behavior_trainer import BehaviorTrainer
from tests.support import VECTOR_SPEC, make_steps, random_obs

VECTORS = (Sensor("a", (3,)), Sensor("b", (2,)))
CAMERA = Sensor("camera", (20, 24, 3), "uint8")
MEMORY = {"sequence_length": 4, "memory_size": 8}


class Roomy(Padding):
    """Pads every axis, each by its own amount."""

    def size(self, axis, count, most=None):
        return most if axis.endswith("time") else count + len(axis)


def behavior_of(spec, network=None, hyper=None, device="cpu", **settings):
    torch.manual_seed(0)
    settings |= {
        "network_settings": {"hidden_units": 16} | (network or {}),
        "hyperparameters": {"batch_size": 32, "buffer_size": 100} | (hyper or {}),
    }
    return BehaviorTrainer(spec, BehaviorSettings.model_validate(settings), torch.device(device), 0)


def collect(behavior, messages=30, seed=0):
    """Agents that decide at different times, with masks and episodes of differing lengths."""
    spec, random = behavior.spec, np.random.default_rng(seed)
    for _ in range(messages):
        agents = random.permutation(6)[:5]
        steps = make_steps(
            spec,
            agents,
            obs=random_obs(spec.sensors, 5, random),
            reward=random.normal(size=5),
            ended=int(random.random() < 0.5),
            action_mask=random.random((5, sum(spec.branches))) < 0.8,
        )
        steps.groups = AgentGroups(1 + agents % 2, np.zeros(5, "f4"), np.zeros(steps.ended))
        steps.terminated[: steps.ended] = random.random() < 0.5
        behavior.decide([steps])


def targets_of(algorithm):
    return finished(algorithm._targets(algorithm.buffer, {}))


def first_batch(algorithm):
    return next(algorithm._minibatches(algorithm.buffer)[0])


def gradient_of(algorithm, sequences, targets=None):
    """The losses and the gradient of a step that leaves the weights where they are."""
    result = finished(algorithm._step_on(algorithm.buffer, sequences, targets, lr=0.0))
    losses = {tag: float(value) for tag, value in result.read().items()}
    return losses, algorithm.optimizer.gradient.clone()


@pytest.mark.parametrize("sensors", [VECTORS, (CAMERA, *VECTORS)], ids=["dense", "camera"])
@pytest.mark.parametrize("memory", [None, MEMORY], ids=["plain", "memory"])
def test_unchanged_weights_give_the_acting_probabilities_even_after_a_clear(sensors, memory):
    behavior = behavior_of(BehaviorSpec("Agent", sensors, 2, (2, 3)), {"memory": memory})
    policy, buffer = behavior.policy, behavior.buffer
    with torch.no_grad():
        policy.head.log_std += 1.5  # so that many samples are beyond the clip
    collect(behavior, 7)
    buffer.clear()
    collect(behavior)
    piece = behavior.algorithm._piece_of(buffer, buffer.sequences(4 if memory else 1))
    batch = Batch(on_device(piece.arrays, policy.device), policy)
    log_prob, _ = policy.head.score(
        batch.features(), batch.action_mask, batch.continuous, batch.discrete
    )
    assert batch.continuous.abs().max() > 3 and piece.steps == buffer.transitions
    torch.testing.assert_close(log_prob, batch.log_prob, rtol=0, atol=1e-5)


@pytest.mark.parametrize(("trainer", "shared"), [("ppo", False), ("ppo", True), ("poca", False)])
def test_the_critics_memory_gives_the_same_values_in_bulk_and_in_sequences(trainer, shared):
    spec, hyper = BehaviorSpec("Agent", VECTORS, 1), {"shared_critic": shared}
    behavior = behavior_of(spec, {"memory": MEMORY}, hyper, trainer_type=trainer)
    algorithm, buffer = behavior.algorithm, behavior.buffer
    with torch.no_grad():
        algorithm.critic.get_parameter("head.weight").normal_()
    for _ in range(2):
        buffer.clear()
        collect(behavior)
        estimates = finished(algorithm._estimate(buffer))
        for part, tag in (("value", "Value"), ("baseline", "Baseline"))[: 1 + (trainer == "poca")]:
            buffer["returns"][:] = getattr(estimates, part)
            losses, _ = gradient_of(algorithm, buffer.sequences(4))
            assert losses[f"Losses/{tag} Loss"] < 1e-10


def test_a_batch_in_pieces_gives_the_gradient_of_the_whole():
    behavior = behavior_of(BehaviorSpec("Agent", (CAMERA,), 1, (2,)), {"memory": MEMORY})
    algorithm, gradient = behavior.algorithm, behavior.algorithm.optimizer.gradient
    collect(behavior)
    sequences, targets = first_batch(algorithm), targets_of(algorithm)
    _, whole = gradient_of(algorithm, sequences, targets)
    algorithm.rows_per_piece = 3 * MEMORY["sequence_length"]
    assert len(list(algorithm._step_on(algorithm.buffer, sequences, targets, lr=0.0))) == 3
    torch.testing.assert_close(gradient, whole, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("trainer", ["ppo", "poca"])
def test_padding_changes_no_gradient(trainer):
    spec, hyper = BehaviorSpec("Agent", VECTORS, 1, (3,)), {"beta": 0.3}
    behavior = behavior_of(spec, {"memory": MEMORY}, hyper, trainer_type=trainer)
    algorithm = behavior.algorithm
    collect(behavior)
    targets_of(algorithm)
    sequences, algorithm._step.padding = first_batch(algorithm), NoPadding()
    losses, gradient = gradient_of(algorithm, sequences)
    algorithm._step.padding = Roomy()
    padded_losses, padded = gradient_of(algorithm, sequences)
    assert padded_losses == pytest.approx(losses, rel=1e-4, abs=1e-6)
    torch.testing.assert_close(padded, gradient, rtol=1e-3, atol=1e-6)


def test_advantages_are_standardized():
    behavior = behavior_of(VECTOR_SPEC)
    collect(behavior)
    advantage = targets_of(behavior.algorithm).advantage[behavior.buffer.transition_rows()]
    assert (advantage.mean(), advantage.std()) == pytest.approx((0, 1), abs=1e-5)


def test_each_signal_has_its_own_discount_and_only_some_stop_at_an_end():
    signals = {"extrinsic": {"gamma": 0.5, "strength": 2}, "rnd": {"gamma": 0.25, "strength": 0}}
    behavior = behavior_of(VECTOR_SPEC, hyper={"lambd": 1}, reward_signals=signals)
    with torch.no_grad():
        behavior.algorithm.critic["head"].weight.zero_()
        behavior.algorithm.critic["head"].bias.fill_(16)
    for ended in (0, 0, 1):
        steps = make_steps(VECTOR_SPEC, [0], reward=1, ended=ended, terminated=[True] * ended)
        behavior.decide([steps])
    assert targets_of(behavior.algorithm).returns[:2].tolist() == [[3, 1], [2, 4]]


def test_interleaved_agents_get_the_targets_that_each_gets_alone():
    def value_targets(periods):
        behavior = behavior_of(VECTOR_SPEC, time_horizon=3)
        for tick in range(13):
            if agents := [agent for agent, period in periods.items() if tick % period == 0]:
                seen = [agent + tick / 20 for agent in agents]
                behavior.decide([make_steps(VECTOR_SPEC, agents, obs=[seen], reward=seen)])
        buffer, targets = behavior.buffer, targets_of(behavior.algorithm)
        return {
            buffer["obs_0"][row, 0]: targets.returns[row, 0] for row in buffer.transition_rows()
        }

    alone = value_targets({0: 1}) | value_targets({1: 3})
    assert value_targets({0: 1, 1: 3}) == pytest.approx(alone, abs=1e-5)


def test_schedules_reach_the_summary():
    behavior = behavior_of(VECTOR_SPEC, hyper={"beta_schedule": "constant"}, max_steps=1000)
    collect(behavior, 40)
    *_, metrics = behavior.algorithm.update(step=500)
    expected = {"Policy/Learning Rate": 1.5e-4, "Policy/Epsilon": 0.15, "Policy/Beta": 5e-3}
    assert {tag: metrics[tag] for tag in expected} == pytest.approx(expected)


@pytest.mark.parametrize("trainer", ["dqn", "sac"])
@pytest.mark.parametrize("ratio", [0.5, 7])
def test_off_policy_algorithms_hold_the_ratio_of_updates_to_steps(trainer, ratio):
    hyper = {"steps_per_update": ratio, "buffer_init_steps": 50, "buffer_size": 80}
    behavior = behavior_of(VECTOR_SPEC, hyper=hyper, trainer_type=trainer)
    for _ in range(1 + 5 + 14):  # first observations, 50 steps of warm-up, and 140 more
        behavior.decide([make_steps(VECTOR_SPEC, range(10))])
        list(behavior.learn())
    assert behavior.algorithm.gradient_steps == 140 / ratio
