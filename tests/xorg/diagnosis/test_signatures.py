import csv
import re
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headlight_xorg.diagnosis.diagnosis import diagnose
from headlight_xorg.diagnosis.renderer import Renderer, player_renderer
from headlight_xorg.diagnosis.signatures import explain, fatal_cause, signatures
from headlight_xorg.diagnosis.troubleshooting import page
from headlight_xorg.system.logs import MAX_LOG_CHARS, read_log

REPO = Path(__file__).parents[3]
SAMPLES = REPO.parent / "shared/data/diagnostics"
MESSAGES = [
    (known, re.sub(r"[{}]", "", text.replace("...", "0").replace("<cannot>", "can't make")))
    for known in signatures().values()
    for text in (*known.messages, *known.fatal)
]
seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)

# For each sample: the faults in it, and words that its advice must hold.
EXPECTED = {
    "docker-cuda-requirement": (["cuda-requirement"], "NVIDIA_DISABLE_REQUIRE=1"),
    "docker-no-device-driver": (["no-toolkit"], "Install nvidia-container-toolkit"),
    "docker-unknown-runtime": (["no-runtime"], "nvidia-ctk runtime configure --runtime=docker"),
    "glxgears-1fps": (["sleeping-display"], 'HardDPMS "False"'),
    "glxgears-info-vsync": ([], "__GL_SYNC_TO_VBLANK=0"),
    "glxgears-vsync-60": ([], "__GL_SYNC_TO_VBLANK=0"),
    "glxgears-vsync-banner-uncapped": ([], "Read the renderer"),
    "glxinfo-d3d12-wsl2": ([], "translation layer"),
    "glxinfo-llvmpipe": (["software"], "--display software"),
    "glxinfo-nvidia": ([], "pixels"),
    "glxinfo-zink-llvmpipe": (["software"], "--display software"),
    "glxinfo-zink-nvidia": ([], "translation layer"),
    "smi-csv-mig-na": ([], ""),
    "smi-csv-mig": (["mig"], "Turn MIG off"),
    "smi-csv-multi-gpu": ([], "PCI:99@0:0:0"),
    "smi-driver-not-loaded": (["driver-not-loaded"], "reboot"),
    "smi-library-missing": (["no-nvml"], "runtime: nvidia"),
    "smi-unknown-error": (["access-lost"], "cgroupfs"),
    "smi-version-mismatch": (["version-mismatch"], "Reboot the host"),
    "unity-llvmpipe": (["software"], "DISPLAY"),
    "unity-no-vulkan-driver": (["no-vulkan-driver"], "nvidia_icd.json"),
    "unity-null-device": (["null-device"], "-nographics"),
    "unity-opengl-nvidia": ([], "pixels"),
    "unity-vulkan-nvidia": ([], "pixels"),
    "xorg-busid-hex": (["wrong-bus-id"], "in decimal"),
    "xorg-glx-module-failed": (["no-glx-module"], "libglxserver_nvidia.so"),
    "xorg-modesetting-permission": (["display-engine-taken"], 'with UseDisplayDevice "None"'),
    "xorg-no-tty0": (["console"], "21.1.2"),
    "xorg-nvidia-module-missing": (["no-x-driver"], "toolkit 1.16"),
    "xorg-ok-container-modulepath": ([], ""),
    "xorg-ok-harmless-ee": ([], ""),
    "xorg-ok-no-drm-warning": ([], ""),
    "xorg-usedisplaydevice-grid": (["virtual-display"], "without UseDisplayDevice"),
    "xorg-usedisplaydevice-virtual": (["virtual-display"], "without UseDisplayDevice"),
}


def faults(text):
    return [finding.signature.id for finding in explain(text)]


@pytest.fixture(scope="module")
def verdicts():
    if not SAMPLES.is_dir():
        pytest.skip("the collection of real logs is not here")
    with (SAMPLES / "index.tsv").open() as index:
        rows = csv.DictReader(index, delimiter="\t", quoting=csv.QUOTE_NONE)
        return {Path(row["file"]).stem: row["verdict"] for row in rows}


def test_every_real_sample_is_covered(verdicts):
    assert set(verdicts) == set(EXPECTED)


