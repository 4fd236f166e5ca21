"""What `eval --record` writes, and what `demo_path` reads."""

import json

import gymnasium
import numpy as np
import pytest

import headlight
from headlight_trainer.envs.gymnasium.codec import SpaceCodec
from headlight_trainer.envs.recordings import read_recordings
from tests.trainer.runners.evaluation.envs import Echo

ECHO = "tests.trainer.runners.evaluation.envs:Echo"


def record(runs, source, *flags):
    result = runs.command(
        "eval", source, "--display", "none", "--json", "--record", "a.npz", *flags
    )
    assert result.code == 0, result.err
    (returns,) = json.loads(result.out).values()
    return returns, dict(np.load("a.npz"))


def read(path, observation_space, action_space=Echo.action_space, **options):
    spec = SpaceCodec(observation_space, action_space, **options).behavior_spec("Student")
    (recording,) = read_recordings(str(path), spec).values()
    return recording


def test_a_policy_that_saw_the_state_records_for_one_that_sees_a_camera(runs):
    blind = {"gym_settings": {"observations": {"view": "ignore"}}}
    runs.train(runs.config(blind, max_steps=10), "--env", ECHO, "--num-envs", 2)
    model = runs.run / "Echo.onnx"
    returns, arrays = record(runs, model, "--episodes", 3, "--num-envs", 2)
    assert arrays["rewards"].reshape(3, 4).sum(axis=1) == pytest.approx(returns)
    assert arrays["terminations"].tolist() == [0, 0, 0, 1] * 3 and not arrays["truncations"].any()
    (env := Echo()).reset(seed=2)
    seen = [env.step(action) for action in arrays["actions"][8:]]
    views = [*arrays["observations/view"][9:], arrays["final_observations/view"][2]]
    assert np.array_equal(views, [obs["view"] for obs, *_ in seen])
    assert arrays["rewards"][8:] == pytest.approx([reward for _, reward, *_ in seen])
    assert "observations/at: float32 [12, 3]" in runs.command("inspect", "a.npz").out

    recording = read("a.npz", Echo.observation_space, kinds={"at": "ignore"})
    assert np.array_equal(recording.obs[0][11:], views)
    assert recording.ended.tolist() == recording.terminated.tolist() == [0, 0, 0, 0, 1] * 3
    assert 15 + 5 * recording.continuous[~recording.ended] == pytest.approx(arrays["actions"])
    assert recording.reward[10:].tolist() == [0, *arrays["rewards"][8:]]

    _, arrays = record(runs, model, "--pixels", "--resize", 20, "--max-episode-steps", 3)
    assert arrays["observations"].shape == (30, 20, 20, 3) and arrays["truncations"].sum() == 10
    screen = gymnasium.spaces.Box(0, 255, (32, 32, 3), np.uint8)
    recording = read("a.npz", screen, resize=(20, 20), grey=True)
    assert recording.obs[0].shape == (40, 20, 20, 1) and not recording.terminated.any()
    assert recording.obs[0][:4, 0, 0, 0].tolist() == [0, 50, 100, 150]
    with pytest.raises(headlight.HeadlightError, match="the same --resize"):
        read("a.npz", screen, resize=(24, 24))


def test_a_unity_recording_has_masks_and_reads_back(runs):
    model, build = runs.ROOT / "tests/fixtures/format-1/dqn/Toy.onnx", runs.build("masks")
    returns, arrays = record(runs, model, "--env", build, "--episodes", 4, "--num-envs", 1)
    assert returns == [(0, 0.5, 1.5)[choice] for choice in arrays["actions"]]
    (recording,) = read_recordings("a.npz", headlight.load(model)._actor.spec).values()
    assert recording.action_mask[::2, 2].tolist() == [True, False] * 2
    assert recording.discrete[::2, 0].tolist() == arrays["actions"].tolist()


def test_a_minari_dataset_is_read_by_its_id_or_its_folder(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = gymnasium.make("Pendulum-v1", max_episode_steps=2)
    obs, actions = np.float32([[1, 0, 0], [1, 0, 1], [1, 0, 2]]), np.float32([[2], [-1]])
    ends = {"terminations": [False, False], "truncations": [False, True]}
    episode = minari.data_collector.EpisodeBuffer(
        observations=obs, actions=actions, rewards=[1.0, 2.0], infos={}, **ends
    )
    with pytest.warns(UserWarning):  # of all that the dataset does not say about itself
        minari.create_dataset_from_buffers("own/swing-v0", [episode] * 2, env)
    for name in ("own/swing-v0", tmp_path / "own/swing-v0"):
        recording = read(name, env.observation_space, env.action_space)
        assert recording.obs[0][:, 2].tolist() == recording.reward.tolist() == [0, 1, 2] * 2
        assert recording.continuous[:, 0].tolist() == [1, -0.5, 0] * 2
    with pytest.raises(headlight.HeadlightError, match="minari download own/other-v0"):
        read("own/other-v0", env.observation_space)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"actions": None}, "no array 'actions'"),
        ({"actions": [0, 5, 1]}, "5 is no action"),
        ({"observations": [0, 1]}, "2 observations for 3 steps"),
        ({"observations": [0, 1, 9]}, "not in its space"),
        ({"observations": [{"at": 1}] * 3}, "Python objects"),
    ],
)
def test_a_file_of_the_users_own_is_read_or_told_what_is_wrong(tmp_path, changes, said):
    spaces = gymnasium.spaces.Discrete(3), gymnasium.spaces.Discrete(2)
    arrays = {"observations": [0, 1, 2], "actions": [[0], [1], [1]]}
    arrays |= {"terminations": [0.0, 1.0, 0.0], "truncations": [False] * 3}
    np.savez(tmp_path / "a.npz", **arrays)
    recording = read(tmp_path, *spaces)
    assert recording.obs[0].argmax(axis=1).tolist() == [0, 1, 1, 2, 2]
    assert recording.terminated.tolist() == [0, 0, 1, 0, 0] and np.isnan(recording.reward[1])
    np.savez(tmp_path / "a.npz", **{k: v for k, v in (arrays | changes).items() if v})
    with pytest.raises(headlight.HeadlightError, match=said):
        read(tmp_path, *spaces)
