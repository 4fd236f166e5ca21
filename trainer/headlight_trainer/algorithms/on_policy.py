"""What on-policy algorithms share: a critic, lambda-returns and advantages.

S is the number of reward signals.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from headlight_trainer.algorithms.base import Algorithm, AlgorithmContext, Objective
from headlight_trainer.algorithms.critic_memory import unroll_buffer
from headlight_trainer.algorithms.functional import gae
from headlight_trainer.compute.transfer import Tensors
from headlight_trainer.config.algorithms import OnPolicyTraits
from headlight_trainer.models.backbone import Backbone
from headlight_trainer.models.batch import Batch
from headlight_trainer.models.layers import dense
from headlight_trainer.storage.minibatches import gather_transitions
from headlight_trainer.storage.rollout_buffer import NONE

_MAX_BIAS_ERROR = 100.0  # as a multiple of the median error, or of 1


class Estimates(NamedTuple):
    """What the critic makes of each row of a buffer."""

    value: Tensor  # [rows, S]
    baseline: Tensor  # [rows, S] what an action's return is compared with
    reward: Tensor  # [rows] the environment's
    successor: Tensor  # [rows] the row that a return goes on from


class OnPolicyAlgorithm(OnPolicyTraits, Algorithm):
    """An algorithm that learns from its latest `buffer_size` steps, and then drops them.

    A subclass writes `loss`. Its minibatches have lambda-returns and standardized advantages.
    """

    def __init__(self, context: AlgorithmContext) -> None:
        super().__init__(context)
        self.critic = self.make_critic() if self.has_critic else nn.ModuleDict()
        # An update ends before the step at which a logged number, by tag, passes its limit.
        self.early_stop_limits: dict[str, float] = {}
        self.buffer.add_column("advantage")
        self.buffer.add_column("returns", (len(self.signal_names),))

    def loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        """Return what to minimize on a minibatch, and scalar tensors to log, by tag."""
        raise self.missing_method("loss(self, batch)")

    def objectives(self) -> dict[str, Objective]:
        limit = self.hyper.max_grad_norm
        return {"policy": Objective(self.loss, max_grad_norm=limit, logs_norm=True)}

    def make_critic(self) -> nn.Module:
        """Make the critic: a `head`, and a `backbone` unless it shares the policy's."""
        network, outputs = self.settings.network_settings.of_critic, self.policy.backbone.outputs
        if not network.memory:
            outputs = network.widths[-1]
        # Near zero, so that the first advantages are rewards and not the noise of a random critic.
        critic = nn.ModuleDict({"head": dense(outputs, len(self.signal_names), gain=0.01)})
        if not self.hyper.shared_critic:
            critic["backbone"] = Backbone(self.policy.spec.stacked_sensors, network)
        return critic

    def value_from(self, features: Tensor, action_mask: Tensor) -> Tensor:
        """Return [N, S] state values from the critic's features, or the policy's if it has none."""
        return self.critic.get_submodule("head")(features)

    def value(self, batch: Batch) -> Tensor:
        """Return the [N, S] state values of a minibatch."""
        return self.value_from(batch.features(*self._critic_backbone), batch.action_mask)

    def gather(self, buffer: Any, first_rows: Tensor, is_padded: bool) -> Tensors:
        tensors = super().gather(buffer, first_rows, is_padded)
        return tensors | buffer.take(tensors["rows"], "log_prob", "advantage", "returns")

    def shuffle_keys(self, rows: int) -> Tensor:
        """Draw a number in 0..1 for each row. An epoch takes the rows in that order."""
        return torch.rand(rows, device=self.policy.device)

    def correct_for_lag(self) -> None:
        """Called after `compute_returns` if some steps were collected during the last update."""

    @torch.no_grad()
    def compute_returns(self) -> Tensors:
        """Fill the buffer's columns `returns` and `advantage`, and return numbers to log."""
        buffer = self.buffer
        values = baselines = rewards = buffer["returns"]
        is_transition = buffer["next"] != NONE
        if buffer.size:  # a rank may have none of the behavior's agents
            estimates = self.estimate_values()
            values, baselines = estimates.value, estimates.baseline
            rewards = self._rewards(estimates.reward)
            buffer["returns"].copy_(values + self._advantages(rewards, estimates))
        returns = buffer["returns"]
        advantage = (returns - baselines).mean(dim=1, keepdim=True)
        # One rare, large reward is for the gradients to learn, and must not shift every value.
        errors = returns - values
        sizes = errors.abs().where(is_transition[:, None], torch.nan)
        usual = sizes.nanmedian().nan_to_num().clamp_min(1) * _MAX_BIAS_ERROR
        series = [
            advantage,
            errors.clamp(-usual, usual),
            errors,
            returns,
            values,
            baselines,
            rewards,
        ]
        moments = self._moments(series, is_transition)
        (mean, variance), (offset, _), (_, unexplained), (_, whole), *logged = moments
        buffer["advantage"].copy_(((advantage - mean) / (variance.sqrt() + 1e-10))[:, 0])
        # The critic's bias is fitted outright. Left to Adam, the returns' offset is learned by
        # scaling up the features, and unfamiliar states then look extreme for no reason.
        if isinstance(head := getattr(self.critic, "head", None), nn.Linear):
            head.bias.add_(offset)

        explained = (1 - unexplained.sum() / whole.sum()).where(whole.sum() > 0, 0.0)
        metrics = {"Policy/Explained Variance": explained}
        (value, _), (baseline, _), (reward, _) = logged
        for at, name in enumerate(self.signal_names):
            metrics[f"Policy/{name.title()} Value Estimate"] = value[at]
            if baselines is not values:
                metrics[f"Policy/{name.title()} Baseline Estimate"] = baseline[at]
            if name in self.signals:
                metrics[f"Policy/{name.title()} Reward"] = reward[at]
        return metrics

    def estimate_values(self) -> Estimates:
        """Run the critic over the whole buffer, so that acting needs the actor alone."""
        buffer, (backbone, state) = self.buffer, self._critic_backbone
        inputs = (self.policy.inputs([*buffer.observations(r).values()]) for r in self.row_passes())
        features = torch.cat([backbone(each) for each in inputs])
        if backbone.memory is not None:
            features = unroll_buffer(backbone.memory, features, buffer, state)
        values = self.value_from(features, buffer["action_mask"])
        return Estimates(values, values, buffer["reward"], buffer["next"])

    def row_passes(self) -> Iterator[Tensor]:
        """Yield all of the buffer's rows, as many at once as suits the device."""
        return iter(self.buffer.all_rows().split(self.rows_per_pass))

    @property
    def _critic_backbone(self) -> tuple[Backbone, str]:
        """The backbone that values come from, and the column of its LSTM's state."""
        own = getattr(self.critic, "backbone", None)
        return (self.policy.backbone, "memory") if own is None else (own, "critic_memory")

    def _rewards(self, extrinsic: Tensor) -> Tensor:
        """[rows, S] what each signal pays."""
        paid: dict[str, list[Tensor]] = {name: [] for name in self.signals}
        for rows in self.row_passes() if paid else ():
            batch = Batch(gather_transitions(self.buffer, rows), self.policy)
            for name, signal in self.signals.items():
                paid[name].append(signal.rewards(batch))
        paid["extrinsic"] = [self.scale(extrinsic)]
        return torch.stack([torch.cat(paid[name]) for name in self.signal_names], dim=1)

    def _advantages(self, rewards: Tensor, estimates: Estimates) -> Tensor:
        buffer, horizon = self.buffer, self.settings.time_horizon
        values, successor, following = estimates.value, estimates.successor, buffer["next"]
        ends = buffer["terminal"][successor][:, None] & self.stops_at_ends
        error = rewards + self.gammas * values[successor].masked_fill(ends, 0.0) - values
        error = error.where((following != NONE)[:, None], 0.0)
        decay = buffer.continues(following, horizon)[:, None] * (self.gammas * self.hyper.lambd)
        return gae(error, decay, following, min(horizon, buffer.size))

    def _moments(self, series: list[Tensor], counted: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The means and variances of each [rows, K] tensor, over the counted rows of all ranks."""
        columns = torch.cat(series, dim=1).double().where(counted[:, None], 0.0)
        sums = [counted.sum().double(), columns.sum(dim=0), columns.square().sum(dim=0)]
        self.group.average_all(sums, 1.0)
        count, widths = sums[0].clamp_min(1), [each.shape[1] for each in series]
        means = sums[1] / count
        variances = (sums[2] / count - means.square()).clamp_min(0)
        return list(zip(means.split(widths), variances.split(widths), strict=True))
