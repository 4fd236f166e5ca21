import json
import shutil

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image

import headlight
from headlight_trainer.envs.steps import Actions
from headlight_trainer.models.onnx.actor import OnnxActor, OnnxModel
from tests.support import ROOT, UNITY_DATA, needs_unity_data, random_obs
from tests.trainer.runners.evaluation.envs import Echo

ECHO = "tests.trainer.runners.evaluation.envs:Echo"
BLIND = {"gym_settings": {"kwargs": {"sees": False, "bonus": 1000}, "placement": "trainer"}}


def scores(runs, *arguments):
    result = runs.command("eval", "--display", "none", "--json", *arguments)
    assert result.code == 0, result.err
    return json.loads(result.out), result.err


def play(policy, env, episodes):
    returns = []
    for episode in range(episodes):
        (obs, _), state, total, ended = env.reset(seed=episode), None, 0, False
        while not ended:
            action, state = policy.predict(obs, state)
            assert env.action_space.contains(action)
            obs, reward, ended, _, _ = env.step(action)
            total += reward
        returns.append(total)
    return returns


def test_eval_and_predict_agree_for_a_run_a_checkpoint_and_a_model(runs):
    memory = {"memory_size": 8, "sequence_length": 4}
    network = {"hidden_units": 8, "normalize": True, "memory": memory}
    config = runs.config({"gym_settings": {"frame_stack": 2}}, network_settings=network)
    runs.train(config, "--env", ECHO, "--num-envs", 2, "--max-steps", 300)
    paths = [str(runs.run / name) for name in ("", "Echo/checkpoint.pt", "Echo.onnx")]
    results, said = scores(runs, *paths[::2], "--episodes", 3)
    assert f"step {runs.checkpoint('Echo').step:,} from" in said
    expected = results[paths[0]]["Echo"]
    assert len(set(expected)) == 3 and results[paths[2]]["Echo"] == pytest.approx(expected, 1e-4)
    for path in paths:
        assert play(headlight.load(path), Echo(), 3) == pytest.approx(expected, 1e-4)

    policy, space = headlight.load(paths[0]), Echo.observation_space
    first, second = space.sample(), space.sample()
    batch = {key: np.stack([first[key]] * 2) for key in first}
    _, state = policy.predict({key: np.stack([second[key]] * 2) for key in second})
    actions, _ = policy.predict(batch, state, episode_start=[True, False])
    assert actions[0] == pytest.approx(policy.predict(first)[0], 1e-5)
    assert actions[1] == pytest.approx(policy.predict(first, policy.predict(second)[1])[0], 1e-5)
    assert not np.array_equal(*actions)
    with pytest.raises(headlight.HeadlightError, match="batch of the same size"):
        policy.predict(first, state)


def test_another_environment_gets_none_of_the_training_kwargs_and_a_video_keeps_its_pace(runs):
    runs.train(runs.config(BLIND), "--env", ECHO, "--max-steps", 50)
    results, said = scores(runs, "ppo", "--env", ECHO.replace("Echo", "held_out"), "--episodes", 1)
    assert results["held_out"][0] < -3000 and "without the kwargs of training" in said
    assert scores(runs, "ppo", "--best", "--episodes", 2, "--video", "a.mp4")[0]["Echo"][0] > 4000
    frames, seconds = imageio_ffmpeg.count_frames_and_secs("a.mp4")
    assert frames / seconds == pytest.approx(5, rel=0.3)
    endless = ["--set", "gym_settings.kwargs.length=0", "--max-episode-steps", 7]
    results, said = scores(runs, "ppo", *endless)
    assert results["Echo"][0] // 1000 == 7 and "had not ended after 7 steps" in said


def test_a_run_of_format_1_predicts_from_sensors_and_its_model_needs_no_run(runs):
    fixture = ROOT / "tests/fixtures/format-1/dqn"
    shutil.copy(fixture / "Toy.onnx", "bare.onnx")
    policy, bare = headlight.load(fixture), headlight.load("bare.onnx")
    obs = np.random.default_rng(0).random((5, *policy.observation_space.shape))
    assert np.array_equal(policy.predict(obs)[0], bare.predict(obs)[0])
    action, state = policy.predict(obs[0])
    assert policy.action_space.contains(action) and state is None
    assert "Add --env" in runs.command("eval", "bare.onnx").err
    assert np.mean(scores(runs, "bare.onnx", "--env", runs.build("masks"))[0]["Toy"]) > 0.85
    misfit = runs.command("eval", "bare.onnx", "--display", "none", "--env", runs.build("hybrid"))
    assert misfit.code == 1 and "no policy for 'Toy'" in misfit.err


def test_a_saved_behavior_that_never_appears_is_named(runs, monkeypatch):
    monkeypatch.setattr("headlight_trainer.runners.evaluation.referee._MAX_IDLE_MESSAGES", 5)
    runs.train(runs.config(max_steps=50), "--env", runs.build("count", "--name", "Late"))
    shutil.copytree(runs.run / "Late", runs.folder / "Late")
    runs.train(runs.config(max_steps=50), "--env", runs.build("count"), "--force")
    shutil.copytree(runs.folder / "Late", runs.run / "Late")
    results, said = scores(runs, "ppo")
    assert results == {"Toy": [5.0] * 10} and "No agent of 'Late' appeared" in said


@needs_unity_data
def test_every_model_that_unity_ships_acts_within_its_masks():
    random = np.random.default_rng(0)
    for path in UNITY_DATA.rglob("*.onnx"):
        model = OnnxModel(path)
        actor, spec = OnnxActor(model, model.spec()), model.spec()
        assert model.fits(spec), path
        mask = np.zeros((3, sum(spec.branches)), bool)
        mask[:, np.cumsum(spec.branches, dtype=int) - 1] = True
        obs, starts = random_obs(spec.sensors, 3, random), np.ones(3, bool)
        actions, _ = actor.act(obs, mask, actor.initial_state(3), starts, True)
        assert isinstance(actions, Actions) and actions.continuous.shape == (3, spec.continuous)
        assert (actions.discrete == np.array(spec.branches) - 1).all(), path


@pytest.mark.skipif(not shutil.which("glxgears"), reason="glxgears is not installed")
def test_a_video_films_the_players_window_where_no_agent_has_a_camera(runs):
    build = runs.build("masks", "--wait-s", 1.5)
    build.write_text(build.read_text().replace("\n", "\nglxgears -geometry 320x256 &\n", 1))
    model = ROOT / "tests/fixtures/format-1/dqn/Toy.onnx"
    flags = "--env", build, "--display", "software", "--episodes", 1, "--video", "window.gif"
    assert runs.command("eval", model, *flags).code == 0
    with Image.open("window.gif") as video:
        video.seek(video.n_frames - 1)
        frame = np.asarray(video.convert("RGB"))
    assert frame.shape == (256, 320, 3) and (frame.max(axis=(0, 1)) > 100).all()
