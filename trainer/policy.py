"""The network that acts. Export and evaluation need it without a learner."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from trainer.config.behaviour import BehaviourSettings
from trainer.config.hyperparameters import DqnSettings, SacSettings
from trainer.envs.spec import BehaviourSpec
from trainer.nets.body import Body
from trainer.nets.dense_policy import DensePolicy
from trainer.nets.heads import PolicyHead, QHead, SoftHead
from trainer.nets.inputs import Inputs
from xorg.errors import HeadlightError


class Decision(NamedTuple):
    continuous: np.ndarray
    discrete: np.ndarray
    log_prob: np.ndarray
    memory_after: np.ndarray
    sent_continuous: np.ndarray  # what the environment gets, in -1..1


class Policy(nn.Module):
    def __init__(
        self, spec: BehaviourSpec, settings: BehaviourSettings, device: torch.device
    ) -> None:
        super().__init__()
        network = settings.network_settings
        self.spec = spec
        self.device = device
        self.deterministic = network.deterministic
        self.inputs = Inputs(spec.stacked_sensors, network.normalize)
        self.body = Body(spec.stacked_sensors, network)
        self.head = _head_for(spec, settings, self.body.outputs)
        place(self, device)
        self._dense: DensePolicy | None = None

    def speed_up(self) -> DensePolicy | None:
        """Act in numpy from now on, if the network allows. Call it once the weights stay put."""
        is_dense = self.body.memory is None and all(len(s.shape) == 1 for s in self.spec.sensors)
        if is_dense and self.device.type == "cpu" and isinstance(self.head, PolicyHead):
            self._dense = DensePolicy(self.inputs, self.body, self.head)
        return self._dense

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device)

    def prepare(self, obs: Sequence[np.ndarray]) -> list[Tensor]:
        return self.inputs([self.tensor(values) for values in obs])

    def act(self, obs: Sequence[np.ndarray], allowed: np.ndarray, memory: np.ndarray) -> Decision:
        if self._dense is None:
            return self._act_in_torch(obs, allowed, memory)
        continuous, discrete, log_prob, sent = self._dense.choose(obs, allowed, self.deterministic)
        return Decision(continuous, discrete, log_prob, memory, sent)

    @torch.inference_mode()
    def _act_in_torch(
        self, obs: Sequence[np.ndarray], allowed: np.ndarray, memory: np.ndarray
    ) -> Decision:
        features, state = self.body.step(self.body(self.prepare(obs)), self.tensor(memory))
        choice = self.head.choose(features, self.tensor(allowed), self.deterministic)
        outputs = (*choice, state, self.head.for_environment(choice.continuous))
        return Decision(*(output.cpu().numpy() for output in outputs))


def _head_for(
    spec: BehaviourSpec, settings: BehaviourSettings, inputs: int
) -> PolicyHead | SoftHead | QHead:
    hyper = settings.hyperparameters
    if not isinstance(hyper, DqnSettings):
        kind = SoftHead if isinstance(hyper, SacSettings) else PolicyHead
        return kind(inputs, spec.continuous, spec.branches)
    if spec.continuous:
        raise HeadlightError(
            f"DQN needs discrete actions, and '{spec.name}' has continuous ones. Use sac or ppo."
        )
    return QHead(inputs, spec.branches, hyper.duelling)


def place(module: nn.Module, device: torch.device) -> None:
    module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
