import json

import pytest

from headlight_trainer.checkpoints.checkpoint import read_checkpoint
from headlight_trainer.training import best_model

ECHO = "tests.trainer.runners.evaluation.envs:Echo"


def config(runs, **eval_settings):
    return runs.config(
        {"gym_settings": {"kwargs": {"sees": False}}, "eval_settings": eval_settings}
    )


def test_the_best_evaluation_is_kept_and_eval_gives_its_score_again(runs):
    settings = config(runs, interval=300, episodes=2, kwargs={"bonus": 1000})
    runs.train(settings, "--env", ECHO, "--num-envs", 4, "--max-steps", 1200)
    events = runs.events("Echo")
    returns = {each.step: each.value for each in events.Scalars("Evaluation/Return")}
    assert len(returns) == 4 and min(returns.values()) > 4000 > runs.final_return("Echo")
    assert events.Scalars("Evaluation/Info/is_success")[0].value == 1
    assert read_checkpoint(runs.run / "Echo/best.pt").step == max(returns, key=returns.get)
    arguments = "--episodes", 2, "--json", "--display", "none"
    again = json.loads(runs.command("eval", runs.run / "Echo/best.onnx", *arguments).out)["Echo"]
    assert sum(again) / 2 == pytest.approx(max(returns.values()), 1e-5)
    result = runs.command("eval", "ppo", "--best", *arguments)
    assert json.loads(result.out)["Echo"] == pytest.approx(again) and "the kwargs of" in result.err
    assert (
        max(json.loads(runs.command("eval", "ppo", "--training-env", *arguments).out)["Echo"]) < 200
    )


@pytest.mark.parametrize(
    ("goal", "steps", "said"),
    [({"stop_at_return": 0}, 40, "reached a return of 0"), ({"patience": 2}, 120, "no new best")],
)
def test_a_run_stops_at_its_goal(runs, goal, steps, said):
    settings = config(runs, interval=40, episodes=1, **goal)  # before any update, none improves
    out = runs.train(settings, "--env", ECHO, "--num-envs", 1, "--lockstep").out
    assert said in out and runs.checkpoint("Echo").step == steps


@pytest.mark.parametrize("copied_bytes", [0, 2**30])
def test_without_evaluation_the_best_is_by_training_return(runs, monkeypatch, copied_bytes):
    monkeypatch.setattr(best_model, "_MAX_COPIED_BYTES", copied_bytes)
    monkeypatch.setattr(best_model, "_WRITE_EVERY_S", 0)
    falling = {"kwargs": {"sees": False, "bonus_per_step": -1}}
    config = runs.config({"gym_settings": falling}, summary_freq=100)
    runs.train(config, "--env", ECHO, "--num-envs", 1, "--max-steps", 400)
    best = read_checkpoint(runs.run / "Echo/best.pt")
    assert best.step == json.loads((runs.run / "Echo/best.json").read_text())["step"] == 100
    assert best.parts["optimizer"]["step"] == 0 < runs.checkpoint("Echo").parts["optimizer"]["step"]


def test_the_editor_cannot_be_its_own_evaluation(runs):
    assert "eval_settings.env_path" in runs.refused(runs.config({"eval_settings": {"seed": 1}}))


def test_a_metric_stops_the_run_and_a_new_measure_scores_the_old_best_again(runs):
    flags = "--env", ECHO, "--num-envs", 1, "--lockstep"
    out = runs.train(config(runs, interval=40, metric="success", stop_at=1), *flags).out
    assert "its success has reached 1" in out and runs.checkpoint("Echo").step == 40
    shortest = config(runs, interval=40, metric="length", minimize=True)
    runs.train(shortest, *flags, "--resume", "--max-steps", 80)
    best = json.loads((runs.run / "Echo/best.json").read_text())
    assert (best["step"], best["value"]) == (40, -4) and runs.checkpoint("Echo").step == 80
