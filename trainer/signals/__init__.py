"""Rewards that a network of their own computes."""

import numpy as np

from trainer.config.signals import RewardSignals
from trainer.policy import Policy
from trainer.signals.base import Signal
from trainer.signals.curiosity import Curiosity
from trainer.signals.gail import Gail
from trainer.signals.rnd import Rnd

_SIGNALS: dict[str, type[Signal]] = {"curiosity": Curiosity, "rnd": Rnd, "gail": Gail}


def learned_signals(
    policy: Policy, settings: RewardSignals, random: np.random.Generator
) -> dict[str, Signal]:
    return {
        name: kind(policy, getattr(settings, name), random)
        for name, kind in _SIGNALS.items()
        if name in settings.named
    }
