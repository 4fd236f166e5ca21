"""Each feature on a scene that needs it."""

import numpy as np
import pytest
import torch
import yaml

from headlight_trainer.checkpoints.saved_run import SavedRun
from tests.support import ROOT, record_expert

OFF_POLICY = {"batch_size": 64, "buffer_size": 4000, "steps_per_update": 8}
SAC = OFF_POLICY | {"init_entcoef": 0.02, "tau": 0.1}


def settings_of(feature):
    path = ROOT / "tests" / "scenes" / "configs" / f"{feature}.yaml"
    return yaml.safe_load(path.read_text())["behaviors"]["Toy"]


def score(runs, game, *flags, **settings):
    runs.train(runs.config(**settings), "--env", runs.arena(game), "--force", *flags)
    return runs.outcome()["final_score"]


def test_poca_credits_an_agent_for_what_its_group_earns_after_it_has_left(runs):
    assert score(runs, "sacrifice", **settings_of("poca")) > 0.7


@pytest.mark.parametrize("trainer", ["ppo", "sac"])
def test_cloning_continuous_actions_gives_the_experts_scale(runs, trainer):
    cloning = {"demo_path": str(record_expert("mirror", runs.folder / "expert.demo"))}
    hyper = SAC | {"steps_per_update": 200} if trainer == "sac" else {}
    settings = {"trainer_type": trainer, "hyperparameters": hyper, "behavioral_cloning": cloning}
    assert score(runs, "mirror", max_steps=5000, **settings) > 0.85


def test_ppo_imitates_through_gail(runs):
    path = str(record_expert("mirror", runs.folder / "expert.demo"))
    gail = {"demo_path": path, "use_actions": True, "gamma": 0.1, "learning_rate": 3e-3}
    gail |= {"network_settings": {"hidden_units": 32}}
    assert score(runs, "mirror", max_steps=8000, reward_signals={"gail": gail}) > 0.7


def test_sac_imitates_through_gail_with_vail(runs):
    path = str(record_expert("mirror", runs.folder / "expert.demo"))
    gail = {"demo_path": path, "use_actions": True, "use_vail": True, "gamma": 0.1}
    gail |= {"learning_rate": 3e-3, "network_settings": {"hidden_units": 32}}
    settings = {"trainer_type": "sac", "hyperparameters": SAC, "reward_signals": {"gail": gail}}
    assert score(runs, "mirror", max_steps=6000, **settings) > 0.8  # chance earns 0.4
    tags = runs.events().Tags()["scalars"]
    assert {"Policy/Gail Reward", "Policy/Gail Value", "Losses/GAIL KL Loss"} <= set(tags)
    assert "Policy/Extrinsic Reward" not in tags


def test_group_rewards_have_tags_of_their_own_and_ppo_warns_of_groups(runs):
    result = runs.train(runs.config(max_steps=2000), "--env", runs.arena("sacrifice"))
    assert "trainer_type: poca" in result.err
    own, shared = (
        runs.events().Scalars(f"Environment/{part}Cumulative Reward")[0].value
        for part in ("", "Group ")
    )
    assert 0 < own <= 0.1 and 0 < shared < 1


def wins(first, second, games=400):
    """The fraction of games of Nim that the first policy wins."""
    random, won = np.random.default_rng(0), 0
    for game in range(games):
        stones, turn = random.integers(7, 13), game % 2
        while stones > 0:
            seen = [np.eye(12, dtype="f4")[[stones - 1]]]
            move = (first, second)[turn].act(seen, np.ones((1, 3), bool), np.zeros((1, 0), "f4"))
            stones, turn = stones - 1 - move.discrete[0, 0], 1 - turn
        won += turn
    return won / games


