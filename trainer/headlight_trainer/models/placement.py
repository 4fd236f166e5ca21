"""Where a network's tensors lie, whatever layers it is made of."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from headlight_trainer.compute.fast_paths import uses_bfloat16
from headlight_trainer.models.encoders import ImageEncoder


def place(network: nn.Module, device: torch.device) -> None:
    """Move a network to the device, with our image encoders in the layout of camera frames."""
    network.to(device)
    for layer in network.modules():
        if isinstance(layer, ImageEncoder):
            layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
            layer.in_bfloat16 = uses_bfloat16(device)


def layer_statistics(networks: Iterable[nn.Module]) -> list[Tensor]:
    """The buffers that a forward pass may change, such as BatchNorm's. Our layers have none."""
    return [
        buffer
        for network in networks
        for layer in network.modules()
        if not type(layer).__module__.startswith("headlight_trainer.")
        for buffer in layer.buffers(recurse=False)
    ]
