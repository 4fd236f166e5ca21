import shutil

import numpy as np
import onnx
import pytest
import torch

import headlight
from tests.support import ROOT, record_expert


def trained(runs, **settings):
    arguments = runs.config(checkpoint_interval=300, **settings), "--env", runs.build("masks")
    runs.train(*arguments)
    return arguments


@pytest.mark.parametrize("trainer", ["ppo", "dqn", "sac"])
def test_resume_restores_every_part(runs, trainer):
    hyper = {} if trainer == "ppo" else {"steps_per_update": 20}
    network = {"normalize": True, "hidden_units": 8}
    arguments = trained(
        runs,
        trainer_type=trainer,
        hyperparameters=hyper,
        network_settings=network,
        normalize_reward=True,
    )
    before = runs.checkpoint()
    # One more message, which is too little for any algorithm to update.
    assert "resumes from step 608" in runs.train(*arguments, "--resume", "--max-steps", 609).out
    after = runs.checkpoint()
    assert after.step == 624
    assert after.parts.pop("summary")["curve"] == before.parts.pop("summary")["curve"]
    assert (
        after.parts.pop("reward_scale")["count"] == before.parts.pop("reward_scale")["count"] + 16
    )
    assert before.parts["policy"]["inputs.normalizers.0.count"] > 500
    torch.testing.assert_close(after.parts, before.parts, rtol=0, atol=0)


def test_replay_is_restored_if_asked(runs):
    hyper = {"steps_per_update": 20, "save_replay_buffer": True, "buffer_size": 5000}
    arguments = (
        *trained(runs, trainer_type="sac", hyperparameters=hyper),
        "--resume",
        "--max-steps",
    )
    assert "replay resumes with 592 steps" in runs.train(*arguments, 700).out
    (runs.run / "Toy/last_replay_buffer.npz").write_bytes(b"PK")
    assert "the replay starts empty" in runs.train(*arguments, 800).out


@pytest.mark.parametrize("damage", ["cut", "flipped", "missing"])
def test_a_damaged_checkpoint_gives_way_to_the_newest_whole_one(runs, damage):
    arguments = trained(runs)
    (runs.run / "Toy/best.pt").unlink()
    for path in (runs.run / "Toy/checkpoint.pt", runs.run / "Toy/Toy-608.pt"):
        data = path.read_bytes()
        weights = torch.load(path)["parts"]["policy"]["backbone.layers.0.weight"].numpy().tobytes()
        path.write_bytes(data[:-999] if damage == "cut" else data.replace(weights, weights[::-1]))
        if damage == "missing":
            path.unlink()
    result = runs.train(*arguments, "--resume")
    assert "Using the newest whole one" in result.err and "resumes from step 304" in result.out


def test_a_failed_start_changes_no_file(runs):
    config, *env = trained(runs)
    before = runs.files()

    def assert_unchanged():
        assert {path: runs.files().get(path) for path in before} == before
        assert all(path.name.startswith("Player-") for path in runs.files().keys() - before.keys())

    assert "--resume" in runs.refused(config, *env)
    assert "could not start" in runs.refused(config, "--force", "--env", "/bin/false")
    wider = runs.config(network_settings={"hidden_units": 64}, max_steps=900)
    assert "hidden_units was 32 and is now 64" in runs.refused(wider, *env, "--resume")
    other = runs.config(trainer_type="dqn", max_steps=900)
    assert "trainer_type was ppo" in runs.refused(other, *env, "--resume")
    assert_unchanged()
    for path in runs.run.glob("Toy/*.pt"):
        path.write_bytes(b"")
    before = runs.files()
    assert "No other checkpoint there is whole" in runs.refused(runs.config(), *env, "--resume")
    assert_unchanged()


def test_resume_if_exists_starts_a_run_and_leaves_a_finished_one_finished(runs):
    arguments = runs.config(), "--env", runs.build("masks")
    assert "no checkpoint to resume" in runs.refused(*arguments, "--resume")
    runs.train(*arguments, "--resume-if-exists")
    before = runs.files()
    assert "is finished" in runs.train(*arguments, "--resume-if-exists").out
    assert runs.files() == before


