"""The ways to get a display. Each returns proven displays, or raises with the reason."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from headlight_xorg.diagnosis.signatures import with_advice
from headlight_xorg.display.conf import dummy_conf
from headlight_xorg.display.display import Display
from headlight_xorg.display.nvidia_xorg import GpuTakenError, loadable_x_modules, start_on_gpu
from headlight_xorg.display.server import Xorg, XServer, Xvfb
from headlight_xorg.errors import HeadlightError
from headlight_xorg.gpu.driver_files import find_library
from headlight_xorg.gpu.gpus import WSL_LIBRARIES, Gpu, Inventory, on_wsl2
from headlight_xorg.gpu.vendor_files import vendor_variables

Server = TypeVar("Server", bound=XServer)

_X = {"MUJOCO_GL": "glfw", "PYOPENGL_PLATFORM": None, "PYGLET_HEADLESS": None}
_NO_X = {"DISPLAY": None, "XAUTHORITY": None}
# Naming the vendor makes a broken driver fail instead of falling back to Mesa.
_NVIDIA_GLX = {**_X, "__GLX_VENDOR_LIBRARY_NAME": "nvidia", "LIBGL_ALWAYS_SOFTWARE": None}
_MESA_GLX = {**_X, "__GLX_VENDOR_LIBRARY_NAME": "mesa", "LIBGL_ALWAYS_SOFTWARE": "1"}
# A headless Xorg has no RandR output, on which SDL 2.24 to 2.28.1 gives up. Unity embeds SDL.
_NO_RANDR = {"SDL_VIDEO_X11_XRANDR": "0"}


@dataclass
class Attempt:
    """What a backend is asked for, and the servers that it starts."""

    mode: str
    inventory: Inventory
    gpus: list[Gpu]
    gpus_named: bool
    is_rank: bool  # one of several, which would rather share a GPU for drawing than fail
    gpu_expected: bool
    timeout_s: float
    report: Callable[[str], None]
    servers: list[XServer] = field(default_factory=list)

    def own(self, server: Server) -> Server:
        self.servers.append(server)
        return server

    def started_xvfb(self) -> Xvfb:
        server = self.own(Xvfb())
        server.start(self.timeout_s)
        return server

    def gpus_or_none(self) -> list[Gpu | None]:
        return [*self.gpus] or [None]


def xorg(attempt: Attempt, *, own_seat: bool = False) -> list[Display]:
    """Start our own Xorg on each GPU, or on the first free one if none was named.

    `own_seat` is for a machine that has a console, such as a bare host or a Slurm node.
    """
    _need_graphics(attempt, "libGLX_nvidia.so.0")
    modules = loadable_x_modules(attempt.inventory.driver)
    variables = {**_NVIDIA_GLX, **_NO_RANDR, **vendor_variables()}

    def on(gpu: Gpu) -> Display:
        if own_seat and gpu.display_active:
            raise HeadlightError(
                f"{gpu} drives a monitor.\nFix: Use its X server with `--display host`, or choose "
                "another GPU with --gpus."
            )
        server = attempt.own(Xorg(own_seat=own_seat))
        # On a bare host, even a monitor that shows only the text console is left alone.
        spare_monitors = own_seat or gpu.display_active
        start_on_gpu(server, gpu, modules, attempt.timeout_s, no_display_device=spare_monitors)
        try:
            return _on_nvidia(attempt, Display(name, gpu, variables, server))
        except HeadlightError as error:
            raise HeadlightError(f"{error}\n{server.evidence()}".rstrip()) from error

    name = "xorg-seat" if own_seat else "xorg"
    if attempt.gpus_named:
        return [on(gpu) for gpu in attempt.gpus]
    *others, last = attempt.inventory.candidates()
    for gpu in others:
        try:
            return [on(gpu)]
        except GpuTakenError:
            attempt.servers.pop().close()
    return [on(last)]


def host(attempt: Attempt) -> list[Display]:
    """Use the X server at DISPLAY."""
    if not os.environ.get("DISPLAY"):
        raise HeadlightError(
            "DISPLAY is not set. To use the host's X server, see docker-compose.host.yml."
        )
    driver = _d3d12_variables() if on_wsl2() and attempt.gpus else vendor_variables()
    variables = {**_X, **_NO_RANDR, **driver, "vblank_mode": "0"}
    display = Display("host", next(iter(attempt.gpus), None), variables)
    if attempt.mode == "host" and not attempt.gpu_expected:
        display.prove(attempt.timeout_s)
        return [display]
    return [_on_whichever_gpu(attempt, display)]


def wsl(attempt: Attempt) -> list[Display]:
    """Start Xvfb, and let Mesa translate OpenGL to the Direct3D 12 of Windows' driver."""
    if not on_wsl2():
        raise HeadlightError("there is no /dev/dxg, so this is not WSL2 or it has no GPU")
    if not (WSL_LIBRARIES / "libd3d12.so").exists():
        raise HeadlightError(with_advice(f"{WSL_LIBRARIES}/libd3d12.so is missing"))
    gpu = next(iter(attempt.gpus), None)
    display = Display("wsl", gpu, {**_X, **_d3d12_variables()}, attempt.started_xvfb())
    return [_on_whichever_gpu(attempt, display)]


