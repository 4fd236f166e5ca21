"""From features to actions."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from headlight_trainer.models.layers import dense, value_layer
from headlight_trainer.models.value_bins import ValueBins
from headlight_xorg.errors import HeadlightError

FORBIDDEN_LOGIT = -1e8
TEMPERATURE_PER_DEVIATION = 0.4  # the most that DQN's is, for each unit of its values' deviation
ACTION_CLIP = 3.0
LOG_STD_RANGE = (-20.0, 2.0)
_CLONING_MARGIN = 0.8
LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)

Mean = Callable[[Tensor], Tensor]  # of all values of N steps, such as `Batch.mean`


class ActionSample(NamedTuple):
    """The actions that a head chose for N agents."""

    continuous: Tensor  # [N, continuous] as sampled, which is what learning needs
    discrete: Tensor  # [N, branches]
    log_prob: Tensor  # [N, continuous + branches]


def gaussian_log_prob(noise: Tensor, log_std: Tensor) -> Tensor:
    """The log-density of a Gaussian sample. `noise` is (sample - mean) / std."""
    return -0.5 * noise.square() - (log_std + LOG_SQRT_2PI)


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

    def forward(self, features: Tensor, action_mask: Tensor) -> Tensor:
        return self.by_branch(torch.where(action_mask, self.linear(features), FORBIDDEN_LOGIT))

    def by_branch(self, flat: Tensor) -> Tensor:
        if min(self.sizes) == max(self.sizes):
            return flat.unflatten(-1, (len(self.sizes), -1))
        # Below forbidden, so that even a branch with everything masked yields a real choice.
        return flat[..., self.source].masked_fill(self.padding, 2 * FORBIDDEN_LOGIT)

    def taken(self, per_choice: Tensor, chosen: Tensor) -> Tensor:
        """[..., N, choices of all branches, K] and [N, branches] give [..., N, branches, K]."""
        places = (chosen + self.source[:, 0])[..., None]
        return per_choice.gather(
            -2, places.expand(*per_choice.shape[:-2], -1, per_choice.shape[-1])
        )


def sample_categorical(log_probs: Tensor, deterministic: bool) -> Tensor:
    """Draw a choice along the last axis, or take the likeliest."""
    return (log_probs if deterministic else log_probs + _gumbel_like(log_probs)).argmax(-1)


def _gumbel_like(logits: Tensor) -> Tensor:
    """Noise after which the largest logit is a draw from their softmax."""
    # The floor keeps a draw of 0 from electing a forbidden action.
    return -torch.empty_like(logits).exponential_().clamp_min_(1e-20).log_()


def flat_actions(sent: Tensor, discrete: Tensor, branches: Sequence[int]) -> Tensor:
    """Continuous actions as the environment got them, and each branch's choice as one-hot."""
    choices = [
        discrete[:, at, None] == torch.arange(size, device=discrete.device)
        for at, size in enumerate(branches)
    ]
    return torch.cat([sent, *choices], dim=1)


def pick(per_choice: Tensor, chosen: Tensor) -> Tensor:
    """The chosen entries: [..., choices] and [...] give [...]."""
    return per_choice.gather(-1, chosen[..., None])[..., 0]


def _cross_entropy(
    branches: Branches, features: Tensor, action_mask: Tensor, chosen: Tensor
) -> Tensor:
    return -pick(branches(features, action_mask).log_softmax(-1), chosen)


