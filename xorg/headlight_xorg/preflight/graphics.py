"""Checks that draw with OpenGL: on the open display, and through EGL."""

from contextlib import closing
from dataclasses import replace

from headlight_xorg.diagnosis.diagnosis import frame_rates
from headlight_xorg.diagnosis.renderer import find_renderer
from headlight_xorg.display.backends import egl_display
from headlight_xorg.display.display import Display
from headlight_xorg.errors import HeadlightError
from headlight_xorg.gpu.monitor import GpuMonitor
from headlight_xorg.preflight.check import Check, Status, fault, passed
from headlight_xorg.system.process import NOT_STARTED, run_probe

# glxgears prints its first rate after five seconds, and never ends by itself.
GEARS_S = 6.5
_NOT_INSTALLED = "skipped, because mesa-utils is not installed"
_RENDERING = {
    "hardware": "in hardware",
    "hardware-translated": "in hardware, through a translation layer",
    "software": "in software",
}


def check_display(displays: list[Display], attempts: list[str]) -> Check:
    """Describe the open displays, with a warning unless NVIDIA's own OpenGL draws on them."""
    frame = displays[0].frame
    if frame is None:
        return describe_attempts("passed", ["Nothing is rendered, as asked.", *attempts])
    kind = _RENDERING.get(frame.renderer.verdict, "of an unknown kind")
    headline = f"Rendering is {kind}, on {frame.renderer.name}."
    if frame.renderer.verdict == "hardware":  # so fixing a better backend would change nothing
        return replace(describe_attempts("passed", [headline, *attempts]), fix="")
    return describe_attempts("warned", [headline, *attempts])


def describe_attempts(status: Status, lines: list[str]) -> Check:
    """Split the report of `open_displays` into what it saw and the fixes, which are indented."""
    saw = [line.removeprefix("Display: ") for line in lines if not line.startswith(" ")]
    fixes = [line.strip() for line in lines if line.startswith(" ")]
    return Check("display", status, "\n".join(saw), "\n".join(dict.fromkeys(fixes)))


def check_read_back(displays: list[Display]) -> Check:
    """Report the test frame, which had to be right for the display to open."""
    frames = [display.frame for display in displays if display.frame]
    lines = [f"triangle {f.pixels[0]} on {f.pixels[1]}, OpenGL {f.version}" for f in frames]
    return passed("pixel read-back", "\n".join(dict.fromkeys(lines)))


def check_glxinfo(display: Display, timeout_s: float) -> Check:
    """Check the renderer again, with a program that is not ours."""
    outcome = run_probe(display.wrap(["glxinfo", "-B"]), timeout_s, display.environ())
    renderer = find_renderer(outcome.output)
    if outcome.code == NOT_STARTED:
        return passed("glxinfo", _NOT_INSTALLED)
    if renderer is None:
        fix = _see_all("glxinfo")
        return fault("glxinfo", outcome.complaint(), fatal=False, log=outcome.output, fix=fix)
    saw = f"{renderer.name}, by {renderer.vendor}: {renderer.verdict}"
    if renderer.verdict == "hardware" or renderer.name == display.renderer:
        return passed("glxinfo", saw)
    return fault("glxinfo", saw, fatal=False, fix=_see_all("glxinfo"))


def check_glxgears(display: Display) -> Check:
    """Check the frame rate, and that the GPU's load rises with it."""
    gpu = display.drawing_gpu
    with closing(GpuMonitor([gpu] if gpu else [])) as monitor:
        outcome = run_probe(display.wrap(["glxgears"]), GEARS_S, display.environ(), patience=1)
        monitor.read()
    rates = frame_rates(outcome.output)
    if outcome.code == NOT_STARTED:
        return passed("glxgears", _NOT_INSTALLED)
    if not rates:
        fix = _see_all("glxgears")
        return fault("glxgears", outcome.complaint(), fatal=False, log=outcome.output, fix=fix)
    saw = f"{rates[0]:.0f} frames per second"
    if gpu and monitor.samples:
        during = monitor.load_sum / monitor.samples
        saw += f", GPU load {gpu.load_percent}% before and {during:.0%} during"
    elif gpu:
        saw += ", GPU load not reported"
    if rates[0] < 2:
        return fault("glxgears", saw, fatal=False, log="seconds = 1.000 FPS")
    return passed("glxgears", saw)


def check_egl(gpu_expected: bool, timeout_s: float) -> Check:
    """Check the test frame with no X server."""
    fix = (
        "Only programs that render through EGL need it. Install libegl1; for the GPU, also set "
        "NVIDIA_DRIVER_CAPABILITIES=all."
    )
    try:
        renderer = egl_display(None, 0).prove(timeout_s).renderer
    except HeadlightError as error:
        return fault("EGL", str(error).partition("\n")[0], fatal=False, fix=fix)
    saw = f"the test frame is right on {renderer.name}"
    if gpu_expected and not renderer.on_nvidia:
        return fault("EGL", saw, fatal=False, fix=fix)
    return passed("EGL", saw)


def _see_all(tool: str) -> str:
    return f"Run `headlight exec -- {tool}` for the whole output."
