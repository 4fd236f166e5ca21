"""The ranks that learn one set of weights, as seen by a process that is alone."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor


class LocalGroup:
    """A group of one rank. `distributed.ProcessGroup` makes the same calls across several."""

    size = 1

    def transitions_of(self, behavior: str, own: int) -> int:
        """The transitions in all ranks' buffers of this behavior. Every rank gets one answer."""
        return own

    def all_reduce(self, values: Iterable[float]) -> np.ndarray:
        """The sums of all ranks' values."""
        return np.fromiter(values, np.float64)

    def all_gather(self, own: Any) -> list[Any]:
        """Every rank's object, in the order of the ranks."""
        return [own]

    def average(self, tensor: Tensor, weight: float) -> None:
        """Replace the tensor by the weighted mean of all ranks'. The weights add up to 1."""

    def average_all(self, tensors: Sequence[Tensor], weight: float) -> None:
        """Do the same for several tensors of one type, in one call between the ranks."""
        if self.size > 1:
            joined = torch.cat([each.flatten() for each in tensors])
            self.average(joined, weight)
            for each, mean in zip(tensors, joined.split([x.numel() for x in tensors]), strict=True):
                each.copy_(mean.view(each.shape))


ALONE = LocalGroup()
