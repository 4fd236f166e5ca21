"""The keys of SAC and DQN that the preset efficient switches on."""

import copy
import warnings

import numpy as np
import pytest
import torch

from headlight_trainer.algorithms.base import Target
from headlight_trainer.algorithms.random_shift import shifted
from headlight_trainer.config.resolve import Request
from headlight_trainer.envs.spec import BehaviorSpec, Sensor
from headlight_trainer.models.batch import Batch
from headlight_trainer.models.heads import QHead
from headlight_trainer.models.normalized_encoder import CenteredLinear
from headlight_trainer.models.onnx.export import export_onnx
from headlight_trainer.models.value_bins import ValueBins
from headlight_trainer.training.behavior_trainer import BehaviorTrainer
from headlight_trainer.training.restore import restore
from tests.support import make_steps
from tests.trainer.algorithms.test_algorithms import MEMORY, VECTORS, batch_at, behavior_of, collect
from tests.trainer.compute.stand_in_gpu import stand_in_gpu
from tests.trainer.models.test_onnx import SETS, assert_acts_alike

CAMERA = Sensor("camera", (24, 30, 3), "uint8")
GRIDS = (Sensor("cells", (9, 6, 5), "uint8"), Sensor("strip", (1, 4, 2), "uint8"))


def batch_of(behavior):
    behavior.buffer.publish()
    return batch_at(behavior, behavior.buffer.sample(16))


@pytest.mark.parametrize("is_planar", [False, True])
def test_a_shift_is_a_crop_of_the_frame_with_its_edges_repeated(is_planar):
    torch.manual_seed(0)
    frame = torch.randint(256, (7, 9, 3), dtype=torch.uint8)
    padded = np.pad(frame, ((2, 2), (2, 2), (0, 0)), "edge")
    crops = {padded[y : y + 7, x : x + 9].tobytes() for y in range(5) for x in range(5)}
    frames = frame.repeat(400, 1, 1, 1)
    if is_planar:  # as a stack of gray frames comes
        frames = frames.permute(0, 3, 1, 2).contiguous().permute(0, 2, 3, 1)
    assert {each.numpy().tobytes() for each in shifted(frames, 2)} == crops


@pytest.mark.parametrize(
    ("sensor", "values", "is_shifted"),
    [
        (Sensor("CameraSensor", (40, 60, 3), "uint8"), range(256), True),
        (Sensor("obs", (40, 40, 4), "uint8"), range(256), True),
        (Sensor("StackingSensor_size2_CameraSensor", (40, 40, 2)), (0, 0.3, 0.8), True),
        (Sensor("GridSensor-OneHot", (40, 40, 3), "uint8"), range(256), False),
        (Sensor("renamed", (40, 40, 3), "uint8"), (0, 255), False),
        (Sensor("labels", (40, 40, 3), "uint8"), range(11), False),
        (Sensor("heights", (40, 40, 1)), (0, 0.3, 0.8), False),
        (Sensor("obs", (20, 20, 3), "uint8"), range(256), False),
    ],
)
def test_cameras_are_shifted_and_grids_never(sensor, values, is_shifted):
    spec, random = BehaviorSpec("Agent", (sensor,), 0, (2,)), np.random.default_rng(0)
    hyper = {"random_shift": 0.05, "batch_size": 4, "steps_per_update": 8}
    behavior = behavior_of(spec, hyper=hyper, trainer_type="dqn")
    for _ in range(6):
        frames = random.choice(values, (4, *sensor.shape)).astype(sensor.dtype)
        behavior.decide([make_steps(spec, range(4), obs=[frames])])
        list(behavior.learn())
    algorithm = behavior.algorithm
    assert algorithm.gradient_steps and algorithm._shift.reaches == ({0: 2} if is_shifted else {})
    frames = {batch_at(behavior, torch.arange(8)).obs_0.numpy().tobytes() for _ in range(2)}
    assert len(frames) == 1 + is_shifted


def test_bins_that_fit_their_targets_have_the_targets_mean():
    bins = ValueBins(51, unit=0.1)
    targets = torch.tensor([[0.0, 0.0], [0.03, 0.03], [-2.0, -2.0], [-1.0, 9.0], [1e6, 1e6]])
    logits = torch.zeros(5, 1, 51, requires_grad=True)
    (gradient,) = torch.autograd.grad(bins.loss(logits, targets).mean(1).sum(), logits)
    best = (1 / 51 - gradient).clamp_min(1e-12).log()  # the gradient is softmax less target
    assert bins(best)[:, 0].tolist() == pytest.approx([0, 0.03, -2, 4, 48.8], rel=1e-3, abs=1e-5)


