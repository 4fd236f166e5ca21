"""The choice of a display backend, on a stand-in machine with real X servers and real OpenGL."""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from headlight_xorg.diagnosis.signatures import explain
from headlight_xorg.display import display as display_module
from headlight_xorg.display import health
from headlight_xorg.display.frame import draw_test_frame
from headlight_xorg.display.select import add_display_arguments, open_displays
from headlight_xorg.display.vulkan import (
    NVIDIA,
    VulkanDevice,
    unity_device_arguments,
    vulkan_devices,
)
from headlight_xorg.errors import HeadlightError
from headlight_xorg.gpu.driver_files import find_library
from tests.xorg.stand_ins import RENDERER, write_script

REFUSES_NONE = '(EE) NVIDIA(GPU-0): UseDisplayDevice "None" is not supported with GRID. Fatal'
ENGINE_TAKEN = "(EE) NVIDIA(GPU-0): Failed to acquire modesetting permission. Fatal"


@pytest.fixture
def gpu_machine(driverless_machine):
    driverless_machine.set(gpus=1)
    driverless_machine.add_graphics_libraries()
    return driverless_machine


def choose(mode="auto", verbose=True, **options):
    """The first display, and the report."""
    lines = []
    with open_displays(mode, report=lines.append, verbose=verbose, **options) as opened:
        return opened.displays[0], "\n".join(lines)


def test_no_gpu_means_software_and_says_so(machine):
    display, report = choose()
    assert (display.backend, display.software, display.gpu) == ("software", True, None)
    assert "not xorg, virtualgl, xvfb-nvidia, egl: no NVIDIA GPU" in report
    assert "not host: DISPLAY is not set" in report
    assert "WARNING: rendering is in SOFTWARE" in report


def test_required_gpu_refuses_software(machine):
    with pytest.raises(HeadlightError, match=r"(?s)No devices were found.*--display software"):
        choose(require_gpu=True)


def test_broken_driver_refuses_software(machine):
    machine.set(init_error=18)
    with pytest.raises(HeadlightError, match="Reboot the host"):
        choose()


def test_compute_only_driver_refuses_software_unless_asked(driverless_machine):
    driverless_machine.set(gpus=1)
    with pytest.raises(HeadlightError, match="compute-only"):
        choose()
    display, _ = choose("software", require_gpu=True)
    assert (display.software, display.gpu.index) == (True, 0)


def test_backends_that_quietly_render_on_the_cpu_are_rejected(driverless_machine):
    driverless_machine.set(gpus=1)
    driverless_machine.add_graphics_libraries(renders_in_software=True)
    driverless_machine.add_xorg()
    with pytest.raises(HeadlightError, match="not xorg, xvfb-nvidia: it renders on llvmpipe"):
        choose(needs_x=False)


def test_each_gpu_gets_its_own_xorg_and_its_own_cuda_device(gpu_machine):
    gpu_machine.set(gpus=4)
    gpu_machine.add_xorg()
    with open_displays(gpus=["2", "0"]) as opened:
        first, second = opened.displays
        assert (first.backend, first.renderer, first.software) == ("xorg", RENDERER, False)
        assert first.environ()["DISPLAY"] != second.environ()["DISPLAY"]
        assert first.environ()["__GL_SYNC_TO_VBLANK"] == "0"
        assert first.environ()["CUDA_VISIBLE_DEVICES"] == f"{first.gpu.uuid},{second.gpu.uuid}"
        assert second.environ()["CUDA_VISIBLE_DEVICES"] == f"{second.gpu.uuid},{first.gpu.uuid}"
    for config, bus_id in zip(gpu_machine.configs_seen(), ("91@0", "59@0"), strict=True):
        assert f'BusID "PCI:{bus_id}:0:0"' in config


@pytest.mark.parametrize(
    ("settings", "tried_none"),
    [
        ({"monitor": 0, "says_with_none": REFUSES_NONE}, [True, False]),
        ({"says": ENGINE_TAKEN}, [False, True]),
    ],
)
def test_xorg_retries_with_use_display_device_flipped(gpu_machine, settings, tried_none):
    gpu_machine.add_xorg()
    gpu_machine.set(**settings)
    display, report = choose()
    assert display.backend == "xorg"
    assert "\n" not in report
    assert not list(gpu_machine.folder.glob("*.log"))
    assert ["UseDisplayDevice" in config for config in gpu_machine.configs_seen()] == tried_none


