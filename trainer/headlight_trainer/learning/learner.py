"""The gradient step, from a minibatch to the optimizers. All that is trained goes through it."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from headlight_trainer.algorithms.base import Algorithm, Objective, Target
from headlight_trainer.compute.cuda_graphs import GraphedFunction
from headlight_trainer.compute.transfer import Result, Tensors
from headlight_trainer.learning.logged import LoggedMeans, as_scalars
from headlight_trainer.learning.optimizer import Adam
from headlight_trainer.models.batch import Batch
from headlight_trainer.storage.minibatches import WEIGHT
from headlight_xorg.errors import HeadlightError

Gather = Callable[[Any, Tensor, bool], Tensors]  # of a buffer, first rows and whether to pad
Due = tuple[tuple[str, ...], tuple[Target, ...]]  # the objectives and targets of one step

GRADIENT_NORM = "Policy/Gradient Norm"


class Learner:
    """Takes gradient steps on some objectives. On a GPU, each step is replayed as one graph.

    Args:
        name: What it trains, for messages.
        objectives: By name, in the order of their steps. Each gets an optimizer.
        gather: Makes a minibatch's tensors.
        logged: Where the losses' numbers add up.
        targets: The target networks that follow each step.
    """

    def __init__(
        self,
        name: str,
        algorithm: Algorithm,
        objectives: Mapping[str, Objective],
        gather: Gather,
        logged: LoggedMeans,
        targets: Sequence[Target] = (),
    ) -> None:
        self.objectives = objectives
        self.optimizers = {
            name: Adam(each.parameters(), each.adam_epsilon or algorithm.hyper.adam_epsilon)
            for name, each in objectives.items()
        }
        self.graph = GraphedFunction(
            name, self._learn, algorithm.policy.device, "learning", self._gradients, self._state
        )
        self.gather_is_static = True  # if not, minibatches are gathered before the graph
        self._algorithm = algorithm
        self._gather = gather
        self._logged = logged
        self._targets = targets
        self._lr: float | None = None
        self._compiled: Callable[..., Any] | None = None

    def step(self, buffer: Any, rows: Tensor | int, lr: float, applies: bool = True) -> Result:
        """Queue a gradient step.

        Args:
            rows: The first rows of the minibatch's sequences, or how many to draw from a replay.
            applies: If false, stop at the gradients and return what the losses logged. The caller
                may then `apply` them.
        """
        self.set_learning_rate(lr)
        inputs, draws = ({}, rows) if isinstance(rows, int) else ({"first_rows": rows}, 0)
        if is_gathered := not (self.gather_is_static and buffer.holds_observations):
            parts = enumerate(self._micro_batches(buffer, inputs, draws))
            inputs = {f"{at}/{name}": x for at, part in parts for name, x in part.items()}
        constants = buffer, draws, is_gathered, self._due(), applies
        return self.graph(inputs, *constants, version=buffer.capacity)

    def compile(self) -> None:
        """Run the losses through torch.compile from now on, for as long as they are static."""
        self._compiled = torch.compile(self._evaluate, dynamic=False)

    def set_learning_rate(self, lr: float) -> None:
        if lr != self._lr:
            self._lr = lr
            for optimizer in self.optimizers.values():
                optimizer.lr.fill_(lr)

    def apply(self, name: str) -> None:
        """Clip an objective's gradient, and move its weights."""
        objective, optimizer = self.objectives[name], self.optimizers[name]
        if objective.max_grad_norm or objective.logs_norm:
            norm = nn.utils.get_total_norm(optimizer.gradients)
            if limit := objective.max_grad_norm:
                torch._foreach_mul_(optimizer.gradients, (limit / norm).clamp_max(1.0))
            if objective.logs_norm:
                self._logged.add({GRADIENT_NORM: norm})
        optimizer.step()

    def _learn(
        self, inputs: Tensors, buffer: Any, draws: int, is_gathered: bool, due: Due, applies: bool
    ) -> Tensors:
        parts = _parts_of(inputs) if is_gathered else self._micro_batches(buffer, inputs, draws)
        names, targets = due
        logged: Tensors = {}
        for name in names:
            try:
                logged |= self._backward(name, parts)
            except torch._dynamo.exc.TorchDynamoException as error:
                cause, self._compiled = str(error).strip().partition("\n")[0], None
                warnings.warn(f"The losses stay uncompiled ({cause}).", stacklevel=1)
                logged |= self._backward(name, parts)
            if applies:
                self.apply(name)
        for target in targets:
            target.follow()
        for part in parts:
            self._algorithm.write_back(part)
        self._logged.add(logged)
        return {} if applies else logged

    def _backward(self, name: str, parts: list[Tensors]) -> Tensors:
        """Leave the mean gradient of all micro-batches in `.grad`, and return the means to log."""
        optimizer, means = self.optimizers[name], dict[str, Any]()
        evaluate = self._compiled if self._compiled and self.graph.is_static else self._evaluate
        optimizer.zero_grad()
        for part in parts:
            loss, logged, kept = evaluate(self.objectives[name].loss, part)
            part |= kept
            if len(parts) > 1:
                loss = loss * part["share"][0]
                logged = {
                    tag: means.get(tag, 0) + x * part["share"][0] for tag, x in logged.items()
                }
            loss.backward(
                inputs=[weight for weight in optimizer.parameters if weight.requires_grad]
            )
            means = logged
        return means

    def _evaluate(
        self, loss: Callable[[Batch], Any], tensors: Tensors
    ) -> tuple[Tensor, Tensors, Tensors]:
        batch = Batch(tensors, self._algorithm.policy)
        result = loss(batch)
        if not isinstance(result, tuple):
            raise HeadlightError(
                f"{loss.__qualname__} must return two things: the loss, and a dict of tensors "
                "to log, which may be empty."
            )
        return result[0], as_scalars(result[1], result[0].device), batch.kept

    def _micro_batches(self, buffer: Any, inputs: Tensors, draws: int) -> list[Tensors]:
        """Gather the minibatch: in one part, unless memory forbids that."""
        first_rows = buffer.sample(draws) if draws else inputs["first_rows"]
        per_part = max(1, self._algorithm.max_rows // buffer.sequence_length)
        if len(first_rows) <= per_part:
            return [self._gather(buffer, first_rows, self.graph.is_active)]
        parts, sizes = [], []
        for rows in first_rows.tensor_split(-(-len(first_rows) // per_part)):
            parts.append(part := self._gather(buffer, rows, self.graph.is_active))
            is_real = part[WEIGHT] > 0 if WEIGHT in part else torch.ones_like(part["rows"])
            sizes.append(is_real.sum())
        return [
            part | {"share": n[None] / sum(sizes)} for part, n in zip(parts, sizes, strict=True)
        ]

    def _due(self) -> Due:
        taken = self._algorithm.gradient_steps
        names = [n for n, o in self.objectives.items() if taken >= o.start and not taken % o.every]
        return tuple(names), tuple(each for each in self._targets if not (taken + 1) % each.every)

    def _gradients(self) -> list[Tensor]:
        return [each for optimizer in self.optimizers.values() for each in optimizer.gradients]

    def _state(self) -> list[Tensor]:
        """All that a step may change, so that the trial of a graph can be undone."""
        moments = [each for optimizer in self.optimizers.values() for each in optimizer.tensors()]
        return [*moments, *self._logged.tensors(), *self._algorithm.learned_tensors()]


def _parts_of(inputs: Tensors) -> list[Tensors]:
    parts: dict[str, Tensors] = {}
    for key, tensor in inputs.items():
        at, _, name = key.partition("/")
        parts.setdefault(at, {})[name] = tensor
    return list(parts.values())
