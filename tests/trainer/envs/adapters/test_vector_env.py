import gc
import json
import subprocess
import sys

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from headlight import HeadlightError, make_vec
from headlight_trainer.envs.gymnasium.codec import SpaceCodec
from headlight_trainer.envs.spec import BehaviorSpec, Sensor
from tests.support import is_running, wait_until


def test_each_row_is_one_agent_through_endings_masks_and_a_crash(runs):
    crash = ["--fault", "crash", "--at", 12, "--once", runs.folder / "crashed"]
    env = make_vec(runs.build("echo"), 2, ["--agents", 3, *crash], display="none", seed=1)
    assert (env.num_envs, env.metadata["autoreset_mode"]) == (6, AutoresetMode.SAME_STEP)
    env, lost = RecordEpisodeStatistics(env), 0
    obs, infos = env.reset()
    assert len(set(obs[:, 0])) == 6
    for step in range(20):
        assert (infos["action_mask"][:, 3] == (obs[:, 1] != 1)).all()
        actions, before = (np.arange(6) + step) % 3, obs
        obs, reward, terminated, truncated, infos = env.step(actions)
        assert obs in env.observation_space
        for row in range(6):
            has_ended = terminated[row] or truncated[row]
            reached = infos["final_obs"][row] if has_ended else obs[row]
            assert has_ended == (obs[row, 1] == 0)
            if (reached == before[row]).all():  # its player crashed
                assert (terminated[row], truncated[row], reward[row]) == (False, True, 0)
                lost += 1
                continue
            assert reached.tolist() == [before[row, 0], before[row, 1] + 1, actions[row]]
            assert (reward[row], truncated[row]) == (actions[row], reached[1] == 4)
            assert not has_ended or infos["episode"]["l"][row] == reached[1]
    assert lost == 3
    assert not env.reset()[0][:, 1].any()
    env.close()
    with pytest.raises(HeadlightError, match="is closed"):
        env.step(actions)


class OneRow(gymnasium.Env):
    """Gymnasium's checker takes no VectorEnv."""

    def __init__(self, env):
        self.env = env
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.env.reset(seed=seed)[0][0], {}

    def step(self, action):
        obs, reward, terminated, truncated, _ = self.env.step([action])
        return obs[0], reward[0], bool(terminated[0]), bool(truncated[0]), {}


@pytest.mark.filterwarnings("ignore:.*(infinity|spec)")
def test_gymnasiums_checker_passes_and_so_seeds_repeat(runs):
    with make_vec(runs.build("echo"), env_args="--agents 1", display="none", seed=123) as env:
        check_env(OneRow(env), skip_close_check=True)


def test_stable_baselines3_learns_through_the_adapter(runs):
    sb3 = pytest.importorskip("stable_baselines3")
    with make_vec(runs.build("echo"), display="none", seed=0) as env:
        model = sb3.PPO("MlpPolicy", env.to_sb3(), 1e-2, n_steps=16, batch_size=256, seed=0)
        model.learn(1024)
        assert np.mean([episode["r"] / episode["l"] for episode in model.ep_info_buffer]) > 1.9
        assert np.array_equal(model.env.env_method("action_masks"), env.action_masks())


@pytest.mark.parametrize(
    ("scene", "expected"),
    [("paces", "Only 1 of the 2 agents.*make_parallel"), ("crowd", "holds only one")],
)
def test_a_scene_that_is_no_vector_is_refused_and_a_dropped_env_ends(runs, scene, expected):
    before = set(psutil.Process().children(recursive=True))
    with pytest.raises(HeadlightError, match=expected):
        env = make_vec(runs.build(scene, "--agents", 2), display="none")
        env.reset()
        env.step([0, 0])
    env = None
    gc.collect()
    assert not any(map(is_running, set(psutil.Process().children(recursive=True)) - before))


USER_SCRIPT = """
import json, signal, sys, psutil, headlight
handlers = [signal.getsignal(number) for number in signal.valid_signals()]
env = headlight.make_vec("demo", env_args=["--agents", "2"], display="software")
obs, _ = env.reset()
obs, *_ = env.step(env.action_space.sample())
assert handlers == [signal.getsignal(number) for number in signal.valid_signals()]
assert "torch" not in sys.modules
assert obs.shape == (2, 64, 64, 3) and obs.dtype == "uint8" and obs.std() > 0
print(json.dumps([child.pid for child in psutil.Process().children(recursive=True)]))
"""


def test_the_demo_brings_its_display_and_leaves_the_caller_as_it_was(runs, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(runs.folder))
    pids = json.loads(subprocess.check_output([sys.executable, "-c", USER_SCRIPT]))
    assert len(pids) >= 3
    wait_until(
        lambda: not any(psutil.pid_exists(p) and is_running(psutil.Process(p)) for p in pids)
    )
    assert not list(runs.folder.glob("headlight*"))


def test_a_misspelled_setting_is_named():
    with pytest.raises(HeadlightError, match="Did you mean 'time_scale'"):
        make_vec("demo", timescale=1)


SENSORS = (Sensor("eye", (4, 5, 3), "uint8"), Sensor("none", (0,)), Sensor("eye", (2,)))
HYBRID = SpaceCodec.of_sensors(BehaviorSpec("Agent", SENSORS, 1, (2, 3)))


def test_several_sensors_and_hybrid_actions_are_dicts():
    obs = HYBRID.to_observation([np.zeros((2, *s.shape), s.dtype) for s in SENSORS], 1)
    assert list(obs) == ["eye", "eye_2"] and obs in HYBRID.observation_space
    action = HYBRID.action_space.sample(
        mask=HYBRID.actions.sample_mask(np.array([0, 1, 0, 0, 1], bool))
    )
    assert HYBRID.actions.encode(action, 1).discrete.tolist() == [[1, 2]]
    actions = HYBRID.actions.encode({"continuous": [0.5, 9], "discrete": [[0, 1], [1, 2]]}, 2)
    assert actions.continuous.tolist() == [[0.5], [1]]


def test_sensors_are_found_by_name_and_a_misspelled_one_is_refused():
    codec = SpaceCodec.of_sensors(BehaviorSpec("B", (Sensor("to", (1,)), Sensor("at", (1,))), 1))
    for obs in ({"at": [2], "to": [1]}, [[1], [2]]):
        assert np.ravel(codec.observe(obs).sensors).tolist() == [1, 2]
    with pytest.raises(HeadlightError, match=r"'at' is missing from the keys \['att', 'to'\]"):
        codec.observe({"att": [2], "to": [1]})


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (np.zeros((3, 3)), "must be a dict"),
        ({"continuous": [0, np.nan, 0], "discrete": np.zeros((3, 2))}, "NaN"),
        ({"continuous": np.zeros(3), "discrete": np.zeros((2, 3))}, r"must be \(3, 2\)"),
        ({"continuous": np.zeros(3), "discrete": np.full((3, 2), 2)}, "2 is no action"),
        ({"continuous": np.zeros(3), "discrete": np.full((3, 2), 0.5)}, "0.5 is no action"),
        ({"continuous": "left", "discrete": np.zeros((3, 2))}, "no array of numbers"),
    ],
)
def test_actions_that_do_not_fit_never_reach_a_player(given, expected):
    with pytest.raises(HeadlightError, match=expected):
        HYBRID.actions.encode(given, 3)
