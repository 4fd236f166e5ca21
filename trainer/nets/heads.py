"""From features to actions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from trainer.nets.layers import dense

FORBIDDEN_LOGIT = -1e8
ACTION_CLIP = 3.0
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Choice(NamedTuple):
    continuous: Tensor  # [N, continuous] as sampled, which is what learning needs
    discrete: Tensor  # [N, branches]
    log_prob: Tensor  # [N, continuous + branches]


def gaussian_log_prob(noise: Tensor, log_std: Tensor) -> Tensor:
    """`noise` is (sample - mean) / std."""
    return -0.5 * noise.square() - (log_std + _LOG_SQRT_2PI)


class Branches(nn.Module):
    """Scores for all discrete branches, side by side as [N, branches, widest branch]."""

    source: Tensor
    padding: Tensor

    def __init__(self, inputs: int, sizes: Sequence[int], gain: float = 0.1) -> None:
        super().__init__()
        self.sizes = tuple(sizes)
        self.linear = dense(inputs, sum(sizes), gain)
        padding = torch.arange(max(sizes)) >= torch.tensor(sizes)[:, None]
        source = (~padding).flatten().cumsum(0).view_as(padding) - 1
        self.register_buffer("padding", padding, persistent=False)
        self.register_buffer("source", source, persistent=False)

    def forward(self, features: Tensor, allowed: Tensor) -> Tensor:
        return self.spread(torch.where(allowed, self.linear(features), FORBIDDEN_LOGIT))

    def spread(self, flat: Tensor) -> Tensor:
        if min(self.sizes) == max(self.sizes):
            return flat.view(len(flat), len(self.sizes), -1)
        # Below forbidden, so that even a branch with everything masked yields a real choice.
        return flat[:, self.source].masked_fill(self.padding, 2 * FORBIDDEN_LOGIT)


def sample_categorical(log_probs: Tensor, deterministic: bool) -> Tensor:
    if deterministic:
        return log_probs.argmax(-1)
    # The Gumbel trick. The floor keeps a draw of 0 from electing a forbidden action.
    noise = torch.empty_like(log_probs).exponential_().clamp_min_(1e-20).log_()
    return (log_probs - noise).argmax(-1)


def pick(per_choice: Tensor, chosen: Tensor) -> Tensor:
    return per_choice.gather(-1, chosen[..., None])[..., 0]


class PolicyHead(nn.Module):
    """A Gaussian with a learned, state-independent spread, and one softmax per branch."""

    def __init__(self, inputs: int, continuous: int, branches: Sequence[int]) -> None:
        super().__init__()
        self.mean = dense(inputs, continuous, gain=0.2) if continuous else None
        self.log_std = nn.Parameter(torch.zeros(continuous)) if continuous else None
        self.branches = Branches(inputs, branches) if branches else None

    def choose(self, features: Tensor, allowed: Tensor, deterministic: bool) -> Choice:
        continuous = features.new_empty(len(features), 0)
        discrete, log_probs = continuous.long(), []
        if self.mean is not None and self.log_std is not None:
            mean = self.mean(features)
            noise = torch.zeros_like(mean) if deterministic else torch.randn_like(mean)
            continuous = torch.addcmul(mean, noise, self.log_std.exp())
            log_probs.append(gaussian_log_prob(noise, self.log_std))
        if self.branches is not None:
            per_choice = self.branches(features, allowed).log_softmax(-1)
            discrete = sample_categorical(per_choice, deterministic)
            log_probs.append(pick(per_choice, discrete))
        return Choice(continuous, discrete, torch.cat(log_probs, dim=1))

    def score(
        self, features: Tensor, allowed: Tensor, continuous: Tensor, discrete: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Log-probability per dimension and branch, and the mean entropy.

        As in ML-Agents, entropy is averaged over continuous dimensions and summed over branches.
        """
        log_probs, entropy = [], features.new_zeros(())
        if self.mean is not None and self.log_std is not None:
            noise = (continuous - self.mean(features)) * (-self.log_std).exp()
            log_probs.append(gaussian_log_prob(noise, self.log_std))
            entropy = entropy + self.log_std.mean() + (0.5 + _LOG_SQRT_2PI)
        if self.branches is not None:
            per_choice = self.branches(features, allowed).log_softmax(-1)
            log_probs.append(pick(per_choice, discrete))
            entropy = entropy - (per_choice.exp() * per_choice).sum() / len(features)
        return torch.cat(log_probs, dim=1), entropy

    @staticmethod
    def for_environment(continuous: Tensor) -> Tensor:
        return continuous.clamp(-ACTION_CLIP, ACTION_CLIP) / ACTION_CLIP