class PolicyHead(nn.Module):
    """A Gaussian with a learned, state-independent deviation, and one softmax per branch."""

    clips = True  # whether the actions that are sent stay within -1..1

    def __init__(
        self, inputs: int, continuous: int, branches: Sequence[int], log_std: float = 0.0
    ) -> None:
        super().__init__()
        self.mean = dense(inputs, continuous, gain=0.2) if continuous else None
        self.log_std = nn.Parameter(torch.full((continuous,), log_std)) if continuous else None
        self.branches = Branches(inputs, branches) if branches else None

    def choose(self, features: Tensor, action_mask: Tensor, deterministic: bool) -> ActionSample:
        continuous = features.new_empty(len(features), 0)
        discrete, log_probs = continuous.long(), []
        if self.mean is not None and self.log_std is not None:
            mean = self.mean(features)
            noise = torch.zeros_like(mean) if deterministic else torch.randn_like(mean)
            continuous = torch.addcmul(mean, noise, self.log_std.exp())
            log_probs.append(gaussian_log_prob(noise, self.log_std))
        if self.branches is not None:
            per_choice = self.branches(features, action_mask).log_softmax(-1)
            discrete = sample_categorical(per_choice, deterministic)
            log_probs.append(pick(per_choice, discrete))
        return ActionSample(continuous, discrete, torch.cat(log_probs, dim=1))

    def score(
        self,
        features: Tensor,
        action_mask: Tensor,
        continuous: Tensor,
        discrete: Tensor,
        mean: Mean = torch.mean,
    ) -> tuple[Tensor, Tensor]:
        """Log-probability per dimension and branch, and the mean entropy.

        As in ML-Agents, entropy is averaged over continuous dimensions and summed over branches.
        """
        log_probs, entropy = [], features.new_zeros(())
        if self.mean is not None and self.log_std is not None:
            noise = (continuous - self.mean(features)) * (-self.log_std).exp()
            log_probs.append(gaussian_log_prob(noise, self.log_std))
            entropy = entropy + self.log_std.mean() + (0.5 + LOG_SQRT_2PI)
        if self.branches is not None:
            per_choice = self.branches(features, action_mask).log_softmax(-1)
            log_probs.append(pick(per_choice, discrete))
            entropy = entropy - mean((per_choice.exp() * per_choice).sum((1, 2)))
        return torch.cat(log_probs, dim=1), entropy

    def cloning_loss(
        self, features: Tensor, action_mask: Tensor, sent: Tensor, discrete: Tensor, mean: Mean
    ) -> Tensor:
        """Against a sample, not the mean, so that the deviation shrinks too."""
        loss = features.new_zeros(())
        if self.mean is not None and self.log_std is not None:
            sample = self.mean(features) + torch.randn_like(sent) * self.log_std.exp()
            loss = loss + mean((sample - sent * ACTION_CLIP).square())
        if self.branches is not None:
            loss = loss + mean(_cross_entropy(self.branches, features, action_mask, discrete))
        return loss

    def for_environment(self, continuous: Tensor) -> Tensor:
        if self.clips:
            continuous = continuous.clamp(-ACTION_CLIP, ACTION_CLIP)
        return continuous / ACTION_CLIP

    def lift_bounds(self, behavior: str) -> None:
        """Let continuous actions take any size."""
        self.clips = False


def squashed_log_prob(unsquashed: Tensor, noise: Tensor, log_std: Tensor) -> Tensor:
    """The log-density of tanh(unsquashed), in a form that stays exact where tanh saturates."""
    log_jacobian = 2 * (math.log(2) - unsquashed - nn.functional.softplus(-2 * unsquashed))
    return gaussian_log_prob(noise, log_std) - log_jacobian


def _unscored(continuous: Tensor, discrete: Tensor) -> ActionSample:
    """Off-policy algorithms never read the probabilities that a row was chosen with."""
    columns = continuous.shape[1] + discrete.shape[1]
    return ActionSample(continuous, discrete, continuous.new_zeros(len(discrete), columns))


class SoftActionSample(NamedTuple):
    """What SAC's losses need of the policy at N states."""

    continuous: Tensor  # [N, continuous] in -1..1, differentiable
    log_probs: Tensor | None  # [N, branches, widest branch]
    entropy: Tensor  # [N, parts]: all continuous actions together, then each branch


class SquashedGaussianHead(nn.Module):
    """A tanh-squashed Gaussian whose deviation depends on the state, and softmaxes."""

    def __init__(self, inputs: int, continuous: int, branches: Sequence[int]) -> None:
        super().__init__()
        self.gaussian = dense(inputs, 2 * continuous, gain=0.2) if continuous else None
        self.branches = Branches(inputs, branches) if branches else None

    def forward(self, features: Tensor, action_mask: Tensor) -> SoftActionSample:
        continuous, log_probs, entropies = features.new_empty(len(features), 0), None, []
        if self.gaussian is not None:
            unsquashed, noise, log_std = self._sample(self.gaussian(features), noise_scale=1.0)
            continuous = unsquashed.tanh()
            entropies.append(-squashed_log_prob(unsquashed, noise, log_std).sum(1, keepdim=True))
        if self.branches is not None:
            log_probs = self.branches(features, action_mask).log_softmax(-1)
            entropies.append(-(log_probs.exp() * log_probs).sum(-1))
        return SoftActionSample(continuous, log_probs, torch.cat(entropies, dim=1))

    def choose(self, features: Tensor, action_mask: Tensor, deterministic: bool) -> ActionSample:
        continuous = features.new_empty(len(features), 0)
        discrete = continuous.long()
        if self.gaussian is not None:
            continuous = self._sample(self.gaussian(features), float(not deterministic))[0].tanh()
        if self.branches is not None:
            discrete = sample_categorical(self.branches(features, action_mask), deterministic)
        return _unscored(continuous, discrete)

    def cloning_loss(
        self, features: Tensor, action_mask: Tensor, sent: Tensor, discrete: Tensor, mean: Mean
    ) -> Tensor:
        loss = features.new_zeros(())
        if self.gaussian is not None:
            sample = self._sample(self.gaussian(features), noise_scale=1.0)[0].tanh()
            loss = loss + mean((sample - sent).square())
        if self.branches is not None:
            loss = loss + mean(_cross_entropy(self.branches, features, action_mask, discrete))
        return loss

    @staticmethod
    def for_environment(continuous: Tensor) -> Tensor:
        return continuous

    def lift_bounds(self, behavior: str) -> None:
        raise HeadlightError(
            f"SAC needs bounded actions, and those of '{behavior}' have no bounds. Set "
            "gym_settings.action_limit to the largest size that an action may have, such as 3."
        )

    @staticmethod
    def _sample(gaussian: Tensor, noise_scale: float) -> tuple[Tensor, Tensor, Tensor]:
        mean, log_std = gaussian.chunk(2, dim=1)
        # Not randn_like, whose draws for a strided view differ once it is compiled.
        noise = torch.randn(mean.shape, dtype=mean.dtype, device=mean.device)
        log_std = log_std.clamp(*LOG_STD_RANGE)
        return torch.addcmul(mean, noise, log_std.exp(), value=noise_scale), noise, log_std


