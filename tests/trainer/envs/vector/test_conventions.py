"""Batches that do not say how they reset, how many copies they have, or where their masks are."""

import functools
import itertools

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from headlight_trainer.envs.gymnasium.factory import EnvFactory
from headlight_trainer.envs.python.making import make_env
from headlight_trainer.envs.vector import autoreset
from headlight_xorg.errors import HeadlightError
from tests.scenes import gyms
from tests.scenes.gyms import Counter
from tests.trainer.envs.playing import Played


class Undeclared(VectorEnv):
    """Copy i is truncated after 5 + i steps, and its episodes pay 5 in all."""

    single_observation_space, single_action_space = spaces.Box(0, 99, (1,)), spaces.Discrete(2)

    def __init__(self, num_envs, resets, is_sparse=False, is_blind=False, resets_singly=True):
        self.num_envs, self._lengths = num_envs, 5 + np.arange(num_envs)
        self.metadata = {}  # ALE writes its mode into the one that all share
        self._resets, self._resets_singly = resets, resets_singly
        self._is_sparse, self._is_blind = is_sparse, is_blind

    def reset(self, *, seed=None, options=None):
        if options and self._resets_singly:
            self._age[options["reset_mask"]] = 0
        else:
            self._age = np.zeros(self.num_envs)
        return self._observe(), {}

    def step(self, actions):
        is_resetting = (self._age >= self._lengths) & (self._resets == "next_step")
        self._age = np.where(is_resetting, 0, self._age + 1)
        is_over = self._age >= self._lengths
        reward = 5.0 * is_over if self._is_sparse else 5 / self._lengths * ~is_resetting
        self._age[is_over & (self._resets == "same_step")] = 0
        return self._observe(), reward, np.zeros_like(is_over), is_over, {}

    def _observe(self):
        return np.float32(self._age[:, None] * (not self._is_blind))


@pytest.mark.parametrize("resets", ["next_step", "same_step", "disabled"])
@pytest.mark.parametrize("hides", [{}, {"is_sparse": True}, {"is_blind": True}], ids=str)
def test_an_undeclared_reset_mode_is_found_by_looking(resets, hides):
    game = Played(functools.partial(Undeclared, resets=resets, **hides), 20, copies=2)
    assert {(round(score, 4), length) for score, length in game.scores} == {(5, 5), (5, 6)}


@pytest.mark.parametrize(
    "arguments",
    [
        {"resets": "same_step", "is_sparse": True, "is_blind": True},
        {"resets": "disabled", "resets_singly": False},
    ],
)
def test_a_mode_that_does_not_show_is_asked_for(arguments):
    with pytest.raises(HeadlightError, match="--autoreset"):
        Played(functools.partial(Undeclared, **arguments), 1, copies=2)


def test_a_mode_that_was_assumed_for_long_episodes_is_checked_when_they_end(monkeypatch):
    monkeypatch.setattr(autoreset, "_MAX_STEPS", 3)
    assert Played(functools.partial(Undeclared, resets="next_step"), 12).scores == [(5, 5)] * 2
    for resets in ("same_step", "disabled"):
        with pytest.raises(HeadlightError, match="--autoreset"):
            Played(functools.partial(Undeclared, resets=resets), 12)


class Arm(gymnasium.Env):
    """Takes its size and resets as ManiSkill's base class does, and never resets by itself."""

    single_observation_space, single_action_space = spaces.Box(0, 99, (1,)), spaces.Box(-1, 1)
    observation_space = action_space = single_action_space

    def __init__(self, num_envs=1):
        self.num_envs, self._age = num_envs, torch.zeros(num_envs, 1)

    def reset(self, *, seed=None, options=None):
        self._age[(options or {}).get("env_idx", slice(None))] = 0
        return self._age.clone(), {}

    def step(self, actions):
        self._age += 1
        is_late = self._age[:, 0] >= 4 + torch.arange(self.num_envs)
        return self._age.clone(), torch.ones(self.num_envs), is_late & False, is_late, {}


