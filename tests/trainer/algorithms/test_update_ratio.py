"""`steps_per_update: auto`, with players that keep the trainer waiting or do not."""

import pytest

from tests.support import VECTOR_SPEC, make_steps
from tests.trainer.algorithms.test_algorithms import behavior_of

AUTO = {"steps_per_update": "auto", "auto_steps_per_update": [5, 80], "buffer_size": 4000}


def ratio_with(steps_that_fit, overlaps=True):
    """The players are ready again once the trainer has had time for so many gradient steps."""
    behavior = behavior_of(VECTOR_SPEC, hyper=AUTO, trainer_type="dqn")
    algorithm, reports = behavior.algorithm, []
    behavior.schedule.overlaps = overlaps
    behavior.update_listeners.append(reports.append)
    for _ in range(45):
        behavior.decide([make_steps(VECTOR_SPEC, range(20))])
        until = algorithm.gradient_steps + steps_that_fit
        list(behavior.learn(lambda until=until: algorithm.gradient_steps >= until))
    assert all("Policy/Steps Per Update" in report for report in reports) and reports
    return behavior.schedule.ratio.steps_per_update


@pytest.mark.parametrize(("steps_that_fit", "ratio"), [(0, 80), (1, 20), (2, 10), (99, 5)])
def test_the_waits_are_filled_with_updates_within_the_range(steps_that_fit, ratio):
    assert ratio_with(steps_that_fit) == pytest.approx(ratio, rel=0.1)


def test_without_overlap_the_ratio_is_fixed_whatever_the_players_do():
    assert ratio_with(0, overlaps=False) == ratio_with(99, overlaps=False) == 20
