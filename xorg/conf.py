"""xorg.conf for one headless screen."""

import re
from collections.abc import Sequence
from pathlib import Path

from xorg.errors import HeadlightError

WIDTH, HEIGHT, DEPTH = 1280, 1024, 24

_PCI_ADDRESS = re.compile(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}):([01][0-9a-f])\.([0-7])")


def xorg_bus_id(address: str) -> str:
    """Turn the hexadecimal address of NVML or lspci into Xorg's decimal one."""
    match = _PCI_ADDRESS.fullmatch(address.strip().lower())
    if match is None:
        raise HeadlightError(
            f"{address!r} is not a PCI address. Write it as `nvidia-smi --query-gpu=pci.bus_id "
            "--format=csv` does, such as 00000000:3B:00.0."
        )
    domain, bus, device, function = (int(part or "0", 16) for part in match.groups())
    return f"PCI:{bus}@{domain}:{device}:{function}"


def nvidia_conf(address: str, module_dirs: Sequence[Path], *, no_display_device: bool) -> str:
    device = [
        'Driver "nvidia"',
        f'BusID "{xorg_bus_id(address)}"',
        'Option "ProbeAllGpus" "False"',
        # Otherwise rendering drops to 1 FPS once the display sleeps.
        'Option "HardDPMS" "False"',
    ]
    screen = ['Option "AllowEmptyInitialConfiguration" "True"']
    if no_display_device:
        screen.append('Option "UseDisplayDevice" "None"')
    return _conf(device, screen, module_dirs)


def dummy_conf() -> str:
    return _conf(['Driver "dummy"', "VideoRam 16384"], [], [])


def _conf(device: list[str], screen: list[str], module_dirs: Sequence[Path]) -> str:
    flags = [f'Option "{name}" "False"' for name in ("AutoAddGPU", "AutoAddDevices")]
    flags += [f'Option "{name}Time" "0"' for name in ("Blank", "Standby", "Suspend", "Off")]
    sections = {
        "Files": [f"ModulePath {_quoted(folder)}" for folder in module_dirs],
        "ServerFlags": flags,
        "ServerLayout": ['Identifier "layout"', 'Screen 0 "screen"'],
        "Device": ['Identifier "device"', *device],
        "Screen": [
            'Identifier "screen"',
            'Device "device"',
            f"DefaultDepth {DEPTH}",
            *screen,
            'SubSection "Display"',
            f"    Depth {DEPTH}",
            f"    Virtual {WIDTH} {HEIGHT}",
            "EndSubSection",
        ],
    }
    return "\n".join(
        f'Section "{name}"\n' + "".join(f"    {line}\n" for line in lines) + "EndSection\n"
        for name, lines in sections.items()
        if lines
    )


def _quoted(folder: Path) -> str:
    # The format has no escapes, and Xorg splits module paths at commas.
    if re.search(r'[",\x00-\x1f]', str(folder)):
        raise HeadlightError(
            f"xorg.conf cannot name the folder {str(folder)!r}. "
            "Use a path without quotes, commas or control characters."
        )
    return f'"{folder}"'
