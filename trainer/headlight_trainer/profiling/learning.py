"""Tells from a learning curve that a run has not improved, and what to try."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median

from headlight_trainer.config.behavior import BehaviorSettings

_MIN_POINTS = 4
# Below these, few tasks show progress.
_MIN_ON_POLICY_UPDATES, _MIN_OFF_POLICY_STEPS = 20, 10_000


def lack_of_progress(
    curve: Sequence[tuple[int, float]], settings: BehaviorSettings, *, has_vectors: bool
) -> str | None:
    """Describe a curve of (step, mean return) that ends no higher than it began, or return None."""
    if len(curve) < _MIN_POINTS:
        return None
    returns, steps = [mean for _, mean in curve], curve[-1][0]
    width = len(returns) // _MIN_POINTS
    means = [fmean(returns[at : at + width]) for at in range(len(returns) - width + 1)]
    # A quick learner may be done within the first quarter.
    start, end, peak = min(returns[0], means[0]), means[-1], max(means)
    changes = [after - before for before, after in pairwise(returns)]
    trend = median(changes)
    noise = 2 * median(abs(change - trend) for change in changes)
    if end - start > noise:
        return None

    on_policy = settings.traits.on_policy
    min_steps = _MIN_OFF_POLICY_STEPS
    if on_policy:
        min_steps = _MIN_ON_POLICY_UPDATES * settings.hyperparameters.buffer_size
    if peak - start > max(2 * noise, 0.1 * abs(start)):
        advice = f"It reached {peak:.3g} and fell back. Try a lower learning_rate."
    elif min(returns) == max(returns):
        advice = (
            "It never changed, so check that the reward depends on the actions. If reward is "
            "only rare, try the curiosity reward signal or demonstrations."
        )
    elif steps < min_steps:
        advice = f"{steps:,} steps are few for these settings. Try --max-steps {5 * min_steps}."
    elif has_vectors and not settings.network_settings.normalize:
        advice = "Try --set network_settings.normalize=true."
    elif on_policy:
        advice = "Try --preset efficient, which needs fewer steps."
    else:
        advice = "Check that the observations show what the reward depends on."
    return f"its return went from {start:.3g} to {end:.3g}. {advice}"