def test_taken_gpu_is_left_for_a_free_one_or_its_holder_is_named(gpu_machine):
    gpu_machine.add_xorg()
    gpu_machine.set(gpus=2, says=ENGINE_TAKEN, says_with_none=REFUSES_NONE, only_on="PCI:59@")
    with open_displays() as opened:
        assert (opened.displays[0].backend, opened.displays[0].gpu.index) == ("xorg", 1)
        assert health.problems() == []
    assert len(gpu_machine.configs_seen()) == 3

    gpu_machine.set(gpus=1, held=0)
    display, report = choose()
    assert display.backend == "xvfb-nvidia"
    assert "is held by Xorg (pid 812)" in report
    assert "Retry without" not in report


@pytest.mark.parametrize("sign", ["held", "busy"])
def test_a_free_gpu_is_preferred(machine, monkeypatch, sign):
    machine.set(gpus=3, **{sign: 0})
    assert choose("none")[0].gpu.index == 1
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert choose("none")[0].gpu.index == 0


def test_unknown_xorg_failure_shows_its_errors_and_keeps_its_log(gpu_machine):
    gpu_machine.add_xorg()
    chatter = "".join(f"(II) step {number}\n" for number in range(30))
    gpu_machine.set(says=f"(EE) NVIDIA(0): A new trouble\n{chatter}Fatal (EE) no screens found")
    with pytest.raises(HeadlightError, match="A new trouble") as raised:
        choose("xorg")
    assert "step 29" not in str(raised.value)
    assert "step 29" in Path(re.search(r"kept in (\S+)", str(raised.value))[1]).read_text()


def test_own_seat_is_by_name_and_never_on_a_monitor(gpu_machine):
    gpu_machine.add_xorg()
    (gpu_machine.folder / "tty0").touch()
    display, report = choose()
    assert (display.backend, "--display xorg-seat" in report) == ("xvfb-nvidia", True)
    assert choose("xorg-seat")[0].backend == "xorg-seat"
    assert (gpu_machine.folder / "seen/seat").read_text() == "seat-headlight\n"
    assert ["UseDisplayDevice" in config for config in gpu_machine.configs_seen()] == [True]
    gpu_machine.set(monitor=0)
    with pytest.raises(HeadlightError, match="drives a monitor"):
        choose("xorg-seat")
    assert len(gpu_machine.configs_seen()) == 1


def test_a_start_reports_one_line(driverless_machine):
    assert re.fullmatch(r"Display: using software .*SOFTWARE.*", choose(verbose=False)[1])
    driverless_machine.set(gpus=1, capability=90)
    driverless_machine.add_graphics_libraries()
    line = r"Display: using xvfb-nvidia .*/SSE2\."
    assert re.fullmatch(line, choose(verbose=False)[1])


def test_vulkan_is_steered_by_uuid(gpu_machine, monkeypatch):
    uuids = [f"GPU-{0xA0 + index:08x}-0000-0000-0000-000000000000" for index in (2, 0, 1)]
    devices = [VulkanDevice(index, "T4", NVIDIA, uuid) for index, uuid in enumerate(uuids)]
    monkeypatch.setattr(display_module, "vulkan_devices", lambda *_: devices)
    gpu_machine.set(gpus=3)
    gpu_machine.add_xorg()
    environ = choose(gpus=["1"])[0].environ()
    assert unity_device_arguments(environ, []) == ["-force-device-index", "2"]
    assert unity_device_arguments(environ, ["-force-device-index", "0"]) == []
    assert environ["SDL_VIDEO_X11_XRANDR"] == "0"


