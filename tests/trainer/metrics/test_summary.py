import pytest

from headlight_trainer.envs.steps import Aggregation, Stat
from headlight_trainer.metrics import tags
from headlight_trainer.metrics.episode_stats import EpisodeStats
from headlight_trainer.metrics.summary import Summary


def play(summary, returns):
    for each in returns:
        summary.add_episodes(EpisodeStats(1, [each], lengths=[1], totals=[each]))


def test_the_last_tenth_is_exact_with_one_summary_and_across_a_resume():
    first, resumed = Summary(), Summary()
    play(first, range(1, 951))
    resumed.load_state_dict(first.state_dict())
    play(resumed, range(951, 1001))
    scalars = resumed.close_period(1000).scalars
    assert scalars[tags.LAST_TENTH] == pytest.approx(950.5)
    assert scalars[tags.RETURN] == resumed.recent_return == resumed.curve[-1][1] == 975.5


def test_the_logged_means_add_up_to_the_return_when_only_some_agents_have_a_group():
    summary = Summary()
    summary.add_episodes(EpisodeStats(1, [1], group_returns=[6], lengths=[1], totals=[7]))
    play(summary, [3])
    scalars = summary.close_period(2).scalars
    assert scalars[tags.RETURN] + scalars[tags.GROUP_RETURN] == summary.recent_return == 5


def test_a_stat_never_takes_the_place_of_a_value_of_ours():
    summary, names = Summary(), ["step", tags.RETURN, "Losses/Value Loss", "Losses/Mine"]
    play(summary, [1])
    summary.add({"Losses/Value Loss": 2})
    summary.add_stats(Stat(name, 9, Aggregation.AVERAGE) for name in names)
    scalars = summary.close_period(1).scalars
    assert (scalars[tags.RETURN], scalars["Losses/Value Loss"]) == (1, 2)
    theirs = {tag for tag, value in scalars.items() if value == 9}
    assert theirs == {*(f"Stats/{name}" for name in names[:3]), "Losses/Mine"}
