import numpy as np
import pytest

from headlight_trainer.config.behavior import BehaviorSettings
from headlight_trainer.profiling.learning import lack_of_progress


def said(returns, every=100_000):
    settings = BehaviorSettings()
    curve = [(every * (at + 1), float(mean)) for at, mean in enumerate(returns)]
    return lack_of_progress(curve, settings, has_vectors=True)


@pytest.mark.parametrize(
    "returns",
    [[0, 0, 0], [20, 60, 200, 450], [300, *[500] * 40], [*[-200] * 30, -190, -150, -120]],
)
def test_a_curve_that_rises_or_is_too_short_gets_no_remark(returns):
    assert said(returns) is None


def test_noise_is_told_from_a_noisy_rise():
    noises = np.random.default_rng(0).normal(size=(40, 20))
    assert sum(bool(said(noise)) for noise in noises) >= 30
    assert not any(said(noise + np.linspace(0, 8, 20)) for noise in noises)


@pytest.mark.parametrize(
    ("returns", "every", "advice"),
    [
        ([0] * 8, 100, "reward depends on the actions"),
        ([10, 40, 70, 100, 100, 100, 9, 9, 9, 9, 9, 9], 100, "lower learning_rate"),
        ([5, 5.1, 4.9, 5], 100, "--max-steps"),
        ([5, 5.1, 4.9, 5], 10**6, "normalize=true"),
    ],
)
def test_the_likeliest_next_move(returns, every, advice):
    assert advice in said(returns, every)
