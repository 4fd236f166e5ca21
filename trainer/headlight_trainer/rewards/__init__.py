"""Rewards that a network of their own computes."""

from headlight_trainer.config.rewards import RewardSignals
from headlight_trainer.models.policy import Policy
from headlight_trainer.rewards.base import RewardSignal
from headlight_trainer.rewards.curiosity import Curiosity
from headlight_trainer.rewards.gail import GAIL
from headlight_trainer.rewards.rnd import RND

_SIGNALS: dict[str, type[RewardSignal]] = {"curiosity": Curiosity, "rnd": RND, "gail": GAIL}


def learned_signals(policy: Policy, settings: RewardSignals) -> dict[str, RewardSignal]:
    """Make the networks for the signals that `settings` names, by name."""
    return {
        name: kind(policy, getattr(settings, name))
        for name, kind in _SIGNALS.items()
        if name in settings.named
    }
