"""Proximal policy optimisation, with the meanings that ML-Agents gives its settings."""

from collections.abc import Generator, Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from trainer.config.behaviour import BehaviourSettings
from trainer.config.hyperparameters import PpoSettings
from trainer.learners.adam import Adam
from trainer.learners.base import Figures, Learner
from trainer.learners.maths import clipped_objective, gae, scheduled, standardise
from trainer.learners.ppo_dense import DenseGradient
from trainer.nets.body import Body
from trainer.nets.heads import PolicyHead
from trainer.nets.layers import dense
from trainer.policy import Policy, place
from trainer.store import NONE, Store, Windows

_ROWS_PER_VALUE_PASS = 512
_IMAGES_PER_PIECE = 256


class Targets(NamedTuple):
    advantage: np.ndarray  # by row
    value: np.ndarray


class Ppo(Learner):
    def __init__(self, policy: Policy, settings: BehaviourSettings, seed: int) -> None:
        super().__init__(policy, settings, seed)
        assert isinstance(settings.hyperparameters, PpoSettings)
        assert isinstance(policy.head, PolicyHead)
        self._hyper = hyper = settings.hyperparameters
        self._head = policy.head
        network = settings.network_settings
        self._sequence_length = network.memory.sequence_length if network.memory else 1
        self._windows_per_piece = None
        if policy.device.type == "cpu" and any(sensor.is_image for sensor in policy.spec.sensors):
            self._windows_per_piece = max(1, _IMAGES_PER_PIECE // self._sequence_length)
        # At worst each transition brings the last row of an episode with it.
        self.store = Store(policy.spec, 2 * hyper.buffer_size + 1024, policy.body.memory_size)

        # Near zero, so that the first advantages are rewards and not the noise of a random critic.
        value = dense(policy.body.outputs, 1, gain=0.01)
        self._critic = nn.ModuleDict({"head": value})
        self._critic_body, self._critic_state = policy.body, "memory"
        if not hyper.shared_critic:
            self._critic["body"] = self._critic_body = Body(policy.spec.stacked_sensors, network)
            self._critic_state = "critic_memory"
            self.store.add_state(self._critic_state, policy.body.memory_size)
        place(self._critic, policy.device)
        self._optimiser = Adam([*policy.parameters(), *self._critic.parameters()])
        self._dense_gradient = None
        if quick := policy.speed_up():
            self._dense_gradient = DenseGradient(
                policy, quick, self._critic_body, value, self._optimiser
            )

    def parts(self) -> dict[str, Any]:
        return super().parts() | {"critic": self._critic, "optimiser": self._optimiser}

    def is_due(self) -> bool:
        return self.store.transitions > self._hyper.buffer_size

    def update(self, step: int) -> Iterator[Figures]:
        hyper, progress = self._hyper, step / self.settings.max_steps
        schedule = hyper.learning_rate_schedule
        rate = scheduled(schedule, hyper.learning_rate, 1e-10, progress)
        epsilon = scheduled(hyper.epsilon_schedule or schedule, hyper.epsilon, 0.1, progress)
        beta = scheduled(hyper.beta_schedule or schedule, hyper.beta, 1e-5, progress)

        values = np.empty(self.store.size, np.float32)
        yield from self._estimate_values(values)
        targets = self._targets(values)
        self._centre_critic(values, targets)
        totals = []
        for batch in self._minibatches():
            totals.append((yield from self._in_pieces(batch, targets, epsilon, beta)))
            self._optimiser.step(rate)
            yield {}
        # Read only now, since reading waits for the device.
        means = [fmean(abs(float(losses[0])) for losses in totals)]
        means += [fmean(float(losses[part]) for losses in totals) for part in (1, 2)]
        value_estimate = float(values[self.store.transition_rows()].mean())
        self.store.clear()
        tags = ("Losses/Policy Loss", "Losses/Value Loss", "Policy/Entropy")
        yield dict(zip(tags, means, strict=True)) | {
            "Policy/Extrinsic Value Estimate": value_estimate,
            "Policy/Learning Rate": rate,
            "Policy/Epsilon": epsilon,
            "Policy/Beta": beta,
        }

    def _estimate_values(self, values: np.ndarray) -> Iterator[Figures]:
        """The critic runs here, in bulk, so that acting needs the actor alone."""
        store, policy, body = self.store, self.policy, self._critic_body
        encodings = []
        for start in range(0, store.size, _ROWS_PER_VALUE_PASS):
            with torch.no_grad():
                obs = store.obs(slice(start, start + _ROWS_PER_VALUE_PASS))
                encodings.append(body(policy.prepare(obs)))
            yield {}
        with torch.no_grad():
            features = torch.cat(encodings)
            if body.memory is not None:
                features = self._remember(features)
            values[:] = self._critic["head"](features)[:, 0].cpu().numpy()

    def _remember(self, encoded: Tensor) -> Tensor:
        """Run the critic's memory along every agent's rows, recording its state at each."""
        store, name, tensor = self.store, self._critic_state, self.policy.tensor
        features = encoded.new_empty(store.size, self._critic_body.outputs)
        rows = np.flatnonzero(store.is_head())
        state = tensor(store[name][rows])
        while len(rows):
            at = tensor(rows)
            features[at], after = self._critic_body.step(encoded[at], state)
            if not self._hyper.shared_critic:
                store[name][rows] = state.cpu().numpy()
                store[f"{name}_after"][rows] = after.cpu().numpy()
            goes_on = store["next"][rows] != NONE
            rows, state = store["next"][rows[goes_on]], after[tensor(goes_on)]
        return features

    def _targets(self, values: np.ndarray) -> Targets:
        store = self.store
        rows, mask = store.windows(self.settings.time_horizon)
        following = store["next"][rows]
        advantage = gae(
            self.rewards(rows),
            values[rows],
            values[following],
            store["terminal"][following],
            mask,
            self.signal.gamma,
            self._hyper.lambd,
        )[mask]
        targets = Targets(np.zeros_like(values), values.copy())
        targets.value[rows[mask]] += advantage
        targets.advantage[rows[mask]] = standardise(advantage)
        return targets

    def _centre_critic(self, values: np.ndarray, targets: Targets) -> None:
        """Fit the critic's bias outright. Left to Adam, the returns' offset is learned by scaling
        up the features, and unfamiliar states then look extreme for no reason.
        """
        rows = self.store.transition_rows()
        with torch.no_grad():
            self._critic.get_parameter("head.bias").add_(
                float((targets.value - values)[rows].mean())
            )

    def _minibatches(self) -> Iterator[Windows]:
        rows, mask = self.store.windows(self._sequence_length)
        size = min(self._hyper.batch_size // self._sequence_length, len(rows))
        for _ in range(self._hyper.num_epoch):
            order = self.random.permutation(len(rows))
            for start in range(0, len(order) - size + 1, size):
                chosen = order[start : start + size]
                yield Windows(rows[chosen], mask[chosen])

    def _in_pieces(
        self, batch: Windows, targets: Targets, epsilon: float, beta: float
    ) -> Generator[Figures, None, Sequence[float | Tensor]]:
        """A large batch of images can take a CPU many seconds, and a stop must not wait for it."""
        size = self._windows_per_piece
        if size is None or len(batch.rows) <= size:
            return self._differentiate(batch, targets, epsilon, beta)
        gradient, totals = torch.zeros_like(self._optimiser.gradient), np.zeros(3)
        for start in range(0, len(batch.rows), size):
            piece = Windows(*(part[start : start + size] for part in batch))
            share = float(piece.mask.sum() / batch.mask.sum())
            losses = self._differentiate(piece, targets, epsilon, beta)
            totals += [share * float(loss) for loss in losses]
            gradient.add_(self._optimiser.gradient, alpha=share)
            yield {}
        self._optimiser.gradient.copy_(gradient)
        return list(totals)

    def _differentiate(
        self, batch: Windows, targets: Targets, epsilon: float, beta: float
    ) -> Sequence[float | Tensor]:
        """Fills the optimiser's gradient, and returns policy loss, value loss and entropy."""
        if self._dense_gradient:
            rows = batch.rows[:, 0]
            advantage, value = targets.advantage[rows], targets.value[rows]
            return self._dense_gradient.compute(self.store, rows, advantage, value, epsilon, beta)
        policy_loss, value_loss, entropy = self._losses(batch, targets, epsilon)
        self._optimiser.differentiate(policy_loss + 0.5 * value_loss - beta * entropy)
        return policy_loss.detach(), value_loss.detach(), entropy.detach()

    def _losses(
        self, batch: Windows, targets: Targets, epsilon: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        store, policy, tensor = self.store, self.policy, self.policy.tensor
        rows, first, mask = batch.rows[batch.mask], batch.rows[:, 0], tensor(batch.mask)
        inputs = policy.prepare(store.obs(rows))
        features = policy.body.unroll(inputs, tensor(store["memory"][first]), mask)
        taken = (tensor(store[name][rows]) for name in ("allowed", "continuous", "discrete"))
        log_prob, entropy = self._head.score(features, *taken)
        log_ratio = log_prob - tensor(store["log_prob"][rows])
        policy_loss = -clipped_objective(log_ratio, tensor(targets.advantage[rows]), epsilon)
        if not self._hyper.shared_critic:
            features = self._critic_body.unroll(
                inputs, tensor(store[self._critic_state][first]), mask
            )
        value = self._critic["head"](features)[:, 0]
        return policy_loss, nn.functional.mse_loss(value, tensor(targets.value[rows])), entropy
