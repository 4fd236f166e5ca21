"""Behavioral cloning: fits the policy to recorded actions, at the start and after each update."""

from collections.abc import Iterator
from itertools import count, islice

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
_PRETRAIN_EPOCHS, _MIN_PRETRAIN_STEPS, _MAX_PRETRAIN_STEPS = 30, 2000, 50_000


class Cloning:
    """Fits the policy to demonstrations, with an optimizer of its own."""

    def __init__(self, main: Learner, algorithm: Algorithm, logged: LoggedMeans) -> None:
        """It trains those of the policy's weights that the last of `main`'s objectives does."""
        own, policy = algorithm.settings.behavioral_cloning, algorithm.policy
        assert own
        self.settings, self._algorithm, self._main = own, algorithm, main
        self._lr = algorithm.hyper.learning_rate * own.strength
        length = algorithm.buffer.sequence_length
        self.demonstrations = load_demonstrations(
            own.demo_path,
            policy.spec,
            policy.device,
            algorithm.buffer.memory_size,
            length,
            guess_actions=False,
            needs_rewards=own.fill_replay,
        )
        self._first_rows = self.demonstrations.opens_sequence().nonzero()[:, 0]
        batch_size = own.batch_size or algorithm.hyper.batch_size
        self._size = min(max(1, batch_size // length), len(self._first_rows))
        self._batches = len(self._first_rows) // self._size  # in a pass after an update
        if own.samples_per_update:
            self._batches = min(self._batches, max(1, own.samples_per_update // batch_size))
        self._minibatches = (rows for _ in count() for rows in self._shuffled())
        self._last_update_at: int | None = None
        self._matched_steps = 0  # the algorithm's gradient steps, as of the last update
        weights = list(policy.parameters())
        if main.objectives:
            trained = set([*main.objectives.values()][-1].parameters())
            weights = [weight for weight in weights if weight in trained]
        objectives = {"cloning": Objective(self._loss, weights)}
        self.learner = Learner("cloning", algorithm, objectives, gather_steps, logged)

    @property
    def steps_taken(self) -> int:
        """Its gradient steps, those before a resume included."""
        return self.learner.optimizers["cloning"].steps_taken

    def pretrain_steps(self, has_weights: bool) -> int:
        """Count the gradient steps to take at the start: none once the policy has had an update."""
        optimizers = [*self._main.optimizers.values()]
        if not self._lr or (optimizers and optimizers[-1].steps_taken):
            return 0
        if self.settings.pretrain_steps is not None:
            return self.settings.pretrain_steps
        if has_weights or self._algorithm.policy.spec.is_from_unity:
            return 0
        steps = _PRETRAIN_EPOCHS * (len(self._first_rows) // self._size)
        return min(max(steps, _MIN_PRETRAIN_STEPS), _MAX_PRETRAIN_STEPS)

    def holds_clone(self, step: float) -> bool:
        """Whether cloning comes before the first step too, and has not yet faded out."""
        own = self.settings
        comes_first = own.pretrain_steps or (
            own.pretrain_steps is None and not self._algorithm.policy.spec.is_from_unity
        )
        return bool(self._lr and comes_first) and not 0 < own.steps <= step

    def pretrain(self, steps: int) -> Iterator[Result]:
        """Queue what is left of the first `steps` gradient steps, one at a time."""
        for rows in islice(self._minibatches, steps - self.steps_taken):
            yield self.learner.step(self.demonstrations, rows, self._lr)

    def steps(self, step: int) -> Iterator[Result]:
        """Queue the gradient steps that follow one update of the algorithm, one at a time."""
        own, algorithm = self.settings, self._algorithm
        # As in ML-Agents, the rate is one update behind, so that even a short `steps` has effect.
        at, self._last_update_at = self._last_update_at, step
        if at is None:
            at = step if self.steps_taken else 0
        if not self._lr or (own.steps and at >= own.steps):
            return
        lr = scheduled("linear" if own.steps else "constant", self._lr, 0.0, at / max(1, own.steps))
        batches = (own.num_epoch or _EPOCHS) * self._batches
        if not (own.num_epoch or algorithm.policy.spec.is_from_unity):
            batches = min(batches, algorithm.gradient_steps - self._matched_steps or batches)
        self._matched_steps = algorithm.gradient_steps
        for rows in islice(self._minibatches, batches):
            yield self.learner.step(self.demonstrations, rows, lr)

    def _shuffled(self) -> Tensor:
        """[minibatches, size]: the first rows of one pass."""
        order = torch.randperm(len(self._first_rows), device=self._first_rows.device)
        return self._first_rows[order[: len(order) // self._size * self._size]].view(-1, self._size)

    def _loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        loss = self._algorithm.policy.head.cloning_loss(
            batch.features(), batch.action_mask, batch.continuous, batch.discrete, batch.mean
        )
        return loss, {"Losses/Pretraining Loss": loss}
