"""A network of your own: convolutions for each image, and one layer over all sensors.

From the folder that holds this file:

    headlight train --env CartPole-v1 --set network_settings.encoder=encoder:PooledConvEncoder
"""

import math

import torch
from torch import Tensor, nn


class PooledConvEncoder(nn.Module):
    """Encodes every sensor, and mixes the results into `outputs` features.

    `shapes` maps each sensor's name to its shape, with images as (C, H, W). Further arguments come
    from `network_settings.encoder_kwargs`.
    """

    is_static = True  # `forward` reads only tensors, so a CUDA graph may replay it

    def __init__(
        self, shapes: dict[str, tuple[int, ...]], outputs: int, channels: int = 16
    ) -> None:
        super().__init__()
        self.names = list(shapes)
        # A list, since a ModuleDict refuses names with dots in them.
        self.branches = nn.ModuleList()
        self.sizes = []
        for shape in shapes.values():
            branch = convolutions(shape[0], channels) if len(shape) == 3 else nn.Identity()
            self.branches.append(branch)
            self.sizes.append(math.prod(branch(torch.zeros(1, *shape)).shape))
        self.mix = nn.Sequential(nn.Linear(sum(self.sizes), outputs), nn.Tanh())

    def forward(self, obs: dict[str, Tensor]) -> Tensor:
        """Takes float batches by sensor name, with images in 0..1, and returns [batch, outputs]."""
        parts = [
            branch(obs[name]).reshape(-1, size)
            for name, branch, size in zip(self.names, self.branches, self.sizes, strict=True)
        ]
        return self.mix(torch.cat(parts, dim=1))


def convolutions(inputs: int, channels: int) -> nn.Module:
    """Two convolutions and a pooling, which shrink each side eightfold."""
    return nn.Sequential(
        nn.Conv2d(inputs, channels, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(channels, channels, 3, stride=2, padding=1),
        nn.ReLU(),
    )
