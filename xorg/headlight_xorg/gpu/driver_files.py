"""Find NVIDIA's X modules and libraries, which are mounted at the paths they have on the host."""

import os
import re
import shutil
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from headlight_xorg.system.process import run_probe

X_DRIVER = "nvidia_drv.so"
GLX_MODULE = "libglxserver_nvidia.so"

_LIB = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH') or 'x86_64-linux-gnu'}"
_XORG_MODULE_ROOTS = (
    "/usr/lib/xorg/modules",
    "/usr/lib64/xorg/modules",
    "/usr/X11R6/lib/modules",
    "/usr/X11R6/lib64/modules",
    f"{_LIB}/xorg/modules",
)
_VENDOR_MODULE_ROOTS = (
    f"{_LIB}/nvidia/xorg",  # Ubuntu
    "/usr/lib/nvidia/current",  # Debian
    "/usr/lib/nvidia",
    "/usr/lib64/nvidia/xorg",
    "/usr/lib/nvidia/xorg",
    "/usr/local/nvidia/lib64/xorg/modules",  # Container-Optimized OS
)
_SUBFOLDERS = ("", "drivers", "extensions", "updates/drivers", "updates/extensions")


@dataclass(frozen=True)
class XModules:
    """The paths of NVIDIA's two Xorg modules, or None for one that is missing."""

    driver: Path | None
    glx: Path | None

    @property
    def missing(self) -> list[str]:
        found = {X_DRIVER: self.driver, GLX_MODULE: self.glx}
        return [name for name, path in found.items() if path is None]

    def module_path(self) -> list[Path]:
        """The folders that hold the modules, then Xorg's own."""
        vendor = [path.parent for path in (self.driver, self.glx) if path]
        own = [Path(root) for root in _XORG_MODULE_ROOTS if Path(root, "libwfb.so").exists()]
        return list(dict.fromkeys([*vendor, *(own or [Path(_XORG_MODULE_ROOTS[0])])]))

    def linked_into(self, folder: Path) -> "XModules":
        """Link the GLX module under the unversioned name that Xorg needs and toolkits may omit."""
        if self.glx is None or self.glx.name == GLX_MODULE:
            return self
        link = folder / GLX_MODULE
        link.unlink(missing_ok=True)
        link.symlink_to(self.glx)
        return XModules(self.driver, link)


def find_x_modules(driver_version: str = "") -> XModules:
    """Look for the X modules, preferring those of `driver_version`."""
    folders = list(_module_folders())

    def first(*patterns: str) -> Path | None:
        matches = (path for name in patterns for folder in folders for path in folder.glob(name))
        return next((path for path in matches if path.is_file()), None)

    exact = first(f"{GLX_MODULE}.{driver_version}") if driver_version else None
    linked = first(GLX_MODULE)
    # A link left by another driver version loses to the file of the running one.
    if exact and not (linked and linked.samefile(exact)):
        return XModules(first(X_DRIVER), exact)
    return XModules(first(X_DRIVER), linked or first(f"{GLX_MODULE}.*"))


def _module_folders() -> Iterator[Path]:
    extra = [root for root in os.environ.get("HEADLIGHT_X_MODULE_PATH", "").split(":") if root]
    for root in (*extra, *_VENDOR_MODULE_ROOTS, *_XORG_MODULE_ROOTS):
        for subfolder in _SUBFOLDERS:
            if os.access(folder := Path(root, subfolder).absolute(), os.R_OK | os.X_OK):
                yield folder


def find_library(name: str) -> Path | None:
    """Return where the loader would find `name`. Loading it to see could crash us."""
    folders = [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    candidates = [Path(folder, name) for folder in folders]
    cache = run_probe([shutil.which("ldconfig") or "/sbin/ldconfig", "-p"], 5).output
    candidates += map(Path, re.findall(rf"\t{re.escape(name)} \(.*64.*\) => (.+)", cache))
    candidates.append(Path(_LIB, name))
    return next((path for path in candidates if os.access(path, os.R_OK)), None)


def lacking_libraries(path: Path) -> list[str]:
    """Return the libraries that `path` needs and the loader cannot find."""
    listing = run_probe(["ldd", str(path)], 5).output
    return sorted(set(re.findall(r"(\S+) => not found", listing)))