def _d3d12_variables() -> dict[str, str | None]:
    libraries = filter(None, [os.environ.get("LD_LIBRARY_PATH"), str(WSL_LIBRARIES)])
    return {
        "__GLX_VENDOR_LIBRARY_NAME": "mesa",
        "LIBGL_ALWAYS_SOFTWARE": None,
        "GALLIUM_DRIVER": os.environ.get("GALLIUM_DRIVER", "d3d12"),
        # A laptop's first adapter is its integrated one.
        "MESA_D3D12_DEFAULT_ADAPTER_NAME": "NVIDIA",
        "LD_LIBRARY_PATH": ":".join(libraries),
    }


def virtualgl(attempt: Attempt) -> list[Display]:
    """Start an Xvfb for each GPU, with programs run through VirtualGL's EGL back end."""
    _need_graphics(attempt, "libEGL_nvidia.so.0")
    vglrun = shutil.which("vglrun") or shutil.which("/opt/VirtualGL/bin/vglrun")
    if vglrun is None:
        raise HeadlightError("vglrun is not installed. It comes with VirtualGL 3.0.2 or newer.")
    # Each GPU gets a server of its own, so that one can restart without the others.
    servers = {gpu.uuid: attempt.started_xvfb() for gpu in attempt.gpus}

    def on_device(gpu: Gpu, index: int) -> Display:
        prefix = [vglrun, "-d", f"egl{index}"]
        return Display("virtualgl", gpu, {**_X, **vendor_variables()}, servers[gpu.uuid], prefix)

    return [_find_egl_device(attempt, gpu, on_device) for gpu in attempt.gpus]


def xvfb_nvidia(attempt: Attempt) -> list[Display]:
    """Start Xvfb, and have programs load NVIDIA's GLX library."""
    _need_graphics(attempt, "libGLX_nvidia.so.0")
    variables = {**_NVIDIA_GLX, **vendor_variables()}
    display = Display("xvfb-nvidia", attempt.gpus[0], variables, attempt.started_xvfb())
    return [_on_whichever_gpu(attempt, display)]


def egl(attempt: Attempt) -> list[Display]:
    """Find each GPU among EGL's devices. There is no X server."""
    _need_graphics(attempt, "libEGL_nvidia.so.0")
    return [_find_egl_device(attempt, gpu, egl_display) for gpu in attempt.gpus]


def egl_display(gpu: Gpu | None, index: int) -> Display:
    """Return an unproven display on the EGL device with this index."""
    switches = {"MUJOCO_GL": "egl", "PYOPENGL_PLATFORM": "egl", "PYGLET_HEADLESS": "true"}
    selectors = (
        "GLCONTEXT_DEVICE_INDEX",
        "MUJOCO_EGL_DEVICE_ID",
        "EGL_DEVICE_ID",
        "PYGLET_HEADLESS_DEVICE",
    )
    device = dict.fromkeys(selectors, str(index))
    return Display("egl", gpu, {**_NO_X, **switches, **device, **vendor_variables()})