@pytest.mark.parametrize(
    ("contents", "expected"),
    [({"Policy": {}}, "not a headlight checkpoint"), ({"format_version": 99}, "Upgrade headlight")],
)
def test_foreign_and_future_checkpoints_are_named(runs, contents, expected):
    (runs.run / "Toy").mkdir(parents=True)
    torch.save(contents, runs.run / "Toy/checkpoint.pt")
    assert expected in runs.refused(runs.config(), "--env", runs.build("masks"), "--resume")


def test_initialize_from_takes_the_weights_and_starts_at_step_0(runs):
    arguments, first = trained(runs), runs.checkpoint()
    runs.train(*arguments, "--run-id", "next", "--initialize-from", "ppo", "--max-steps", 1)
    runs.run = runs.run.with_name("next")
    assert (runs.checkpoint().step, runs.checkpoint().parts["optimizer"]["step"]) == (16, 0)
    torch.testing.assert_close(runs.checkpoint().parts["policy"], first.parts["policy"])


@pytest.fixture
def cartpole(runs):
    shutil.copytree(ROOT / "tests/fixtures/format-2/ppo", runs.run)
    return runs


@pytest.mark.parametrize("source", ["./results/ppo/", "ppo/CartPole-v1/best.pt"])
def test_initialize_from_takes_a_path_and_a_sibling_tasks_policy(cartpole, source):
    policy = cartpole.checkpoint("CartPole-v1").parts["policy"]
    start = "--initialize-from", source, "--max-steps", 1, "--frame-stack", 2
    network = cartpole.checkpoint("CartPole-v1").settings["network_settings"]
    cartpole.train(
        cartpole.config(network_settings=network), "--env=CartPole-v0", "--run-id=b", *start
    )
    cartpole.run, key = cartpole.run.with_name("b"), "backbone.layers.0.weight"
    weights = cartpole.checkpoint("CartPole-v0").parts["policy"][key]
    torch.testing.assert_close(weights, policy[key], atol=0.1 if "best" in source else 0, rtol=0)


def test_a_bare_init_path_is_read_before_force_moves_it(cartpole):
    network = cartpole.checkpoint("CartPole-v1").settings["network_settings"]
    config = cartpole.config(network_settings=network, init_path="best.pt", max_steps=1)
    out = cartpole.train(config, "--env=CartPole-v1", "--frame-stack=2", "--force").out
    assert "starts from weights of step" in out and "CartPole-v1/best.pt" in out


def test_a_resume_in_another_environment_is_refused_before_anything_changes(cartpole):
    before = cartpole.files()
    error = cartpole.refused("--resume", "--env", "CartPole-v0", "--max-steps", 20_000)
    assert "--initialize-from" in error
    assert {
        path: data for path, data in cartpole.files().items() if "Player" not in path.name
    } == before


LEVELS = """
import gymnasium, numpy as np

class Levels(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        with open("levels.txt", "a") as file:
            print(self.np_random.integers(10**12), file=file)
        return np.zeros(1, "f"), {}

    def step(self, action):
        return np.zeros(1, "f"), 0.0, True, False, {}

class Enough:
    def on_turn(self, run):
        if run.steps["Levels"] >= 20:
            run.stop()
"""


def test_a_run_that_stopped_early_stays_finished_and_goes_on_with_new_levels(runs):
    (runs.folder / "levels_to_resume.py").write_text(LEVELS)
    log = runs.folder / "levels.txt"
    runs.train("--env", "levels_to_resume:Levels", "--set", "callbacks=[levels_to_resume:Enough]")
    before, first = runs.files(), set(log.read_text().split())
    assert "stopped it early" in runs.train("--resume-if-exists").out and runs.files() == before
    log.unlink()
    assert "seed was" not in runs.train("--resume", "--set", "callbacks=[]", "--max-steps", 60).out
    assert runs.checkpoint("Levels").step >= 60 and first.isdisjoint(log.read_text().split())


