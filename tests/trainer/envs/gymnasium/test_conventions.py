"""Masks, scales, bounds, seeds and statistics are taken as the environment means them."""

import json
import random
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from gymnasium.vector import SyncVectorEnv

from headlight_trainer.envs.gymnasium.actions import ActionCodec
from headlight_trainer.envs.gymnasium.codec import SpaceCodec
from headlight_trainer.envs.gymnasium.wrappers import read_wrapper_state, restore_wrapper_state
from headlight_trainer.envs.steps import Actions
from headlight_trainer.envs.worker.process_state import ProcessState
from tests.scenes.gyms import Counter, Spaces
from tests.trainer.envs.playing import Played


class Masked(Counter):
    """Allows only choice `step % 3` of each branch, and says so in one of the usual ways."""

    def __init__(self, way, branches=1):
        super().__init__(length=2, truncates=True)
        self.way, self.branches, self.forbidden = way, branches, 0
        self.action_space = (
            spaces.MultiDiscrete([3] * branches) if branches > 1 else spaces.Discrete(3)
        )
        if way == "dict":
            masks = spaces.Tuple([spaces.MultiBinary(3)] * branches)
            self.observation_space = spaces.Dict(action_mask=masks, time=self.observation_space)
        if way == "method":
            self.action_masks = lambda: np.concatenate(self._masks()).tolist()

    def _masks(self):
        return (np.arange(3) == self._obs[0] % 3,) * self.branches

    def _see(self, obs):
        if self.way == "dict":
            return {"time": obs, "action_mask": self._masks()}, {}
        return obs, {"action_mask": self._masks()} if self.way == "info" else {}

    def reset(self, **arguments):
        return self._see(super().reset(**arguments)[0])

    def step(self, action):
        self.forbidden += np.any(action != self._obs[0] % 3)
        obs, *rest, _ = super().step(action)
        obs, info = self._see(obs)
        return obs, *rest, info


def as_release_2(spec, **changes):
    kept = {k: v for k, v in spec.spaces.items() if k not in ("version", "action_limit")}
    return replace(spec, spaces=kept | changes)


@pytest.mark.parametrize("branches", [1, 2])
@pytest.mark.parametrize("way", ["dict", "info", "method"])
def test_masks_hold_through_wrappers_and_at_a_truncation(way, branches):
    game = Played(lambda: wrappers.TimeLimit(Masked(way, branches), 9), 20)
    assert game.batch.envs[0].unwrapped.forbidden == 0
    times = np.asarray(game.buffer["obs_0"])
    assert times.max() == 2
    assert np.array_equal(game.buffer["action_mask"], np.tile(times == np.arange(3), branches))


def test_a_branch_that_allows_nothing_is_not_valued_as_forbidden():
    codec = SpaceCodec(spaces.Box(0, 1), spaces.MultiDiscrete([2, 2]))
    assert codec.read_mask([0, 0, 0, 1], 1).tolist() == [[True, True, False, True]]


def test_a_policy_of_release_2_keeps_its_conventions():
    spec = Played(lambda: Masked("dict"), 0).buffer.spec
    old = as_release_2(spec, kinds={"action_mask.0": "vector", "time": "vector"})
    for saved in (old, replace(spec, spaces=None)):
        buffer = Played(lambda: Masked("dict"), 3, trained=[saved]).buffer
        assert len(buffer.spec.sensors) == 2 and buffer["action_mask"].all()
    assert Played(lambda: Masked("method"), 3, trained=[old]).buffer["action_mask"].all()

    def make():
        return Spaces(spaces.Box(0, 5, (16, 16, 1), np.uint8), spaces.Box(-np.inf, np.inf))

    new = Played(make, 0).buffer.spec
    old = as_release_2(new, kinds={"": "image"})
    resumed = Played(make, 0, trained=[old]).buffer.spec
    again = Played(make, 0, trained=[resumed]).buffer.spec
    assert [(s.sensors[0].dtype, s.unbounded_actions) for s in (new, resumed, again)] == [
        ("float32", True),
        *[("uint8", False)] * 2,
    ]
    far = Actions(np.float32([[5]]), np.zeros((1, 0), int))
    assert [SpaceCodec.from_json(s.spaces).actions.single(far) for s in (new, old)] == [[15], [3]]


def test_actions_are_clipped_only_to_bounds_that_exist_on_any_device():
    space = spaces.Box(np.float32([2, -np.inf, 10]), np.float32([4, np.inf, np.inf]))
    far = np.float32([[-5] * 3, [5] * 3])
    for given in (far, torch.as_tensor(far)):
        actions = Actions(given, None)
        assert ActionCodec(space).batched(actions).tolist() == [[2, -15, 10], [4, 15, 28]]
        assert ActionCodec(space, 20).batched(actions).tolist() == [[2, -20, 10], [4, 20, 50]]