class PickUp(Arm):
    def __init__(self, *arguments, robot="panda", **kwargs):
        super().__init__(*arguments, **kwargs)


@pytest.mark.parametrize(
    "maker", [PickUp, functools.partial(lambda task, **kwargs: task(**kwargs), task=PickUp)]
)
def test_a_bare_simulator_gets_its_size_through_kwargs_and_is_reset_by_us(maker, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("PickUp-v1", maker, disable_env_checker=True)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert set(Played("PickUp-v1", 12, copies=3).scores) == {(4, 4), (5, 5), (6, 6)}


class Gate(Counter):
    """Forbids the action that equals its count's parity, and says so in the given way."""

    def __init__(self, way):
        super().__init__(truncates=True)
        self._way = way
        if way == "observation":
            mask = spaces.MultiBinary(2)
            self.observation_space = spaces.Dict(count=Counter.observation_space, action_mask=mask)
        if way == "method":
            self.action_masks = lambda: np.arange(2) != self._obs[0] % 2

    def reset(self, **arguments):
        return self._show(super().reset(**arguments)[0])

    def step(self, action):
        assert action != self._obs[0] % 2
        obs, *rest, _ = super().step(action)
        obs, info = self._show(obs)
        return obs, *rest, info

    def _show(self, obs):
        mask = {"action_mask": np.int8(np.arange(2) != obs[0] % 2)}
        obs = {"count": obs} | mask if self._way == "observation" else obs
        return obs, mask if self._way == "info" else {}


@pytest.mark.parametrize(
    ("way", "mode"), list(itertools.product(["info", "observation", "method"], AutoresetMode))
)
def test_masks_of_every_kind_hold_in_a_batch_and_for_a_truncated_episodes_end(way, mode):
    makers = [functools.partial(Gate, way)] * 2
    game = Played(lambda: SyncVectorEnv(makers, autoreset_mode=mode), 3)
    (steps,) = game.latest
    # The method of a copy that has been reset cannot tell its last mask any more.
    is_lost = (way, mode) == ("method", AutoresetMode.SAME_STEP)
    assert steps.action_mask[: steps.ended].tolist() == [[not is_lost, is_lost]] * 2
    game.play(5)


def test_a_batch_of_another_interface_is_told_what_to_pass(monkeypatch):
    from stable_baselines3.common.vec_env import DummyVecEnv

    with pytest.raises(HeadlightError, match="one of the environments inside it"):
        Played(lambda: DummyVecEnv([Counter]), 1)
    concatenated = type("ConcatVecEnv", (VectorEnv,), {"__module__": "supersuit.vector.concat"})
    with pytest.raises(HeadlightError, match="before pettingzoo_env_to_vec_env_v1"):
        Played(concatenated, 1)


@pytest.mark.parametrize("name", ["ALE/Breakout-v5", "tests.scenes.gyms:breakout"])
def test_a_single_atari_game_gives_the_frames_of_the_batch(name, monkeypatch):
    import ale_py  # noqa: F401

    plain = {"repeat_action_probability": 0.0}
    game = functools.partial(gymnasium.make, "ALE/Breakout-v5")
    monkeypatch.setattr(gyms, "breakout", game, raising=False)
    options = {"atari": True, "kwargs": plain | {"noop_max": 1}}
    batch = make_env(EnvFactory("ALE/Breakout-v5", options))
    single = make_env(EnvFactory(name, {"atari": True, "kwargs": plain, "time_limit": 30}))
    single.noop_max = 0
    batch.reset(seed=0), single.reset(seed=0)
    for step, action in enumerate(np.random.default_rng(0).choice([0, 2, 3], 30)):
        (expected,), (frame, *_, truncated, _) = batch.step(action[None])[0], single.step(action)
        assert truncated == (step == 29) and (truncated or np.array_equal(frame, expected))