def test_loaders_find_nvidia_libraries_that_came_without_their_files(gpu_machine, monkeypatch):
    monkeypatch.setenv("__EGL_VENDOR_LIBRARY_DIRS", str(gpu_machine.folder))
    monkeypatch.setenv("XDG_DATA_DIRS", str(gpu_machine.folder))
    display, _ = choose("egl", needs_x=False)
    assert display.renderer == RENDERER
    if (lavapipe := find_library("libvulkan_lvp.so")) is None:
        pytest.skip("mesa-vulkan-drivers is not installed")
    (gpu_machine.folder / "libGLX_nvidia.so.0").unlink()
    (gpu_machine.folder / "libGLX_nvidia.so.0").symlink_to(lavapipe)
    with pytest.raises(HeadlightError, match="no usable driver"):
        vulkan_devices(os.environ, 30)
    assert len(vulkan_devices(display.environ(), 30)) == 1


def test_xorg_without_its_glx_module_is_rejected_though_it_stays_up(gpu_machine):
    gpu_machine.add_xorg()
    gpu_machine.set(says="(EE) NVIDIA(0): Failed to initialize the GLX module; please check")
    with pytest.raises(HeadlightError, match="GLX module did not load"):
        choose("xorg")


def test_missing_x_driver_falls_to_xvfb_on_the_gpu(gpu_machine):
    display, report = choose()
    assert display.backend == "xvfb-nvidia"
    assert "not xorg: nvidia_drv.so was not found" in report
    assert "not virtualgl: vglrun is not installed" in report


def test_cuda_follows_the_gpu_that_really_draws_except_in_a_rank(driverless_machine, monkeypatch):
    driverless_machine.set(gpus=2)
    driverless_machine.draws_on(1)
    driverless_machine.add_graphics_libraries()
    display, _ = choose("xvfb-nvidia")
    assert display.gpu.index == 1
    assert display.environ()["CUDA_VISIBLE_DEVICES"].startswith(display.gpu.uuid)
    for mode in ("xvfb-nvidia", "egl"):
        with pytest.raises(HeadlightError, match="it renders on GPU 1"):
            choose(mode, gpus=["0"], needs_x=False)

    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "0")
    display, report = choose(gpus=["0"])
    assert (display.backend, display.gpu.index, display.drawing_gpu.index) == ("xvfb-nvidia", 0, 1)
    assert display.environ()["CUDA_VISIBLE_DEVICES"] == display.gpu.uuid
    assert "WARNING: xvfb-nvidia cannot be steered" in report


def test_virtualgl_wraps_commands(gpu_machine):
    vglrun = write_script(gpu_machine.folder / "vglrun", '#!/bin/sh\nshift 2\nexec "$@"\n')
    display, _ = choose()
    assert display.wrap(["game", "-x"]) == [str(vglrun), "-d", "egl0", "game", "-x"]


def test_egl_is_only_for_environments_that_need_no_x(gpu_machine):
    write_script(gpu_machine.folder / "Xvfb", "#!/bin/sh\nexit 1\n")
    display, _ = choose(needs_x=False)
    assert (display.backend, display.environ()["MUJOCO_GL"]) == ("egl", "egl")
    assert "DISPLAY" not in display.environ()
    for mode in ("auto", "egl"):
        with pytest.raises(HeadlightError, match="environment needs"):
            choose(mode)


def test_host_display_is_judged_like_any_other(machine, monkeypatch):
    with open_displays("software") as theirs:
        for name, value in theirs.displays[0].server.client_variables().items():
            monkeypatch.setenv(name, value)
        assert choose("host")[0].software
        machine.set(gpus=1)
        with pytest.raises(HeadlightError, match="renders on llvmpipe"):
            choose("host")
        machine.add_graphics_libraries()
        assert choose()[0].backend == "host"
        assert theirs.displays[0].alive()


def test_mig_and_wsl2_are_named(gpu_machine):
    gpu_machine.set(mig=0)
    with pytest.raises(HeadlightError, match="Turn MIG off"):
        choose()
    (gpu_machine.folder / "dxg").touch()
    with pytest.raises(HeadlightError, match=r"libd3d12.so is missing"):
        choose()


def test_wsl2_draws_through_mesa_with_windows_libraries(machine, monkeypatch):
    machine.set(gpus=1)
    for name in ("dxg", "libd3d12.so"):
        (machine.folder / name).touch()
    monkeypatch.setenv("GALLIUM_DRIVER", "llvmpipe")
    monkeypatch.setenv("force_gl_renderer", "D3D12 (NVIDIA GeForce RTX 3080)")
    display, report = choose()
    assert (display.backend, "translation layer" in report) == ("wsl", True)
    assert display.environ()["LD_LIBRARY_PATH"].endswith(f":{machine.folder}")


