"""The network that acts. Export, evaluation and self-play need it without an algorithm."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from headlight_trainer.compute.transfer import upload
from headlight_trainer.config.network import NetworkSettings
from headlight_trainer.envs.arrays import to_numpy
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.models.backbone import Backbone
from headlight_trainer.models.heads import Head
from headlight_trainer.models.normalization import Preprocessor
from headlight_trainer.models.placement import place
from headlight_xorg.errors import HeadlightError


class Decision(NamedTuple):
    """The actions of N agents, with what a buffer keeps of how they were chosen."""

    continuous: Any  # [N, dimensions] as sampled
    discrete: Any  # [N, branches]
    log_prob: Any  # [N, dimensions + branches]
    memory_after: Any  # [N, memory_size]
    sent_continuous: Any  # what the environment gets, in -1..1 where it has bounds


class Policy(nn.Module):
    """Turns observations into actions: `inputs` normalizes, `backbone` encodes, `head` chooses."""

    head: Any  # each algorithm knows its own kind

    def __init__(
        self,
        spec: BehaviorSpec,
        network: NetworkSettings,
        device: torch.device,
        make_head: Callable[[int], Head],
    ) -> None:
        """`make_head` gets the number of the backbone's outputs."""
        super().__init__()
        self.spec = spec.with_critic_only(network.critic_only)
        self.device = device
        self.deterministic = network.deterministic
        self.inputs = Preprocessor(spec.stacked_sensors, network.normalize)
        self.backbone = Backbone(spec.stacked_sensors, network, self.spec.critic_only)
        self.head = make_head(self.backbone.outputs)
        if spec.unbounded_actions:
            self.head.lift_bounds(spec.name)
        place(self, device)

    def forward(self, obs: Sequence[Tensor], action_mask: Tensor, memory: Tensor) -> Decision:
        """Choose for N agents.

        Args:
            obs: Each sensor's [N, *shape] observations, stacked, with images as [N, H, W, C].
            action_mask: [N, choices], true where a choice is allowed.
            memory: [N, memory_size], zeros at an episode's start.
        """
        features, memory = self.backbone.step(self.backbone(self.inputs(obs)), memory)
        choice = self.head.choose(features, action_mask, self.deterministic)
        sent = self.head.for_environment(choice.continuous)
        return Decision(choice.continuous, choice.discrete, choice.log_prob, memory, sent)

    @torch.no_grad()
    def act(self, obs: Sequence[Any], action_mask: np.ndarray, memory: np.ndarray) -> Decision:
        """Call the policy with arrays, and return arrays."""
        *inputs, mask, state = (upload(x, self.device) for x in (*obs, action_mask, memory))
        decision = Decision(*map(to_numpy, self(inputs, mask, state)))
        self.check_actions(decision.sent_continuous)
        return decision

    def check_actions(self, continuous: np.ndarray) -> None:
        """Raise if an action is not a number, so that it is never sent."""
        if continuous.size and not np.isfinite(continuous).all():
            raise HeadlightError(
                f"The actions of '{self.spec.name}' became NaN or infinite, and were not sent. If "
                "its observations can be huge, set network_settings.normalize: true; otherwise "
                "lower learning_rate. Then continue with --resume."
            )
