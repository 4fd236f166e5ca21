"""Prove that training can start, or say how to fix what stops it."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from headlight_xorg.display.select import Display, open_displays
from headlight_xorg.errors import HeadlightError
from headlight_xorg.gpu.gpus import Gpu, Inventory, find_gpus, on_wsl2
from headlight_xorg.preflight import cuda, driver, graphics, resources, vulkan
from headlight_xorg.preflight.check import Check

PROBE_TIMEOUT_S = 12.0


def quick_check(
    *, require_gpu: bool, report: Callable[[str], None], gpus: Sequence[str] | None = None
) -> None:
    """Run the checks that need no display and no torch. Raise if training cannot start."""
    inventory = find_gpus()
    checks = _resource_checks(has_ranks=os.environ.get("WORLD_SIZE", "1") != "1")
    if require_gpu or inventory.gpu_present:
        checks = _gpu_checks(inventory, inventory.select(gpus), require_gpu) + checks
    for check in checks:
        if check.status == "warned":
            report(f"WARNING: {check}")
    if failures := [str(check) for check in checks if check.status == "failed"]:
        advice = "`headlight preflight` runs every check."
        raise HeadlightError("\n".join(["Training cannot start.", *failures, advice]))


def run_checks(
    mode: str = "auto",
    *,
    gpus: Sequence[str] | None = None,
    require_gpu: bool = False,
    timeout_s: float = PROBE_TIMEOUT_S,
    check_player: Callable[[Display], list[Check]] | None = None,
) -> list[Check]:
    """Run every check, the slow ones side by side. `timeout_s` is each probe's deadline."""
    with ThreadPoolExecutor(2) as pool:
        smi = pool.submit(driver.check_smi, timeout_s)
        inventory = find_gpus(timeout_s)
        # With no GPU to choose from, the NVML and display rows say what is wrong with --gpus.
        chosen = inventory.select(gpus) if inventory.gpus else []
        kernel = pool.submit(cuda.check_kernel, chosen, require_gpu, timeout_s)
        machine = _gpu_checks(inventory, chosen, require_gpu)
        drawing = _drawing_checks(mode, gpus, require_gpu, inventory, timeout_s, check_player)
        if chosen and not on_wsl2():
            renders = any(c.name == "display" and c.status == "passed" for c in drawing)
            presents = renders and not any(vulkan.NO_FRAME in check.saw for check in drawing)
            # Without Xorg, several GPUs may have to share one for drawing.
            needs_no_xorg = renders and len(inventory.gpus) == 1
            machine += [
                driver.check_graphics_hardware(chosen),
                driver.check_graphics_libraries(inventory.driver),
                driver.check_x_modules(inventory.driver).unless(needs_no_xorg, "not needed here"),
                driver.check_modeset_node().unless(presents, "only Vulkan may need it"),
            ]
        tool = smi.result().unless(inventory.gpus and not inventory.error, "NVML answers")
        room = _resource_checks(has_ranks=len(inventory.gpus) > 1)
        return [tool, *machine, *drawing, kernel.result(), *room]


def _gpu_checks(inventory: Inventory, chosen: list[Gpu], require_gpu: bool) -> list[Check]:
    checks = [driver.check_nvml(inventory, require_gpu)]
    if chosen:
        checks += [
            cuda.check_cuda_build(inventory, chosen, cuda.torch_cuda_version(), require_gpu),
            driver.check_platform(chosen),
        ]
    return checks


def _resource_checks(*, has_ranks: bool) -> list[Check]:
    shm = resources.check_shm().unless(not has_ranks, "only ranks need more")
    return [shm, resources.check_cores(), resources.check_memory()]


def _drawing_checks(
    mode: str,
    gpus: Sequence[str] | None,
    require_gpu: bool,
    inventory: Inventory,
    timeout_s: float,
    check_player: Callable[[Display], list[Check]] | None,
) -> list[Check]:
    gpu_expected = require_gpu or inventory.gpu_present
    lines: list[str] = []
    with ThreadPoolExecutor(3) as pool:
        egl = pool.submit(graphics.check_egl, gpu_expected, timeout_s)
        try:
            opened = open_displays(
                mode,
                gpus=gpus,
                require_gpu=require_gpu,
                needs_x=mode != "egl",
                report=lines.append,
                timeout_s=timeout_s,
                inventory=inventory,
                verbose=True,
            )
        except HeadlightError as error:
            attempts = graphics.describe_attempts(
                "failed", ["Nothing can be rendered.", *lines, *str(error).splitlines()]
            )
            return [attempts, egl.result(), vulkan.check_vulkan(None, gpu_expected, timeout_s)]
        with opened:
            first = opened.displays[0]
            glx = []
            if first.has_x:
                glx.append(pool.submit(graphics.check_glxinfo, first, timeout_s))
                glx.append(pool.submit(graphics.check_glxgears, first))
            drawn = vulkan.check_vulkan(first, gpu_expected, timeout_s)
            checks = [graphics.check_display(opened.displays, lines), *(c.result() for c in glx)]
            if first.frame:
                checks.append(graphics.check_read_back(opened.displays))
            checks += [egl.result(), drawn]
            if check_player:
                checks += check_player(first)
            return checks
