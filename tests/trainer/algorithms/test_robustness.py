"""Freak values, users' layers, large batches and tensors, for every algorithm."""

import numpy as np
import pytest
import torch

from headlight_trainer.algorithms.reward_limit import RewardLimit
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.models.encoders import ImageEncoder
from headlight_trainer.storage.rollout_buffer import RolloutBuffer
from headlight_trainer.training.restore import restore
from headlight_xorg.errors import HeadlightError
from tests.support import VECTOR_SPEC, make_steps, random_obs
from tests.trainer.algorithms.test_algorithms import (
    CAMERA,
    MEMORY,
    VECTORS,
    batch_at,
    behavior_of,
    collect,
    gradients_of,
    pad_minibatches,
)

CPU = torch.device("cpu")
TRAINERS = ["ppo", "poca", "sac", "dqn"]
SMALL = {"batch_size": 16, "buffer_size": 100}
AWKWARD = {"encoder": "tests.trainer.algorithms.plugins:AwkwardEncoder"}


def small(trainer):
    return SMALL | ({"steps_per_update": 20} if trainer in ("sac", "dqn") else {})


def spec_for(trainer, sensors=VECTORS, stack=1):
    return BehaviorSpec("Agent", sensors, 0 if trainer == "dqn" else 2, (2, 3), stack)


def weights_of(behavior):
    return torch.cat([p.detach().flatten() for p in behavior.policy.parameters()])


@pytest.mark.parametrize("freak", [1e9, -3e38])
def test_one_freak_reward_leaves_the_scale_and_the_critics_bias_as_they_were(freak):
    def after(spike):
        behavior, random = behavior_of(VECTOR_SPEC, normalize_reward=True), np.random.default_rng(0)
        for turn in range(120):
            rewards = random.random(8) / 8
            if spike and turn == 105:
                rewards[0] = spike
            behavior.decide([make_steps(VECTOR_SPEC, range(8), reward=rewards)])
            list(behavior.learn())
        algorithm = behavior.algorithm
        return algorithm.scale(1.0).item(), algorithm.critic["head"].bias.item()

    with pytest.warns(UserWarning, match="taken for an explosion"):
        assert after(freak) == pytest.approx(after(None), rel=0.02)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize(
    ("rewards", "learned", "in_statistics"),
    [
        ([-2e-4, 1, 100, -5000], None, None),
        ([-0.01, 500, -1e6], None, [-0.01, 0.01, -0.01]),
        ([0.5, 1e9, 0.25, -1e30], [0.5, 0.5, 0.25, -0.5], [0.5, 0.5, 0.25, -0.5]),
        ([2, 1e3, 1e3, 1e3, 1e30, 1e3], [2, 1e3, 1e3, 1e3, 2, 1e3], [2, 2, 2, 2, 2, 1e3]),
        ([1e9] * 5, [0, 0, 0, 1e9, 1e9], [0, 0, 0, 1e9, 1e9]),
        ([1, *[1e30] * 5], [1] * 6, [1] * 6),
    ],
)
def test_a_rare_reward_counts_in_full_and_only_an_explosion_is_cut(
    rewards, learned, in_statistics, convert
):
    state, seen = RewardLimit("Agent", pytest.fail).state_dict(), []
    for reward in rewards:
        limit, steps = (
            RewardLimit("Agent", pytest.fail),
            make_steps(VECTOR_SPEC, [0], reward=reward),
        )
        limit.load_state_dict(state)  # as if the run were resumed at every step
        steps.reward = convert(steps.reward)
        steps, usual = limit.apply(steps)
        state = limit.state_dict()
        seen.append((float(steps.reward[0]), float(usual[0])))
    assert [each[0] for each in seen] == pytest.approx(learned or rewards)
    assert [each[1] for each in seen] == pytest.approx(in_statistics or rewards)


def test_dqn_explores_no_more_when_it_is_resumed_with_more_steps():
    finished, longer = (
        behavior_of(VECTOR_SPEC, trainer_type="dqn", max_steps=n) for n in (99, 9999)
    )
    collect(finished)
    finished.algorithm.advance_to(finished.step)
    restore(longer, finished.checkpoint(), weights_only=False)
    collect(longer, 1)
    assert longer.policy.head.epsilon.item() == pytest.approx(0.05)


