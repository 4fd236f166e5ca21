"""The frame of an on-policy update: estimate values, compute returns, take passes over them.

S is the number of reward signals.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from headlight_trainer.algorithms.base import Algorithm, AlgorithmContext, Metrics
from headlight_trainer.algorithms.batches import ACTIONS, Batch, columns, in_sequence, steps_of
from headlight_trainer.algorithms.critic_memory import unroll_buffer
from headlight_trainer.algorithms.functional import gae
from headlight_trainer.compute.flat_adam import FlatAdam
from headlight_trainer.compute.gradient_step import GradientStep, Pausing, Piece, even_slices
from headlight_trainer.compute.padding import NoPadding, Padding
from headlight_trainer.compute.transfer import Arrays, Result, Tensors, download, on_device
from headlight_trainer.config.algorithms import OnPolicyTraits
from headlight_trainer.models.backbone import Backbone
from headlight_trainer.models.layers import Memory, dense
from headlight_trainer.models.placement import layer_statistics, place
from headlight_trainer.storage.rollout_buffer import RolloutBuffer, SequenceBatch

POLICY_LOSS, VALUE_LOSS, ENTROPY = "Losses/Policy Loss", "Losses/Value Loss", "Policy/Entropy"
_GRADIENT_NORM = "Policy/Gradient Norm"
_MOST_ROWS_PER_PASS = {"cpu": 512, "cuda": 16_384}


class Estimates(NamedTuple):
    """What the critic makes of each row of a buffer."""

    value: np.ndarray  # [rows, S]
    baseline: np.ndarray  # [rows, S] what an action's return is compared with
    reward: np.ndarray  # the environment's
    successor: np.ndarray  # the row that a return goes on from


class Targets(NamedTuple):
    """What each row of a buffer is trained toward. Both are columns of it."""

    advantage: np.ndarray  # [rows], standardized
    returns: np.ndarray  # [rows, S]


class OnPolicyAlgorithm(OnPolicyTraits, Algorithm):
    """An algorithm that learns from its latest `buffer_size` steps, and then drops them.

    A subclass writes `loss`. This class computes lambda-returns and advantages, draws minibatches,
    and steps Adam on the policy and the critic, alone or across ranks.
    """

    # Whether `loss` depends on nothing but tensors and averages with `batch.mean`, so that it may
    # be padded, replayed by a CUDA graph, and compiled.
    loss_is_static = False

    def __init__(self, context: AlgorithmContext) -> None:
        super().__init__(context)
        policy, memory = self.policy, self.settings.network_settings.memory
        self._sequence_length = memory.sequence_length if memory else 1
        self._steps_planned = self._steps_left = 0
        self._summed_lag = self._decisions = 0

        self.critic = self.make_critic() if self.has_critic else nn.ModuleDict()
        place(self.critic, policy.device)
        self._critic_backbone: Backbone = getattr(self.critic, "backbone", policy.backbone)
        self._critic_state = "critic_memory" if hasattr(self.critic, "backbone") else "memory"
        self.optimizer = FlatAdam(
            [*policy.parameters(), *self.critic.parameters()],
            self.hyper.max_grad_norm,
            self.hyper.adam_epsilon,
        )
        self.buffer.add_column("advantage", (), "float32")
        self.buffer.add_column("returns", (len(self.signal_names),), "float32")
        self._logged: dict[str, list[float]] = defaultdict(list)  # by the update under way
        self._start_cloning(self.optimizer)

    def finish_setup(self) -> None:
        super().finish_setup()
        self._step = GradientStep(
            "updating",
            [self._objective(self.loss, self.optimizer, norm_tag=_GRADIENT_NORM)],
            self._changed_by_a_step,
            applies=not self._checks_gradients(),
            is_static=self.loss_is_static,
        )

    def loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        """What to minimize on a minibatch, and scalar tensors to log, by tag."""
        raise self._missing("loss(self, batch)")

    def make_critic(self) -> nn.Module:
        """All that is trained beside the policy: a `head`, and a `backbone` unless it is shared."""
        network, outputs = self.settings.network_settings.of_critic, self.policy.backbone.outputs
        if not network.memory:
            outputs = network.widths[-1]
        # Near zero, so that the first advantages are rewards and not the noise of a random critic.
        critic = nn.ModuleDict({"head": dense(outputs, len(self.signal_names), gain=0.01)})
        if not self.hyper.shared_critic:
            critic["backbone"] = Backbone(self.policy.spec.stacked_sensors, network)
        return critic

    def value_from(self, features: Tensor, action_mask: Tensor) -> Tensor:
        """[N, S] state values, from the critic's features, or the policy's if it has none."""
        return self.critic.get_submodule("head")(features)

    def value(self, batch: Batch) -> Tensor:
        """[N, S] state values of a minibatch."""
        features = batch.features(self._critic_backbone, self._critic_state)
        return self.value_from(features, batch.action_mask)

    def begin_update(self, progress: float) -> Metrics:
        """Set what follows a schedule, and return it for the log. `progress` runs from 0 to 1."""
        return {}

    def advance_to(self, step: int) -> None:
        self._summed_lag += self._steps_left
        self._decisions += 1

    def may_pause(self) -> bool:
        """The update keeps pace with the next buffer, so the lag never exceeds one update."""
        if not (self.overlaps and self._steps_left):
            return False
        done = 1 - self._steps_left / self._steps_planned
        return done > self.buffer.transitions / self.hyper.buffer_size

    def update(self, step: int) -> Iterator[Metrics]:
        buffer, lr = self.buffer, self.learning_rate_at(step)
        self.lag = self._summed_lag / max(1, self._decisions)
        self._summed_lag = self._decisions = 0
        metrics = {"Policy/Learning Rate": lr, "Policy/Lag": self.lag}
        metrics |= self.begin_update(min(1.0, step / self.settings.max_steps))

        targets = yield from self._targets(buffer, metrics)
        batches, count, weight = self._minibatches(buffer)
        buffer = buffer.seal() if self.overlaps else buffer
        self._steps_planned = self._steps_left = count
        self._logged.clear()
        for sequences in batches:
            if not (yield from self._learn_from(buffer, sequences, targets, lr, weight)):
                break
            self._count_gradient_step()
            if self._steps_left == 1:  # the last one counts once the device has taken it
                yield from self._queue.wait(0)
            self._steps_left -= 1
            yield {}
            yield from self._queue.wait()
        yield from self._queue.wait(0)
        self._steps_left = 0
        self._pool_buffers(weight)
        if buffer is self.buffer:
            buffer.clear()
        if self.cloning:
            yield from self.cloning.update(step, self.rows_per_piece)
        for tag, values in self._logged.items():
            # ML-Agents logs the size of the policy loss, and the curves should overlay.
            metrics[tag] = float(np.mean(np.abs(values) if tag == POLICY_LOSS else values))
        yield _pooled(self.group.all_gather((weight, metrics)))

    def _checks_gradients(self) -> bool:
        """Whether the host has a say between each gradient and its step, and so waits for it."""
        return self.group.size > 1

    def _has_gone_far_enough(self, losses: Mapping[str, Any], weight: float) -> bool:
        """Whether to end the update before this minibatch's step. All ranks must agree."""
        return False

    def _estimate(self, buffer: RolloutBuffer) -> Pausing[Estimates]:
        """The critic runs here, in bulk, so that acting needs the actor alone."""
        backbone, parts = self._critic_backbone, []
        for batch in self._in_passes(buffer):
            with torch.no_grad():
                part = backbone(batch.encoder_inputs)
                if backbone.memory is None:
                    part = self.value_from(part, batch.action_mask)
            parts.append(part)
            yield {}
        with torch.no_grad():
            result = torch.cat(parts)
            if backbone.memory is not None:
                features = self._unroll_memory(backbone.memory, result, self._critic_state)
                result = self.value_from(features, self.policy.tensor(buffer["action_mask"]))
        values = result.cpu().numpy()
        return Estimates(values, values, buffer["reward"], buffer["next"])

    def _in_passes(self, buffer: RolloutBuffer) -> Iterator[Batch]:
        """All rows' observations and masks, as many at once as suits the device."""
        for part in self._passes(buffer.size):
            rows = np.arange(part.start, part.stop)
            arrays = self._observed(buffer, rows, NoPadding()) | columns(
                buffer, rows, "action_mask"
            )
            yield Batch(on_device(arrays, self.policy.device), self.policy)

    def _passes(self, rows: int) -> list[slice]:
        most = min(self.rows_per_piece, _MOST_ROWS_PER_PASS.get(self.policy.device.type, rows))
        return even_slices(rows, most)

    def _unroll_memory(self, memory: Memory, encoded: Tensor, state_name: str) -> Tensor:
        """Run a critic's memory along every agent's rows, recording the states to start from."""
        column = self.buffer[state_name]
        features, states = unroll_buffer(
            memory, encoded, self.buffer, column, self._sequence_length
        )
        if state_name != "memory":  # the actor's must stay as it was when it acted
            column[:] = states
        return features

    def _targets(self, buffer: RolloutBuffer, metrics: Metrics) -> Pausing[Targets]:
        signals, rows = len(self.signal_names), buffer.transition_rows()
        targets = Targets(buffer["advantage"], buffer["returns"])
        values = baselines = np.zeros_like(targets.returns)
        if len(rows):
            estimates = yield from self._estimate(buffer)
            values, baselines = estimates.value, estimates.baseline
            for at, name in enumerate(self.signal_names):
                rewards = yield from self._rewards(buffer, name, estimates)
                targets.returns[:, at] = self._returns(buffer, at, rewards, estimates)
                metrics[f"Policy/{name.title()} Value Estimate"] = float(values[rows, at].mean())
                if baselines is not values:
                    mean = float(baselines[rows, at].mean())
                    metrics[f"Policy/{name.title()} Baseline Estimate"] = mean
                if name in self.signals:
                    metrics[f"Policy/{name.title()} Reward"] = float(rewards[rows].mean())

        returns = targets.returns[rows]
        advantage = (returns - baselines[rows]).mean(axis=1, dtype=np.float64)
        means, variances = self._moments(
            np.vstack([advantage, (returns - values[rows]).T, returns.T])
        )
        targets.advantage[rows] = (advantage - means[0]) / (variances[0] ** 0.5 + 1e-10)
        unexplained, whole = variances[1:].reshape(2, signals).sum(axis=1)
        if whole > 0:
            metrics["Policy/Explained Variance"] = float(1 - unexplained / whole)
        # The critic's bias is fitted outright. Left to Adam, the returns' offset is learned by
        # scaling up the features, and unfamiliar states then look extreme for no reason.
        if isinstance(head := getattr(self.critic, "head", None), nn.Linear):
            head.bias.detach().add_(self.policy.tensor(means[1 : 1 + signals].astype(np.float32)))
        return targets

    def _moments(self, series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each of [series, rows], over the rows of all ranks."""
        own = [series.shape[1], *series.sum(axis=1), *np.square(series).sum(axis=1)]
        sums = self.group.all_reduce(own)
        means, mean_squares = sums[1:].reshape(2, -1) / max(sums[0], 1)
        return means, np.maximum(0.0, mean_squares - means**2)

    def _rewards(
        self, buffer: RolloutBuffer, name: str, estimates: Estimates
    ) -> Pausing[np.ndarray]:
        if name not in self.signals:
            return self.scale(estimates.reward)
        rewards, rows, parts = np.zeros(buffer.size, np.float32), buffer.transition_rows(), []
        for part in self._passes(len(rows)):
            parts.append(self.signals[name].rewards_of(buffer, rows[part]))
            yield {}
        rewards[rows] = torch.cat(parts).cpu().numpy()
        return rewards

    def _returns(
        self, buffer: RolloutBuffer, signal: int, rewards: np.ndarray, estimates: Estimates
    ) -> np.ndarray:
        rows, mask = buffer.sequences(self.settings.time_horizon)
        values, following = estimates.value[:, signal], estimates.successor[rows]
        ends = buffer["terminal"][following] & self.stops_at_ends[signal]
        gamma, lambd = float(self.gammas[signal]), self.hyper.lambd
        advantage = gae(rewards[rows], values[rows], values[following], ends, mask, gamma, lambd)
        returns = values.copy()
        returns[rows[mask]] += advantage[mask]
        return returns

    def _minibatches(self, buffer: RolloutBuffer) -> tuple[Iterator[SequenceBatch], int, float]:
        """With their number, which is the same on every rank, and this rank's part of each."""
        rows, mask = buffer.sequences(self._sequence_length)
        pooled = max(1, int(self.group.all_reduce([len(rows)])[0]))
        whole = min(self.hyper.batch_size // self._sequence_length, pooled)
        count, size = pooled // whole, -(-whole * len(rows) // pooled)
        batches = (
            SequenceBatch(rows.take(chosen, axis=0), mask.take(chosen, axis=0))
            for _ in range(self.hyper.num_epoch)
            for chosen in np.resize(self._shuffled(rows[:, 0]), (count, size))
        )
        weight = float(size / max(1, self.group.all_reduce([size])[0]))
        return batches, count * self.hyper.num_epoch, weight

    def _shuffled(self, first_rows: np.ndarray) -> np.ndarray:
        return self.random.permutation(len(first_rows))

    def _learn_from(
        self,
        buffer: RolloutBuffer,
        sequences: SequenceBatch,
        targets: Targets,
        lr: float,
        weight: float,
    ) -> Pausing[bool]:
        """Take a gradient step on a minibatch, unless the update has gone far enough."""
        optimizer, result = self.optimizer, Result({})
        if weight:
            result = yield from self._step_on(buffer, sequences, targets, lr)
            self._queue.add(result, self._log)
            if self.signals:
                rows, most = (
                    sequences.rows[sequences.mask],
                    len(sequences.rows) * self._sequence_length,
                )
                yield from self._train_signals(buffer, rows, most, self._log)
        else:  # this rank has none of the behavior's steps
            optimizer.gradient.zero_()
        if self._checks_gradients():
            if self._has_gone_far_enough(result.read(), weight):
                return False
            self.group.average(optimizer.gradient, weight)
            norm = optimizer.gradient_norm()
            optimizer.step(lr, norm)
            self._queue.add(download({_GRADIENT_NORM: norm}, self.policy.device), self._log)
        return True

    def _step_on(
        self, buffer: RolloutBuffer, sequences: SequenceBatch, targets: Targets, lr: float
    ) -> Pausing[Result]:
        pieces = [self._piece_of(buffer, each) for each in sequences.split(self.rows_per_piece)]
        return self._take(self._step, pieces, lr)

    def _piece_of(self, buffer: RolloutBuffer, sequences: SequenceBatch) -> Piece:
        padding, length = self._step.padding, self._sequence_length
        rows, arrays = steps_of(sequences, padding, length)
        arrays |= self._observed(buffer, rows, padding)
        arrays |= columns(buffer, rows, *ACTIONS, "log_prob", "advantage", "returns")
        if self.policy.backbone.memory:
            states = ("memory", *self.recurrent_states)
            arrays |= in_sequence(buffer, sequences, padding, length, len(rows), states)
        return Piece(arrays, sequences.steps())

    def _observed(self, buffer: RolloutBuffer, rows: np.ndarray, padding: Padding) -> Arrays:
        return buffer.select_named_obs(rows)

    def _log(self, outputs: Mapping[str, Any]) -> None:
        for tag, value in outputs.items():
            self._logged[tag].append(float(value))

    def _pool_buffers(self, weight: float) -> None:
        """Each rank's BatchNorm has seen only its own part of the batches."""
        if self.group.size == 1:
            return
        for buffer in layer_statistics(self.networks()):
            mean = buffer.to(torch.float64, copy=True).contiguous()
            self.group.average(mean, weight)
            buffer.copy_(mean if buffer.is_floating_point() else mean.round())


def _pooled(reports: list[tuple[float, Metrics]]) -> Metrics:
    """The mean of the ranks' metrics, each weighted by its part of the batches."""
    pooled: Metrics = {}
    for weight, metrics in reports:
        for tag, value in metrics.items():
            pooled[tag] = pooled.get(tag, 0.0) + weight * value
    return pooled
