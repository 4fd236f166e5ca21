"""Freak values, users' layers, large batches and tensors, for every algorithm."""

import numpy as np
import pytest
import torch

from headlight_trainer.algorithms.reward_limit import RewardLimit
from headlight_trainer.compute.padding import NoPadding
from headlight_trainer.compute.transfer import on_device
from headlight_trainer.envs.spec import BehaviorSpec, Sensor
from headlight_trainer.models.encoders import ImageEncoder
from headlight_trainer.storage.replay_buffer import ReplayBuffer
from headlight_trainer.storage.rollout_buffer import RolloutBuffer
from headlight_xorg.errors import HeadlightError
from tests.support import VECTOR_SPEC, make_steps, random_obs
from tests.trainer.algorithms.test_algorithms import (
    CAMERA,
    MEMORY,
    VECTORS,
    Roomy,
    behavior_of,
    collect,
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


@pytest.mark.parametrize("freak", [1e6, -3e38])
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
        return algorithm.scale(np.ones(1))[0], algorithm.critic["head"].bias.item()

    with pytest.warns(UserWarning, match="far beyond any before"):
        assert after(freak) == pytest.approx(after(None), rel=0.02)


@pytest.mark.parametrize(
    ("rewards", "learned"),
    [
        ([-2e-4, 1, 100, -5000], [-2e-4, 1, 100, -5000]),
        ([0.5, 1e6, 0.25, -1e6], [0.5, 0.5, 0.25, -0.5]),
        ([1e4] * 5, [1, 1, 1, 1e4, 1e4]),
        ([2, 1e3, 1e3, 1e3, 1e30, 1e3], [2, 2, 2, 2, 1e3, 1e3]),
    ],
)
def test_only_rewards_that_are_large_and_rare_are_cut(rewards, learned):
    limit, seen = RewardLimit("Agent", pytest.fail), []
    for reward in rewards:
        limit.apply(steps := make_steps(VECTOR_SPEC, [0], reward=reward))
        seen.append(steps.reward[0])
    assert seen == pytest.approx(learned)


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


@pytest.mark.parametrize("memory", [None, MEMORY])
def test_dqn_in_pieces_takes_the_steps_of_the_whole_and_can_stop_between_them(memory):
    def learned(rows_per_piece):
        hyper = small("dqn") | {"prioritised": True, "steps_per_update": 100}
        behavior = behavior_of(spec_for("dqn"), {"memory": memory}, hyper, trainer_type="dqn")
        behavior.algorithm.rows_per_piece = rows_per_piece
        for _ in range(2):
            collect(behavior)
            pauses = len(list(behavior.learn()))
        return behavior.algorithm.optimizer.gradient, pauses

    (whole, few), (pieced, many) = learned(16), learned(4)
    torch.testing.assert_close(pieced, whole, rtol=1e-3, atol=1e-6)
    assert (few, many) == (1, 5)


@pytest.mark.parametrize("trainer", ["ppo", "poca", "sac"])
def test_no_network_sees_more_images_at_once_than_a_piece_holds(trainer, monkeypatch):
    monkeypatch.setattr("headlight_trainer.algorithms.footprint._CPU_PIECE_BYTES", 1)
    monkeypatch.setattr("headlight_trainer.algorithms.footprint._MOST_CPU_IMAGES", 6)
    signals = {"extrinsic": {}, "rnd": {"network_settings": {"hidden_units": 8}}}
    hyper = small(trainer) | {"batch_size": 48}
    behavior = behavior_of(
        spec_for(trainer, (CAMERA,)), hyper=hyper, trainer_type=trainer, reward_signals=signals
    )
    sizes = []

    def note(layer, inputs):
        if isinstance(layer, ImageEncoder):
            sizes.append(len(inputs[0]))

    for _ in range(2 if trainer == "sac" else 1):
        collect(behavior, 25 if trainer != "sac" else 14)
        with torch.nn.modules.module.register_module_forward_pre_hook(note):
            list(behavior.learn())
    assert 0 < max(sizes) <= (3 * 6 if trainer == "poca" else 6)  # with up to two mates each


def test_pieces_shrink_as_images_grow():
    def footprint(side):
        spec = BehaviorSpec("Agent", (Sensor("camera", (side, side, 3), "uint8"),), 1)
        return behavior_of(spec, hyper={"batch_size": 1024}).algorithm.footprint

    usual, large = footprint(84), footprint(336)
    assert usual.rows_per_piece == 256 and 16 <= large.rows_per_piece <= 32
    assert large.activations <= 64 * 2**20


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
    assert behavior.algorithm.actor_optimizer.steps_taken() == 2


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
        behavior.algorithm.overlaps, random = stack > 1, np.random.default_rng(0)
        for turn in range(30):
            steps = make_steps(spec, range(10), reward=random.random(10), ended=turn % 2)
            steps.obs = tuple(map(convert, random_obs(spec.sensors, 10, random)))
            behavior.decide([steps])
            list(behavior.learn())
        assert behavior.algorithm.gradient_steps
        return weights_of(behavior)

    torch.testing.assert_close(trained(torch.from_numpy), trained(np.asarray))


def test_observations_on_a_device_are_stored_stacked_and_sampled_without_leaving_it():
    """Meta tensors hold no values, so any copy to the host raises."""
    spec = spec_for("sac", (CAMERA, *VECTORS), stack=2)
    meta, buffers = torch.device("meta"), [ReplayBuffer(spec, 64), RolloutBuffer(spec, 8)]
    for buffer in buffers:
        buffer.use_device(meta)
        for _ in range(30):
            steps = make_steps(spec, range(5))
            steps.obs = tuple(torch.from_numpy(values).to(meta) for values in steps.obs)
            buffer.append(steps)
    for buffer in (*buffers, buffers[1].seal()):
        camera, *_ = on_device(buffer.select_named_obs(np.arange(9)), meta).values()
        assert camera.is_meta and camera.shape == (9, 20, 24, 6)


@pytest.mark.parametrize("trainer", ["sac", "dqn"])
def test_padding_changes_no_step_from_a_replay(trainer):
    def gradient(padding):
        hyper = small(trainer) | ({"prioritised": True} if trainer == "dqn" else {})
        spec = BehaviorSpec("Agent", VECTORS, 0, (2, 3))  # so that no loss draws noise
        behavior = behavior_of(spec, {"memory": MEMORY}, hyper, trainer_type=trainer)
        behavior.algorithm._step.padding = padding
        for _ in range(2):
            collect(behavior)
            list(behavior.learn())
        optimizers = [x for name, x in behavior.parts().items() if name.endswith("optimizer")]
        assert behavior.algorithm.gradient_steps > 3
        return torch.cat([optimizer.gradient for optimizer in optimizers])

    torch.testing.assert_close(gradient(Roomy()), gradient(NoPadding()), rtol=1e-3, atol=1e-5)


def test_a_learned_reward_is_summed_over_the_same_steps_as_the_environments():
    signals = {"extrinsic": {"gamma": 0.5}, "rnd": {"gamma": 0.25}}
    behavior = behavior_of(VECTOR_SPEC, trainer_type="sac", reward_signals=signals)
    algorithm, buffer = behavior.algorithm, behavior.buffer
    algorithm.n_step = 3
    for at in range(5):
        behavior.decide([make_steps(VECTOR_SPEC, [0], obs=[at], reward=at)])
    tensors = on_device(algorithm._piece_of(np.array([0, 2]), NoPadding()).arrays, CPU)
    paid = algorithm.signals["rnd"].rewards_of(buffer, np.arange(4)).tolist()
    extrinsic, learned = algorithm._rewards(tensors)["reward"].tolist()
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


def test_a_weight_that_had_a_gradient_and_did_not_move_is_an_error(monkeypatch):
    behavior = behavior_of(VECTOR_SPEC)
    monkeypatch.setattr(behavior.algorithm.optimizer, "step", lambda *_: None)
    collect(behavior)
    with pytest.raises(HeadlightError, match=r"did not move: policy\.backbone"):
        list(behavior.learn())