@pytest.mark.parametrize("trainer", ["ppo", "sac"])
def test_an_action_that_is_not_a_number_is_never_sent(trainer):
    behavior = behavior_of(spec_for(trainer), trainer_type=trainer)
    next(behavior.policy.backbone.parameters()).detach().fill_(np.nan)
    with pytest.raises(HeadlightError, match="NaN or infinite, and were not sent"):
        collect(behavior, 1)


def test_the_rows_of_agents_that_vanish_are_freed_and_join_no_other_episode():
    buffer = RolloutBuffer(VECTOR_SPEC, 64)
    for _ in range(100):
        steps = make_steps(VECTOR_SPEC, range(10))
        steps.episode_start[:] = True
        buffer.append(steps)
        assert buffer.transitions == 0
        buffer.clear()
    assert buffer.size == 10 and buffer.capacity == 64


@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_users_encoder_may_hold_any_layers(trainer):
    hyper = small(trainer) | ({"target_sync_updates": 1} if trainer == "dqn" else {})
    behavior = behavior_of(spec_for(trainer), AWKWARD, hyper, trainer_type=trainer)
    algorithm, encoder = behavior.algorithm, behavior.policy.backbone.encoders[0].module
    before = {name: tensor.clone() for name, tensor in encoder.state_dict().items()}
    assert before["layers.0.num_batches_tracked"] == 0
    for _ in range(2):
        collect(behavior)
        list(behavior.learn())
    changed = {name for name, now in encoder.state_dict().items() if not now.equal(before[name])}
    assert changed == {name for name in before if not name.startswith(("frozen", "unused"))}
    if trainer == "dqn":
        torch.testing.assert_close(
            algorithm.target["backbone"].state_dict(), behavior.policy.backbone.state_dict()
        )


