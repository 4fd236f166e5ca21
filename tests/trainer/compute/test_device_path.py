"""What crosses to the device and what waits for it, counted for every learner."""

import warnings

import numpy as np
import pytest
import torch

from headlight_trainer.algorithms import base
from headlight_trainer.envs.spec import BehaviorSpec, Sensor
from headlight_trainer.learning import cloning
from headlight_trainer.rewards import gail
from headlight_trainer.storage.rollout_buffer import RolloutBuffer
from tests.support import make_steps, random_obs
from tests.trainer.algorithms.test_algorithms import CAMERA, MEMORY, VECTORS, behavior_of, collect
from tests.trainer.compute.stand_in_gpu import stand_in_gpu

TILES = Sensor("tiles", (3, 2), is_entities=True)
TRAINERS = ("ppo", "poca", "sac", "dqn")
LEARNERS = [(trainer, memory) for trainer in TRAINERS for memory in (None, MEMORY)]
SMALL = {"network_settings": {"hidden_units": 8, "normalize": True}}


@pytest.fixture
def gpu(monkeypatch):
    with stand_in_gpu(monkeypatch) as gpu, warnings.catch_warnings():
        warnings.filterwarnings("error", "No CUDA graph")
        yield gpu


def spec_for(trainer, sensors=(CAMERA, *VECTORS), stack=1):
    return BehaviorSpec("Agent", sensors, 0 if trainer == "dqn" else 2, (2, 3), stack)


def hyper_for(trainer):
    if trainer in ("ppo", "poca"):
        return {"num_epoch": 1}
    return {"steps_per_update": 40} | ({"prioritised": True} if trainer == "dqn" else {})


@pytest.fixture
def demo(monkeypatch):
    """The keys of a recording, whose steps are made up to suit any behavior."""

    def made_up(path, spec, *shape, **_):
        buffer, random = RolloutBuffer(spec, 64, *shape), np.random.default_rng(0)
        for turn in range(20):
            obs = random_obs(spec.sensors, 2, random)
            buffer.append(make_steps(spec, range(2), obs=obs, ended=int(turn % 7 == 6)))
        return buffer

    for module in (gail, cloning):
        monkeypatch.setattr(module, "load_demonstrations", made_up)
    return {"demo_path": "made-up.demo"}


def train(behavior, rounds=3):
    """Agents that come and go, so that episodes, sequences and groups are all ragged."""
    for seed in range(rounds):
        collect(behavior, 28, seed)
        list(behavior.learn())
    return behavior.algorithm


def weights_of(behavior):
    return torch.cat([p.detach().flatten() for p in behavior.policy.parameters()])


@pytest.mark.parametrize(("trainer", "memory"), LEARNERS)
def test_frames_cross_once_and_every_step_replays_a_graph_without_a_wait(gpu, trainer, memory):
    spec = spec_for(trainer, stack=2)
    behavior = behavior_of(spec, {"memory": memory}, hyper_for(trainer), trainer_type=trainer)
    behavior.schedule.overlaps = memory is not None
    algorithm = train(behavior)
    assert (
        max(map(sum, gpu.acting.upload_sizes)) < 17 * CAMERA.size
        and behavior.collector.graph.was_replayed
    )
    if trainer != "poca":  # whose groups are gathered before the graph, on the device
        assert max(map(sum, gpu.learning.upload_sizes)) <= 8 * 32
    assert behavior.schedule.graphed_steps == algorithm.gradient_steps >= 5
    # The check of each new graph is the only time that the host waits.
    assert (
        gpu.learning.counts["waits"]
        == gpu.learning.counts["graphs"]
        <= (6 if trainer == "poca" else 2)
    )


@pytest.mark.parametrize("trainer", ["ppo", "sac"])
def test_reward_signals_and_cloning_replay_graphs_too(gpu, trainer, demo):
    spec = spec_for(trainer, VECTORS)
    vail = SMALL | demo | {"use_actions": True, "use_vail": True}
    behavior = behavior_of(
        spec,
        {"memory": MEMORY},
        hyper_for(trainer),
        trainer_type=trainer,
        reward_signals={"extrinsic": {}, "curiosity": SMALL, "rnd": SMALL, "gail": vail},
        behavioral_cloning=demo | {"num_epoch": 1},
    )
    algorithm = train(behavior, 2)
    assert behavior.schedule.graphed_steps == algorithm.gradient_steps >= 3
    assert behavior.schedule.cloning.learner.graph.was_replayed
    assert gpu.learning.counts["waits"] == gpu.learning.counts["graphs"]


