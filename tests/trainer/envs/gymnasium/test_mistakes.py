import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from headlight_xorg.errors import HeadlightError
from tests.scenes.gyms import Counter, Lives
from tests.trainer.envs.playing import Played

OBS = np.zeros(1, np.float32)


def mine(**members):
    return type("Mine", (Counter,), members)


def stepping(*result):
    return mine(step=lambda self, action: result)


MISTAKES = [
    (mine(reset=lambda self: OBS), "(?s)Mine caused .*seed=None, options=None"),
    (
        mine(reset=lambda self, **_: np.zeros(2)),
        r"Mine.reset\(\) gave array|(?s:Mine caused .*not a tuple)",
    ),
    (
        mine(reset=lambda self, **_: None),
        r"Mine.reset\(\) gave None|(?s:Mine caused .*not a tuple)",
    ),
    (
        mine(reset=lambda self, **_: (self.observation_space, {})),
        "holds .Box.*promises numbers|(?s:Mine caused .*expecting a numpy array)",
    ),
    (mine(step=lambda self: None), "(?s)Mine caused .*takes 1 positional"),
    (mine(step=lambda self, action: None), "(?s)Mine caused .*to be a tuple"),
    (stepping(OBS, 0.0, False, {}), "(?s)Mine caused .*old step API"),
    (stepping(OBS, None, False, False, {}), r"Mine.step\(\) gave None. It must give one number"),
    (stepping(OBS, 0.0, np.ones(2, bool), False, {}), "`terminated` signal to be a boolean"),
    (stepping(None, 0.0, False, False, {}), "holds \\[None\\], but its space promises numbers"),
    (stepping(["a"], 0.0, False, False, {}), "but its space promises numbers"),
    (
        mine(observation_space=spaces.Dict(goal=spaces.Box(0, 1))),
        "'goal' is missing|must be a dict",
    ),
    (mine(observation_space=spaces.Discrete(1, start=5)), "which is not in its space"),
    (mine(action_space=2), r"must set self.action_space"),
    (mine(__init__=lambda self, data: None), "missing a required argument: 'data'"),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("env", "expected"), MISTAKES)
def test_a_mistake_is_told_in_terms_of_the_users_method(env, expected):
    with pytest.raises(HeadlightError, match=expected):
        Played(env, 3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("env", "expected"), MISTAKES)
def test_gymnasiums_own_wrappers_hide_no_mistake(env, expected, monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", EnvSpec("Mine-v0", env, max_episode_steps=9))
    with pytest.raises(HeadlightError, match=expected):
        Played("Mine-v0", 3)


def test_an_array_of_one_value_is_a_reward():
    assert Played(stepping(OBS, np.array([2.0]), True, False, {}), 1).scores == [(2, 1)]


def test_a_last_observation_survives_a_reset_that_reuses_its_memory():
    class Reusing(Counter):
        shared = np.zeros(1, np.float32)

        def reset(self, **arguments):
            self.shared[:] = super().reset(**arguments)[0]
            return self.shared, {}

        def step(self, action):
            self.shared[:], *rest = super().step(action)
            return self.shared, *rest

    assert Played(Reusing, 3).transitions()[-1] == (2, 1, 3, True)


def test_the_users_own_life_and_clipping_wrappers_leave_the_true_score():
    common = pytest.importorskip("stable_baselines3.common.monitor")

    class EndsAtEachLife(gymnasium.Wrapper):
        obs = None

        def reset(self, **arguments):
            return self.env.reset(**arguments) if self.obs is None else (self.obs, {})

        def step(self, action):
            obs, _, is_over, _, info = self.env.step(action)
            self.obs = None if is_over else obs
            return obs, 1.0, obs[0] % 2 == 0, False, info

    game = Played(lambda: EndsAtEachLife(common.Monitor(Lives())), 12)
    assert game.scores == [(60, 6)] * 2 and game.buffer["terminal"].sum() == 6


def test_an_environment_of_the_old_gym_runs_through_shimmy():
    gym = pytest.importorskip("gym")

    class Old(gym.Env):
        observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(2)

        def reset(self):
            return OBS

        def step(self, action):
            return OBS + 1, 5.0, True, {"TimeLimit.truncated": True}

    class New(Old):
        def reset(self, *, seed=None, options=None):
            return OBS, {}

        def step(self, action):
            return OBS + 1, 5.0, False, True, {}

    assert Played(Old, 1).transitions() == Played(New, 1).transitions() == [(0, 5, 1, False)]
    gym.register("Old-v0", Old, max_episode_steps=1)
    assert Played("Old-v0", 1).transitions() == [(0, 5, 1, False)]
    assert Played("gym:MountainCar-v0", 200).scores == [(-200, 200)]
