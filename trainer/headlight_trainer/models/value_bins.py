"""Values as distributions over bins, which are learned by classification."""

import math

import torch
from torch import Tensor, nn

MAX_VALUE = 50.0  # the bins cover values from minus this to this
_BLUR = 0.75  # a target's standard deviation, in bins


class ValueBins(nn.Module):
    """Turns [..., count] logits into values, and scores them against target values.

    The targets are blurred over the nearest bins, as in HL-Gauss (Farebrother et al. 2024,
    arXiv:2403.03950). The bins are finest near 0, so that small values are told apart too.
    """

    edges: Tensor
    centers: Tensor

    def __init__(self, count: int, unit: float = 1.0) -> None:
        """The bins are evenly spaced below about `unit`, and logarithmic above it."""
        super().__init__()
        self.count = count
        self._unit, reach = unit, math.asinh(MAX_VALUE / unit)
        self._width = 2 * reach / (count - 1)
        middles = torch.linspace(-reach, reach, count)
        edges = (middles[:-1] + middles[1:]) / 2
        self.register_buffer("edges", edges, persistent=False)
        # Blurring and binning stretch each mean by this, which bootstrapping would compound.
        stretch = math.exp((_BLUR**2 + 1 / 12) * self._width**2 / 2)
        centers = unit * middles.sinh() / stretch
        self.register_buffer("centers", centers, persistent=False)

    def forward(self, logits: Tensor) -> Tensor:
        """The means."""
        return (logits.softmax(-1) * self.centers).sum(-1)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Each cross-entropy. The outermost bins take whatever lies beyond them."""
        places = (targets / self._unit).asinh()[..., None]
        below = torch.erfc((places - self.edges) / (_BLUR * self._width * math.sqrt(2))) / 2
        probs = below.diff(prepend=torch.zeros_like(places), append=torch.ones_like(places))
        return -(probs * logits.log_softmax(-1)).sum(-1)
