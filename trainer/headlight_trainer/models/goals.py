"""Goal conditioning: a hypernetwork turns the goal into the last layer's weights."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from headlight_trainer.config.network import NetworkSettings
from headlight_trainer.models.layers import LayerNorm, dense_stack, mlp


class GoalLayers(nn.Module):
    """Dense layers over encoded inputs, of which the `goals` columns are the goal."""

    def __init__(self, inputs: int, settings: NetworkSettings, goals: Sequence[slice]) -> None:
        super().__init__()
        self.goals = tuple(goals)
        *earlier, width = settings.widths
        self.shape = (earlier[-1] if earlier else inputs, width)
        self.plain = dense_stack(inputs, earlier, settings)
        weights = nn.Linear(width, self.shape[0] * width)
        bound = (width * self.shape[0]) ** -0.5
        nn.init.uniform_(weights.weight, -bound, bound)
        nn.init.zeros_(weights.bias)
        goal_size = sum(columns.stop - columns.start for columns in goals)
        self.hyper = nn.Sequential(*mlp(goal_size, width, 2), LayerNorm(), weights)
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, encoded: Tensor) -> Tensor:
        x, goal = self.plain(encoded), torch.cat([encoded[:, at] for at in self.goals], dim=1)
        return (x[:, None] @ self.hyper(goal).view(-1, *self.shape))[:, 0] + self.bias