@pytest.mark.parametrize("change", ["micro-batches", "padding"])
@pytest.mark.parametrize("trainer", ["sac", "dqn"])
def test_micro_batches_and_padding_change_no_step_from_a_replay(trainer, change):
    def gradient(change):
        hyper = small(trainer) | ({"prioritised": True} if trainer == "dqn" else {})
        spec = BehaviorSpec("Agent", VECTORS, 0, (2, 3))  # so that no loss draws noise
        behavior = behavior_of(spec, {"memory": MEMORY}, hyper, trainer_type=trainer)
        if change == "padding":
            pad_minibatches(behavior)
        elif change:
            behavior.algorithm.max_rows = 4
        for _ in range(2):
            collect(behavior)
            list(behavior.learn())
        assert behavior.algorithm.gradient_steps > 3
        return gradients_of(behavior)

    torch.testing.assert_close(gradient(change), gradient(None), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("trainer", ["ppo", "poca", "sac"])
def test_a_minibatch_that_does_not_fit_is_split_and_the_run_says_so(trainer, monkeypatch):
    monkeypatch.setattr("headlight_trainer.learning.footprint.usable_memory_bytes", lambda: 1)
    signals = {"extrinsic": {}, "rnd": {"network_settings": {"hidden_units": 8}}}
    hyper, spec = small(trainer) | {"batch_size": 48}, spec_for(trainer, (CAMERA,))
    with pytest.warns(UserWarning, match="see 4 at a time"):
        behavior = behavior_of(spec, hyper=hyper, trainer_type=trainer, reward_signals=signals)
    sizes = []

    def note(layer, inputs):
        if isinstance(layer, ImageEncoder):
            sizes.append(len(inputs[0]))

    for _ in range(2 if trainer == "sac" else 1):
        collect(behavior, 25 if trainer != "sac" else 14)
        with torch.nn.modules.module.register_module_forward_pre_hook(note):
            list(behavior.learn())
    assert 0 < max(sizes) <= (3 * 4 if trainer == "poca" else 4)  # with up to two mates each


def test_sacs_entropy_counts_as_in_ml_agents_with_several_branches():
    """There, a state's value holds the mean over branches of coefficient times entropy."""
    spec = BehaviorSpec("Agent", VECTORS, 0, (2, 4, 8))
    algorithm = behavior_of(spec, hyper={"init_entcoef": 0.3}, trainer_type="sac").algorithm
    choice = algorithm.policy.head(torch.zeros(1, 16), torch.ones(1, 14, dtype=torch.bool))
    value = algorithm._soft_value(torch.zeros(1, 1, 14), choice)
    assert value.item() == pytest.approx(0.3 * np.log([2, 4, 8]).mean())


def test_a_loaded_sac_actor_waits_for_its_new_critics():
    behavior = behavior_of(VECTOR_SPEC, hyper=small("sac") | {"tau": 1}, trainer_type="sac")
    behavior.algorithm.warm_up_critic()
    while behavior.algorithm.gradient_steps < 7:
        behavior.decide([make_steps(VECTOR_SPEC, range(10))])
        list(behavior.learn())
    assert behavior.parts()["actor_optimizer"].steps_taken == 2


def test_a_trained_policy_refills_an_empty_replay_before_it_updates():
    behavior = behavior_of(VECTOR_SPEC, hyper={"buffer_size": 9999}, trainer_type="dqn")
    behavior.step = 3000
    while not behavior.algorithm.is_due():
        behavior.decide([make_steps(VECTOR_SPEC, range(10))])
    assert 300 < behavior.buffer.transitions < 330


@pytest.mark.parametrize("stack", [1, 3])
@pytest.mark.parametrize("trainer", TRAINERS)
def test_tensors_train_as_arrays_do(trainer, stack):
    def trained(convert):
        spec = spec_for(trainer, (CAMERA, *VECTORS) if stack > 1 else VECTORS, stack)
        behavior = behavior_of(spec, {"normalize": True}, small(trainer), trainer_type=trainer)
        behavior.schedule.overlaps, random = stack > 1, np.random.default_rng(0)
        for turn in range(30):
            steps = make_steps(spec, range(10), reward=random.random(10), ended=turn % 2)
            steps.obs = tuple(map(convert, random_obs(spec.sensors, 10, random)))
            behavior.decide([steps])
            list(behavior.learn())
        assert behavior.algorithm.gradient_steps
        return weights_of(behavior)

    torch.testing.assert_close(trained(torch.from_numpy), trained(np.asarray))


def test_a_learned_reward_is_summed_over_the_same_steps_as_the_environments():
    signals = {"extrinsic": {"gamma": 0.5}, "rnd": {"gamma": 0.25}}
    behavior = behavior_of(VECTOR_SPEC, trainer_type="sac", reward_signals=signals)
    algorithm = behavior.algorithm
    algorithm.n_step = 3
    for at in range(5):
        behavior.decide([make_steps(VECTOR_SPEC, [0], obs=[at], reward=at)])
    paid = algorithm.signals["rnd"].rewards(batch_at(behavior, torch.arange(4))).tolist()
    extrinsic, learned = batch_at(behavior, torch.tensor([0, 2])).reward.tolist()
    assert extrinsic == [1 + 2 / 2 + 3 / 4, 3 + 4 / 2]
    assert learned == pytest.approx([paid[0] + paid[1] / 4 + paid[2] / 16, paid[2] + paid[3] / 4])


@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_layer_that_takes_new_storage_when_it_is_moved_is_trained(trainer):
    network = {"encoder": "tests.trainer.algorithms.plugins:RepackingEncoder"}
    behavior = behavior_of(spec_for(trainer), network, small(trainer), trainer_type=trainer)
    weights = [p for each in behavior.algorithm.networks() for p in each.parameters()]
    before = [weight.clone() for weight in weights]
    for _ in range(2):
        collect(behavior)
        list(behavior.learn())
    assert not any(p.equal(old) for p, old in zip(weights, before, strict=True) if p.requires_grad)


def test_a_weight_that_had_a_gradient_and_did_not_move_is_an_error():
    behavior = behavior_of(VECTOR_SPEC)
    bias = behavior.policy.backbone.layers[0].bias.detach()
    optimizer = behavior.parts()["optimizer"]
    optimizer.step = lambda step=optimizer.step: (step(), bias.zero_())
    collect(behavior)
    with pytest.raises(HeadlightError, match=r"did not move: policy\.backbone"):
        list(behavior.learn())
