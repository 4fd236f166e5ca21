"""The preflight's checks, one at a time."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from headlight_xorg.diagnosis.renderer import Renderer
from headlight_xorg.display.display import Display
from headlight_xorg.display.frame import Frame
from headlight_xorg.display.select import open_displays
from headlight_xorg.errors import HeadlightError
from headlight_xorg.gpu.driver_files import find_library
from headlight_xorg.gpu.gpus import Gpu, Inventory
from headlight_xorg.preflight import cuda, driver, player, quick_check, resources, vulkan
from headlight_xorg.system import capacity
from headlight_xorg.system.process import run_probe
from tests.xorg.stand_ins import write_script


def test_quick_check_stops_training_only_when_it_must(machine):
    lines = []
    quick_check(require_gpu=False, report=lines.append)
    assert "NVML" not in str(lines)
    machine.set(init_error=18)
    quick_check(require_gpu=False, report=lines.append)
    assert "Reboot the host" in str(lines)
    with pytest.raises(HeadlightError, match=r"(?s)Training cannot start.*Reboot the host"):
        quick_check(require_gpu=True, report=lines.append)


@pytest.mark.parametrize(
    ("driver_cuda", "capability", "build", "fix"),
    [
        (12000, (6, 1), (12, 6), None),
        (13000, (9, 0), (12, 6), None),
        (13000, (12, 0), (13, 0), None),
        (12040, (7, 5), (13, 0), "Upgrade the host's driver"),
        (13000, (12, 0), (12, 6), "cu130 for Blackwell"),
        (13000, (7, 0), (13, 0), "cu126 for Pascal and Volta"),
        (13000, (8, 0), None, "a CUDA build of torch"),
    ],
)
def test_driver_and_card_against_torch_build(driver_cuda, capability, build, fix):
    gpus = [Gpu(0, "card", "GPU-0", "3B:00.0", capability)]
    check = cuda.check_cuda_build(Inventory(gpus, "x", driver_cuda), gpus, build, require_gpu=True)
    assert check.status == ("failed" if fix else "passed")
    assert (fix or "") in check.fix


def test_torch_build_is_read_without_importing_it(tmp_path, monkeypatch):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text("raise SystemExit")
    (tmp_path / "torch/version.py").write_text("debug = False\ncuda: Optional[str] = '12.6'\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    assert cuda.torch_cuda_version() == (12, 6)


def test_library_that_an_x_module_lacks_is_named(machine, tmp_path):
    machine.add_xorg()
    compile_empty = ["gcc", "-shared", "-xc", "/dev/null", "-o"]
    subprocess.run([*compile_empty, tmp_path / "libnvidia-gone.so"], check=True)
    needs_it = [f"-L{tmp_path}", "-Wl,--no-as-needed", "-lnvidia-gone"]
    subprocess.run([*compile_empty, machine.folder / "nvidia_drv.so", *needs_it], check=True)
    check = driver.check_x_modules("550.163.01")
    assert check.status == "warned"
    assert "nvidia_drv.so lacks libnvidia-gone.so" in check.saw


def test_nvidia_smi_is_explained_and_has_a_deadline(machine):
    smi = machine.folder / "nvidia-smi"
    write_script(smi, "#!/bin/sh\necho Failed to initialize NVML: Unknown Error; exit 255\n")
    assert "Recreate the container" in driver.check_smi(10).fix
    write_script(smi, "#!/bin/sh\nsleep 60\n")
    assert "deadline" in driver.check_smi(0.2).saw


def test_vulkan_is_proven_by_a_frame_on_the_right_device(driverless_machine):
    if not (shutil.which("vkcube") and find_library("libvulkan_lvp.so")):
        pytest.skip("vulkan-tools or mesa-vulkan-drivers is not installed")
    with open_displays("software") as opened:
        [display] = opened.displays
        check = vulkan.check_vulkan(display, gpu_expected=False, timeout_s=60)
        assert (check.status, "reads back" in check.saw) == ("passed", True)
        check = vulkan.check_vulkan(display, gpu_expected=True, timeout_s=60)
        assert (check.status, "not among its devices: llvmpipe" in check.saw) == ("warned", True)
        write_script(driverless_machine.folder / "vkcube", "#!/bin/sh\necho no queue; exit 1\n")
        check = vulkan.check_vulkan(display, gpu_expected=False, timeout_s=60)
        assert (check.status, "drew no frame: no queue" in check.saw) == ("warned", True)


@pytest.mark.timed
def test_a_slow_probe_outlasts_its_deadline():
    work = "import time\nend = time.time() + 1.5\nwhile time.time() < end: pass"
    assert run_probe([sys.executable, "-c", work], 1.0).ok


@pytest.mark.timed
@pytest.mark.parametrize(
    ("torch", "status"),
    [
        ("import time; time.sleep(60)", "warned"),
        (
            "import time\nclass cuda:\n    def is_available(): time.sleep(60)",
            "failed",
        ),
    ],
)
def test_slow_import_of_torch_is_no_failure_and_a_hang_in_cuda_is(
    tmp_path, monkeypatch, torch, status
):
    (tmp_path / "torch.py").write_text(torch)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert cuda.check_kernel([], require_gpu=True, timeout_s=0.8).status == status


def test_missing_shm_is_a_warning(tmp_path):
    assert resources.check_shm(tmp_path / "absent").status == "warned"


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/pod/job",
            {
                "pod/cpu.max": "50000 100000",
                "pod/job/cpu.max": "max 100000",
                "pod/memory.max": "max",
                "pod/job/memory.max": str(2**30),
            },
        ),
        (
            "3:cpu,cpuacct:/docker/abc\n2:memory:/docker/abc",
            {
                "cpu/cpu.cfs_quota_us": "50000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": str(2**30),
            },
        ),
    ],
)
def test_cgroup_limits_count(tmp_path, monkeypatch, membership, files):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(capacity, "CGROUPS", tmp_path)
    monkeypatch.setattr(capacity, "MEMBERSHIP", tmp_path / "membership")
    assert (capacity.usable_cores(), capacity.usable_memory_bytes()) == (0.5, 2**30)
    assert (resources.check_cores().status, resources.check_memory().status) == ("warned",) * 2


@pytest.mark.parametrize(
    ("log", "has_cameras", "status"),
    [
        ("Renderer: T4/PCIe\nVendor: NVIDIA Corporation", True, "passed"),
        ("Renderer: llvmpipe (LLVM 15)", True, "failed"),
        ("    Renderer: Null Device", True, "failed"),
        ("    Renderer: Null Device", False, "warned"),
        ("", True, "warned"),
    ],
)
def test_player_on_a_hardware_display(log, has_cameras, status):
    display = Display("xorg", None, {})
    display.frame = Frame(Renderer("T4/PCIe", "NVIDIA Corporation"), "4.6", None, [])
    assert player.check_player_renderer(log, display, has_cameras).status == status


def test_flat_camera_fails_by_name():
    check = player.check_cameras([Path("eye.png")], ["eye"])
    assert (check.status, check.saw) == ("failed", "one flat color from eye\nsaved eye.png")
