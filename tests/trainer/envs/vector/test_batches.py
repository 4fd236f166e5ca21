import collections
import functools

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from headlight_trainer.envs.steps import Actions
from tests.scenes.gyms import Counter, Lives
from tests.support import first_sensor, transition_rows
from tests.trainer.envs.playing import Played

every_mode = pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.name)


def vector(mode, *makers):
    return lambda: SyncVectorEnv(makers, copy=False, autoreset_mode=mode)


def constant(value):
    return {"sampler_type": "constant", "sampler_parameters": {"value": value}}


@every_mode
def test_no_transition_joins_two_episodes_and_a_truncation_keeps_its_last_observation(mode):
    game = Played(vector(mode, Counter, functools.partial(Counter, 2, truncates=True)), 12)
    # A reset costs a step only in the one mode.
    terminated, truncated = (3, 4) if mode == AutoresetMode.NEXT_STEP else (4, 6)
    assert collections.Counter(game.transitions()) == {
        (0, 1, 1, False): terminated + truncated,
        (1, 1, 2, False): terminated + truncated,
        (2, 1, 3, True): terminated,
    }
    assert sorted(game.scores) == [(2, 2)] * truncated + [(3, 3)] * terminated
    successes = game.logged("Info/is_success")
    assert (sum(successes), len(successes)) == (truncated, terminated + truncated)
    assert sum(game.logged("Info/more/length")) == 3 * terminated + 2 * truncated


def test_a_step_in_which_every_copy_resets_needs_no_actions():
    assert Played(vector(AutoresetMode.NEXT_STEP, Counter), 8).scores == [(3, 3)] * 2


class Masked(Counter):
    """Forbids the action that equals its count, and from 2 on gives no mask."""

    def reset(self, **arguments):
        return super().reset(**arguments)[0], {"action_mask": np.int8([0, 1])}

    def step(self, action):
        obs, *rest, _ = super().step(action)
        return obs, *rest, {"action_mask": np.int8([1, 0])} if obs[0] == 1 else {}


@every_mode
def test_masks_reach_the_copy_that_gave_them(mode):
    buffer = Played(vector(mode, Masked, functools.partial(Masked, 2)), 10).buffer
    rows = transition_rows(buffer)
    counts = first_sensor(buffer, rows)[:, 0].tolist()
    assert buffer["action_mask"][rows].tolist() == [[count != 0, count != 1] for count in counts]


@pytest.mark.parametrize(
    "env", [Lives, *(vector(mode, Lives) for mode in AutoresetMode)], ids=["single", *AutoresetMode]
)
def test_learning_sees_lives_and_clipped_rewards_but_scores_are_of_whole_games(env):
    game = Played(env, 13, clip_rewards=True, end_on_life_loss=True)
    assert game.transitions()[:12] == [(n, 1, n + 1, n % 2 == 1) for n in range(6)] * 2
    assert game.scores == [(60, 6)] * 2


def test_the_episode_in_info_has_the_last_word():
    def scaled():
        recorded = RecordEpisodeStatistics(SyncVectorEnv([Counter] * 2))
        return gymnasium.wrappers.vector.TransformReward(recorded, lambda reward: reward / 100)

    game = Played(scaled, 3)
    assert game.scores == [(3, 3)] * 2 and game.transitions()[0][1] == pytest.approx(0.01)


class OnlyOnItsDevice(torch.Tensor):
    def numpy(self, **_):
        raise AssertionError("an observation has left its device")

    __array__ = numpy


class Simulator(gymnasium.Env):
    """Poses as one environment, gives tensors and resets within its step, as Isaac Lab does."""

    is_vector_env = True
    single_observation_space = gymnasium.spaces.Dict(policy=Counter.observation_space)
    single_action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def __init__(self, num_envs, gives_final=True, kind=torch.Tensor):
        self.num_envs, self._gives_final, self._kind = num_envs, gives_final, kind
        self.length = torch.full((num_envs,), 3.0)

    def reset(self, *, seed=None, options=None):
        self._count = torch.zeros(self.num_envs, 1)
        return {"policy": self._count.as_subclass(self._kind)}, {}

    def step(self, actions):
        assert isinstance(actions, torch.Tensor) and actions.shape == (self.num_envs, 2)
        self._count += 1
        is_over, info = self._count[:, 0] >= self.length, {"log": {"speed": torch.tensor(7.0)}}
        if self._gives_final:
            info["final_observation"] = {"policy": self._count.clone().as_subclass(self._kind)}
        self._count[is_over] = 0
        obs = {"policy": self._count.as_subclass(self._kind)}
        return obs, torch.ones(self.num_envs), torch.zeros_like(is_over), is_over, info


def test_tensors_stay_tensors():
    game = Played(functools.partial(Simulator, kind=OnlyOnItsDevice), -1, copies=4)
    for _ in range(4):
        (steps,) = game.batch.write(game.writer)
        game.writer.seal()
        assert isinstance(steps.obs[0], OnlyOnItsDevice)
        game.batch.step({"given": Actions(np.zeros((4, 2)), np.zeros((4, 0), int))})
    assert steps.obs[0].tolist() == [[3]] * 4 + [[0]] * 4


def test_with_no_last_observation_a_truncation_takes_the_one_before_and_says_so():
    game = Played(functools.partial(Simulator, gives_final=False), 4)
    assert [(before, after) for before, _, after, _ in game.transitions()] == [
        (0, 1),
        (1, 2),
        (2, 2),
        (0, 1),
    ]
    assert "final_obs" in game.warnings[0] and game.logged("Info/log/speed") == [7]


@pytest.mark.parametrize(
    "env",
    [Counter, Simulator, vector(AutoresetMode.DISABLED, Counter)],
    ids=["single", "array", "sync"],
)
def test_a_new_lesson_reaches_the_next_episode(env):
    game = Played(env, 2, samplers={"length": constant(2.0)})
    game.play(1)
    game.batch.parameters.samplers = {"length": constant(4.0)}
    assert not game.batch.change_lesson(game.writer)
    game.play(5)
    assert game.scores == [(2, 2), (2, 2), (4, 4)]


def test_a_sampler_is_drawn_for_each_episode_and_also_comes_as_an_option():
    uniform = {"sampler_type": "uniform", "sampler_parameters": {"min_value": 1, "max_value": 4}}
    game = Played(Counter, 60, samplers={"length": uniform, "wind": constant(0.5)})
    assert {length for _, length in game.scores} == {2, 3, 4}
    assert game.batch.envs[0].options["wind"] == 0.5


def test_atari_scores_are_those_of_the_bare_game():
    from ale_py.vector_env import AtariVectorEnv

    options = {"clip_rewards": True, "end_on_life_loss": True, "frame_stack": 4}
    game = Played("ALE/SpaceInvaders-v5", -1, atari=True, **options)
    bare = AtariVectorEnv(
        "space_invaders", 1, reward_clipping=False, repeat_action_probability=0.25
    )
    frames, score, length, is_over = bare.reset(seed=0)[0], 0, 0, False
    game.play(1)
    while not is_over:
        if length == 9:
            stack = first_sensor(game.buffer, [9])
            assert np.array_equal(stack, frames.transpose(0, 2, 3, 1))
        frames, reward, is_over, _, _ = bare.step(
            game.actions["ALE-SpaceInvaders-v5"].discrete[:, 0]
        )
        score, length = score + reward[0], length + 1
        game.play(1)
    rewards = [reward for _, reward, _, _ in game.transitions()]
    assert game.scores == [(score, length)] and max(rewards) == 1 and sum(rewards) < score
    assert game.buffer["terminal"].sum() == 3
