"""Behavioral cloning: after each update the policy is also fitted to recorded actions."""

from collections.abc import Iterator

import torch
from torch import Tensor

from headlight_trainer.algorithms.base import Algorithm, Objective
from headlight_trainer.algorithms.functional import scheduled
from headlight_trainer.compute.transfer import Result, Tensors
from headlight_trainer.learning.learner import Learner
from headlight_trainer.learning.logged import LoggedMeans
from headlight_trainer.models.batch import Batch
from headlight_trainer.storage.demonstrations import load_demonstrations
from headlight_trainer.storage.minibatches import gather_steps

_EPOCHS = 3


class Cloning:
    """Fits the policy to demonstrations, with an optimizer of its own."""

    def __init__(self, main: Learner, algorithm: Algorithm, logged: LoggedMeans) -> None:
        """It trains those of the policy's weights that the last of `main`'s objectives does."""
        own, policy, live = (
            algorithm.settings.behavioral_cloning,
            algorithm.policy,
            algorithm.buffer,
        )
        assert own
        self._own, self._policy = own, policy
        self._lr = algorithm.hyper.learning_rate * own.strength
        self._buffer = load_demonstrations(
            own.demo_path,
            policy.spec,
            policy.device,
            live.memory_size,
            live.sequence_length,
            guess_actions=False,
        )
        self._first_rows = self._buffer.opens_sequence().nonzero()[:, 0]
        batch_size = own.batch_size or algorithm.hyper.batch_size
        self._size = min(max(1, batch_size // live.sequence_length), len(self._first_rows))
        self._batches = len(self._first_rows) // self._size
        if own.samples_per_update:
            self._batches = min(self._batches, max(1, own.samples_per_update // batch_size))
        self._last_update_at: int | None = None
        weights = list(policy.parameters())
        if main.objectives:
            trained = set([*main.objectives.values()][-1].parameters())
            weights = [weight for weight in weights if weight in trained]
        objectives = {"cloning": Objective(self._loss, weights)}
        self.learner = Learner("cloning", algorithm, objectives, gather_steps, logged)

    def steps(self, step: int) -> Iterator[Result]:
        """Queue the gradient steps that follow one update of the algorithm, one at a time."""
        # As in ML-Agents, the rate is one update behind, so that even a short `steps` has effect.
        at, self._last_update_at = self._last_update_at, step
        if at is None:
            at = step if self.learner.optimizers["cloning"].steps_taken else 0
        if (steps := self._own.steps) and at >= steps:
            return
        lr = scheduled("linear" if steps else "constant", self._lr, 0.0, at / max(1, steps))
        for _ in range(self._own.num_epoch or _EPOCHS):
            order = torch.randperm(len(self._first_rows), device=self._policy.device)
            for rows in self._first_rows[order].split(self._size)[: self._batches]:
                yield self.learner.step(self._buffer, rows, lr)

    def _loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        loss = self._policy.head.cloning_loss(
            batch.features(), batch.action_mask, batch.continuous, batch.discrete, batch.mean
        )
        return loss, {"Losses/Pretraining Loss": loss}