def software(attempt: Attempt) -> list[Display]:
    """Start Xvfb, with Mesa drawing on the CPU."""
    displays = []
    for gpu in attempt.gpus_or_none():
        displays.append(Display("software", gpu, _MESA_GLX, attempt.started_xvfb()))
        displays[-1].prove(attempt.timeout_s)
    return displays


def dummy_xorg(attempt: Attempt) -> list[Display]:
    """Start Xorg with its dummy driver, with Mesa drawing on the CPU."""
    displays = []
    for gpu in attempt.gpus_or_none():
        server = attempt.own(Xorg())
        server.conf.write_text(dummy_conf())
        server.start(attempt.timeout_s)
        displays.append(Display("xorg-dummy", gpu, {**_MESA_GLX, **_NO_RANDR}, server))
        displays[-1].prove(attempt.timeout_s)
    return displays


def none(attempt: Attempt) -> list[Display]:
    """Start nothing, for environments that do not draw."""
    variables = {**_NO_X, "MUJOCO_GL": "disable"}
    return [Display("none", gpu, variables) for gpu in attempt.gpus_or_none()]


def _need_graphics(attempt: Attempt, library: str) -> None:
    if not attempt.gpus:
        why = with_advice(f"no NVIDIA GPU: {attempt.inventory.why_empty()}")
        # With no GPU to expect, advice on fixing its driver would be noise.
        raise HeadlightError(why if attempt.gpu_expected else "no NVIDIA GPU")
    if on_wsl2():
        raise HeadlightError(with_advice("WSL2 has no NVIDIA X driver"))
    for gpu in attempt.gpus:
        # Blackwell's +gfx profiles do have graphics, so there the test frame decides.
        if gpu.mig and tuple(gpu.capability or ()) < (12, 0):
            raise HeadlightError(with_advice(f"MIG is enabled on {gpu}"))
    if find_library(library) is None:
        problem = f"{library}: cannot open shared object file"
        raise HeadlightError(with_advice(problem, driver=attempt.inventory.driver))


def _drawing_gpu(attempt: Attempt, display: Display) -> Gpu | None:
    """Prove that `display` renders on an NVIDIA GPU, and say which, if the driver tells."""
    frame = display.prove(attempt.timeout_s)
    if not frame.renderer.on_nvidia:
        raise HeadlightError(
            f"it renders on {frame.renderer.name} ({frame.renderer.verdict}), not on an NVIDIA GPU"
        )
    return attempt.inventory.find(frame.gpu_uuid or "")


def _on_nvidia(attempt: Attempt, display: Display) -> Display:
    drawing = _drawing_gpu(attempt, display)
    if drawing not in (None, display.gpu):
        raise HeadlightError(f"it renders on {drawing}, not on {display.gpu}")
    display.drawing_gpu = display.gpu
    return display


def _on_whichever_gpu(attempt: Attempt, display: Display) -> Display:
    """Use the GPU that draws, for a backend that cannot be steered, unless --gpus excludes it."""
    drawing = _drawing_gpu(attempt, display)
    display.drawing_gpu = drawing or display.gpu
    if not (attempt.gpus_named and drawing and drawing not in attempt.gpus):
        display.gpu = display.drawing_gpu
    elif attempt.is_rank:
        attempt.report(
            f"WARNING: {display.backend} cannot be steered, so this rank learns on {display.gpu} "
            f"and draws on {drawing}."
        )
    else:
        raise HeadlightError(f"it renders on {drawing}, which --gpus does not name")
    if len(attempt.gpus) > 1:
        attempt.report(
            f"WARNING: {display.backend} cannot spread over GPUs; all players share one."
        )
    return display


def _find_egl_device(
    attempt: Attempt, gpu: Gpu, on_device: Callable[[Gpu, int], Display]
) -> Display:
    """Find the GPU by its UUID, since EGL has its own order of devices, Mesa's among them."""
    indices = range(2 * len(attempt.inventory.gpus) + 1)
    failures = []
    for index in sorted(indices, key=lambda index: index != gpu.index):
        try:
            return _on_nvidia(attempt, on_device(gpu, index))
        except HeadlightError as error:
            failures.append(error)
            if "deadline" in str(error):
                break
    raise HeadlightError(f"no EGL device is {gpu}: {failures[0]}")
