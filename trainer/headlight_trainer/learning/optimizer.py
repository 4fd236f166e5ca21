"""torch's Adam, set up so that a CUDA graph can replay it."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

# Each graph is checked against a step that is not captured.
warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")

_MOMENTS = {"mean": "exp_avg", "square": "exp_avg_sq"}  # as checkpoints name them


class Adam(torch.optim.Adam):
    """Adam whose rate, gradients and moments are tensors that never move in memory.

    A checkpoint holds each moment as one vector, in the order of the parameters.
    """

    def __init__(self, parameters: Sequence[nn.Parameter], epsilon: float) -> None:
        device = parameters[0].device
        self.parameters = list(parameters)
        self.lr = torch.zeros((), device=device)
        super().__init__(parameters, eps=epsilon, fused=True, capturable=device.type == "cuda")
        self.param_groups[0]["lr"] = self.lr
        for weight in parameters:
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
            moments = {name: torch.zeros_like(weight) for name in _MOMENTS.values()}
            self.state[weight] = {"step": torch.zeros((), device=device), **moments}
        self.gradients: list[Any] = [weight.grad for weight in parameters]

    @property
    def steps_taken(self) -> int:
        return int(self.state[self.parameters[0]]["step"])

    def zero_grad(self, set_to_none: bool = False) -> None:
        torch._foreach_zero_(self.gradients)
        for weight, gradient in zip(self.parameters, self.gradients, strict=True):
            if weight.grad is not gradient:  # a user's zero_grad has dropped it
                weight.grad = gradient

    def unit_step(self, weight: Tensor) -> Tensor:
        """Return about how far the last step moved a weight, for each unit of the rate."""
        mean, square = (self.state[weight][name] for name in _MOMENTS.values())
        return mean / (square.sqrt() + self.defaults["eps"])

    def tensors(self) -> list[Tensor]:
        """List what a step changes besides the weights."""
        return [tensor for state in self.state.values() for tensor in state.values()]

    def state_dict(self) -> dict[str, Any]:
        moments = {saved: torch.cat(self._flat(name)) for saved, name in _MOMENTS.items()}
        return moments | {"step": self.state[self.parameters[0]]["step"]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Parameters that were added at the end since the save start afresh."""
        sizes = [weight.numel() for weight in self.parameters]
        while sum(sizes) > len(state["mean"]):
            sizes.pop()
        for saved, name in _MOMENTS.items():
            for moment, values in zip(self._flat(name), state[saved].split(sizes), strict=False):
                moment.copy_(values)
        for weight in self.parameters[: len(sizes)]:
            self.state[weight]["step"].copy_(state["step"])

    def _flat(self, name: str) -> list[Tensor]:
        moments = (self.state[weight][name] for weight in self.parameters)
        return [moment.as_strided((moment.numel(),), (1,)) for moment in moments]
