"""Truncated quantile critics (Kuznetsov et al. 2020, arXiv:2005.04269).

headlight train --env Pendulum-v1 --trainer examples.tqc:TQC
"""

import torch
from torch import nn

from headlight import Backbone, Objective, OffPolicyAlgorithm, SquashedGaussianHead


class Critic(nn.Module):
    """Gives the quantiles of an action's return, as [N, quantiles]."""

    is_static = True  # it reads only tensors, so a CUDA graph may replay it

    def __init__(self, spec, network, quantiles):
        super().__init__()
        self.backbone = Backbone(spec.stacked_sensors, network)
        inputs = self.backbone.outputs + spec.continuous
        self.head = nn.Sequential(nn.Linear(inputs, 128), nn.ReLU(), nn.Linear(128, quantiles))

    def forward(self, batch, actions):
        return self.head(torch.cat([batch.features(self.backbone), actions], dim=1))


class TQC(OffPolicyAlgorithm):
    """SAC whose critics learn quantiles, and whose targets leave out the highest ones."""

    class Settings(OffPolicyAlgorithm.Settings):
        # The keys under `hyperparameters`: new defaults for inherited ones, then our own.
        learning_rate: float = 1e-3
        critics: int = 2
        quantiles: int = 25
        dropped_quantiles: int = 4
        tau: float = 0.01

    loss_is_static = True  # the losses average with batch.mean, and read no number that changes

    def __init__(self, context):
        super().__init__(context)
        shape = self.policy.spec, self.settings.network_settings.of_critic, self.hyper.quantiles
        self.critics = nn.ModuleList(Critic(*shape) for _ in range(self.hyper.critics))
        self.target = self.target_of(self.critics, self.hyper.tau)
        self.log_alpha = nn.Parameter(torch.zeros((), device=self.policy.device))

    @classmethod
    def make_head(cls, inputs, spec, hyper):
        if spec.branches:
            raise ValueError(f"TQC needs continuous actions, and {spec.name} has discrete ones.")
        return SquashedGaussianHead(inputs, spec.continuous, spec.branches)

    def objectives(self):
        return {
            "critic": Objective(self.critic_loss, trains=[self.critics]),
            "actor": Objective(self.actor_loss, trains=[self.policy, self.log_alpha]),
        }

    def critic_loss(self, batch):
        with torch.no_grad():
            choice = self.policy.head(batch.next.features(), batch.next.action_mask)
            atoms = torch.cat([each(batch.next, choice.continuous) for each in self.target], dim=1)
            atoms = atoms.sort(dim=1).values[:, : atoms.shape[1] - self.hyper.dropped_quantiles]
            value = atoms + self.log_alpha.exp() * choice.entropy
            target = batch.reward[0, :, None] + batch.discount[0, :, None] * value
        quantiles = torch.stack([each(batch, batch.continuous) for each in self.critics], dim=1)
        error = target[:, None, None, :] - quantiles[..., None]  # [N, critics, quantiles, atoms]
        count = self.hyper.quantiles
        levels = (torch.arange(count, device=error.device)[:, None] + 0.5) / count
        huber = nn.functional.huber_loss(error, torch.zeros_like(error), reduction="none")
        loss = batch.mean((levels - (error < 0).float()).abs() * huber)
        return loss, {"Losses/Value Loss": loss}

    def actor_loss(self, batch):
        choice = self.policy.head(batch.features(), batch.action_mask)
        value = torch.cat([each(batch, choice.continuous) for each in self.critics], dim=1)
        loss = -batch.mean(value + self.log_alpha.detach().exp() * choice.entropy)
        entropy = batch.mean(choice.entropy).detach()
        tuning = self.log_alpha * (entropy + self.policy.spec.continuous)
        return loss + tuning, {"Losses/Policy Loss": loss, "Policy/Entropy": entropy}
