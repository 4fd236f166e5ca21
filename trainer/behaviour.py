"""One behaviour's policy, experience and learner."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from trainer.config.behaviour import BehaviourSettings
from trainer.devices import all_cores
from trainer.envs.spec import BehaviourSpec
from trainer.envs.steps import Actions, Steps
from trainer.learners.base import Learner
from trainer.learners.dqn import Dqn
from trainer.learners.ppo import Ppo
from trainer.learners.sac import Sac
from trainer.policy import Policy
from trainer.results.checkpoint import Checkpoint, Diverged
from trainer.results.pictures import Clip
from trainer.results.summary import Summary
from xorg.errors import HeadlightError

_LEARNERS: dict[str, type[Learner]] = {"ppo": Ppo, "dqn": Dqn, "sac": Sac}
_PRODUCTS_WORTH_THREADS = 2**23  # in one layer of one batch
_ROWS_KEPT_WHEN_ONLY_ACTING = 1024


class Behaviour:
    def __init__(
        self,
        spec: BehaviourSpec,
        settings: BehaviourSettings,
        device: torch.device,
        seed: int,
        inference: bool = False,
    ) -> None:
        self.spec = spec
        self.settings = settings
        self.step = 0
        self.policy = Policy(spec, settings, device)
        self.learner = _LEARNERS[settings.trainer_type](self.policy, settings, seed)
        self.store = self.learner.store
        self.summary = Summary(settings.reward_signals.extrinsic.strength)
        self.clip = Clip(spec)
        self._inference = inference
        products = settings.hyperparameters.batch_size * settings.network_settings.hidden_units**2
        self._is_large = products >= _PRODUCTS_WORTH_THREADS or any(
            s.is_image for s in spec.sensors
        )

    @property
    def finished(self) -> bool:
        return self.step >= self.settings.max_steps and not self._inference

    def decide(self, batch: Sequence[Steps]) -> list[tuple[Steps, Actions]]:
        """Store the steps of all ready players, and choose their actions in one forward pass."""
        store, was_finished = self.store, self.finished
        rows_of = [store.append(steps) for steps in batch]
        if not was_finished:
            self.step += sum(steps.deciding for steps in batch)
            for steps in batch:
                self.clip.watch(steps)
                if self.learner.reward_scale:
                    self.learner.reward_scale.observe(steps)
                if steps.ended:
                    self.summary.add_episodes(steps)
        rows = rows_of[0] if len(batch) == 1 else np.concatenate(rows_of)
        if not len(rows):
            return []
        obs = store.obs(rows)
        if not (was_finished or self._inference):
            self.policy.inputs.observe(obs)
            self.learner.advance_to(self.step)
        decision = self.policy.act(obs, store["allowed"][rows], store["memory"][rows])
        for name in ("continuous", "discrete", "log_prob", "memory_after"):
            store[name][rows] = getattr(decision, name)
        replies, start = [], 0
        for steps in batch:
            if steps.deciding:
                own = slice(start, start := start + steps.deciding)
                replies.append(
                    (steps, Actions(decision.sent_continuous[own], decision.discrete[own]))
                )
        return replies

    def learn(self) -> Iterator[None]:
        """Update if it is due, pausing often so that the caller can report or stop."""
        if self.finished or self._inference:
            if self.store.transitions > _ROWS_KEPT_WHEN_ONLY_ACTING and self.store.grows:
                self.store.clear()
        elif self.learner.is_due():
            with all_cores(worthwhile=self._is_large):
                for scalars in self.learner.update(self.step):
                    if not all(map(math.isfinite, scalars.values())):
                        raise Diverged(self.spec.name, self.step)
                    self.summary.add(scalars)
                    yield

    def forget_worker(self, worker: int, workers: int) -> None:
        self.store.forget_worker(worker, workers)
        self.clip.forget_worker(worker)

    def checkpoint(self) -> Checkpoint:
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return Checkpoint(self.step, self.spec, self.settings.plain(), parts)

    def restore(self, checkpoint: Checkpoint, *, weights_only: bool) -> None:
        for name, part in self._parts().items():
            # Reward normalisation can be switched on at a resume, and then starts afresh.
            is_new = name == "reward_scale" and name not in checkpoint.parts
            if is_new or (weights_only and not isinstance(part, torch.nn.Module)):
                continue
            try:
                part.load_state_dict(checkpoint.parts[name])
            except (KeyError, RuntimeError, ValueError):
                raise HeadlightError(self._misfit(checkpoint, name)) from None
        self.step = 0 if weights_only else checkpoint.step

    def _parts(self) -> dict[str, Any]:
        return {"policy": self.policy, **self.learner.parts(), "summary": self.summary}

    def _misfit(self, checkpoint: Checkpoint, part: str) -> str:
        changes = list(_differences(checkpoint.settings, self.settings.plain()))
        if checkpoint.spec != self.spec:
            changes.append(f"the saved one {checkpoint.spec.describe()}")
            changes.append(f"this one {self.spec.describe()}")
        listed = "".join(f"\n  {change}" for change in changes)
        return (
            f"The saved {part} of '{self.spec.name}' does not fit this run. What differs:{listed}\n"
            "Go back to the saved network and sensors, or start a new run without it."
        )


def _differences(saved: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    for key, value in now.items():
        if isinstance(value, dict) and isinstance(saved.get(key), dict):
            yield from _differences(saved[key], value)
        elif key in saved and saved[key] != value:
            yield f"{key} was {saved[key]} and is now {value}"