def test_inference_acts_past_max_steps_and_changes_no_model(runs):
    arguments, before = trained(runs), runs.files()
    trainer = runs.start(*arguments, "--resume", "--inference")
    trainer.wait_for("Toy: step 3,0")
    trainer.process.terminate()
    assert trainer.process.wait(5) == 143
    assert {path: runs.files()[path] for path in before} == before


@pytest.mark.parametrize("run", ["ppo", "dqn", "sac"])
def test_runs_of_format_1_resume_evaluate_and_export(runs, run):
    """Every later version must pass this with the folders as they are."""
    runs.run = runs.run.with_name(run)
    shutil.copytree(ROOT / "tests" / "fixtures" / "format-1" / run, runs.run)
    saved, build = runs.checkpoint(), runs.build("masks" if run == "dqn" else "hybrid")
    assert runs.command("export", run).code == 0
    onnx.checker.check_model(runs.run / "Toy.onnx")
    scores = runs.command("eval", run, "--display", "none", "--env", build).out
    assert float(scores.split()[2]) > 0.85
    arguments = runs.run / "configuration.yaml", "--env", build, "--resume"
    result = runs.train(*arguments, "--max-steps", saved.step + 600)
    assert f"resumes from step {saved.step:,}" in result.out and "damaged" not in result.out
    assert runs.final_return() > 0.75


def test_a_run_of_format_1_with_every_optional_part_resumes_whole(runs):
    """POCA with memory, goals, self-play, lessons, all signals and cloning."""
    fixture = ROOT / "tests" / "fixtures" / "format-1"
    runs.run = runs.run.with_name("poca")
    shutil.copytree(fixture / "poca", runs.run)
    saved, build = runs.checkpoint(), runs.arena("medley")
    record_expert("medley", runs.folder / "expert.demo", steps=60)
    assert runs.command("export", "poca").code == 0
    assert runs.command("eval", "poca", "--display", "none", "--env", build).code == 0
    arguments = runs.run / "configuration.yaml", "--env", build, "--resume"
    result = runs.train(*arguments, "--max-steps", saved.step + 1)
    assert result.err.count("Warning") == result.err.count("made no update")
    assert "lesson 1 of" in result.out
    resumed = runs.checkpoint().parts
    for name in saved.parts.keys() - {"summary", "self_play", "lessons"}:
        torch.testing.assert_close(resumed[name], saved.parts[name])
    assert len(resumed["self_play"]["snapshots"]) == len(saved.parts["self_play"]["snapshots"]) > 1


@pytest.mark.parametrize(
    ("version", "run", "behavior"),
    [
        (2, "ppo", "CartPole-v1"),
        (2, "sac", "Pendulum-v1"),
        (3, "ppo", "CartPole-v1"),
        (3, "dqn", "CartPole-v1"),
    ],
)
def test_runs_of_later_formats_act_as_their_models_and_resume_whole(runs, version, run, behavior):
    """Every later version must pass this with the folders as they are."""
    runs.run = runs.run.with_name(run)
    shutil.copytree(ROOT / "tests" / "fixtures" / f"format-{version}" / run, runs.run)
    saved = runs.checkpoint(behavior)
    policy, model = headlight.load(runs.run), headlight.load(runs.run / f"{behavior}.onnx")
    obs = np.random.default_rng(0).uniform(-0.2, 0.2, (20, *policy.observation_space.shape))
    np.testing.assert_allclose(policy.predict(obs)[0], model.predict(obs)[0], atol=1e-5)
    assert headlight.load(runs.run, best=True).behavior == behavior
    result = runs.train("--run-id", run, "--resume", "--max-steps", saved.step + 1)
    assert result.err.count("Warning") == result.err.count("made no update")
    assert ("replay resumes" in result.out) == (run != "ppo")
    resumed = runs.checkpoint(behavior).parts
    for name in saved.parts.keys() - {"summary", "reward_scale"}:
        torch.testing.assert_close(resumed[name], saved.parts[name])
