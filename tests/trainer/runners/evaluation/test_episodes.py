"""Which episodes are scored, and what is reported of them."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from headlight_trainer.config.evaluation import EvalSettings
from headlight_trainer.envs.backend import BackendTraits
from headlight_trainer.envs.pool import PollResult
from headlight_trainer.envs.steps import Aggregation, Stat
from headlight_trainer.runners.evaluation import referee
from headlight_trainer.runners.evaluation.scores import Scores
from tests.support import VECTOR_SPEC, make_steps
from tests.trainer.runners.evaluation.envs import Walk

ENVS = "tests.trainer.runners.evaluation.envs"


def details(runs, *arguments):
    result = runs.command("eval", "--display", "none", "--details", *arguments)
    assert result.code == 0, result.err
    (found,) = json.loads(result.out).values()
    return {name: each["values"] for name, each in found.items()}


def length_of(seed):
    (env := Walk()).reset(seed=seed)
    return env.length


def test_sampled_scores_are_the_same_for_any_copies_and_each_episode_has_its_seed(runs):
    runs.train(runs.config(max_steps=10), "--env", f"{ENVS}:Walk", "--num-envs", 2)
    flags = "--episodes", 7, "--sample"
    first = details(runs, "ppo", *flags, "--num-envs", 1)
    assert first["length"] == first["steps"] == [length_of(seed) for seed in range(7)]
    assert first["success"] == [length > 20 for length in first["length"]]
    assert details(runs, "ppo", *flags, "--num-envs", 3, "--env", f"{ENVS}:walks") == first
    in_workers = "--num-envs", 2, "--set", "gym_settings.placement=workers"
    assert details(runs, "ppo", *flags, *in_workers) == first

    sampler = "{sampler_type: uniform, sampler_parameters: {min_value: 0, max_value: 1, seed: 3}}"
    windy = "--set", f"environment_parameters.wind={sampler}", *flags
    for more in (windy, ("--env", f"{ENVS}:Race", *flags)):
        one, five = (details(runs, runs.run / "Walk.onnx", *more, "--num-envs", n) for n in (1, 5))
        assert one == five and len(one["return"]) == 7 and one["return"] != first["return"]

    shared = runs.run / "Walk.onnx", "--episodes", 2, "--set", "gym_settings.kwargs.noise=global"
    assert details(runs, *shared, "--num-envs", 1) == details(runs, *shared, "--num-envs", 2)
    in_turn = details(runs, runs.run / "Walk.onnx", "--episodes", 3, "--env", f"{ENVS}:Levels")
    assert in_turn["length"] == [length_of(level) for level in (1, 2, 0)]


def test_players_give_the_same_scores_and_one_that_crashes_plays_its_seed_again(runs):
    runs.train(runs.config(max_steps=10), "--env", runs.build("aim", "--agents", 2))
    flags = runs.run / "Toy.onnx", "--episodes", 4, "--sample", "--num-envs"
    crash = "--env-args", "--fault", "crash", "--at", 1, "--once", runs.folder / "crashed"
    # The second launch finds the file only if the first has quit in order.
    quitting = runs.build("aim", "--agents", 2, "--quit-file", "quit", name="Quit.x86_64")
    quitting.write_text(quitting.read_text().replace("\n", "\n[ -e quit ] && touch again\n", 1))
    returns = details(runs, *flags, 1, "--env", quitting)["return"]
    assert len(set(returns)) == 4 and details(runs, *flags, 2, *crash)["return"] == returns
    assert (runs.folder / "crashed").exists() and (runs.folder / "again").exists()


def test_an_agent_that_never_comes_back_is_left_out(runs, monkeypatch):
    monkeypatch.setattr(referee, "_MAX_IDLE_MESSAGES", 20)
    flags = "--env", runs.build("sleeper"), "--episodes", 2, "--num-envs", 1
    runs.train(runs.config(max_steps=10), *flags[:2])
    result = runs.command("eval", runs.run / "Toy.onnx", "--display", "none", *flags)
    assert "return 5.000 ± 0.000 over 2 episodes" in result.out and "vanished" in result.err


def test_unity_stats_go_to_the_episodes_that_end_with_them():
    player = SimpleNamespace(traits=BackendTraits("build"))
    judge = referee.Referee(player, EvalSettings(episodes=3), ["Agent"])
    judge.assign(0, 1)

    def turn(agents, ended=0, starts=(), **values):
        steps = make_steps(VECTOR_SPEC, agents, ended=ended)
        steps.episode_start[:] = np.isin(agents, starts)
        kinds = {"Goals": Aggregation.SUM}
        stats = [Stat(t, v, kinds.get(t, Aggregation.AVERAGE)) for t in values for v in values[t]]
        judge.observe(PollResult([steps], stats, workers=[0], stats_by_worker={0: stats}))

    turn([0, 1, 2], starts=[0, 1, 2], Speed=[1, 2, 3])
    turn([0, 3, 1, 2], ended=1, starts=[3], Success=[1], Goals=[1])
    turn([3, 1, 0, 2], ended=2, starts=[0], Success=[1, 0])  # the first is a short second episode
    assert not judge.is_done()
    turn([2, 0], ended=1)
    expected = {"Goals": [1, 0, 0], "Speed": [1, 2, 3], "Success": [1, 0, 0]}
    assert judge.is_done() and judge.scores("Agent").info == expected


def test_the_uncertainty_is_the_textbooks():
    scores = Scores([1.0, 3.0] * 5, [1] * 10, {"Info/is_success": [1.0] * 8 + [0.0] * 2})
    summary = scores.summary()
    assert scores.success_rate == 0.8 and json.dumps(scores) == json.dumps([1.0, 3.0] * 5)
    assert summary["return"]["stderr"] == pytest.approx(1 / 3)
    assert summary["success"]["interval"] == pytest.approx([0.4902, 0.9433], abs=1e-4)
