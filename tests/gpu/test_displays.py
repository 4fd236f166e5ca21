"""The preflight and every display backend, on a real NVIDIA GPU."""

import json
import shutil
import subprocess
import time

import numpy as np
import psutil
import pytest

from headlight_xorg.diagnosis.signatures import explain
from headlight_xorg.display.select import open_displays
from headlight_xorg.display.vulkan import unity_device_arguments, vulkan_devices
from headlight_xorg.display.window import grab_window
from headlight_xorg.errors import HeadlightError
from headlight_xorg.gpu.gpus import find_gpus
from headlight_xorg.system.process import python_module, run_probe
from tests.gpu.report import HEADLIGHT, ON_GPU, REPORT, keep, record
from tests.support import wait_until

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not ON_GPU, reason="these need a GPU to draw")]

# What a host may simply not offer. The test of `auto` fails if it offers nothing.
NOT_OFFERED = ("is not installed", "DISPLAY is not set", "take over the console", "was not found")
X_BACKENDS = ["xorg", "host", "virtualgl", "xvfb-nvidia"]


def headlight(name, command, *arguments, timeout_s=60):
    program = (*HEADLIGHT, command, "--require-gpu", "--display=auto")
    return record(name, *program, *arguments, timeout_s=timeout_s)


def open_or_skip(mode, **options):
    try:
        return open_displays(
            mode, require_gpu=True, needs_x=mode != "egl", report=print, verbose=True, **options
        )
    except HeadlightError as error:
        if any(reason in str(error) for reason in NOT_OFFERED):
            pytest.skip(str(error).splitlines()[1])
        raise


@pytest.fixture(scope="module")
def inventory():
    inventory = find_gpus()
    keep("nvml.txt", f"{inventory}\n")
    assert inventory.gpus, inventory.why_empty()
    return inventory


def test_nvml_agrees_with_nvidia_smi(inventory):
    query = ("--query-gpu=uuid,pci.bus_id", "--format=csv,noheader")
    listed = record("nvidia-smi.txt", "nvidia-smi", *query).stdout.splitlines()
    assert listed == [f"{gpu.uuid}, {gpu.bus_id}" for gpu in inventory.gpus]


def test_preflight_passes_with_a_player():
    flags = ("--json", "--timeout=45", "--env=demo", f"--out={REPORT}")
    result = headlight("preflight.json", "preflight", *flags, timeout_s=120)
    checks = {check["name"]: check for check in json.loads(result.stdout)["checks"]}
    assert result.returncode == 0, [c for c in checks.values() if c["status"] == "failed"]
    for name in ("display", "pixel read-back", "CUDA kernel", "player's renderer", "cameras"):
        assert checks[name]["status"] == "passed", checks[name]


def test_preflight_takes_under_15_seconds():
    result = headlight("preflight-timed.json", "preflight", "--json")
    assert json.loads(result.stdout)["seconds"] < 15


@pytest.mark.parametrize("mode", ["auto", *X_BACKENDS, "egl"])
def test_backend_renders_on_the_gpu_that_cuda_gets(inventory, mode):
    opener = open_or_skip if mode != "auto" else open_displays
    with opener(mode) as opened:
        [display] = opened.displays
        keep(f"backend-{mode}.log", f"{display}\n{display.server.log() if display.server else ''}")
        assert display.frame.renderer.verdict == "hardware"
        assert display.frame.gpu_uuid == display.gpu.uuid
        kernel = run_probe(python_module("headlight_xorg.gpu.probes.kernel"), 60, display.environ())
        keep(f"cuda-{mode}.txt", kernel.output)
        assert kernel.answer()["cuda"][0]["uuid"] == display.gpu.uuid


@pytest.mark.parametrize("mode", X_BACKENDS)
def test_a_window_reads_back_before_and_after_a_restart(mode):
    """A Unity player draws into a window, and `headlight watch` shows that window."""
    if shutil.which("glxgears") is None:
        pytest.skip("glxgears is not installed")

    def shows_three_gears(display, pid):
        picture = grab_window(display.environ(), pid)
        return picture is not None and len(np.unique(picture[picture.any(-1)].argmax(-1))) == 3

    with open_or_skip(mode) as opened:
        [display] = opened.displays
        for _ in range(2):
            with subprocess.Popen(display.wrap(["glxgears"]), env=display.environ()) as gears:
                try:
                    wait_until(lambda: shows_three_gears(display, gears.pid), 15)
                finally:
                    gears.kill()
            display.restart()


def test_egl_works_without_the_drivers_vendor_file(monkeypatch, tmp_path):
    """Colab and Kaggle have NVIDIA's EGL library, but not the file that names it."""
    monkeypatch.delenv("__EGL_VENDOR_LIBRARY_FILENAMES", raising=False)
    monkeypatch.setenv("__EGL_VENDOR_LIBRARY_DIRS", str(tmp_path))
    assert not run_probe(python_module("headlight_xorg.gpu.probes.frame", "egl"), 30).ok
    with open_or_skip("egl") as opened:
        assert opened.displays[0].frame.renderer.verdict == "hardware"


def test_one_xorg_for_each_gpu(inventory):
    if len(inventory.gpus) < 2:
        pytest.skip("there is one GPU")
    with open_or_skip("xorg", gpus=["0", "1"]) as opened:
        drawing = [display.frame.gpu_uuid for display in opened.displays]
    assert drawing == [gpu.uuid for gpu in inventory.gpus[:2]]


def test_xorg_is_unprivileged_restarts_and_closes_quickly(inventory):
    with open_or_skip("xorg") as opened:
        [display] = opened.displays
        [xorg] = [child for child in psutil.Process().children() if child.name() == "Xorg"]
        assert xorg.uids().effective != 0
        assert explain(display.server.log()) == []
        xorg.kill()
        time.sleep(1)
        assert not display.alive()
        display.restart()
        assert display.frame.renderer.verdict == "hardware"
        started = time.monotonic()
    print(f"closing took {time.monotonic() - started:.2f} s")
    assert time.monotonic() - started < 3


def test_vulkan_sees_the_gpu(inventory):
    if shutil.which("vulkaninfo") is None:
        pytest.skip("vulkaninfo is not installed")
    result = headlight("vulkaninfo.txt", "exec", "vulkaninfo", "--summary")
    assert inventory.gpus[0].uuid.removeprefix("GPU-") in result.stdout


def test_a_vulkan_player_is_sent_to_the_gpu_that_draws():
    with open_displays("auto", require_gpu=True) as opened:
        [display] = opened.displays
        display.steer_vulkan(30)
        _, index = unity_device_arguments(display.environ(), [])
        assert vulkan_devices(display.environ(), 30)[int(index)].uuid == display.drawing_gpu.uuid
