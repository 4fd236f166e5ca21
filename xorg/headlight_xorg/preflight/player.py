"""Checks of what a started player logged and what its cameras saw."""

from collections.abc import Sequence
from pathlib import Path

from headlight_xorg.diagnosis.renderer import player_renderer
from headlight_xorg.display.display import Display
from headlight_xorg.preflight.check import Check, fault, passed


def check_player_renderer(log: str, display: Display, has_cameras: bool) -> Check:
    """Check that the player's log names the display's renderer."""
    name = "player's renderer"
    renderer = player_renderer(log)
    if renderer is None:
        fix = "Only Unity players name one. For others, go by the display row and the pictures."
        return fault(name, "its log names none", fatal=False, fix=fix)
    saw = f"{renderer.name}: {renderer.verdict}"
    if renderer.verdict == "hardware":
        return passed(name, saw)
    if renderer.name == display.renderer:
        return Check(name, "warned", saw)  # the display row has the fix
    fell_back = renderer.verdict == "software" and not display.software
    fatal = has_cameras and (fell_back or renderer.verdict == "fail")
    fix = "The player chose another renderer. See the Vulkan row, or try --env-args -force-glcore."
    return fault(name, saw, fatal=fatal, log=log, fix=fix)


def check_cameras(images: Sequence[Path], flat: Sequence[str]) -> Check:
    """Check that no camera shows one flat color."""
    saved = [f"saved {path}" for path in images]
    if flat:
        saw = "\n".join([f"one flat color from {', '.join(flat)}", *saved])
        fix = (
            "An agent cannot learn from that. Use a normal Linux build without -nographics, and "
            "check that the camera is enabled and points at the scene."
        )
        return fault("cameras", saw, fatal=True, fix=fix)
    return passed("cameras", "\n".join(saved) or "none; the observations are vectors")
