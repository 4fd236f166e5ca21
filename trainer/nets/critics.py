"""SAC's two critics, computed together."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from trainer.config.behaviour import NetworkSettings
from trainer.envs.spec import BehaviourSpec
from trainer.nets.body import Encoders
from trainer.nets.layers import mlp, value_layer


class TwinCritic(nn.Module):
    """Two dense stacks over one set of encoders. Each takes the continuous actions as input, and
    gives one value for each discrete choice, or a single one where there are none.
    """

    def __init__(self, spec: BehaviourSpec, settings: NetworkSettings) -> None:
        super().__init__()
        width = settings.hidden_units
        self.encoders = Encoders(spec.stacked_sensors, settings)
        self.twins = nn.ModuleList(
            mlp(self.encoders.outputs + spec.continuous, width, settings.num_layers).append(
                value_layer(width, max(1, sum(spec.branches)))
            )
            for _ in range(2)
        )

    def encode(self, inputs: Sequence[Tensor]) -> Tensor:
        return self.encoders(inputs)

    def forward(self, encoded: Tensor, continuous: Tensor) -> Tensor:
        """[2, N, choices]."""
        joined = torch.cat([encoded, continuous], dim=1)
        return torch.stack([twin(joined) for twin in self.twins])
