"""Finds weights that get a gradient and are never trained, which no loss or curve would show."""

from collections.abc import Callable, Mapping

from torch import Tensor, nn

from headlight_xorg.errors import HeadlightError

_MIN_RELATIVE_STEP = 1e-5  # a smaller one can be lost to rounding


class WeightCheck:
    """Remembers the weights of some networks, by name, from before their first update."""

    def __init__(self, networks: Mapping[str, nn.Module]) -> None:
        self._before = {
            weight: (name, weight.detach().clone())
            for prefix, network in networks.items()
            for name, weight in network.named_parameters(prefix)
            if weight.requires_grad
        }

    def verify(
        self, gradient_of: Callable[[Tensor], Tensor | None], lr: float, epsilon: float
    ) -> None:
        """Raise if a weight stood still that Adam with these settings should have moved."""
        stuck = []
        for weight, (name, before) in self._before.items():
            if (gradient := gradient_of(weight)) is not None and weight.equal(before):
                size = gradient.to_dense().abs()
                if (lr * size / (size + epsilon) > _MIN_RELATIVE_STEP * before.abs()).any():
                    stuck.append(name)
        if stuck:
            raise HeadlightError(
                f"These weights had a gradient in the first update, and did not move: "
                f"{', '.join(stuck)}. Make every layer in the constructor of your encoder or "
                "algorithm, and do not replace it later. If they are headlight's own layers, "
                "report this as a bug."
            )
