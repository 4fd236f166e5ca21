"""Takes the best display backend that is proven to work, and says why not a better one."""

import argparse
import functools
import os
import sys
import textwrap
import time
from collections.abc import Callable, Sequence
from typing import Self

from headlight_xorg.display import backends
from headlight_xorg.display.display import START_TIMEOUT_S, Display
from headlight_xorg.display.server import STOP_GRACE_S, XServer
from headlight_xorg.errors import HeadlightError
from headlight_xorg.gpu.gpus import Inventory, find_gpus, on_wsl2

_HARDWARE_BACKENDS = {
    "xorg": backends.xorg,
    "host": backends.host,
    "wsl": backends.wsl,
    "virtualgl": backends.virtualgl,
    "xvfb-nvidia": backends.xvfb_nvidia,
    "egl": backends.egl,
}
_BACKENDS: dict[str, Callable[[backends.Attempt], list[Display]]] = {
    **_HARDWARE_BACKENDS,
    "xorg-seat": functools.partial(backends.xorg, own_seat=True),
    "software": backends.software,
    "xorg-dummy": backends.dummy_xorg,
    "none": backends.none,
}
_UNSTEERABLE = ("host", "wsl", "xvfb-nvidia")
MODES: tuple[str, ...] = ("auto", *_BACKENDS)


