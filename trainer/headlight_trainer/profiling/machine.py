"""Describes the machine, to keep beside any figure measured on it."""

import contextlib
import platform
import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from headlight_trainer.profiling.usage import GIB
from headlight_xorg.gpu.gpus import Gpu
from headlight_xorg.system.capacity import usable_cores, usable_memory_bytes


def describe_machine(gpus: Sequence[Gpu]) -> dict[str, str]:
    """Return the hardware and the versions, by the names under which a report shows them."""
    cards = [
        f"{gpu.name}, {gpu.memory_bytes / GIB:.0f} GiB" if gpu.memory_bytes else gpu.name
        for gpu in {gpu.uuid: gpu for gpu in gpus}.values()
    ]
    return {
        "CPU": _processor(),
        "Cores": f"{usable_cores():g}",
        "Memory": f"{usable_memory_bytes() / GIB:.0f} GiB",
        "GPU": "; ".join(cards) or "none",
        "Python": platform.python_version(),
        "torch": version("torch"),
        "headlight": version("headlight-rl"),
    }


def _processor() -> str:
    with contextlib.suppress(OSError):
        if name := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return name[1]
    return platform.machine()