def _deviation(scores: Tensor, is_open: Tensor) -> Tensor:
    """[N, 1, 1]: the root of the branches' mean variance, among the open choices."""
    shares = is_open / is_open.sum(-1, True).clamp_min(1)
    centered = (scores - (shares * scores).sum(-1, True)) * is_open
    return (shares * centered.square()).sum(-1, True).mean(1, True).sqrt()


class QHead(nn.Module):
    """A value for each choice. With the chance `epsilon` it acts at random.

    Otherwise it takes the best choice, or with a `temperature` draws from the values' softmax. That
    breaks the loops in which a greedy agent is caught where two choices are worth about the same.
    The temperature falls where all values are close, or it would drown what little is known.
    """

    centering: Tensor
    epsilon: Tensor

    def __init__(
        self, inputs: int, branches: Sequence[int], dueling: bool = False, temperature: float = 0.0
    ) -> None:
        super().__init__()
        self.temperature = temperature
        self.register_buffer("epsilon", torch.zeros(()), persistent=False)  # graphs read tensors
        self.branches = Branches(inputs, branches)
        self.value = value_layer(inputs, 1) if dueling else None
        blocks = [torch.eye(size) - 1 / size for size in branches] if dueling else []
        self.register_buffer("centering", torch.block_diag(*blocks), persistent=False)

    def forward(self, features: Tensor, action_mask: Tensor) -> Tensor:
        """[N, branches, widest branch]. Forbidden choices are far below all others."""
        q = self.branches.linear(features)
        if self.value is not None:
            q = torch.addmm(self.value(features), q, self.centering)
        return self.branches.by_branch(torch.where(action_mask, q, FORBIDDEN_LOGIT))

    def scores(self, features: Tensor, action_mask: Tensor) -> Tensor:
        """Numbers that rank each branch's choices as the values do."""
        # A state's value and the centering shift all of a branch alike.
        return self.branches(features, action_mask)

    def cloning_loss(
        self, features: Tensor, action_mask: Tensor, sent: Tensor, discrete: Tensor, mean: Mean
    ) -> Tensor:
        """The recorded choice should lead by a margin (Hester et al. 2017, arXiv:1704.03732)."""
        q = self(features, action_mask)
        is_other = torch.arange(q.shape[-1], device=q.device) != discrete[..., None]
        return mean((q + _CLONING_MARGIN * is_other).amax(-1) - pick(q, discrete))

    def choose(self, features: Tensor, action_mask: Tensor, deterministic: bool) -> ActionSample:
        scores = self.scores(features, action_mask)
        if not deterministic:
            explores = torch.rand_like(scores[:, :1, :1]) < self.epsilon
            is_open = scores > FORBIDDEN_LOGIT
            if self.temperature:
                most = TEMPERATURE_PER_DEVIATION * _deviation(scores, is_open)
                scores = scores + most.clamp_max(self.temperature) * _gumbel_like(scores)
            scores = torch.where(explores & is_open, torch.rand_like(scores), scores)
        return _unscored(features.new_empty(len(features), 0), scores.argmax(-1))

    @staticmethod
    def for_environment(continuous: Tensor) -> Tensor:
        return continuous


class DistributionalQHead(QHead):
    """A `QHead` whose values are the means of distributions over `bins`."""

    def __init__(
        self, inputs: int, branches: Sequence[int], dueling: bool, temperature: float, bins: int
    ) -> None:
        super().__init__(inputs, branches, dueling, temperature)
        self.bins = ValueBins(bins)
        self.branches.linear = dense(inputs, sum(branches) * bins, gain=0.1)
        self.value = dense(inputs, bins, gain=0.1) if dueling else None

    def logits(self, features: Tensor) -> Tensor:
        """[N, choices of all branches, bins]."""
        logits = self.branches.linear(features).unflatten(1, (-1, self.bins.count))
        if self.value is None:
            return logits
        centered = [each - each.mean(1, True) for each in logits.split(self.branches.sizes, dim=1)]
        return self.value(features)[:, None] + torch.cat(centered, dim=1)

    def forward(self, features: Tensor, action_mask: Tensor) -> Tensor:
        q = self.bins(self.logits(features))
        return self.branches.by_branch(torch.where(action_mask, q, FORBIDDEN_LOGIT))

    def scores(self, features: Tensor, action_mask: Tensor) -> Tensor:
        return self(features, action_mask)


Head = PolicyHead | SquashedGaussianHead | QHead