class Displays:
    """One display for each GPU in use. Closing it ends the servers."""

    def __init__(self, displays: list[Display], servers: list[XServer]) -> None:
        self.displays = displays
        self._servers = servers

    def close(self) -> None:
        _close_together(self._servers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _to_stderr(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def open_displays(
    mode: str = "auto",
    *,
    gpus: Sequence[str] | None = None,
    require_gpu: bool = False,
    needs_x: bool = True,
    report: Callable[[str], None] = _to_stderr,
    timeout_s: float = START_TIMEOUT_S,
    inventory: Inventory | None = None,
    verbose: bool = False,
) -> Displays:
    """Open `mode`, or for `auto` the first backend that works. `timeout_s` bounds each step.

    It reports one line, and with `verbose` also why each better backend failed.
    """
    if mode not in MODES:
        raise HeadlightError(f"There is no display {mode!r}. Choose from {', '.join(MODES)}.")
    if mode == "egl" and needs_x:
        raise HeadlightError(
            "--display egl has no X server, and this environment needs one. Use --display auto."
        )
    inventory = inventory or find_gpus(timeout_s)
    chosen = inventory.select(gpus)
    gpu_expected = require_gpu or inventory.gpu_present
    failures: dict[str, list[str]] = {}
    is_rank = os.environ.get("WORLD_SIZE", "1") != "1" and "LOCAL_RANK" in os.environ  # torchrun's
    for name in _backends_to_try(mode, gpu_expected, is_rank):
        attempt = backends.Attempt(
            mode, inventory, chosen, bool(gpus), is_rank, gpu_expected, timeout_s, report
        )
        try:
            if name == "egl" and needs_x and chosen:
                raise HeadlightError("this environment needs an X server")
            displays = _BACKENDS[name](attempt)
            for display in displays:
                if display.drawing_gpu and display.has_x and len(inventory.gpus) > 1:
                    display.steer_vulkan(timeout_s)
        except BaseException as error:
            _close_together(attempt.servers)
            if not isinstance(error, HeadlightError):
                raise
            failures.setdefault(str(error), []).append(name)
            continue
        _pin_cuda_devices(displays, inventory, gpus_named=bool(gpus))
        remarks = _remarks(displays[0], failures if gpu_expected and not verbose else {})
        for line in _failure_lines(failures) if verbose else ():
            report(line)
        report(f"Display: using {'; '.join(map(str, displays))}.{remarks}")
        return Displays(displays, attempt.servers)
    raise HeadlightError(_refusal(mode, gpu_expected, failures))


def _backends_to_try(mode: str, gpu_expected: bool, is_rank: bool) -> list[str]:
    if mode != "auto":
        return [mode]
    names = [name for name in _HARDWARE_BACKENDS if name != "wsl" or on_wsl2()]
    if is_rank:
        names.sort(key=lambda name: name in _UNSTEERABLE)
    return names if gpu_expected else [*names, "software"]


def _pin_cuda_devices(displays: list[Display], inventory: Inventory, gpus_named: bool) -> None:
    """Make a child's first CUDA device the GPU that draws for it."""
    if not gpus_named and "CUDA_VISIBLE_DEVICES" in os.environ:
        return
    usable = [d.gpu for d in displays if d.gpu] if gpus_named else inventory.gpus
    for display in displays:
        if display.gpu and not display.gpu.mig:
            order = [display.gpu, *(gpu for gpu in usable if gpu != display.gpu and not gpu.mig)]
            visible = ",".join(gpu.uuid for gpu in order)
            display.variables = {**display.variables, "CUDA_VISIBLE_DEVICES": visible}


def _failure_lines(failures: dict[str, list[str]]) -> list[str]:
    lines = []
    for reason, names in failures.items():
        first, _, rest = reason.partition("\n")
        lines.append(f"Display: not {', '.join(names)}: {first}")
        lines += textwrap.indent(rest, "  ").splitlines()
    return lines


def _remarks(display: Display, failures: dict[str, list[str]]) -> str:
    """Return what to know about a display, and why a better backend failed if that matters."""
    sentences = [""]
    warnings = {
        "software": "rendering is in SOFTWARE, on the CPU, so cameras will be slow.",
        "hardware-translated": "rendering is on the GPU, but through a translation layer.",
        "unknown": "this renderer is not NVIDIA's, and may or may not be a GPU.",
    }
    frame = display.frame
    if frame and frame.renderer.verdict in warnings:
        sentences.append(f"WARNING: {warnings[frame.renderer.verdict]}")
    if failures and not (frame and frame.renderer.verdict == "hardware"):
        reason, names = next(iter(failures.items()))
        brief = reason.partition("\n")[0].rstrip(".")
        sentences.append(f"Not {names[0]}: {brief}. `headlight preflight` says more.")
    return " ".join(sentences)


def _refusal(mode: str, gpu_expected: bool, failures: dict[str, list[str]]) -> str:
    lines = ["No display works." if mode == "auto" else f"--display {mode} does not work."]
    lines += _failure_lines(failures)
    if gpu_expected and mode in ("auto", "xorg-seat", *_HARDWARE_BACKENDS):
        lines.append(
            "A GPU is present or required, so software rendering is refused. "
            "To accept it, pass --display software."
        )
    return "\n".join(lines)


def _close_together(servers: list[XServer]) -> None:
    deadline = time.monotonic() + STOP_GRACE_S
    for server in servers:
        server.ask_to_stop()
    while servers:
        servers.pop().close(max(0.0, deadline - time.monotonic()))


def add_display_arguments(parser: argparse.ArgumentParser) -> None:
    """Add --display, --gpus and --require-gpu, with defaults from the environment."""
    group = parser.add_argument_group("display")
    group.add_argument(
        "--display",
        type=_mode,
        metavar="MODE",
        default=os.environ.get("HEADLIGHT_DISPLAY") or "auto",
        help=f"where to render: {', '.join(MODES)} (default: HEADLIGHT_DISPLAY, or auto)",
    )
    group.add_argument(
        "--gpus",
        type=_gpu_names,
        metavar="LIST",
        default=os.environ.get("HEADLIGHT_GPUS") or None,
        help="indices or UUIDs such as 0,1, or all (default: HEADLIGHT_GPUS, or a free GPU)",
    )
    group.add_argument(
        "--require-gpu",
        action=argparse.BooleanOptionalAction,
        default=gpu_required_by_environment(),
        help="fail instead of falling back to the CPU (default: HEADLIGHT_REQUIRE_GPU)",
    )


def gpu_required_by_environment() -> bool:
    """Return the value of HEADLIGHT_REQUIRE_GPU."""
    value = os.environ.get("HEADLIGHT_REQUIRE_GPU", "").strip().lower()
    if value not in ("", "0", "false", "no", "1", "true", "yes"):
        raise HeadlightError(f"HEADLIGHT_REQUIRE_GPU is {value!r}. Set it to 1 or 0.")
    return value in ("1", "true", "yes")


def _mode(text: str) -> str:
    # argparse's `choices` would not check a default that came from the environment.
    if text not in MODES:
        raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(MODES)}")
    return text


def _gpu_names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if not all(names):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of GPUs such as 0,1")
    return names