def test_self_play_beats_its_earlier_selves_and_resumes_with_them(runs):
    settings = settings_of("self-play")
    settings["self_play"]["window"] = 20
    assert score(runs, "nim", **settings) > 0.8
    assert runs.outcome()["resets"] == 3  # one for each change of team
    assert runs.outcome()["steps"] > 1.8 * settings["max_steps"]  # the opponent's do not count
    run, saved = SavedRun.open(str(runs.run), print), runs.checkpoint().parts["self_play"]
    trained, earlier = run.policy("Toy"), run.policy("Toy")
    torch.manual_seed(0)
    for snapshot, least in ((0, 0.8), (2, 0.6)):
        earlier.load_state_dict(saved["snapshots"][snapshot])
        assert wins(trained, earlier) > least
    assert runs.status()["Toy"]["elo"] == saved["elo"] > 1250

    runs.train(
        runs.config(**settings), "--env", runs.arena("nim"), "--resume", "--max-steps", 20_100
    )
    resumed = runs.checkpoint().parts["self_play"]
    assert resumed["elo"] == pytest.approx(saved["elo"], abs=30)
    assert resumed["learning_team"] == saved["learning_team"] == 1  # though team 0 is met first
    assert len(resumed["snapshots"]) >= len(saved["snapshots"]) == 10


def test_two_behaviors_take_turns_and_both_finish_with_unequal_budgets(runs):
    self_play = {"save_steps": 100, "swap_steps": 50, "team_change": 300}
    config = runs.config(
        {"behaviors": {"Hider": {"max_steps": 400}}}, max_steps=1500, self_play=self_play
    )
    runs.train(config, "--env", runs.arena("duel"), "--num-envs", 2)
    assert runs.checkpoint("Seeker").step >= 1500 and runs.checkpoint("Hider").step >= 400
    assert runs.events("Hider").Scalars("Self-play/ELO")


def test_attention_finds_an_entity_in_any_place(runs):
    runs.train(
        runs.config(max_steps=6000, hyperparameters={"learning_rate": 1e-3}),
        "--env",
        runs.arena("lookup"),
    )
    assert runs.final_return() > 0.9  # the commoner color earns 0.75


def test_goals_condition_the_policy(runs):
    runs.train(runs.config(max_steps=6000), "--env", runs.arena("shift"))
    assert runs.final_return() > 0.9
    assert any(".hyper." in name for name in runs.checkpoint().parts["policy"])


def lessons(lengths, **criteria):
    criteria = {"behavior": "Toy", "threshold": 0.6, "min_lesson_length": 50} | criteria
    plan = [{"name": f"L{n}", "value": n, "completion_criteria": criteria} for n in lengths]
    return {"environment_parameters": {"length": {"curriculum": plan}}}


def test_a_curriculum_opens_a_lock_of_ten_digits(runs):
    config = runs.config(lessons([2, 4, 6, 8, 10]), max_steps=24_000)
    runs.train(config, "--env", runs.arena("lock"))
    assert runs.outcome()["parameters"] == {"length": 10} and runs.final_return() > 0.7
    assert runs.events().Scalars("Environment/Lesson Number/length")[-1].value == 4


def test_lessons_reset_players_and_survive_a_resume_and_reach_eval(runs):
    plan = lessons([1, 3], measure="progress", threshold=0.5, require_reset=True)
    plan["environment_parameters"]["mass"] = {
        "sampler_type": "uniform",
        "sampler_parameters": {"min_value": 1, "max_value": 2, "seed": 7},
    }
    runs.train(runs.config(plan), "--env", runs.arena("lock"))
    assert runs.outcome()["resets"] == 1 and runs.status()["length"] == {"lesson_num": 1}
    assert runs.outcome()["samplers"] == {"mass": "07000000000000000000803f00000040"}

    # By progress alone it would now be at the first lesson.
    result = runs.train(runs.config(plan, max_steps=2000), "--env", runs.arena("lock"), "--resume")
    assert "lesson 1 of 0-1 'L3'" in result.out and "lesson 0 of 0-1" not in result.out
    assert runs.outcome()["resets"] == 0
    assert runs.command("eval", runs.run, "--display", "none").code == 0
    assert runs.outcome()["parameters"] == {"length": 3} and runs.outcome()["steps"] < 200


def test_reward_signals_can_change_at_a_resume(runs):
    runs.train(
        runs.config(reward_signals={"extrinsic": {}, "rnd": {}}), "--env", runs.arena("lock")
    )
    result = runs.train(runs.config(max_steps=1200), "--env", runs.arena("lock"), "--resume")
    assert "start afresh where they differ: critic, optimizer" in result.err
    assert runs.checkpoint().step >= 1200
