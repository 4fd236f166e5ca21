"""Start Xorg with NVIDIA's driver on one GPU."""

from headlight_xorg.diagnosis.signatures import explain, signatures, with_advice
from headlight_xorg.display.conf import nvidia_conf
from headlight_xorg.display.server import Xorg
from headlight_xorg.errors import HeadlightError
from headlight_xorg.gpu.driver_files import XModules, find_x_modules, lacking_libraries
from headlight_xorg.gpu.gpus import Gpu

_ENGINE_TAKEN = "display-engine-taken"
_BROKEN_GLX = ("no-glx-module", "mixed-x-modules")


class GpuTakenError(HeadlightError):
    """Another X server holds the GPU, which has room for only one."""


def loadable_x_modules(driver: str) -> XModules:
    """Return NVIDIA's X modules, or raise if one is missing or lacks a library."""
    modules = find_x_modules(driver)
    if modules.missing:
        raise HeadlightError(with_advice(f"{modules.missing[0]} was not found", driver=driver))
    for module in filter(None, (modules.driver, modules.glx)):
        if lacking := lacking_libraries(module):
            raise HeadlightError(
                f"{module} needs {', '.join(lacking)}, which the loader cannot find.\nFix: Set "
                "NVIDIA_DRIVER_CAPABILITIES=all, and give every driver package the same version."
            )
    return modules


def start_on_gpu(
    server: Xorg, gpu: Gpu, modules: XModules, timeout_s: float, *, no_display_device: bool
) -> None:
    """Start `server`, and once more with `no_display_device` flipped if the driver objects.

    A card that drives a monitor needs UseDisplayDevice "None", and a virtual display refuses it.
    """
    module_path = modules.linked_into(server.folder).module_path()
    objections: list[str] = []
    for setting in (no_display_device, not no_display_device):
        server.conf.write_text(nvidia_conf(gpu.bus_id, module_path, no_display_device=setting))
        try:
            server.start(timeout_s)
            break
        except HeadlightError as error:
            faults = [found.signature for found in explain(server.log())]
            objection = next((fault.id for fault in faults if fault.verdict == "retry"), None)
            if objection is None:
                raise
            objections.append(objection)
            if len(objections) == 2:
                if _ENGINE_TAKEN in objections:
                    raise GpuTakenError(f"{_describe_holder(gpu)}\n{server.evidence()}") from error
                raise
    for finding in explain(server.log()):
        if finding.signature.id in _BROKEN_GLX:
            raise HeadlightError(f"{finding.seen}\n{finding}\n{server.evidence()}")


def _describe_holder(gpu: Gpu) -> str:
    users = ", ".join(gpu.graphics_users[:4]) or "a program that is not visible from here"
    return f"{gpu} takes one X server, and is held by {users}\n{signatures()[_ENGINE_TAKEN].advice}"
