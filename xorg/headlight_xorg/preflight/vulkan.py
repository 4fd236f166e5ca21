"""The check that Vulkan, which every HDRP build needs, draws on the display's GPU."""

import shutil
import subprocess
import tempfile
import time

from headlight_xorg.diagnosis.signatures import signatures
from headlight_xorg.display.display import Display
from headlight_xorg.display.vulkan import NVIDIA, VulkanDevice, vulkan_devices
from headlight_xorg.errors import HeadlightError
from headlight_xorg.preflight.check import Check, passed
from headlight_xorg.system.logs import read_stream
from headlight_xorg.system.process import Outcome
from headlight_xorg.system.tether import Tethered

NO_FRAME = "vkcube drew no frame"
_NAME = "Vulkan"
_WHO_NEEDS_IT = "Only Vulkan builds, such as HDRP's, need it."
_POLL_S = 0.1
_MIN_COLORS = 16


def check_vulkan(display: Display | None, gpu_expected: bool, timeout_s: float) -> Check:
    """Check that Vulkan lists the display's GPU, and that a frame from it reaches the display."""
    display = display or Display("none", None, {})
    try:
        devices = vulkan_devices(display.environ(), timeout_s)
    except HeadlightError as error:
        saw, _, advice = str(error).partition("\n")
        return Check(_NAME, "warned", saw, f"{_WHO_NEEDS_IT}\n{advice}".rstrip())
    gpu = display.drawing_gpu
    if gpu:
        fitting = [device for device in devices if device.uuid == gpu.uuid]
    else:
        fitting = [device for device in devices if device.vendor == NVIDIA or not gpu_expected]
    if not fitting:
        names = ", ".join(device.name for device in devices) or "none"
        saw = f"{gpu or 'an NVIDIA GPU'} is not among its devices: {names}"
        advice = signatures()["no-vulkan-driver"].advice
        return Check(_NAME, "warned", saw, f"{_WHO_NEEDS_IT}\n{advice}")
    device = fitting[0]
    saw = f"device {device.index} is {device.name}"
    if not display.has_x:
        return passed(_NAME, f"{saw}; there is no X server to draw on")
    if shutil.which("vkcube") is None:
        return passed(_NAME, f"{saw}; drawing was skipped, because vulkan-tools is not installed")
    if failure := _draw_cube(display, device, timeout_s):
        advice = signatures()["vulkan-cannot-present"].advice
        saw = f"{saw}, but {NO_FRAME}: {failure.complaint()}"
        return Check(_NAME, "warned", saw, f"{_WHO_NEEDS_IT}\n{advice}")
    return passed(_NAME, f"{saw}, and its frame reads back from the display")


def _draw_cube(display: Display, device: VulkanDevice, timeout_s: float) -> Outcome | None:
    """Run vkcube until its window shows the textured cube. Return how it ended if it never does."""
    # Only here, so that training's quick checks do not wait for NumPy.
    from headlight_xorg.display.window import grab_window

    environ, deadline = display.environ(), time.monotonic() + timeout_s
    command = ["vkcube", "--gpu_number", str(device.index)]
    with tempfile.TemporaryFile() as output:
        cube = Tethered(
            command, env=environ, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        try:
            while (code := cube.process.poll()) is None and time.monotonic() < deadline:
                time.sleep(_POLL_S)
                picture = grab_window(environ, cube.process.pid)
                if picture is not None:
                    # The cube turns in front of a flat gray.
                    background = {*picture[0].flat, *picture[-1].flat}
                    colors = {*map(bytes, picture[len(picture) // 2])}
                    if len(background) == 1 and background != {0} and len(colors) >= _MIN_COLORS:
                        return None
        finally:
            cube.stop()
        output.seek(0)
        return Outcome(code, read_stream(output))
