"""Acts with a policy from a checkpoint."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from headlight_trainer.envs.steps import Actions
from headlight_trainer.models.actor import Actor, Generators, draw
from headlight_trainer.models.policy import Policy

# The methods of numpy's generators that stand in for torch's standard distributions.
_DISTRIBUTIONS = {
    "rand": "random",
    "rand_like": "random",
    "randn": "standard_normal",
    "randn_like": "standard_normal",
    "exponential_": "standard_exponential",
}


class TorchActor(Actor):
    """Runs a `Policy` on its own device."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy.spec, policy.backbone.memory_size)
        self.policy = policy
        if policy.device.type == "cuda":
            self.batch_multiple = 128  # cuBLAS picks its kernel by the size, and rows cost little

    def forward(
        self,
        obs: Sequence[np.ndarray],
        mask: np.ndarray,
        memory: np.ndarray,
        deterministic: bool,
        generators: Generators,
    ) -> tuple[Actions, np.ndarray]:
        self.policy.deterministic = deterministic
        is_seeded = generators and not deterministic
        with _NoiseByRow(generators, len(mask)) if is_seeded else contextlib.nullcontext():
            decision = self.policy.act([np.ascontiguousarray(each) for each in obs], mask, memory)
        return Actions(decision.sent_continuous, decision.discrete), decision.memory_after


class _NoiseByRow(TorchFunctionMode):
    """Takes each row of a batch's noise from that row's generator."""

    def __init__(self, generators: Generators, rows: int) -> None:
        super().__init__()
        self._generators, self._rows = generators, rows

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if (name := _DISTRIBUTIONS.get(func.__name__)) and result.shape[:1] == (self._rows,):
            result.copy_(torch.from_numpy(draw(self._generators, name, result.shape)))
        return result
