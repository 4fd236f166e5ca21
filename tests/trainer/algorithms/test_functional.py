"""Numbers worked by hand."""

import pytest
import torch

from headlight_trainer.algorithms.functional import gae, n_step_return, scheduled
from headlight_trainer.algorithms.reward_scale import RewardScale
from headlight_trainer.models.heads import squashed_log_prob
from tests.support import VECTOR_SPEC, make_steps


@pytest.mark.parametrize("length", [1, 2, 5, 8, 9])
def test_gae_is_the_backward_sum_along_links_in_any_order(length):
    torch.manual_seed(0)
    rows, error, decay = torch.randperm(length), torch.randn(length, 2), torch.rand(length, 2)
    successor = torch.full((length,), -1).index_put((rows[:-1],), rows[1:])
    decay[rows[-1]], expected = 0, error.clone()
    for row in rows.flip(0)[1:]:
        expected[row] += decay[row] * expected[successor[row]]
    torch.testing.assert_close(gae(error, decay, successor, length), expected)


@pytest.mark.parametrize(("terminated", "weight"), [(False, 0.25), (True, 0)])
def test_n_step_return_stops_at_an_end(terminated, weight):
    given = [[[1.0, 2, 100]]], [[True, True, False]], [[terminated]], [0.5]
    assert n_step_return(*map(torch.tensor, given)) == (2, weight)


@pytest.mark.parametrize(("sample", "expected"), [(1.0, -0.5514), (10.0, -32.305)])
def test_tanh_log_probability_stays_exact_when_saturated(sample, expected):
    sample = torch.tensor(sample)
    assert squashed_log_prob(sample, sample, torch.tensor(0.0)) == pytest.approx(expected, abs=1e-3)


def test_schedules():
    assert [scheduled("linear", 0.2, 0.1, at) for at in (0, 0.5, 2)] == pytest.approx(
        [0.2, 0.15, 0.1]
    )
    assert scheduled("constant", 0.2, 0.1, 0.5) == 0.2


def divisor_after(rewards, gamma, normalizes, has_bins, ends_at=(), terminated=True):
    scale = RewardScale(gamma, normalizes, has_bins, torch.device("cpu"))
    for at, reward in enumerate(rewards):
        ends = [terminated] * (at in ends_at)
        steps = make_steps(VECTOR_SPEC, [0], reward=reward, ended=len(ends), terminated=ends)
        scale.observe(steps, steps.reward)
    scale.add(scale.take_unseen())
    scale.refresh()
    return scale.divisor.item()


def test_rewards_are_divided_by_the_deviation_of_the_discounted_return():
    # The returns are 4, 8, 0 and 0.
    assert divisor_after([4, 6, 0, 0], 0.5, True, False, [1]) == pytest.approx(11**0.5)


def test_a_sparse_reward_is_scaled_to_10_and_never_clipped():
    assert divisor_after([0] * 999 + [5], 0.5, True, False) == pytest.approx(0.5)


@pytest.mark.parametrize(("terminated", "largest_value"), [(True, 1000), (False, 10_000)])
def test_returns_are_kept_within_the_bins_past_a_time_limit_too(terminated, largest_value):
    divisor = divisor_after([1000], 0.9, False, True, [0], terminated)
    assert largest_value / divisor == pytest.approx(40)
    assert divisor_after([0.1, 1], 0.9, False, True) == 1