def weights_after_training(trainer, memory, device=None):
    """With nothing that is random but the minibatches, and an Adam that does not amplify noise."""
    hyper = {"adam_epsilon": 1e-3, "learning_rate": 1e-2, "learning_rate_schedule": "linear"}
    if trainer in ("sac", "dqn"):
        hyper |= {"buffer_size": 999, "steps_per_update": 40}
    network = {"memory": memory, "deterministic": True, "layer_norm": True}
    spec = BehaviorSpec("Agent", VECTORS, 0, (2, 3), stack=2)
    behavior = behavior_of(
        spec, network, hyper, device or "cpu", trainer_type=trainer, max_steps=900
    )
    if device:  # each device draws other numbers, so the host draws for both
        random, buffer = torch.Generator().manual_seed(0), behavior.buffer

        def keys(rows):
            return torch.rand(rows, generator=random).to(device)

        def sample(count):
            return keys(buffer.size).where(buffer.opens_sequence(), 2).argsort()[:count]

        behavior.algorithm.shuffle_keys, buffer.sample = keys, sample
        behavior.schedule.learner.gather_is_static = False
    assert train(behavior).gradient_steps >= 5
    return weights_of(behavior)


def test_a_users_off_policy_algorithm_is_replayed_like_ours(gpu):
    spec = BehaviorSpec("Agent", VECTORS, 2)
    behavior = behavior_of(spec, hyper=hyper_for("sac"), trainer_type="examples.tqc:TQC")
    assert train(behavior).gradient_steps == behavior.schedule.graphed_steps >= 5


@pytest.mark.parametrize(("trainer", "memory"), LEARNERS)
def test_replayed_steps_learn_what_plain_ones_do(trainer, memory, monkeypatch):
    expected = weights_after_training(trainer, memory)
    with stand_in_gpu(monkeypatch):
        found = weights_after_training(trainer, memory)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


def test_a_replay_that_stays_on_the_host_still_replays_graphs(gpu, monkeypatch):
    monkeypatch.setattr(base, "holds_observations", lambda *_: False)
    behavior = behavior_of(spec_for("sac"), hyper=hyper_for("sac"), trainer_type="sac")
    algorithm = train(behavior)
    assert not behavior.buffer.holds_observations
    assert behavior.schedule.graphed_steps == algorithm.gradient_steps > 0


def test_rows_that_a_queued_step_may_read_are_not_overwritten_before_it_has_run(gpu):
    hyper = {"buffer_size": 640, "steps_per_update": 10}
    behavior = behavior_of(spec_for("dqn", VECTORS), hyper=hyper, trainer_type="dqn")
    behavior.schedule.overlaps, buffer = True, behavior.buffer
    buffer.margin = 20
    for _ in range(70):
        behavior.decide([make_steps(behavior.spec, range(10))])
    behavior.algorithm.is_due()
    behavior.decide([make_steps(behavior.spec, range(10))])
    list(behavior.learn())
    assert behavior.algorithm.gradient_steps == 1
    assert ((buffer.sample(999) - buffer.written) % 640).min() == 20
    joins = [gpu.learning.counts["joins"]]
    for _ in range(3):
        behavior.decide([make_steps(behavior.spec, range(10))])
        joins.append(gpu.learning.counts["joins"])
    assert np.diff(joins).tolist() == [0, 0, 1]


@pytest.mark.cuda
@pytest.mark.parametrize("overlaps", [False, True])
@pytest.mark.parametrize(("trainer", "memory"), LEARNERS)
def test_every_learner_updates_on_cuda_with_no_path_falling_back(trainer, memory, overlaps, demo):
    goal = Sensor("goal", (2,), is_goal=True)
    spec, extras = spec_for(trainer, (CAMERA, *VECTORS, TILES, goal)), {}
    if overlaps and trainer != "dqn":
        signals = {"extrinsic": {}, "curiosity": SMALL, "rnd": SMALL, "gail": SMALL | demo}
        extras = {"reward_signals": signals, "behavioral_cloning": demo}
    network, hyper = {"memory": memory, "normalize": True}, hyper_for(trainer)
    behavior = behavior_of(spec, network, hyper, "cuda", trainer_type=trainer, **extras)
    behavior.schedule.overlaps, before = overlaps, weights_of(behavior)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "No CUDA graph|Pinned memory|The image encoder")
        algorithm = train(behavior, 5)
    assert behavior.checkpoint().to_bytes() and not weights_of(behavior).equal(before)
    assert weights_of(behavior).isfinite().all() and behavior.buffer["obs_0"].is_cuda
    assert behavior.collector.graph.was_replayed
    assert behavior.schedule.graphed_steps == algorithm.gradient_steps > 5


@pytest.mark.cuda
@pytest.mark.parametrize(("trainer", "memory"), LEARNERS)
def test_cuda_learns_what_the_cpu_does(trainer, memory):
    found, expected = (weights_after_training(trainer, memory, on) for on in ("cuda", "cpu"))
    torch.testing.assert_close(found.cpu(), expected, rtol=1e-2, atol=2e-3)


@pytest.mark.cuda
@pytest.mark.parametrize("trainer", ["ppo", "sac"])
def test_observations_from_cuda_stay_there(trainer):
    spec = spec_for(trainer)
    behavior = behavior_of(spec, {"normalize": True}, device="cuda", trainer_type=trainer)
    for _ in range(60):
        steps = make_steps(spec, range(5))
        steps.obs = tuple(torch.from_numpy(values).cuda() for values in steps.obs)
        behavior.decide([steps])
        list(behavior.learn())
    assert behavior.buffer["obs_0"].is_cuda and behavior.algorithm.gradient_steps
