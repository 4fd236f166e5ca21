"""A whole gradient step as one function of row numbers, which a GPU replays as one graph.

A large minibatch comes in pieces whose gradients add up to the whole's. At once its images would
take gigabytes, and a CPU many seconds that a stop must not wait for.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from headlight_trainer.compute.cuda_graphs import GraphedFunction
from headlight_trainer.compute.flat_adam import FlatAdam
from headlight_trainer.compute.padding import NoPadding, Padding
from headlight_trainer.compute.transfer import Arrays, Result, Tensors, download, on_device

T = TypeVar("T")
# Work that yields an empty dict wherever its caller may report or stop, and then returns a T.
Pausing = Generator[dict[str, float], None, T]
OnDone = Callable[[dict[str, np.ndarray]], None] | None  # gets a finished step's outputs
Loss = Callable[[Tensors], tuple[Tensor, Tensors]]

MOST_QUEUED = 2  # enough to keep a GPU busy while the host serves the players


class Piece(NamedTuple):
    """Some of a minibatch, and how many real steps that is."""

    arrays: Arrays
    steps: int


class Objective(NamedTuple):
    """A loss and the optimizer that minimizes it.

    `loss` also returns tensors by name. Each is averaged into one number for the log, but for
    those in `keeps`: they join the piece's tensors, for what comes later in the step.
    """

    loss: Loss
    optimizer: FlatAdam
    keeps: tuple[str, ...] = ()
    norm_tag: str | None = None  # logs the gradient's norm from before any clipping


class GradientStep:
    """Gathers a minibatch on the device, and takes a step on each objective in turn.

    `before` may add to each piece's tensors. `after` gets all pieces' tensors once the weights have
    moved, and returns more outputs. `state` lists every tensor that the step may change.
    Without `applies`, it stops at the gradients. Without `is_static`, nothing is padded,
    replayed or compiled, so the losses may read Python's numbers and branch on values.
    """

    def __init__(
        self,
        name: str,
        objectives: Sequence[Objective],
        state: Callable[[], Iterable[Tensor]],
        *,
        before: Callable[[Tensors], Tensors] = lambda _: {},
        after: Callable[[list[Tensors]], Tensors] = lambda _: {},
        applies: bool = True,
        is_static: bool = True,
    ) -> None:
        self._objectives = objectives
        self._gradient_functions = [_gradient_function(each, is_static) for each in objectives]
        self._before, self._after = before, after
        self._applies = applies
        self._device = objectives[0].optimizer.weights.device
        self._graphed: GraphedFunction | None = None
        if is_static:
            gradients = [each.optimizer.gradient for each in objectives]
            graphed = GraphedFunction(
                name, self._at_once, self._device, "learning", gradients, state
            )
            self._graphed = graphed if graphed.recorder else None
        self.padding = Padding(keeps_sizes=bool(self._graphed)) if is_static else NoPadding()

    @property
    def was_replayed(self) -> bool:
        """Whether the last step was a graph's."""
        return self._graphed is not None and self._graphed.was_replayed

    def __call__(self, pieces: Sequence[Piece], lr: float) -> Pausing[Result]:
        """Take the step. On a GPU it has only been queued when this returns."""
        total = sum(piece.steps for piece in pieces)
        numbers = np.array([lr, *(piece.steps / total for piece in pieces)], np.float32)
        if self._graphed:
            arrays: Arrays = {"numbers": numbers}
            for at, piece in enumerate(pieces):
                arrays |= {f"{at}/{name}": values for name, values in piece.arrays.items()}
            return self._graphed(arrays)
        gathered = [on_device(piece.arrays, self._device) for piece in pieces]
        return download((yield from self._steps(gathered, *numbers.tolist())), self._device)

    def _at_once(self, given: Tensors) -> Tensors:
        lr, *shares = given.pop("numbers")
        pieces: list[Tensors] = [{} for _ in shares]
        for key, tensor in given.items():
            at, _, name = key.partition("/")
            pieces[int(at)][name] = tensor
        return finished(self._steps(pieces, lr, *shares))

    def _steps(self, pieces: list[Tensors], lr: Any, *shares: Any) -> Pausing[Tensors]:
        outputs: Tensors = {}
        for at, piece in enumerate(pieces):
            piece |= (added := self._before(piece))
            if added and at < len(pieces) - 1:
                yield {}
        for objective, fill in zip(self._objectives, self._gradient_functions, strict=True):
            optimizer = objective.optimizer
            outputs |= yield from _fill_gradient(objective, fill, pieces, shares)
            if self._applies:
                norm = None
                if objective.norm_tag:
                    norm = outputs[objective.norm_tag] = optimizer.gradient_norm()
                optimizer.step(lr, norm)
        return outputs | self._after(pieces)


def _gradient_function(objective: Objective, is_static: bool) -> Callable[[Tensors], Tensors]:
    """A function of one piece that fills the optimizer's gradient, and returns the outputs."""

    def fill(tensors: Tensors) -> Tensors:
        loss, outputs = objective.loss(tensors)
        objective.optimizer.compute_gradient(loss)
        return {
            name: value.detach() if name in objective.keeps else logged(value, loss.device)
            for name, value in outputs.items()
        }

    return fill


def _fill_gradient(
    objective: Objective,
    fill: Callable[[Tensors], Tensors],
    pieces: list[Tensors],
    shares: Sequence[Any],
) -> Pausing[Tensors]:
    """Leave the mean gradient of all pieces in the optimizer, and return the means to log."""

    def outputs_of(piece: Tensors) -> Tensors:
        outputs = fill(piece)
        piece |= {name: outputs.pop(name) for name in objective.keeps if name in outputs}
        return outputs

    if len(pieces) == 1:
        return outputs_of(pieces[0])
    gradient, means = objective.optimizer.gradient, dict[str, Any]()
    total = torch.zeros_like(gradient)
    for piece, share in zip(pieces, shares, strict=True):
        for tag, value in outputs_of(piece).items():
            means[tag] = means.get(tag, 0.0) + share * value
        total += gradient.mul_(share)
        yield {}
    gradient.copy_(total)
    return means


def logged(value: Tensor | float, device: torch.device) -> Tensor:
    """The mean of a value to log, as a float32 scalar."""
    if not isinstance(value, Tensor):
        return torch.full((), float(value), device=device)
    value = value.detach().float()
    return value.mean() if value.ndim else value


def finished(work: Pausing[T]) -> T:
    """Do the work without a pause."""
    try:
        while True:
            next(work)
    except StopIteration as end:
        result: T = end.value
        return result


def even_slices(count: int, most: int) -> list[slice]:
    """The fewest slices of `count` items, nearly equal in length, that have at most `most`."""
    parts = -(-count // most)
    return [slice(at * count // parts, (at + 1) * count // parts) for at in range(parts)]


class StepQueue:
    """The steps that the device has been given. Their outputs are read once they are there."""

    def __init__(self) -> None:
        self._queued: deque[tuple[Result, OnDone]] = deque()

    def add(self, result: Result, on_done: OnDone) -> None:
        self._queued.append((result, on_done))
        self._read_finished()

    def wait(self, most: int = MOST_QUEUED) -> Iterator[dict[str, float]]:
        """Yield until at most so many are unfinished. The caller is free to act meanwhile."""
        self._read_finished()
        while len(self._queued) > most:
            yield {}
            self._read_finished()

    def _read_finished(self) -> None:
        while self._queued and self._queued[0][0].is_ready():
            result, on_done = self._queued.popleft()
            if on_done:
                on_done(result.read())
