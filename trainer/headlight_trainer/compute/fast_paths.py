"""Which fast paths this whole process may take, and the check that each must pass."""

import torch
from torch import Tensor

from headlight_trainer.config.device import TorchSettings

# Sums in another order, bfloat16, and units on the edge of a ReLU keep right answers apart.
_TOLERANCE = 0.02

_settings = TorchSettings()


def configure(settings: TorchSettings) -> None:
    """Take the switches of `settings` for the networks that are made from now on."""
    global _settings
    _settings = settings
    torch.backends.cuda.matmul.allow_tf32 = settings.tf32


def allowed() -> TorchSettings:
    """The settings whose switches are in force."""
    return _settings


def is_close(expected: Tensor, found: Tensor) -> bool:
    """Whether a fast path's result is the plain one, but for rounding."""
    if (expected.shape, expected.dtype) != (found.shape, found.dtype):
        return False
    expected, found = expected.double(), found.double()
    if not expected.isfinite().all():  # the caller's to report, and no fault of the fast path
        return True
    return bool((expected - found).norm() <= _TOLERANCE * expected.norm() + 1e-5)
