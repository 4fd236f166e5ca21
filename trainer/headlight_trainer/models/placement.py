"""What the trainer must know of a network, whatever layers it is made of."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from headlight_trainer.compute.fast_paths import uses_bfloat16
from headlight_trainer.models.encoders import ImageEncoder
from headlight_trainer.models.normalized_encoder import CenteredLinear


def place(network: nn.Module, device: torch.device) -> None:
    """Move a network to the device, with our image encoders in the layout of camera frames."""
    network.to(device)
    for layer in network.modules():
        if isinstance(layer, ImageEncoder):
            layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
            layer.in_bfloat16 = uses_bfloat16(device)


def layer_statistics(networks: Iterable[nn.Module]) -> list[Tensor]:
    """The buffers that a forward pass may change, such as BatchNorm's."""
    return [
        buffer
        for network in networks
        for layer in network.modules()
        if isinstance(layer, CenteredLinear)
        or not type(layer).__module__.startswith("headlight_trainer.")
        for buffer in layer.buffers(recurse=False)
    ]


def dynamic_layer(networks: Iterable[nn.Module]) -> str | None:
    """Name a layer whose Python must run at every call, so that no graph may replay it."""
    for network in networks:
        declared: set[nn.Module] = set()
        for layer in network.modules():
            kind, weights = type(layer), layer.parameters(recurse=False)
            hooks = [layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks]
            if any([*hooks, layer._backward_pre_hooks, *(w._backward_hooks for w in weights)]):
                return f"a {kind.__name__} layer has a hook"
            if getattr(layer, "is_static", False):
                declared.update(layer.modules())
            is_known = kind.__module__.startswith(("headlight_trainer.", "torch.nn."))
            if not (is_known or layer in declared):
                return f"{kind.__name__} does not declare `is_static = True`"
    return None
