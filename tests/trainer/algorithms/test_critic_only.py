"""Sensors that only critics read."""

from dataclasses import replace

import gymnasium
import numpy as np
import onnx
import pytest
import torch
from gymnasium import spaces

import headlight
from headlight_trainer.config.behavior import BehaviorSettings
from headlight_trainer.envs.spec import BehaviorSpec, Sensor
from headlight_trainer.models.onnx.export import export_onnx
from headlight_trainer.training.restore import restore
from headlight_xorg.errors import HeadlightError
from tests.support import random_obs
from tests.trainer.algorithms.test_algorithms import CAMERA, MEMORY, behavior_of, collect
from tests.trainer.models.test_onnx import assert_acts_alike, policy_of

SPEC = BehaviorSpec("Agent", (Sensor("state", (3,)), Sensor("speed", (3,)), CAMERA), 2, (3,))
ISAAC = BehaviorSpec("Arm", (Sensor("critic", (3,)), Sensor("policy", (3,))), 2, spaces={"a": 1})


class Arm(gymnasium.Env):
    """It has Isaac Lab's two groups."""

    action_space = spaces.Box(-1, 1, (2,))
    observation_space = spaces.Dict(
        critic=spaces.Dict(mass=spaces.Box(0, 1, (1,)), pose=spaces.Box(-1, 1, (4,))),
        policy=spaces.Box(-1, 1, (3,)),
    )

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action[0]), action[1] > 0, False, {}


@pytest.mark.parametrize(("trainer", "memory"), [("ppo", MEMORY), ("poca", None), ("sac", None)])
def test_only_the_critic_depends_on_them(trainer, memory):
    def after_an_update(sign):
        network = {"critic_only": "state", "memory": memory}
        behavior = behavior_of(SPEC, network, {"buffer_size": 128}, trainer_type=trainer)
        collect(behavior)
        obs = random_obs(SPEC.sensors, 4, np.random.default_rng(0))
        obs[0] *= sign
        state = np.zeros((4, behavior.policy.backbone.memory_size), "f4")
        actions = behavior.policy.act(obs, np.ones((4, 3), bool), state).continuous
        behavior.algorithm.is_due()  # from here on, SAC owes updates
        collect(behavior, 2)
        behavior.algorithm.buffer.columns["obs_0"] *= sign
        list(behavior.algorithm.update(behavior.step))
        return actions, torch.cat([w.flatten() for w in behavior.algorithm.critic.parameters()])

    (actions, critic), (same_actions, other_critic) = map(after_an_update, (1, -1))
    assert (actions == same_actions).all()
    assert not torch.equal(critic, other_critic)


@pytest.mark.parametrize("encoder", [None, "tests.trainer.models.user_encoders:Plain"])
def test_a_model_has_their_inputs_only_for_unitys_loader(encoder):
    for spec, inputs in ((SPEC, ["obs_0", "obs_1"]), (replace(SPEC, spaces={}), ["obs_1"])):
        policy = policy_of(spec, critic_only=["state"], normalize=True, encoder=encoder)
        assert_acts_alike(policy, model := export_onnx(policy))
        graph = onnx.load_from_string(model).graph
        assert [each.name for each in graph.input] == [*inputs, "obs_2", "action_masks"]
        assert not any("obs_0" in node.input for node in graph.node)


def test_isaac_labs_group_is_hidden_by_default_and_predict_does_without_it(runs):
    runs.train("--env", f"{__name__}:Arm", "--max-steps", 64, "--frame-stack", 2)
    whole = Arm.observation_space.sample()
    for path in (runs.run, runs.run / "Arm.onnx"):
        policy = headlight.load(path)
        action, _ = policy.predict({"policy": whole["policy"]})
        assert (action == policy.predict(whole)[0]).all()
        assert (action != policy.predict({"policy": -whole["policy"]})[0]).all()
    assert runs.command("eval", runs.run / "Arm.onnx", "--episodes", 1).code == 0


def test_a_run_from_before_the_key_goes_on_reading_that_group():
    old = behavior_of(ISAAC, {"critic_only": []}).checkpoint()
    del old.settings["network_settings"]["critic_only"]
    new = behavior_of(ISAAC)
    assert new.policy.spec.critic_only == ("critic",)
    assert behavior_of(replace(ISAAC, spaces=None)).policy.spec.critic_only == ()
    assert old.fitting(new.settings).network_settings.critic_only == ()
    assert old.behavior_settings().network_settings.critic_only == ()


def test_weights_do_not_load_into_a_policy_that_reads_another_sensor_of_the_same_size():
    saved = behavior_of(SPEC, {"critic_only": ["state"]}).checkpoint()
    with pytest.raises(HeadlightError, match="critic_only"):
        restore(behavior_of(SPEC, {"critic_only": ["speed"]}), saved, weights_only=False)


@pytest.mark.parametrize(
    ("names", "problem"),
    [(["stat"], "no such sensor.*state, speed, camera"), (["state", "camera", "speed"], "nothing")],
)
def test_wrong_names_are_refused(names, problem):
    with pytest.raises(HeadlightError, match=problem):
        behavior_of(SPEC, {"critic_only": names})


@pytest.mark.parametrize(
    ("trainer", "hyper"),
    [("dqn", {}), ("ppo", {"shared_critic": True}), ("sac", {"shared_encoder": True})],
)
def test_the_critic_needs_encoders_of_its_own(trainer, hyper):
    settings = {"trainer_type": trainer, "hyperparameters": hyper}
    with pytest.raises(ValueError, match="critic_only"):
        BehaviorSettings.model_validate(settings | {"network_settings": {"critic_only": ["a"]}})