def test_a_discrete_action_has_the_type_that_its_space_samples():
    game = Played(lambda: Spaces(spaces.Box(0, 1), spaces.Discrete(2)), 1)
    assert type(game.batch.envs[0].actions[0]) is np.int64


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [(np.uint8, 9, "float32"), (np.float32, 0.5, "float32"), (np.uint8, 90, "uint8")],
)
def test_small_values_under_bounds_of_255_are_found_and_kept(dtype, value, expected):
    def make():
        blank = Spaces(spaces.Box(0, 0, (20, 20, 3), dtype), spaces.Discrete(2))
        space = spaces.Box(0, 255, (20, 20, 3), dtype)
        return wrappers.TransformObservation(blank, lambda obs: obs + dtype(value), space)

    (looked_at,) = Played(make, 1).batch.behaviors.values()
    seen = np.asarray(Played(make, 1, trained=[looked_at.spec_as_seen]).buffer["obs_0"])
    assert seen.dtype == expected and (seen == value).all()


@pytest.mark.parametrize("shape", [(4, 16, 20), (2, 3, 16, 20), (4, 16, 20, 1)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_frames_that_come_as_planes_are_not_transposed(shape, dtype):
    high = 255 if dtype is np.uint8 else 1
    game = Played(
        lambda: Spaces(spaces.Box(0, high, shape, dtype), spaces.Discrete(2)), 1, copies=2
    )
    planes = game.latest[0].obs[0].transpose(0, 3, 1, 2)
    assert planes.flags.c_contiguous
    assert np.array_equal(planes.reshape(2, *shape), game.batch._obs)


def test_global_generators_are_seeded_and_the_trainers_are_left_alone():
    class Dice(Counter):
        def step(self, action):
            total = random.random() + np.random.rand() + torch.rand(()).item()
            return self._obs, total, True, False, {}

    scores, before = [], (random.getstate(), torch.get_rng_state().tolist())
    for _ in range(2):
        state = ProcessState()
        state.run(lambda: scores.append(Played(Dice, 3).scores))
        state.close()
        assert (random.getstate(), torch.get_rng_state().tolist()) == before
    torch.rand(9), random.random()
    assert scores[0] == scores[1] == Played(Dice, 3).scores


def normalized():
    env = wrappers.NormalizeReward(wrappers.NormalizeObservation(Counter(50)))
    return wrappers.ClipReward(env, -9, 9)


@pytest.mark.parametrize(
    "make",
    [
        normalized,
        lambda: SyncVectorEnv([normalized] * 2),
        lambda: wrappers.vector.NormalizeObservation(SyncVectorEnv([lambda: Counter(50)] * 2)),
    ],
    ids=["single", "in a batch", "around a batch"],
)
def test_the_statistics_of_wrappers_go_on_from_a_saved_policy_or_are_frozen(make):
    first = Played(make, 31)
    state = json.loads(json.dumps(first.wrapper_state))
    (name,) = (name for name in state if name.endswith("obs_rms"))
    assert state[name]["mean"] == pytest.approx([15.5], abs=0.01)
    spec = replace(first.buffer.spec, spaces=first.buffer.spec.spaces | {"wrappers": state})
    resumed = Played(make, 0, trained=[spec])
    assert resumed.latest[0].obs[0].max() < -1.5
    assert resumed.wrapper_state[name]["count"] > state[name]["count"]

    env = make()
    assert restore_wrapper_state(env, state, freeze=True) == []
    env.reset(), env.step(env.action_space.sample())
    assert read_wrapper_state(env) == state
    assert name in restore_wrapper_state(gymnasium.Wrapper(Counter()), state, freeze=True)


def scaled(env):
    return wrappers.RecordEpisodeStatistics(wrappers.NormalizeReward(env))


@pytest.mark.parametrize(
    ("wrap", "options"),
    [
        (lambda make: scaled(make()), {"copies": 2}),
        (lambda make: wrappers.NormalizeReward(make()), {"time_limit": 4, "action_repeat": 2}),
        (lambda make: SyncVectorEnv([lambda: scaled(make())] * 2), {}),
        (lambda make: wrappers.vector.NormalizeReward(SyncVectorEnv([make] * 2)), {}),
    ],
    ids=["recorded outside", "cut short outside", "in a batch", "around a batch"],
)
def test_the_return_shown_is_the_environments_own_and_the_scaled_reward_is_learned(wrap, options):
    played = Played(lambda: wrap(lambda: Counter(5)), 20, **options)
    plain = Played(lambda: Counter(5), 20, **options)
    assert len(played.scores) > 2 and set(played.scores) == set(plain.scores)
    assert {step[1] for step in played.transitions()} != {step[1] for step in plain.transitions()}


def test_a_copy_that_raises_is_made_again_and_the_others_play_on():
    made = []

    class Fragile(Counter):
        def __init__(self):
            super().__init__(length=4)
            made.append(self)

        def step(self, action):
            if self is made[1] and self._obs[0] == 2:
                raise IndexError("once")
            return super().step(action)

    game = Played(Fragile, 7, copies=3)
    assert len(made) == 4 and "IndexError: once" in game.failures[0].reason
    assert game.scores == [(4, 4)] * 3
    assert all(after == before + 1 for before, _, after, _ in game.transitions())
    assert len(game.transitions()) == 3 * 7 - 1