def test_only_the_critics_train_a_shared_encoder_and_the_actor_can_wait():
    spec = BehaviorSpec("Agent", (CAMERA, *VECTORS), 2)
    hyper = {"shared_encoder": True, "policy_delay": 3, "n_step": 3, "steps_per_update": 20}
    behavior = behavior_of(spec, hyper=hyper, trainer_type="sac")
    algorithm, encoder = behavior.algorithm, behavior.policy.backbone.encoders[0]
    before = encoder[0].weight.clone()
    for seed in range(2):
        collect(behavior, 30, seed)
        list(behavior.learn())
    assert not encoder[0].weight.equal(before)
    assert not any(isinstance(each, torch.nn.Conv2d) for each in algorithm.critic.modules())
    assert not set(algorithm.parts()["actor_optimizer"].parameters) & set(encoder.parameters())
    steps = algorithm.parts()["critic_optimizer"].steps_taken
    assert steps > 3 and algorithm.parts()["actor_optimizer"].steps_taken == -(-steps // 3)
    assert batch_of(behavior).discount.unique().tolist()[:2] == pytest.approx([0, 0.99**3])


def test_targets_come_from_a_slow_copy_of_a_shared_encoder():
    spec, hyper = BehaviorSpec("Agent", (CAMERA,), 2), {"shared_encoder": True, "tau": 0.25}
    behavior = behavior_of(spec, hyper=hyper | {"steps_per_update": 20}, trainer_type="sac")
    algorithm = behavior.algorithm
    online = behavior.policy.backbone.encoders[0][0].weight
    slow = algorithm.parts()["target_encoders"][0][0].weight
    expected = online.detach().clone()
    for seed in range(2):
        collect(behavior, 30, seed)
        taken = algorithm.gradient_steps
        for _ in behavior.learn():
            if algorithm.gradient_steps > taken:
                taken, expected = algorithm.gradient_steps, expected.lerp(online, 0.25)
    assert slow.allclose(expected, atol=1e-7) and not slow.allclose(online, atol=1e-7)

    def loss():
        torch.manual_seed(0)
        return algorithm.critic_loss(batch)[0].item()

    batch = batch_of(behavior)
    before = loss()
    slow.neg_()
    assert loss() != before


def test_the_mean_of_a_centered_encoder_follows_at_the_pace_of_its_weights():
    source = CenteredLinear(2, 1)
    target = Target(copy.deepcopy(source), source, tau=0.25, every=1)
    source(torch.tensor([[2.0, 0.0], [6.0, 16.0]], requires_grad=True))
    target.follow()
    assert target.network.mean.tolist() == [1, 2]


@pytest.mark.parametrize("kinds", [("normalized", "centered"), ("centered", "normalized")])
def test_a_run_keeps_the_kind_of_normalized_encoder_that_its_weights_have(kinds):
    spec = BehaviorSpec("Agent", (CAMERA,), 0, (2,))
    old, new = (behavior_of(spec, {"vis_encode_type": k}, trainer_type="dqn") for k in kinds)
    assert old.checkpoint().fitting(new.settings).network_settings.vis_encode_type == kinds[0]


@pytest.mark.parametrize(("target", "direction"), [(0.68, 1), (-9, -1)])
def test_the_entropy_coefficient_moves_toward_the_target_entropy(target, direction):
    hyper = {"target_entropy": target, "steps_per_update": 20}
    behavior = behavior_of(BehaviorSpec("Agent", VECTORS, 2), hyper=hyper, trainer_type="sac")
    for seed in range(2):
        collect(behavior, 30, seed)
        list(behavior.learn())
    (log_coefficient,) = behavior.algorithm.entropy_coefficients
    assert log_coefficient.sign().item() == direction


@pytest.mark.parametrize("continuous", [0, 1])
def test_cross_entropy_pulls_sac_back_to_the_best_choice_that_is_allowed(continuous):
    def gradient(weight):
        spec = BehaviorSpec("Agent", VECTORS, continuous, (3, 2))
        hyper = {"cross_entropy_weight": weight, "init_entcoef": 0.01}
        behavior = behavior_of(spec, hyper=hyper, trainer_type="sac")
        collect(behavior)
        algorithm, layer = behavior.algorithm, behavior.policy.head.branches.linear
        with torch.no_grad():
            layer.bias.copy_(torch.tensor([30.0, 0, 0, 30, 0]))
            for twin in algorithm.critic.twins:
                twin[-1].weight.zero_()
                twin[-1].bias.copy_(torch.tensor([0.0, 1, 2, 0, 1]))
        batch = batch_of(behavior)
        allowed = torch.tensor([True, True, False, True, True]).expand_as(batch.action_mask)
        algorithm.critic_loss(batch)
        kept = batch.kept | {"action_mask": allowed}
        loss, _ = algorithm.actor_loss(Batch(batch.tensors | kept, behavior.policy))
        return torch.autograd.grad(loss, layer.bias)[0].tolist()

    assert gradient(0) == pytest.approx([0] * 5, abs=1e-5)
    assert gradient(2) == pytest.approx([2, -2, 0, 2, -2], abs=1e-5)


def test_dqn_values_the_sum_of_its_reward_signals():
    spec, signals = BehaviorSpec("Agent", VECTORS, 0, (3,)), {"extrinsic": {}, "rnd": {}}
    behavior = behavior_of(spec, trainer_type="dqn", reward_signals=signals)
    collect(behavior)
    algorithm, batch = behavior.algorithm, batch_of(behavior)
    extrinsic, novelty = batch.reward
    assert novelty.min() > 0
    summed = Batch(
        batch.tensors | {"reward": torch.stack([extrinsic + novelty, 0 * novelty])}, behavior.policy
    )
    assert algorithm.loss(batch)[0].item() == pytest.approx(algorithm.loss(summed)[0].item())


def test_cloning_asks_the_recorded_choice_to_lead_by_a_margin():
    head, features = QHead(3, (3,)), torch.tensor([[2.0, 1.0, 0.0]])
    head.branches.linear.weight.data = torch.eye(3)

    def loss(choice, mask=(True, True, True)):
        chosen = torch.tensor([[choice]])
        return head.cloning_loss(features, torch.tensor([mask]), None, chosen, torch.mean).item()

    assert [loss(0), loss(1), loss(1, (False, True, True))] == pytest.approx([0, 1.8, 0])


@pytest.mark.parametrize(
    ("continuous", "memory", "size"),
    [(0, None, "small"), (2, MEMORY, "small"), (0, None, "large"), (2, None, "large")],
)
def test_the_preset_replays_graphs_exports_and_resumes_with_every_sensor(
    monkeypatch, continuous, memory, size
):
    spec = BehaviorSpec("Agent", (CAMERA, *GRIDS, *VECTORS, SETS[0]), continuous, (2, 3))
    own = {
        "preset_size": size,
        "hyperparameters": {
            "batch_size": 8,
            "buffer_size": 400,
            "buffer_init_steps": 0,
            "steps_per_update": 30,
        },
        "network_settings": {"hidden_units": 8, "memory": memory},
        "reward_signals": {
            "extrinsic": {},
            "rnd": {"network_settings": {"hidden_units": 4, "vis_encode_type": "normalized"}},
        },
    }
    config = Request({"preset": "efficient", "default_settings": own}).resolve()
    settings = config.fitted_to(spec).settings_of("Agent")
    torch.manual_seed(0)
    with stand_in_gpu(monkeypatch), warnings.catch_warnings():
        warnings.filterwarnings("error", "No CUDA graph")
        behavior = BehaviorTrainer(spec, settings, torch.device("cpu"), 0)
        for seed in range(2):
            collect(behavior, 28, seed)
            list(behavior.learn())
        assert behavior.schedule.graphed_steps == behavior.algorithm.gradient_steps >= 3
        checkpoint = behavior.checkpoint()
    monkeypatch.undo()

    resumed = BehaviorTrainer(spec, settings, torch.device("cpu"), 1)
    assert restore(resumed, checkpoint, weights_only=False) == []
    torch.testing.assert_close(resumed.policy.state_dict(), checkpoint.parts["policy"])
    with torch.no_grad():
        for parameter in resumed.policy.head.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    assert_acts_alike(resumed.policy, export_onnx(resumed.policy, "3.0"))


def test_the_discount_rises_to_the_signals_own_with_its_horizon_growing_evenly():
    hyper = {"initial_gamma": 0.9, "gamma_steps": 1000}
    signals = {"rnd": {"gamma": 0.5}, "extrinsic": {"gamma": 0.999}}
    spec = BehaviorSpec("Agent", VECTORS, 1)
    algorithm = behavior_of(spec, hyper=hyper, trainer_type="sac", reward_signals=signals).algorithm
    for step, gamma in ((0, 0.9), (500, 0.99), (1000, 0.999), (9000, 0.999)):
        algorithm.begin_update(algorithm.progress_at(step))
        assert algorithm.gammas.tolist() == pytest.approx([gamma, 0.5])


def test_a_run_picks_dqn_for_a_unity_scene_learns_with_masks_and_resumes(runs):
    small = ["--set", "network_settings.hidden_units=16", "--set", "hyperparameters.batch_size=16"]
    scene = ["--env", runs.build("masks"), "--set", "hyperparameters.auto_steps_per_update=[2, 4]"]
    result = runs.train("--preset", "efficient", "--max-steps", 2000, *small, *scene)
    assert "Toy trains with dqn" in result.out and "one gradient step for every" in result.out
    assert runs.final_return() > 0.85 and (runs.run / "Toy.onnx").exists()
    runs.train("--resume", "--max-steps", 2100)
    assert runs.checkpoint().settings["trainer_type"] == "dqn" and runs.checkpoint().step >= 2100
