"""The mathematics, as plain functions. S is the number of reward signals."""

import torch
from torch import Tensor


def gae(error: Tensor, decay: Tensor, successor: Tensor, horizon: int) -> Tensor:
    """Compute generalized advantages: A[r] = error[r] + decay[r] * A[successor[r]].

    Each round doubles the steps that a row has summed, so there is no loop over time.

    Args:
        error: [rows, S] the temporal-difference errors.
        decay: [rows, S] gamma * lambda, or 0 where a row's run of steps ends.
        successor: [rows] the row that follows each.
        horizon: The length of the longest run.
    """
    for _ in range((horizon - 1).bit_length()):
        error = error + decay * error[successor]
        decay, successor = decay * decay[successor], successor[successor]
    return error


def n_step_return(
    reward: Tensor, mask: Tensor, terminated: Tensor, gamma: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the discounted rewards of N runs of up to T steps, and the next value's weight.

    Args:
        reward: [S, N, T].
        mask: [N, T], false past a run's end.
        terminated: [S, N] whether the observation after a run is worth nothing.
        gamma: [S].
    """
    discounts = gamma[:, None, None] ** torch.arange(mask.shape[1], device=mask.device)
    weight = gamma[:, None] ** mask.sum(dim=1)
    return (reward * mask * discounts).sum(dim=2), weight.masked_fill(terminated, 0.0)


def risen_gamma(first: float, last: float, progress: float) -> float:
    """Return the discount whose horizon grows by a constant factor as `progress` goes to 1.

    The schedule is that of BBF (Schwarzer et al. 2023, arXiv:2305.19452).
    """
    if progress >= 1 or first >= last:
        return last
    return float(1 - (1 - first) ** (1 - progress) * max(1 - last, 1e-4) ** progress)


def scheduled(kind: str, start: float, end: float, progress: float) -> float:
    """Return the value of a `linear` or `constant` schedule. `progress` runs from 0 to 1."""
    return start if kind == "constant" else start + (end - start) * min(progress, 1.0)