def test_none_starts_nothing(machine, monkeypatch):
    monkeypatch.setenv("DISPLAY", ":0")
    display, _ = choose("none")
    assert (display.server, display.alive(), display.software) == (None, True, False)
    assert "DISPLAY" not in display.environ()


def parse(*argv):
    parser = argparse.ArgumentParser()
    add_display_arguments(parser)
    return vars(parser.parse_args(argv))


def test_flags_beat_the_environment(machine, monkeypatch, capsys):
    assert parse() == {"display": "auto", "gpus": None, "require_gpu": False}
    for name, value in {"DISPLAY": "host", "GPUS": "0, 1", "REQUIRE_GPU": "1"}.items():
        monkeypatch.setenv(f"HEADLIGHT_{name}", value)
    assert parse() == {"display": "host", "gpus": ["0", "1"], "require_gpu": True}
    flags = ("--display", "none", "--gpus", "2", "--no-require-gpu")
    assert parse(*flags) == {"display": "none", "gpus": ["2"], "require_gpu": False}

    monkeypatch.setenv("HEADLIGHT_DISPLAY", "xrog")
    with pytest.raises(SystemExit):
        parse()
    assert "'xrog' is not one of auto, xorg" in capsys.readouterr().err
    monkeypatch.setenv("HEADLIGHT_REQUIRE_GPU", "maybe")
    with pytest.raises(HeadlightError, match="Set it to 1 or 0"):
        parse()


def test_importing_loads_nothing_heavy():
    program = (
        "import sys, headlight_xorg.display.select, headlight_xorg.preflight; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"torch", "numpy", "moderngl", "pynvml", "rich", "trainer"} & set(loaded)


# Turns the server's one output off, which leaves it as NVIDIA's is with no monitor.
START_SDL = """
import ctypes
from ctypes import c_ulong as id_, c_void_p as pointer
x11, randr, sdl = map(ctypes.CDLL, ("libX11.so.6", "libXrandr.so.2", "libSDL2-2.0.so.0"))
x11.XOpenDisplay.restype = randr.XRRGetScreenResources.restype = pointer
display = pointer(x11.XOpenDisplay(None))
resources = pointer(randr.XRRGetScreenResources(display, id_(x11.XDefaultRootWindow(display))))
crtc = ctypes.cast(resources, ctypes.POINTER(ctypes.POINTER(id_)))[3][0]
assert randr.XRRSetCrtcConfig(display, resources, id_(crtc), id_(0), 0, 0, id_(0), 1, None, 0) == 0
version = (ctypes.c_ubyte * 3)()
sdl.SDL_GetVersion(version)
sdl.SDL_GetError.restype = ctypes.c_char_p
print(*version, sdl.SDL_VideoInit(b"x11"), sdl.SDL_GetError().decode())
"""


def test_sdl_starts_on_a_server_with_no_randr_output(machine, monkeypatch):
    if not (find_library("libSDL2-2.0.so.0") and find_library("libXrandr.so.2")):
        pytest.skip("SDL 2 is not installed")

    def start_sdl(display):
        command = [sys.executable, "-c", START_SDL]
        words = subprocess.check_output(command, env=display.environ(), text=True).split()
        return tuple(map(int, words[:3])), int(words[3]), " ".join(words[4:])

    with open_displays("software") as theirs:
        version, code, error = start_sdl(theirs.displays[0])
        if (2, 24, 0) <= version <= (2, 28, 1):
            assert (code, explain(error)[0].signature.id) == (-1, "no-randr-output")
        for name, value in theirs.displays[0].server.client_variables().items():
            monkeypatch.setenv(name, value)
        assert start_sdl(choose("host")[0])[1] == 0


def test_a_failed_test_frames_advice_names_the_drivers_branch(machine):
    complaint = "echo 'libnvidia-glcore.so.1: cannot open shared object file'; exit 1"
    with pytest.raises(HeadlightError, match="install libnvidia-gl-550"):
        draw_test_frame("glx", os.environ, 20, prefix=["sh", "-c", complaint])
