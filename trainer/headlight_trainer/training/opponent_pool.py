"""One behavior's side of self-play: its snapshots, their ratings, and the one now playing."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from headlight_trainer.algorithms.registry import make_policy
from headlight_trainer.envs.steps import Actions, Steps
from headlight_trainer.learning.collector import Collector
from headlight_trainer.storage.rollout_buffer import RolloutBuffer
from headlight_trainer.training.behavior_trainer import BehaviorTrainer

_ROWS_KEPT = 256


class OpponentPool:
    """Plays the behavior's agents that are not on the learning team."""

    def __init__(self, trainer: BehaviorTrainer, seed: int) -> None:
        assert trainer.settings.self_play
        self.trainer = trainer
        self.settings = trainer.settings.self_play
        self.elo = self.settings.initial_elo
        self.learning_team: int | None = None
        self.turn_began_at = 0
        self._snapshots: list[dict[str, Tensor]] = []  # oldest first
        self._ratings: list[float] = []
        self._saved_at = self._steps_since_swap = 0
        self._playing: int | None = None  # which snapshot, or None for the latest policy
        self._random = np.random.default_rng(seed)
        self._policy = make_policy(trainer.spec, trainer.settings, trainer.policy.device)
        memory_size = self._policy.backbone.memory_size
        self._buffer = RolloutBuffer(trainer.spec, 2 * _ROWS_KEPT, self._policy.device, memory_size)
        self._collector = Collector(self._policy, self._buffer)
        self._open_groups = np.zeros(0, np.int64)  # by agent key

    @property
    def opponent_elo(self) -> float:
        return self.elo if self._playing is None else self._ratings[self._playing]

    def rate_opponent(self, change: float) -> None:
        if self._playing is None:
            self.elo += change
        else:
            self._ratings[self._playing] += change

    def decide(self, batch: Sequence[Steps]) -> list[tuple[Steps, Actions]]:
        self._steps_since_swap += sum(steps.deciding for steps in batch)
        if self._steps_since_swap > self.settings.swap_steps:
            self.swap()
        if self._buffer.transitions > _ROWS_KEPT:
            self._buffer.clear()
        return [(steps, self._collector.answer(steps)) for steps in batch]

    def keep_snapshot_if_due(self) -> None:
        if self._snapshots and self.trainer.step - self._saved_at <= self.settings.save_steps:
            return
        self._saved_at = self.trainer.step
        weights = self.trainer.policy.state_dict()
        self._snapshots.append({name: t.to("cpu", copy=True) for name, t in weights.items()})
        self._ratings.append(self.elo)
        if len(self._snapshots) > self.settings.window:
            del self._snapshots[0], self._ratings[0]
            if self._playing == 0:
                self.swap()
            elif self._playing:
                self._playing -= 1

    def swap(self) -> None:
        self._steps_since_swap, self._playing = 0, None
        weights = self.trainer.policy.state_dict()
        if self._random.random() >= self.settings.play_against_latest_model_ratio:
            self._playing = int(self._random.integers(len(self._snapshots)))
            weights = self._snapshots[self._playing]
        self._policy.load_state_dict(weights)

    def results(self, steps: Steps) -> list[float]:
        """Return 1 (win), 0.5 or 0 for each game of the learning team that has terminated."""
        over, ended = steps.terminated[: steps.ended], steps.ended
        if steps.groups:
            if (needed := int(steps.agent.max()) + 1) > len(self._open_groups):
                self._open_groups = np.append(self._open_groups, np.zeros(needed, np.int64))
            keys = steps.group_keys()
            self._open_groups[steps.agent[:ended]] = 0
            over = over & ~np.isin(keys[:ended], self._open_groups) if ended else over
            self._open_groups[steps.agent[ended:]] = keys[ended:]
        return (np.sign(steps.reward[:ended][over]) / 2 + 0.5).tolist() if ended else []

    def forget_worker(self, worker: int, workers: int) -> None:
        self._buffer.forget_worker(worker, workers)
        self._open_groups[worker::workers] = 0

    def state_dict(self) -> dict[str, Any]:
        return {
            "elo": self.elo,
            "snapshots": self._snapshots,
            "ratings": self._ratings,
            "saved_at": self._saved_at,
            "learning_team": self.learning_team,
            "turn_began_at": self.turn_began_at,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        kept = slice(-self.settings.window, None)
        self._snapshots, self._ratings = state["snapshots"][kept], state["ratings"][kept]
        self.elo, self._saved_at = state["elo"], state["saved_at"]
        self.learning_team, self.turn_began_at = state["learning_team"], state["turn_began_at"]
