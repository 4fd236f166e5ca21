"""The switches of `torch_settings`, which hold for the whole process."""

import torch

from headlight_trainer.config.device import TorchSettings

_settings = TorchSettings()


def configure(settings: TorchSettings) -> None:
    """Apply the switches to the networks that are made from now on."""
    global _settings
    _settings = settings
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = settings.tf32


def allowed() -> TorchSettings:
    """Return the switches in force."""
    return _settings


def uses_bfloat16(device: torch.device) -> bool:
    """Whether image encoders run in bfloat16 on this device."""
    is_wanted = _settings.bfloat16 and device.type == "cuda"
    return is_wanted and torch.cuda.get_device_capability(device) >= (8, 0)
