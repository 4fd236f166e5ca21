"""Generative adversarial imitation: pays for steps that a discriminator takes for the expert's."""

import torch
from torch import Tensor, nn

from headlight_trainer.compute.transfer import Tensors
from headlight_trainer.config.rewards import GailSettings
from headlight_trainer.models.backbone import Encoders
from headlight_trainer.models.batch import Batch
from headlight_trainer.models.layers import dense
from headlight_trainer.models.normalization import as_float
from headlight_trainer.models.policy import Policy
from headlight_trainer.rewards.base import RewardSignal
from headlight_trainer.storage.demonstrations import load_demonstrations
from headlight_trainer.storage.minibatches import gather_transitions
from headlight_trainer.storage.rollout_buffer import RolloutBuffer

_PENALTY_WEIGHT = 10.0
_MAX_REWARD = 16.0  # -log(1e-7)
_CODE_SIZE = 128
_INFORMATION_LIMIT = 0.5
_MULTIPLIER_RATE = 5e-4
_ROWS_PER_PASS = 1024
_EXPERT = "expert_"


class GAIL(RewardSignal):
    """GAIL (Ho and Ermon 2016, arXiv:1606.03476), optionally with VAIL's bottleneck."""

    stops_at_ends = True
    observes = False  # it normalizes by the demonstrations
    multiplier: Tensor

    def __init__(self, policy: Policy, settings: GailSettings) -> None:
        super().__init__(policy, settings)
        self._use_actions, width = settings.use_actions, self.network.widths[-1]
        self.encoders = Encoders(self.spec.stacked_sensors, self.network)
        self.layers = self.encoders.dense_layers(
            self.action_size + 1 if settings.use_actions else 0
        )
        self.code = dense(width, _CODE_SIZE, gain=0.1) if settings.use_vail else None
        self.code_std = nn.Parameter(torch.ones(_CODE_SIZE)) if settings.use_vail else None
        self.logit = dense(_CODE_SIZE if settings.use_vail else width, 1, gain=0.2)
        self.register_buffer("multiplier", torch.zeros(()))
        self._expert = load_demonstrations(
            settings.demo_path,
            self.spec,
            policy.device,
            guess_actions=True,
            needs_actions=settings.use_actions,
        )
        self._expert_rows = self._expert.opens_sequence().nonzero()[:, 0]
        self.gather_is_static = self._expert.holds_observations
        self.inputs.to(policy.device)
        for rows in self._expert_rows.split(_ROWS_PER_PASS) if self.inputs.by_position else ():
            obs = self._expert.observations(rows)
            for at, normalizer in self.inputs.by_position.items():
                normalizer.update(normalizer.measure(obs[f"obs_{at}"]))

    def gather(self, buffer: RolloutBuffer, first_rows: Tensor, is_padded: bool) -> Tensors:
        tensors, recorded = super().gather(buffer, first_rows, is_padded), self._expert_rows
        chosen = torch.randint_like(tensors["rows"], len(recorded))
        return tensors | gather_transitions(self._expert, recorded[chosen], _EXPERT)

    def raw_rewards(self, batch: Batch) -> Tensor:
        """-log(1 - D)."""
        logit, _ = self._discriminator(self._features(batch), noisy=False)
        return nn.functional.softplus(logit).clamp_max(_MAX_REWARD)

    def loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        ours, theirs = self._features(batch), self._features(batch.part(_EXPERT), True)
        both = [torch.cat(pair) for pair in zip(ours, theirs, strict=True)]
        logits, code = self._discriminator(both, noisy=True)
        policy_logit, expert_logit = logits.chunk(2)
        softplus = nn.functional.softplus
        loss = batch.mean(softplus(policy_logit) + softplus(-expert_logit))
        penalty = _PENALTY_WEIGHT * batch.mean(self._gradient_penalty(ours, theirs))
        metrics = {
            "Losses/GAIL Loss": loss,
            "Policy/GAIL Policy Estimate": batch.mean(policy_logit.sigmoid()),
            "Policy/GAIL Expert Estimate": batch.mean(expert_logit.sigmoid()),
            "Policy/GAIL Grad Mag Loss": penalty,
        }
        if self.code_std is not None:
            variance = self.code_std.square()
            divergence = (code.square() + variance - variance.log() - 1).sum(1)
            information = batch.mean(divergence.view(2, -1), dim=1)
            excess, multiplier = information - _INFORMATION_LIMIT, self.multiplier.clone()
            self.multiplier.add_(_MULTIPLIER_RATE * excess.detach()).clamp_min_(0)
            penalty = penalty + multiplier * excess
            metrics |= {"Losses/GAIL KL Loss": information, "Policy/GAIL Beta": multiplier}
        return loss + penalty, metrics

    def _features(self, batch: Batch, is_recorded: bool = False) -> list[Tensor]:
        """The observations, and then perhaps the actions with whether the episode ended."""
        features = list(map(as_float, self.inputs(batch.obs)))  # the penalty mixes them
        if self._use_actions:
            actions = self.actions_taken(batch, is_recorded)
            features.append(torch.cat([actions, batch.next.terminal[:, None]], dim=1))
        return features

    def _discriminator(self, features: list[Tensor], noisy: bool) -> tuple[Tensor, Tensor]:
        sensors = len(self.spec.sensors)
        joined = torch.cat([self.encoders(features[:sensors]), *features[sensors:]], dim=1)
        code = self.layers(joined) if self.code is None else self.code(self.layers(joined))
        if noisy and self.code_std is not None:
            return self.logit(code + torch.randn_like(code) * self.code_std)[:, 0], code
        return self.logit(code)[:, 0], code

    def _gradient_penalty(self, ours: list[Tensor], theirs: list[Tensor]) -> Tensor:
        """How far above 1 the estimate's gradient norm is, at points between the two.

        Smaller norms are free. Forcing them up to 1 would leave no peak at what the expert did.
        """
        between = [
            torch.lerp(a, b, torch.rand_like(a)).requires_grad_()
            for a, b in zip(ours, theirs, strict=True)
        ]
        estimate = self._discriminator(between, noisy=True)[0].sigmoid().sum()
        grads = torch.autograd.grad(estimate, between, create_graph=True, materialize_grads=True)
        squares = torch.stack([grad.flatten(1).square().sum(1) for grad in grads]).sum(0)
        return ((squares + 1e-7).sqrt() - 1).relu().square()
