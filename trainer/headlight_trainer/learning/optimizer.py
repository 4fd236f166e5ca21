"""torch's fused Adam, set up so that a CUDA graph can replay it."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


class Adam:
    """Adam whose rate, gradients and moments are tensors that never move in memory.

    It calls torch's functional form, because making a `torch.optim.Adam` imports torch's compiler,
    which adds seconds to every start. A checkpoint holds each moment as one vector.
    """

    def __init__(self, parameters: Sequence[nn.Parameter], epsilon: float) -> None:
        device = parameters[0].device
        self.parameters: list[Any] = list(parameters)
        self.lr = torch.zeros((), device=device)
        self.gradients = [torch.zeros_like(weight) for weight in parameters]
        self._epsilon = epsilon
        self._means = [torch.zeros_like(weight) for weight in parameters]
        self._squares = [torch.zeros_like(weight) for weight in parameters]
        self._steps = [torch.zeros((), device=device) for _ in parameters]

    @property
    def steps_taken(self) -> int:
        return int(self._steps[0])

    def zero_grad(self) -> None:
        """Zero our gradients and make them the weights' `.grad`, which another may have set."""
        torch._foreach_zero_(self.gradients)
        for weight, gradient in zip(self.parameters, self.gradients, strict=True):
            if weight.grad is not gradient:
                weight.grad = gradient

    @torch.no_grad()
    def step(self) -> None:
        adam(
            self.parameters,
            self.gradients,
            self._means,
            self._squares,
            [],
            self._steps,
            fused=True,
            capturable=self.lr.is_cuda,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.lr,
            weight_decay=0.0,
            eps=self._epsilon,
            maximize=False,
        )

    def unit_steps(self) -> dict[Tensor, Tensor]:
        """Return about how far the last step moved each weight, for each unit of the rate."""
        moments = zip(self.parameters, self._means, self._squares, strict=True)
        return {weight: mean / (square.sqrt() + self._epsilon) for weight, mean, square in moments}

    def tensors(self) -> list[Tensor]:
        """List what a step changes besides the weights."""
        return [*self._means, *self._squares, *self._steps]

    def state_dict(self) -> dict[str, Any]:
        moments = {name: torch.cat(each) for name, each in self._flat_moments().items()}
        return moments | {"step": self._steps[0]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Parameters that were added at the end since the save start afresh."""
        sizes = [weight.numel() for weight in self.parameters]
        while sum(sizes) > len(state["mean"]):
            sizes.pop()
        for name, moments in self._flat_moments().items():
            for moment, values in zip(moments, state[name].split(sizes), strict=False):
                moment.copy_(values)
        for step in self._steps[: len(sizes)]:
            step.copy_(state["step"])

    def _flat_moments(self) -> dict[str, list[Tensor]]:
        return {
            name: [moment.as_strided((moment.numel(),), (1,)) for moment in moments]
            for name, moments in (("mean", self._means), ("square", self._squares))
        }
