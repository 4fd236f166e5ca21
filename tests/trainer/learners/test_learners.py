import numpy as np
import pytest
import torch

from tests.support import VECTOR_SPEC, make_steps, random_obs
from trainer.behaviour import Behaviour
from trainer.config.behaviour import BehaviourSettings
from trainer.envs.spec import BehaviourSpec, Sensor

VECTORS = (Sensor("a", (3,)), Sensor("b", (2,)))
CAMERA = Sensor("camera", (20, 24, 3), "uint8")
MEMORY = {"sequence_length": 4, "memory_size": 8}


def behaviour_of(spec, network=None, hyper=None, device="cpu", **settings):
    torch.manual_seed(0)
    settings |= {
        "network_settings": {"hidden_units": 16} | (network or {}),
        "hyperparameters": {"batch_size": 32, "buffer_size": 100} | (hyper or {}),
    }
    return Behaviour(spec, BehaviourSettings.model_validate(settings), torch.device(device), 0)


def collect(behaviour, messages=30):
    """Agents that decide at different times, with masks and episodes of differing lengths."""
    spec, random = behaviour.spec, np.random.default_rng(0)
    for _ in range(messages):
        agents = random.permutation(6)[:5]
        steps = make_steps(
            spec,
            agents,
            obs=random_obs(spec.sensors, 5, random),
            reward=random.normal(size=5),
            ended=int(random.random() < 0.5),
            allowed=random.random((5, sum(spec.branches))) < 0.8,
        )
        steps.terminated[: steps.ended] = random.random() < 0.5
        behaviour.decide([steps])


def targets_of(learner):
    values = np.empty(learner.store.size, np.float32)
    list(learner._estimate_values(values))
    return values, learner._targets(values)


@pytest.mark.parametrize("sensors", [VECTORS, (CAMERA, *VECTORS)], ids=["dense", "camera"])
@pytest.mark.parametrize("memory", [None, MEMORY], ids=["plain", "memory"])
def test_unchanged_weights_give_the_acting_probabilities_even_after_a_clear(sensors, memory):
    behaviour = behaviour_of(BehaviourSpec("Agent", sensors, 2, (2, 3)), {"memory": memory})
    policy, store = behaviour.policy, behaviour.store
    with torch.no_grad():
        policy.head.log_std += 1.5  # so that many samples are beyond the clip
    collect(behaviour, 7)
    store.clear()
    collect(behaviour)
    rows, mask = store.windows(4)
    inputs, state = (
        policy.prepare(store.obs(rows[mask])),
        policy.tensor(store["memory"][rows[:, 0]]),
    )
    taken = [
        policy.tensor(store[name][rows[mask]]) for name in ("allowed", "continuous", "discrete")
    ]
    log_prob, _ = policy.head.score(policy.body.unroll(inputs, state, policy.tensor(mask)), *taken)
    assert np.abs(store["continuous"]).max() > 3
    assert log_prob.detach().numpy() == pytest.approx(store["log_prob"][rows[mask]], abs=1e-5)


