"""Deep Q-learning: double, dueling, n-step, with masks and optional prioritized replay."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from headlight_trainer.algorithms.base import AlgorithmContext
from headlight_trainer.algorithms.batches import Batch
from headlight_trainer.algorithms.functional import scheduled
from headlight_trainer.algorithms.value_learning import ValueLearning
from headlight_trainer.compute.flat_adam import FlatAdam
from headlight_trainer.compute.gradient_step import Pausing
from headlight_trainer.compute.target_network import TargetNetwork
from headlight_trainer.compute.transfer import Tensors
from headlight_trainer.config.algorithms import DqnTraits
from headlight_trainer.config.hyperparameters import DqnSettings
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.models.heads import DistributionalQHead, QHead, pick
from headlight_trainer.storage.samplers import PrioritizedSampler
from headlight_xorg.errors import HeadlightError


class DQN(DqnTraits, ValueLearning):
    """DQN (Mnih et al. 2015), with parts of Rainbow (Hessel et al. 2017, arXiv:1710.02298).

    With several discrete branches, each has its own Q-values and all share one target. With several
    reward signals, the values are those of their sum, under the first signal's discount.
    """

    hyper: DqnSettings

    def __init__(self, context: AlgorithmContext) -> None:
        super().__init__(context)
        hyper, policy = self.hyper, self.policy
        self._epsilon: Tensor = policy.head.epsilon
        self._online = nn.ModuleDict({"backbone": policy.backbone, "head": policy.head})
        self.optimizer = FlatAdam(
            self._online.parameters(), hyper.max_grad_norm, hyper.adam_epsilon
        )
        self._follower = TargetNetwork(self._online, self.optimizer)
        self.target = self._follower.network
        objective = self._objective(self.loss, self.optimizer, keeps=("error",))
        self._step = self._make_step([objective], self._errors)
        if hyper.prioritised:
            self._sampler = PrioritizedSampler(self.buffer, self.random, hyper.priority_alpha)
        self._start_cloning(self.optimizer)

    @classmethod
    def make_head(cls, inputs: int, spec: BehaviorSpec, hyper: Any) -> QHead:
        if spec.continuous:
            raise HeadlightError(
                f"DQN needs discrete actions, and '{spec.name}' has continuous ones. "
                "Use sac or ppo."
            )
        settings = inputs, spec.branches, hyper.duelling, hyper.exploration_temperature
        if hyper.value_bins:
            return DistributionalQHead(*settings, hyper.value_bins)
        return QHead(*settings)

    def advance_to(self, step: int) -> None:
        super().advance_to(step)
        hyper = self.hyper
        length = hyper.exploration_steps or hyper.exploration_fraction * self.settings.max_steps
        progress = step / max(1.0, length)
        self._epsilon.fill_(
            scheduled("linear", hyper.exploration_initial, hyper.exploration_final, progress)
        )

    def loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        """The error of the taken actions' values, and tensors by tag."""
        batch, head = self._shifted(batch), self.policy.head
        with torch.no_grad():
            next_q = _q(self.target, batch.next)
            selector = _q(self._online, batch.next) if self.hyper.double else next_q
            value = pick(next_q, selector.argmax(-1)).mean(1)
            target = (batch.reward.sum(0) + batch.discount[0] * value)[:, None]
        if isinstance(head, DistributionalQHead):
            logits = head.branches.taken(head.logits(batch.features()), batch.discrete)
            q, losses = head.bins(logits.detach()), head.bins.loss(logits, target)
        else:
            q = pick(_q(self._online, batch), batch.discrete)
            losses = nn.functional.huber_loss(q, target.expand_as(q), reduction="none")
        outputs = {"Policy/Extrinsic Value Estimate": q}
        for name in self.signals:
            outputs[f"Policy/{name.title()} Reward"] = batch.reward[self.signal_names.index(name)]
        if self.hyper.prioritised:
            losses = losses * batch.importance[:, None]
            outputs["error"] = (q.detach() - target).abs().mean(1).nan_to_num(posinf=1e6)
        loss = batch.mean(losses)
        return loss, outputs | {"Losses/Value Loss": loss, "Policy/Epsilon": self._epsilon}

    def _gradient_step(self, progress: float, lr: float) -> Pausing[None]:
        beta = scheduled("linear", self.hyper.priority_beta, 1.0, progress)
        first_rows, weights = self._sampler.sample(self._sequences_per_batch, beta)
        if not len(first_rows):
            return
        pieces, sequences = [], []
        for part in self._slices(len(first_rows)):
            pieces.append(piece := self._piece_of(first_rows[part], self._step.padding))
            if weights is not None:
                lengths = self._sequences_from(first_rows[part]).mask.sum(axis=1)
                size = self._step.padding.size(
                    "steps", piece.steps, len(lengths) * self.buffer.stride
                )
                piece.arrays["importance"] = np.resize(weights[part].repeat(lengths), size)
                sequences.append((first_rows[part], lengths))
        result = yield from self._take(self._step, pieces, lr)
        self._queue.add(result, functools.partial(self._read, sequences, self._is_reported))
        if (self.gradient_steps + 1) % self.hyper.target_sync_updates == 0:
            self.join()
            self._follower.follow()

    def _errors(self, pieces: list[Tensors]) -> Tensors:
        return {f"error {at}": each["error"] for at, each in enumerate(pieces) if "error" in each}

    def _read(
        self,
        sequences: list[tuple[np.ndarray, np.ndarray]],
        is_reported: bool,
        outputs: dict[str, np.ndarray],
    ) -> None:
        """Give each piece's sequences, by first rows and lengths, their worst error as priority."""
        for at, (first_rows, lengths) in enumerate(sequences):
            assert isinstance(self._sampler, PrioritizedSampler)
            errors, ends = outputs.pop(f"error {at}"), lengths.cumsum()
            worst = np.maximum.reduceat(errors[: ends[-1]], ends - lengths)
            self._sampler.set_priorities(first_rows, worst)
        if is_reported:
            self._log(outputs)


def _q(network: Any, batch: Batch) -> Tensor:
    return network["head"](batch.features(network["backbone"]), batch.action_mask)
