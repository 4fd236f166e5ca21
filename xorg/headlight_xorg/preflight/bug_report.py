"""What we need to know in order to debug a machine that we cannot reach, and no secrets."""

import contextlib
import os
import platform
import re
import shutil
import socket
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from headlight_xorg.display.server import KEPT_LOG_PREFIX
from headlight_xorg.preflight.check import Check
from headlight_xorg.preflight.report import can_train
from headlight_xorg.system.logs import read_log
from headlight_xorg.system.process import run_probe
from headlight_xorg.system.redaction import redacted

_TIMEOUT_S = 10.0
_PACKAGES = "headlight-rl torch numpy gymnasium mlagents-envs grpcio protobuf moderngl nvidia-ml-py"
# Only these are read. The rest of an environment is where credentials live.
_VARIABLES = re.compile(
    r"HEADLIGHT_(DISPLAY|GPUS|REQUIRE_GPU|X_MODULE_PATH)|NVIDIA_(VISIBLE_DEVICES|DRIVER_\w+)"
    r"|CUDA_(VISIBLE_DEVICES|DEVICE_ORDER)|DISPLAY|LD_(LIBRARY_PATH|PRELOAD)|XDG_DATA_DIRS"
    r"|(__GLX?|__EGL|__NV|VK|LIBGL|MESA|GALLIUM|SDL)_\w+|MUJOCO_GL|PYOPENGL_PLATFORM"
)
_GPU_FIELDS = "index,name,driver_version,pci.bus_id,compute_cap,display_active,memory.total"
_GPU_FIELDS += ",memory.used,mig.mode.current,persistence_mode,compute_mode"
_SIGNS = {
    "Docker": "/.dockerenv",
    "Podman": "/run/.containerenv",
    "Apptainer": "/.singularity.d",
    "Kubernetes": "/var/run/secrets/kubernetes.io",
    "WSL2": "/dev/dxg",
    "a console": "/dev/tty0",
}


def bug_report(checks: Sequence[Check]) -> str:
    """Return the checks and a description of this machine, as Markdown."""
    results = "\n".join(f"[{check.status}] {check}" for check in checks)
    sections = {
        "Checks": results,
        "System": _system(),
        "Python packages": "\n".join(f"{name} {_version(name)}" for name in _PACKAGES.split()),
        "Environment": "\n".join(
            f"{name}={value}" for name, value in os.environ.items() if _VARIABLES.fullmatch(name)
        ),
        "GPUs": _output("nvidia-smi", f"--query-gpu={_GPU_FIELDS}", "--format=csv"),
        "Kernel module": _output("cat", "/proc/driver/nvidia/version"),
        "Device nodes": _listing("/dev", "nvidia*", "dri/*", "dxg"),
        "Libraries": _libraries(),
        "Loaders' files": "\n".join(
            _listing(root, "glvnd/egl_vendor.d/*", "vulkan/icd.d/*")
            for root in ("/etc", "/usr/share", "/usr/local/nvidia/share")
        ),
    }
    for path in re.findall(rf"kept in (.*/{KEPT_LOG_PREFIX}\w+\.log)$", results, re.MULTILINE):
        with contextlib.suppress(OSError):
            sections[Path(path).name] = read_log(Path(path))
    verdict = "Training can start." if can_train(checks) else "Training cannot start."
    parts = [f"# headlight preflight\n\n{verdict}\n"]
    parts += [
        f"## {name}\n\n~~~\n{text.strip() or 'none'}\n~~~\n" for name, text in sections.items()
    ]
    return redact("\n".join(parts))


def redact(text: str) -> str:
    """Remove what a log may have repeated: secrets, the home folder and the host's name."""
    text = re.sub(r"(Kernel command line:).*", r"\1 REDACTED", redacted(text))
    text = re.sub(r"/home/[^/\s:]+", "~", text)
    # A host may be named like an ordinary word, so only where Xorg and DISPLAY put it.
    host = re.escape(socket.gethostname())
    return re.sub(rf"(?<=Linux ){host}\b|(?<==){host}(?=:)", "HOST", text)


def _system() -> str:
    try:
        release = platform.freedesktop_os_release()["PRETTY_NAME"]
    except OSError:
        release = "an unknown distribution"
    signs = [name for name, path in _SIGNS.items() if os.access(path, os.F_OK)]
    return (
        f"{release}, {platform.platform()}\nPython {platform.python_version()}\n"
        f"user {os.geteuid()}, groups {os.getgroups()}\nsigns of: {', '.join(signs) or 'nothing'}"
    )


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "is not installed"


def _libraries() -> str:
    cache = _output(shutil.which("ldconfig") or "/sbin/ldconfig", "-p")
    return "\n".join(re.findall(r"=> (.*lib(?:nvidia|cuda|E?GL|OpenGL|vulkan|d3d12).*)", cache))


def _listing(root: str, *patterns: str) -> str:
    paths = [str(path) for pattern in patterns for path in sorted(Path(root).glob(pattern))]
    return _output("ls", "-ldn", *paths) if paths else ""


def _output(*command: str) -> str:
    outcome = run_probe(command, _TIMEOUT_S)
    return outcome.output or outcome.complaint()
