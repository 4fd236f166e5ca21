import numpy as np
import pytest
import torch

from headlight_trainer.config.behavior import BehaviorSettings
from headlight_trainer.envs.spec import BehaviorSpec, Sensor
from headlight_trainer.envs.steps import AgentGroups
from headlight_trainer.models.batch import Batch
from headlight_trainer.training.behavior_trainer import BehaviorTrainer
from tests.support import VECTOR_SPEC, make_steps, random_obs, transition_rows

VECTORS = (Sensor("a", (3,)), Sensor("b", (2,)))
CAMERA = Sensor("camera", (20, 24, 3), "uint8")
MEMORY = {"sequence_length": 4, "memory_size": 8}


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


def sequence_starts(behavior):
    return behavior.buffer.opens_sequence().nonzero()[:, 0]


def batch_at(behavior, first_rows):
    return Batch(behavior.algorithm.gather(behavior.buffer, first_rows, False), behavior.policy)


def gradients_of(behavior):
    optimizers = behavior.schedule.optimizers().values()
    return torch.cat([each.flatten() for optimizer in optimizers for each in optimizer.gradients])


def gradient_of(behavior, first_rows):
    """The losses and the gradient of a step that leaves the weights where they are."""
    result = behavior.schedule.learner.step(behavior.buffer, first_rows, 0.0, applies=False)
    return {tag: float(value) for tag, value in result.read().items()}, gradients_of(behavior)


def pad_minibatches(behavior):
    learner, gather = behavior.schedule.learner, behavior.algorithm.gather
    learner._gather = lambda buffer, rows, _: gather(buffer, rows, True)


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
    batch = batch_at(behavior, sequence_starts(behavior))
    log_prob, _ = policy.head.score(
        batch.features(), batch.action_mask, batch.continuous, batch.discrete
    )
    assert batch.continuous.abs().max() > 3 and len(batch.rows) == buffer.transitions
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
        estimates = torch.no_grad()(algorithm.estimate_values)()
        for part, tag in (("value", "Value"), ("baseline", "Baseline"))[: 1 + (trainer == "poca")]:
            buffer["returns"][:] = getattr(estimates, part)
            losses, _ = gradient_of(behavior, sequence_starts(behavior))
            assert losses[f"Losses/{tag} Loss"] < 1e-10


@pytest.mark.parametrize("change", ["micro-batches", "padding", "both"])
@pytest.mark.parametrize("trainer", ["ppo", "poca"])
def test_micro_batches_and_padding_change_no_gradient(trainer, change):
    spec, hyper = BehaviorSpec("Agent", (CAMERA, *VECTORS), 1, (3,)), {"beta": 0.3}
    behavior = behavior_of(spec, {"memory": MEMORY}, hyper, trainer_type=trainer)
    collect(behavior)
    behavior.algorithm.compute_returns()
    first_rows = sequence_starts(behavior)[5:16]
    losses, gradient = gradient_of(behavior, first_rows)
    if change != "padding":
        behavior.algorithm.max_rows = 3 * MEMORY["sequence_length"]
    if change != "micro-batches":
        pad_minibatches(behavior)
    other_losses, other = gradient_of(behavior, first_rows)
    assert other_losses["Losses/Value Loss"] == pytest.approx(losses["Losses/Value Loss"], rel=1e-4)
    torch.testing.assert_close(other, gradient, rtol=1e-3, atol=1e-6)


def test_advantages_are_standardized():
    behavior = behavior_of(VECTOR_SPEC)
    collect(behavior)
    behavior.algorithm.compute_returns()
    advantage = behavior.buffer["advantage"][transition_rows(behavior.buffer)].numpy()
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
    behavior.algorithm.compute_returns()
    assert behavior.buffer["returns"][:2].tolist() == [[3, 1], [2, 4]]


def test_interleaved_agents_get_the_targets_that_each_gets_alone():
    def value_targets(periods):
        behavior = behavior_of(VECTOR_SPEC, time_horizon=3)
        for tick in range(13):
            if agents := [agent for agent, period in periods.items() if tick % period == 0]:
                seen = [agent + tick / 20 for agent in agents]
                behavior.decide([make_steps(VECTOR_SPEC, agents, obs=[seen], reward=seen)])
        behavior.algorithm.compute_returns()
        taken = behavior.buffer.take(transition_rows(behavior.buffer), "obs_0", "returns")
        return dict(zip(*(each[:, 0].tolist() for each in taken.values()), strict=True))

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