@pytest.mark.parametrize("name", EXPECTED)
def test_real_sample_gets_its_verdict_and_advice(verdicts, name):
    text = read_log(SAMPLES / f"{name}.txt")
    diagnosis = diagnose(text)
    expected_faults, advice = EXPECTED[name]
    assert diagnosis.verdict == verdicts[name]
    assert [finding.signature.id for finding in diagnosis.findings] == expected_faults
    assert advice in "\n".join([*map(str, diagnosis.findings), *diagnosis.notes])
    if name.startswith("unity"):
        renderer = player_renderer(text)
        assert (renderer.verdict if renderer else "fail") == verdicts[name]


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("DllNotFoundException: libdl.so\nCouldn't connect to trainer on port 5005", ["no-libdl"]),
        ("Renderer: llvmpipe\nCouldn't connect to trainer on port 5", ["no-trainer", "software"]),
        ('Error loading native library "/b/libgrpc_csharp_ext.x64.so".', ["no-grpc-plugin"]),
        (
            "./Game: error while loading shared libraries: UnityPlayer.so: cannot open shared "
            "object file: No such file or directory",
            ["incomplete-build"],
        ),
        ("Renderer: Null Device\nCaught fatal signal - signo:11", ["crash"]),
        ("Desktop is 0 x 0 @ 0 Hz\nForcing GfxDevice: Null", []),
        ("Desktop is 0 x 0 @ 0 Hz\nCaught fatal signal - signo:11", ["player-no-display"]),
        (
            "nvidia-container-cli: initialization error: nvml error: driver not loaded",
            ["driver-not-loaded"],
        ),
        ("nvidia-container-cli: some new error: of a new kind", ["toolkit-failed"]),
        ('exec: \\\\"nvidia-smi\\\\": executable file not found', ["no-nvml"]),
        ("X11: Failed to open display :3\nmujoco.FatalError: gladLoadGL error", ["no-display"]),
        (
            '(EE) Failed to load module "fbdev"\nFatal server error: no screens found',
            ["no-screens"],
        ),
        ("libGL error: failed to load driver: nouveau\ndirect rendering: Yes", []),
        (
            "Plugins: Couldn't open libdl, error: libdl: cannot open shared object",
            ["libdl-plugin-line"],
        ),
        (
            "Plugins: Couldn't open libdl\nCouldn't connect to trainer",
            ["libdl-plugin-line", "no-trainer"],
        ),
        ("Fallback handler could not load library /b/Game_Data/Mono/libdl.so", []),
        ("Vulkan error VK_ERROR_INCOMPATIBLE_DRIVER (-9)\nRenderer: Tesla T4/PCIe/SSE2", []),
        ("5005 frames in 5.0 seconds = 1001.000 FPS", []),
        ('(EE) Failed to load module "mouse"\nFatal server error: something new', []),
        ("(WW) xf86OpenConsole: setsid failed: Operation not permitted", []),
        ("Plugins: Couldn't open steam, error: steam: cannot open shared object file", []),
        ("Fatal: unable to set up a core OpenGL profile\nAborted (core dumped)", ["opengl-failed"]),
        ("Failed to read settings. Using OpenGL", []),
        (
            'ERROR: nvidia-container-runtime: exec: "runc": executable file not found',
            ["toolkit-failed"],
        ),
        ("GPU id : 0 (NVIDIA L4)\nGPU id : 1 (llvmpipe (LLVM 15.0.7, 256 bits))", []),
        ("(EE) no screens found(EE)", ["no-screens"]),
        ("Check failed: numDevices > 0 [EGL] No devices detected", ["no-egl"]),
        (
            "X11: The DISPLAY environment variable is missing\nContinue without GLFW.\n"
            "vk::Device::allocate: ErrorTooManyObjects",
            ["vulkan-failed"],
        ),
        ("ERR| vtkEGLRenderWindow (0x55): Setting an EGL display failed", ["egl-failed"]),
        ("Warp CUDA error 719: something new\nSegmentation fault", ["cuda-failed"]),
        ("OpenGL.error.GLError: GLError(err = 1282)", ["opengl-failed"]),
        ("ModuleNotFoundError: No module named 'OpenGL'", []),
        ("OSError: cannot read /data/CUDA/scene.xml", []),
        ("E0000 cuda_dnn.cc:8310] Unable to register cuDNN factory: CUDA has one", []),
        ("[Warning] CUDA peer access failed\nUsing EGL and Vulkan", []),
    ],
)
def test_causes_are_told_from_symptoms_and_noise(log, expected):
    assert faults(log) == expected


def test_no_message_is_hidden_by_another_signature():
    found = {text: faults(" ".join([text, *known.needs])) for known, text in MESSAGES}
    assert [text for known, text in MESSAGES if known.id not in found[text]] == []


