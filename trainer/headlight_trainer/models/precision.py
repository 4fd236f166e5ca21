"""Runs image encoders in bfloat16 where the hardware has it. Weights stay float32."""

import math
import time
import warnings
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from headlight_trainer.compute import fast_paths
from headlight_trainer.models.encoders import ImageEncoder

_TOLERANCE = 0.05
_LEAST_GAIN = 1.15
_MOST_TRIAL_IMAGES = 32
_MOST_TRIAL_VALUES = 2**22
_CPU_PROBES = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device computes in bfloat16 natively, and the settings allow it."""
    if not fast_paths.allowed().bfloat16:
        return False
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return any(getattr(torch.cpu, probe, bool)() for probe in _CPU_PROBES)


def reduce_precision(networks: Iterable[nn.Module], device: torch.device) -> None:
    """Switch the image encoders that agree with float32, and on a CPU are faster, to bfloat16."""
    passed: dict[tuple[int, ...], bool] = {}
    for encoder in (m for n in networks for m in n.modules() if isinstance(m, ImageEncoder)):
        if encoder.shape not in passed:
            passed[encoder.shape] = _passes_trial(encoder, device)
        encoder.in_bfloat16 = passed[encoder.shape]


def _passes_trial(encoder: ImageEncoder, device: torch.device) -> bool:
    count = min(_MOST_TRIAL_IMAGES, 1 + _MOST_TRIAL_VALUES // math.prod(encoder.shape))
    noise = torch.randint(256, (count, *encoder.shape), generator=torch.Generator().manual_seed(0))
    images = noise.to(device, torch.uint8).permute(0, 3, 1, 2)
    exact, exact_s = _run(encoder, images, in_bfloat16=False)
    try:
        reduced, reduced_s = _run(encoder, images, in_bfloat16=True)
        if (exact - reduced).norm() <= _TOLERANCE * exact.norm():
            return device.type == "cuda" or exact_s > _LEAST_GAIN * reduced_s
        cause = "its result differs from float32's"
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
    warnings.warn(f"The image encoder stays in float32, not bfloat16 ({cause}).", stacklevel=1)
    return False


def _run(encoder: ImageEncoder, images: Tensor, in_bfloat16: bool) -> tuple[Tensor, float]:
    encoder.in_bfloat16, seconds = in_bfloat16, []
    for _ in range(3):
        began = time.thread_time()
        output = encoder(images)
        torch.autograd.grad(output.sum(), list(encoder.parameters()))
        seconds.append(time.thread_time() - began)
    return output.detach(), min(seconds)
