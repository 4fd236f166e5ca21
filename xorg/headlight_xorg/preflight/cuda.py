"""Checks that torch can use the GPU."""

import importlib.util
import os
import re
from pathlib import Path

from headlight_xorg.gpu.cuda_builds import build_covers
from headlight_xorg.gpu.gpus import Gpu, Inventory
from headlight_xorg.gpu.probes.kernel import IMPORTED
from headlight_xorg.preflight.check import Check, fault, passed
from headlight_xorg.system.process import python_module, run_probe


def torch_cuda_version() -> tuple[int, int] | None:
    """Return the CUDA that torch was built for, without the seconds that importing it takes."""
    spec = importlib.util.find_spec("torch")
    path = Path(spec.origin).with_name("version.py") if spec and spec.origin else None
    text = path.read_text() if path and path.exists() else ""
    match = re.search(r"^cuda\b.*= *['\"](\d+)\.(\d+)", text, re.MULTILINE)
    return (int(match[1]), int(match[2])) if match else None


def check_cuda_build(
    inventory: Inventory, gpus: list[Gpu], build: tuple[int, int] | None, require_gpu: bool
) -> Check:
    """Check that torch's CUDA version fits the driver and the GPUs."""
    name = "driver and CUDA build"
    if build is None:
        fix = "Use headlight's image, or install a CUDA build of torch from pytorch.org."
        return fault(name, "this torch has no CUDA", fatal=require_gpu, fix=fix)
    saw = f"driver {inventory.driver}, torch built for CUDA {build[0]}.{build[1]}"
    # Within one major version, CUDA runs on older drivers.
    if inventory.cuda is not None and inventory.cuda // 1000 < build[0]:
        return fault(name, f"{saw}: CUDA driver version is insufficient", fatal=require_gpu)
    for gpu in gpus:
        if gpu.capability and not build_covers(build, gpu.capability):
            return fault(name, f"{saw}: no kernel image is available for {gpu}", fatal=require_gpu)
    return passed(name, saw)


def check_kernel(gpus: list[Gpu], require_gpu: bool, timeout_s: float) -> Check:
    """Check that torch computes known answers on each GPU."""
    name = "CUDA kernel"
    environ = dict(os.environ)
    whole = [gpu.uuid for gpu in gpus if not gpu.mig]
    # An empty value or -1 is how people turn CUDA off, and training would obey it.
    if whole and environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        environ["CUDA_VISIBLE_DEVICES"] = ",".join(whole)
    outcome = run_probe(python_module("headlight_xorg.gpu.probes.kernel"), timeout_s, environ)
    if outcome.code is None and (outcome.slow or IMPORTED not in outcome.output):
        saw = "not tested, because torch was still loading at the deadline"
        fix = (
            "A busy machine or a cold disk is slow, not broken. Run this again, or raise --timeout."
        )
        return fault(name, saw, fatal=False, fix=fix)
    if not (answer := outcome.answer()):
        fix = "Run `python -c 'import torch; print(torch.ones(1).cuda())'` for the whole error."
        return fault(name, outcome.complaint(), fatal=True, log=outcome.output, fix=fix)
    if not answer["cuda"]:
        saw = f"torch {answer['torch']} sees no GPU; a matrix product on the CPU is right"
        fix = "To train on a GPU, fix the rows above and check CUDA_VISIBLE_DEVICES."
        return fault(name, saw, fatal=require_gpu, log=outcome.output, fix=fix)
    devices = ", ".join(f"{device['name']} ({device['uuid']})" for device in answer["cuda"])
    return passed(
        name, f"torch {answer['torch']}: a product and a convolution are right on {devices}"
    )
