"""Steer Vulkan programs to the display's GPU. Unlike OpenGL, Vulkan offers them every GPU."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from headlight_xorg.diagnosis.signatures import with_advice
from headlight_xorg.errors import HeadlightError
from headlight_xorg.system.process import python_module, run_probe

INDEX_VARIABLE = "HEADLIGHT_VULKAN_DEVICE"
NVIDIA = 0x10DE
_UNITY_FLAG = "-force-device-index"


@dataclass(frozen=True)
class VulkanDevice:
    """One of Vulkan's physical devices. NVIDIA's have the UUID that NVML gives them."""

    index: int
    name: str
    vendor: int
    uuid: str


def vulkan_devices(environ: Mapping[str, str], timeout_s: float) -> list[VulkanDevice]:
    """Return the devices that a program with this environment sees. DISPLAY affects their order."""
    outcome = run_probe(python_module("headlight_xorg.gpu.probes.vulkan"), timeout_s, environ)
    if not (answer := outcome.answer()):
        raise HeadlightError(with_advice(outcome.complaint(), outcome.output))
    return [VulkanDevice(index, **device) for index, device in enumerate(answer["devices"])]


def unity_device_arguments(environ: Mapping[str, str], arguments: Sequence[str]) -> list[str]:
    """Return what to add to a Unity player's `arguments` on the display that gave `environ`.

    A player that renders with OpenGL ignores the flag, and the user's own choice stands.
    """
    if INDEX_VARIABLE not in environ or _UNITY_FLAG in arguments:
        return []
    return [_UNITY_FLAG, environ[INDEX_VARIABLE]]