@pytest.mark.parametrize(
    ("log", "named"),
    [
        (
            "Couldn't open /g/libphys.so, error: libtbb.so.2: cannot open shared object",
            "needs libtbb.so.2",
        ),
        (
            '(EE) Failed to load module "nv"\n(EE) Failed to load module "wfb"\nFatal server error',
            "module wfb",
        ),
        (
            "NVIDIA-SMI 570.86.10\nlibEGL_nvidia.so.0: cannot open shared object file",
            "libnvidia-gl-570 ",
        ),
    ],
)
def test_advice_names_what_the_log_names(log, named):
    [finding] = explain(log)
    assert named in str(finding)


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("DllNotFoundException: libdl.so\nCouldn't connect to trainer", "no-libdl"),
        ("Vulkan detection: 0\nNo supported renderers found, exiting", "no-renderer"),
        ("Vulkan error VK_ERROR_INCOMPATIBLE_DRIVER (-9)", None),
        ("Desktop is 0 x 0 @ 0 Hz", None),
        ("Data folder not found, so a script of the game makes one", None),
        ("Plugins: Couldn't open libdl, error: libdl: cannot open shared object file", None),
        ("DllNotFoundException: steam_api\nRenderer: Null Device", None),
    ],
)
def test_only_what_no_player_gets_past_is_fatal(log, expected):
    finding = fatal_cause(log)
    assert (finding and finding.signature.id) == expected


def test_unknown_fault_shows_its_error_lines_among_noise():
    noise = ["Fallback handler could not load library x.so", "  at Foo.Fail () in <0>:0", "step 1"]
    first, last = "KeyNotFoundException: no such wheel", "FATAL: the track has no start"
    repeats = [f"could not play sound {number}" for number in range(50)]
    diagnosis = diagnose("\n".join([*noise, *repeats[:25], first, first, *repeats[25:], last]))
    assert (diagnosis.verdict, diagnosis.findings) == ("unknown", [])
    assert len(diagnosis.error_lines) == 8
    assert [line for line in diagnosis.error_lines if line not in repeats] == [first, last]


def test_compose_prefixes_and_colors_are_ignored():
    log = (
        "\x1b[36mtrain-1  | \x1b[0mRenderer: Tesla T4\r\ntrain-1  | Vendor:  NVIDIA Corporation\r\n"
    )
    assert player_renderer(log) == Renderer("Tesla T4", "NVIDIA Corporation")


def test_other_makers_gpus_are_not_passed():
    assert Renderer("Mesa Intel(R) UHD Graphics 620", "Intel").verdict == "unknown"


@seeded
@given(st.sampled_from(MESSAGES), st.data())
def test_message_is_found_however_the_driver_wraps_it(known, data):
    fault, message = known
    message = " ".join([message, *fault.needs])
    breaks = st.sampled_from([" ", "\n[    37.399] (EE) NVIDIA(0):     ", "\n(EE) ", "\r\n"])
    words = message.split(" ")
    assert fault.id in faults("".join(data.draw(breaks) + word for word in words))


FRAGMENTS = ["\n", ", ", "Renderer:", "Vendor:", "pci.bus_id", "seconds = ", " FPS", "(EE) ", "1.5"]


@seeded
@given(st.lists(st.text(max_size=20) | st.sampled_from(FRAGMENTS), max_size=30).map("".join))
def test_any_text_gets_a_verdict_and_no_false_alarm(text):
    diagnosis = diagnose(text)
    assert diagnosis.verdict in ("ok", "unknown")
    assert diagnosis.findings == []


@pytest.mark.parametrize("filler", [" ", "\n", "a", "[", "seconds = 1.00", "Vulkan renderer=["])
def test_huge_logs_are_quick_and_both_ends_are_read(tmp_path, filler):
    log = tmp_path / "huge.log"
    middle = filler * (2 * MAX_LOG_CHARS // len(filler))
    log.write_text(f"Renderer: llvmpipe\n{middle}\nDllNotFoundException: libdl.so\n")
    started = time.process_time()
    findings = diagnose(read_log(log)).findings
    assert time.process_time() - started < 10
    assert [finding.signature.id for finding in findings] == ["no-libdl", "software"]


def test_troubleshooting_page_is_made_from_the_table():
    assert (REPO / "docs/troubleshooting.md").read_text() == page(), "run `make troubleshooting`"
