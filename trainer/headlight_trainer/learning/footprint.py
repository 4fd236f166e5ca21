"""Measures what a behavior's networks take of memory, whatever layers they are made of."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from headlight_trainer.models.backbone import Backbone, Encoders
from headlight_trainer.models.placement import layer_statistics
from headlight_trainer.models.policy import Policy
from headlight_trainer.storage.memory_budget import Footprint
from headlight_xorg.system.capacity import usable_memory_bytes

_SHARE_FOR_ACTIVATIONS = 1 / 8  # of the device's memory. The backward pass takes as much again.
_PASS_BYTES = {"cpu": 2**26, "cuda": 2**30}
_MIN_ROWS = 4  # halved, a micro-batch still has the two rows that BatchNorm needs


def measure_footprint(policy: Policy, networks: Sequence[nn.Module], batch_size: int) -> Footprint:
    """The memory of these networks, which all read the policy's observations."""
    parameters = {p for network in networks for p in network.parameters()}
    trained = sum(p.nbytes for p in parameters if p.requires_grad)
    frozen = sum(p.nbytes for p in parameters) - trained
    readers = list(dict.fromkeys(each for network in networks for each in _readers_in(network)))
    statistics = [(buffer, buffer.clone()) for buffer in layer_statistics(readers)]
    row = max(1, (_saved_bytes(policy, readers, 4) - _saved_bytes(policy, readers, 2)) // 2)
    for buffer, before in statistics:
        buffer.copy_(before)

    gpu_free, total = None, usable_memory_bytes()
    if policy.device.type == "cuda":
        gpu_free, total = torch.cuda.mem_get_info(policy.device)
    rows = max(_MIN_ROWS, int(_SHARE_FOR_ACTIVATIONS * total // row))
    per_pass = max(_MIN_ROWS, min(rows, _PASS_BYTES.get(policy.device.type, total) // row))
    return Footprint(trained, frozen, row * min(rows, batch_size), rows, per_pass, gpu_free)


def _readers_in(network: nn.Module) -> Iterator[nn.Module]:
    """The outermost parts that take observations."""
    if isinstance(network, Backbone | Encoders):
        yield network
    else:
        for child in network.children():
            yield from _readers_in(child)


def _saved_bytes(policy: Policy, readers: Sequence[nn.Module], rows: int) -> int:
    """What autograd keeps of a forward pass over so many rows."""
    saved: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    obs = [
        torch.ones(rows, *sensor.shape, dtype=getattr(torch, sensor.dtype), device=policy.device)
        for sensor in policy.spec.stacked_sensors
    ]
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
        inputs = policy.inputs(obs)
        outputs = [reader(inputs) for reader in readers]  # held, so that no address is reused
    return sum(saved.values()) + sum(output.nbytes for output in outputs)
