import json

import imageio_ffmpeg
import pytest
from gymnasium.wrappers import NormalizeObservation

import headlight
from headlight_trainer.config.defaults import EnvInfo
from headlight_trainer.config.resolve import Request
from headlight_trainer.envs.python.placement import Measurement, lay_out
from headlight_trainer.envs.spec import BehaviorSpec, Sensor
from headlight_xorg.errors import HeadlightError
from tests.scenes.gyms import Counter


def test_cartpole_learns_with_no_config_in_the_trainers_process_then_evaluates(runs):
    result = runs.train("--env", "CartPole-v1", "--max-steps", 30_000, "--lockstep")
    assert "as one batch in the trainer's process" in result.out

    def scores(*arguments):
        result = runs.command("eval", "ppo", "--json", "--display", "none", *arguments)
        return json.loads(result.out)["CartPole-v1"]

    assert min(scores("--episodes", 3)) > 150
    filmed = scores("--episodes", 1, "--sample", "--seed", 3, "--video=-out.mp4")
    assert filmed == scores("--episodes", 1, "--sample", "--seed", 3)
    assert imageio_ffmpeg.count_frames_and_secs(runs.folder / "-out.mp4")[0] == filmed[0] + 1


@pytest.mark.parametrize("trainer", ["ppo", "dqn", "sac"])
def test_nested_spaces_and_tiny_images_need_no_config(runs, trainer):
    arguments = "--env", "tests.scenes.gyms:everything", "--num-envs", 2, "--frame-stack", 2
    result = runs.train(
        *arguments, "--trainer", trainer, "--max-steps", 2100 if trainer == "ppo" else 1100
    )
    assert "camera 16x16x6, nested.0 6, nested.1 4, table 96" in result.out
    assert any(tag.startswith("Losses/") for tag in runs.events("everything").Tags()["scalars"])


def test_a_costly_environment_is_spread_over_workers_and_its_masks_hold(runs):
    top = {"gym_settings": {"kwargs": {"task": "masks", "wait_s": 0.0005}}}
    config = runs.config(
        top, trainer_type="dqn", hyperparameters={"steps_per_update": 4}, max_steps=2000
    )
    result = runs.train(config, "--env", "tests.scenes.gyms:Toy", "--num-envs", 5)
    assert "worker processes" in result.out and not result.err
    assert runs.final_return() > 0.85


def test_a_config_that_names_no_number_of_copies_still_uses_every_core(runs):
    request = Request(runs.config({"env_settings": {"env_path": "highway-fast-v0"}}))
    assert request.resolve(EnvInfo(is_cheap=False, cores=6)).env_settings.num_envs == 12


def test_placement():
    def where(step_s, draws, asked="auto", lockstep=False, sensor=(4,), **more):
        measured = Measurement(
            (BehaviorSpec("B", (Sensor("s", sensor),), 1),), step_s, draws, **more
        )
        return lay_out(measured, 16, 3, asked, lockstep)[1:3]

    # A picture alone takes no process for each copy, and no timing decides under lockstep.
    assert where(1e-3, False, sensor=(84, 84, 1)) == (6, False)
    assert where(1e-2, False, lockstep=True) == where(1e-5, False, lockstep=True)
    assert where(1e-2, True, is_batched=True, gives_tensors=True) == (1, True)
    assert [where(1e-5, False), where(1e-2, False), where(1e-5, True)] == [
        (1, True),
        (6, False),
        (16, False),
    ]
    with pytest.raises(HeadlightError, match="renders"):
        where(1e-5, True, "trainer")


@pytest.mark.parametrize(
    ("arguments", "behavior"),
    [
        (["miniworld:MiniWorld-MazeS2-v0"], "MiniWorld-MazeS2-v0"),
        (["InvertedPendulum-v5", "--pixels", "--resize", 32], "InvertedPendulum-v5"),
    ],
)
def test_opengl_environments_draw_in_processes_of_their_own(runs, arguments, behavior):
    import numpy as np
    from PIL import Image

    result = runs.train(
        "--env", *arguments, "--display", "auto", "--num-envs", 2, "--max-steps", 16
    )
    assert "each in its own process" in result.out
    assert np.asarray(Image.open(runs.run / behavior / "clip.gif").convert("L")).std() > 5


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["CartPol-v1"], "Did you mean: `CartPole`?"),
        (["nowhere:Thing-v0"], "no module 'nowhere'"),
        (["Pendulum-v1", "--trainer", "dqn"], "DQN needs discrete actions"),
        (["CartPole-v1", "--grey"], "Add --pixels"),
        (["demo", "--grey"], "only for Gymnasium"),
    ],
)
def test_mistakes_are_explained(runs, arguments, expected):
    assert expected in runs.refused("--env", *arguments)


def test_an_error_in_making_the_environment_is_the_last_line(runs):
    error = runs.train("--env", "tests.scenes.gyms:broken", code=1).err
    assert error.endswith("RuntimeError: no license for the simulator\n")


def test_a_unity_run_is_evaluated_filmed_and_exported(runs):
    from PIL import Image

    runs.train("--display", "auto", "--max-steps", 64, "--env-args", "--agents", 2)
    model = (runs.run / "Beacon.onnx").read_bytes()
    result = runs.command("eval", runs.run, "--episodes", 3, "--sample", "--video", "clip.gif")
    assert "over 3 episodes" in result.out and Image.open("clip.gif").n_frames > 5
    assert runs.command("export", "ppo", "--out", "models").code == 0
    assert (runs.folder / "models" / "Beacon.onnx").read_bytes() == model
    assert "There is no run at" in runs.command("export", "nothing").err


def test_a_wrappers_statistics_reach_eval_and_load_frozen(runs):
    watched = {"name": "tests.scenes.ledger:PaysWhatItSees"}
    config = runs.config(
        {"gym_settings": {"kwargs": {"length": 50}, "wrappers": ["NormalizeObservation", watched]}}
    )
    runs.train(config, "--env", "tests.scenes.gyms:Counter", "--num-envs", 2)
    for path in (runs.run, runs.run / "Counter.onnx"):
        headlight.load(path, env=(env := NormalizeObservation(Counter(50))))
        assert env.reset()[0] == env.reset()[0] == pytest.approx(-1.7, abs=0.15)
    with pytest.raises(headlight.HeadlightError, match=r"load\(\.\.\., env=env\)"):
        headlight.load(runs.run)
    expected = sum(float(env.step(0)[0][0]) for _ in range(50))
    scores = runs.command("eval", "ppo", "--json", "--episodes", 2, "--display", "none")
    assert json.loads(scores.out)["Counter"] == pytest.approx([expected] * 2, abs=1e-3)


def test_an_action_with_no_bounds_is_learned_beyond_3_and_exported_so(runs):
    env = "--env", "tests.scenes.ledger:Far"
    assert "action_limit" in runs.refused(*env, "--trainer", "sac", "--run-id", "sac")
    runs.train(runs.config(max_steps=5000), *env, "--num-envs", 16, "--lockstep")
    for path in (runs.run, runs.run / "Far.onnx"):
        assert headlight.load(path).predict([1])[0] == pytest.approx(6, abs=1)
