"""Checks of NVIDIA's driver and of the files that it should have brought."""

from pathlib import Path

from headlight_xorg.gpu.driver_files import find_library, find_x_modules, lacking_libraries
from headlight_xorg.gpu.gpus import WSL_LIBRARIES, Gpu, Inventory, on_wsl2
from headlight_xorg.preflight.check import Check, fault, passed
from headlight_xorg.system.process import NOT_STARTED, run_probe

GRAPHICS_LIBRARIES = ("libGLX_nvidia.so.0", "libEGL_nvidia.so.0")
MODESET_NODE = Path("/dev/nvidia-modeset")


def check_smi(timeout_s: float) -> Check:
    """Check that nvidia-smi lists the GPUs."""
    # Only ever a warning: training needs NVML, not this tool.
    query = "--query-gpu=index,name,driver_version"
    outcome = run_probe(["nvidia-smi", query, "--format=csv,noheader"], timeout_s)
    if outcome.ok:
        return passed("nvidia-smi", outcome.output.strip())
    if outcome.code == NOT_STARTED:
        fix = "Install the NVIDIA driver on the host, and start containers with `runtime: nvidia`."
        return fault("nvidia-smi", "not installed", fatal=False, fix=fix)
    saw = outcome.output.strip().partition("\n")[0] or outcome.complaint()
    fix = "Run nvidia-smi on the host, and look for NVRM in `sudo dmesg` there."
    return fault("nvidia-smi", saw, fatal=False, log=outcome.output, fix=fix)


def check_nvml(inventory: Inventory, require_gpu: bool) -> Check:
    """Check that NVML answers, and describe its GPUs."""
    fix = "Run nvidia-smi here and on the host, and look for NVRM in `sudo dmesg` there."
    if not inventory.gpus:
        return fault("NVML", inventory.why_empty(), fatal=require_gpu, fix=fix)
    saw = "\n".join([f"driver {inventory.driver}", *map(_describe, inventory.gpus)])
    if inventory.error:
        return fault("NVML", f"{saw}\n{inventory.error}", fatal=False, fix=fix)
    return passed("NVML", saw)


def _describe(gpu: Gpu) -> str:
    memory = f", {gpu.memory_bytes / 2**30:.0f} GiB" if gpu.memory_bytes else ""
    return f"{gpu}{memory}, at {gpu.bus_id}, {gpu.uuid}"


def check_platform(gpus: list[Gpu]) -> Check:
    """Check for MIG and WSL2, under which NVIDIA's X driver cannot run."""
    name = "MIG and WSL2"
    if on_wsl2():
        library = WSL_LIBRARIES / "libd3d12.so"
        if library.exists():
            return passed(name, f"WSL2, with {library}")
        return fault(name, f"WSL2, and {library} is missing", fatal=False)
    if split := [str(gpu) for gpu in gpus if gpu.mig]:
        return fault(name, f"MIG is enabled on {', '.join(split)}", fatal=False)
    return passed(name, "neither")


def check_graphics_hardware(gpus: list[Gpu]) -> Check:
    """Note GPUs with little graphics hardware. A run's verdict says if that limits it."""
    saw = "no known limit"
    if slow := [str(gpu) for gpu in gpus if gpu.renders_slowly]:
        saw = f"{', '.join(slow)} renders slowly for its price; an L4 or L40S suits heavy scenes"
    return passed("graphics hardware", saw)


def check_modeset_node() -> Check:
    """Check for the device node without which Vulkan cannot present."""
    if MODESET_NODE.exists():
        return passed("modeset node", str(MODESET_NODE))
    return fault("modeset node", "/dev/nvidia-modeset is missing", fatal=False)


def check_graphics_libraries(driver_version: str) -> Check:
    """Check that NVIDIA's GLX and EGL libraries are here and can be loaded."""
    found = {name: find_library(name) for name in GRAPHICS_LIBRARIES}
    if missing := [name for name, path in found.items() if path is None]:
        saw = "\n".join(f"{name}: cannot open shared object file" for name in missing)
        return fault("graphics libraries", saw, fatal=False, driver=driver_version)
    return _check_loadable("graphics libraries", [path for path in found.values() if path])


def check_x_modules(driver_version: str) -> Check:
    """Check that NVIDIA's Xorg modules are here and can be loaded."""
    modules = find_x_modules(driver_version)
    if modules.missing:
        saw = "\n".join(f"{name} was not found" for name in modules.missing)
        return fault("X modules", saw, fatal=False, driver=driver_version)
    return _check_loadable("X modules", [path for path in (modules.driver, modules.glx) if path])


def _check_loadable(name: str, paths: list[Path]) -> Check:
    lacks = [
        f"{path} lacks {', '.join(lacking)}"
        for path in paths
        if (lacking := lacking_libraries(path))
    ]
    if not lacks:
        return passed(name, "\n".join(map(str, paths)))
    fix = (
        "For libnvidia-*, set NVIDIA_DRIVER_CAPABILITIES=all and give every driver package on the "
        "host the same version. For others, add the package that `apt-file search NAME` finds."
    )
    return fault(name, "\n".join(lacks), fatal=False, fix=fix)