@pytest.mark.parametrize("shared_critic", [False, True])
@pytest.mark.parametrize(("continuous", "branches"), [(2, ()), (0, (3,)), (2, (2, 4, 3))])
def test_the_hand_derived_gradient_is_autograds(continuous, branches, shared_critic):
    spec = BehaviourSpec("Agent", VECTORS, continuous, branches)
    behaviour = behaviour_of(spec, {"normalize": True}, {"shared_critic": shared_critic})
    learner, optimiser = behaviour.learner, behaviour.learner._optimiser
    collect(behaviour, 80)
    optimiser.weights += 0.1 * torch.randn_like(optimiser.weights)  # so that some ratios clip
    batch, (_, targets) = next(learner._minibatches()), targets_of(learner)
    assert learner._dense_gradient
    losses, gradient = learner._differentiate(batch, targets, 0.2, 0.3), optimiser.gradient.clone()
    learner._dense_gradient = None
    reference = learner._differentiate(batch, targets, 0.2, 0.3)
    assert losses == pytest.approx([float(loss) for loss in reference], rel=1e-4)
    torch.testing.assert_close(gradient, optimiser.gradient, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("shared_critic", [False, True])
def test_the_critics_memory_gives_the_same_values_in_bulk_and_in_windows(shared_critic):
    spec = BehaviourSpec("Agent", VECTORS, 1)
    behaviour = behaviour_of(spec, {"memory": MEMORY}, {"shared_critic": shared_critic})
    learner = behaviour.learner
    for _ in range(2):
        behaviour.store.clear()
        collect(behaviour)
        values, targets = targets_of(learner)
        _, value_loss, _ = learner._losses(
            behaviour.store.windows(4), targets._replace(value=values), 0.2
        )
        assert value_loss < 1e-10


def test_a_batch_in_pieces_gives_the_gradient_of_the_whole():
    behaviour = behaviour_of(BehaviourSpec("Agent", (CAMERA,), 1, (2,)), {"memory": MEMORY})
    learner, gradient = behaviour.learner, behaviour.learner._optimiser.gradient
    collect(behaviour)
    batch, (_, targets) = next(learner._minibatches()), targets_of(learner)
    learner._differentiate(batch, targets, 0.2, 0.3)
    whole, learner._windows_per_piece = gradient.clone(), 3
    assert len(list(learner._in_pieces(batch, targets, 0.2, 0.3))) == 3
    torch.testing.assert_close(gradient, whole, rtol=1e-3, atol=1e-6)


def test_interleaved_agents_get_the_targets_that_each_gets_alone():
    def value_targets(periods):
        behaviour = behaviour_of(VECTOR_SPEC, time_horizon=3)
        for tick in range(13):
            if agents := [agent for agent, period in periods.items() if tick % period == 0]:
                seen = [agent + tick / 20 for agent in agents]
                behaviour.decide([make_steps(VECTOR_SPEC, agents, obs=[seen], reward=seen)])
        store, (_, targets) = behaviour.store, targets_of(behaviour.learner)
        return {store["obs_0"][row, 0]: targets.value[row] for row in store.transition_rows()}

    alone = value_targets({0: 1}) | value_targets({1: 3})
    assert value_targets({0: 1, 1: 3}) == pytest.approx(alone, abs=1e-5)


def test_schedules_reach_the_summary():
    behaviour = behaviour_of(VECTOR_SPEC, hyper={"beta_schedule": "constant"}, max_steps=1000)
    collect(behaviour, 40)
    *_, figures = behaviour.learner.update(step=500)
    expected = {"Policy/Learning Rate": 1.5e-4, "Policy/Epsilon": 0.15, "Policy/Beta": 5e-3}
    assert {tag: figures[tag] for tag in expected} == pytest.approx(expected)


@pytest.mark.parametrize("trainer", ["dqn", "sac"])
@pytest.mark.parametrize("ratio", [0.5, 7])
def test_off_policy_learners_hold_the_ratio_of_updates_to_steps(trainer, ratio):
    hyper = {"steps_per_update": ratio, "buffer_init_steps": 50, "buffer_size": 80}
    behaviour = behaviour_of(VECTOR_SPEC, hyper=hyper, trainer_type=trainer)
    for _ in range(1 + 5 + 14):  # first observations, 50 steps of warm-up, and 140 more
        behaviour.decide([make_steps(VECTOR_SPEC, range(10))])
        list(behaviour.learn())
    assert behaviour.learner.updates == 140 / ratio


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
@pytest.mark.parametrize(("trainer", "memory"), [("ppo", MEMORY), ("sac", None), ("dqn", None)])
def test_every_learner_updates_on_cuda(trainer, memory):
    spec = BehaviourSpec("Agent", (CAMERA, *VECTORS), 2 * (trainer != "dqn"), (2, 3))
    network = {"memory": memory, "normalize": True}
    behaviour = behaviour_of(spec, network, device="cuda", trainer_type=trainer)
    before = behaviour.policy.body.layers[0].weight.clone()
    for _ in range(3):
        collect(behaviour, 40)
        list(behaviour.learn())
    assert not behaviour.policy.body.layers[0].weight.equal(before)
    assert behaviour.checkpoint().to_bytes()
