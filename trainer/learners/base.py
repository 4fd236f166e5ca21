"""What every learner has."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from trainer.config.behaviour import BehaviourSettings
from trainer.learners.reward_scale import RewardScale
from trainer.policy import Policy
from trainer.store import Store

Figures = dict[str, float]


class Learner:
    store: Store

    def __init__(self, policy: Policy, settings: BehaviourSettings, seed: int) -> None:
        self.policy = policy
        self.settings = settings
        self.random = np.random.default_rng(seed)
        self.signal = settings.reward_signals.extrinsic
        self.reward_scale = RewardScale(self.signal.gamma) if settings.normalize_reward else None

    def rewards(self, rows: np.ndarray) -> np.ndarray:
        rewards = self.store["reward"][rows]
        return (self.reward_scale(rewards) if self.reward_scale else rewards) * self.signal.strength

    def parts(self) -> dict[str, Any]:
        """What a checkpoint keeps: objects with state_dict and load_state_dict."""
        return {"reward_scale": self.reward_scale} if self.reward_scale else {}

    def advance_to(self, step: int) -> None:
        """Called before each decision, for what follows a schedule while acting."""

    def is_due(self) -> bool:
        raise NotImplementedError

    def update(self, step: int) -> Iterator[Figures]:
        """Yields often, so that the caller can stop; what it yields is for the summary."""
        raise NotImplementedError

    def save_experience(self, folder: Path) -> None:
        """On-policy experience is stale by the time of a resume, and is not kept."""

    def load_experience(self, folder: Path) -> str | None:
        """Returns something to tell the user, if there is anything."""
        return None
