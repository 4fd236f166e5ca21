"""What DQN and SAC share: a replay, and a fixed ratio of updates to steps."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

from trainer.config.behaviour import BehaviourSettings
from trainer.config.hyperparameters import ReplaySettings
from trainer.learners.base import Figures, Learner
from trainer.learners.maths import n_step_return, scheduled
from trainer.policy import Policy
from trainer.replay import Ring
from trainer.results.files import atomic_file
from trainer.store import NONE
from xorg.errors import HeadlightError

REPLAY_FILE = "last_replay_buffer.npz"
_UPDATES_PER_REPORT = 20


class Outcome(NamedTuple):
    """What followed each sampled row."""

    reward: Tensor
    discount: Tensor  # on the value of the later observation
    inputs: list[Tensor]
    allowed: Tensor


class OffPolicy(Learner):
    store: Ring

    def __init__(self, policy: Policy, settings: BehaviourSettings, seed: int) -> None:
        super().__init__(policy, settings, seed)
        assert isinstance(settings.hyperparameters, ReplaySettings)
        if settings.network_settings.memory:
            raise HeadlightError(
                f"'memory' is not built yet for {settings.trainer_type}. Use ppo, or stack frames."
            )
        self._replay = settings.hyperparameters
        self.store = Ring(policy.spec, self._replay.buffer_size)
        self.updates = 0
        self._counted_from: int | None = None

    def gradient_step(self, progress: float, rate: float) -> dict[str, Tensor]:
        raise NotImplementedError

    def is_due(self) -> bool:
        store, replay = self.store, self._replay
        if self._counted_from is None:
            is_full = store.size == store.capacity
            is_warm = is_full or store.transitions >= replay.buffer_init_steps
            if not is_warm or store.transitions < min(replay.batch_size, store.capacity // 4):
                return False
            self._counted_from = store.completed
        return (store.completed - self._counted_from) / replay.steps_per_update >= self.updates + 1

    def update(self, step: int) -> Iterator[Figures]:
        replay, progress = self._replay, min(1.0, step / self.settings.max_steps)
        rate = scheduled(replay.learning_rate_schedule, replay.learning_rate, 1e-10, progress)
        while self.is_due():
            figures = self.gradient_step(progress, rate)
            self.updates += 1
            # Reading a figure waits for the device, so only some updates are reported.
            if self.updates % _UPDATES_PER_REPORT == 1:
                read = {tag: value.detach().mean().item() for tag, value in figures.items()}
                yield read | {"Policy/Learning Rate": rate}
            else:
                yield {}

    def outcome(self, rows: np.ndarray, steps: int) -> Outcome:
        store, tensor = self.store, self.policy.tensor
        window = store.follow(rows, steps, lambda later: store["next"][later] != NONE)
        later = store["next"][window.rows[np.arange(len(rows)), window.mask.sum(axis=1) - 1]]
        reward, discount = n_step_return(
            self.rewards(window.rows), window.mask, store["terminal"][later], self.signal.gamma
        )
        inputs = self.policy.prepare(store.obs(later))
        return Outcome(tensor(reward), tensor(discount), inputs, tensor(store["allowed"][later]))

    def save_experience(self, folder: Path) -> None:
        if self._replay.save_replay_buffer:
            with atomic_file(folder / REPLAY_FILE) as file:
                self.store.save(file)

    def load_experience(self, folder: Path) -> str | None:
        if not self._replay.save_replay_buffer:
            return None
        try:
            self.store.load(folder / REPLAY_FILE)
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return f"{folder / REPLAY_FILE} is missing or damaged, so the replay starts empty."
        return f"The replay resumes with {self.store.transitions:,} steps."
