import json

import pytest
from PIL import Image

from headlight.cli import main
from headlight_xorg.preflight import driver, graphics
from tests.xorg.stand_ins import RENDERER, driverless_machine, machine, write_script

__all__ = ["driverless_machine", "machine"]


def preflight(capsys, *arguments):
    code = main(["preflight", "--json", *arguments])
    report = json.loads(capsys.readouterr().out)
    assert report["ok"] == (code == 0)
    for check in report["checks"]:
        assert check["saw"]
    return code, {check["name"]: check for check in report["checks"]}


@pytest.fixture
def short_gears(monkeypatch):
    monkeypatch.setattr(graphics, "GEARS_S", 0.1)


def test_machine_that_renders_on_its_gpu(driverless_machine, capsys):
    driverless_machine.set(gpus=1)
    driverless_machine.add_graphics_libraries()
    driverless_machine.add_xorg()
    code, checks = preflight(capsys, "--timeout", "60")
    assert code == 0
    good = ("NVML", "MIG and WSL2", "graphics libraries", "X modules", "display", "glxinfo", "EGL")
    assert {checks[name]["status"] for name in (*good, "pixel read-back")} == {"passed"}
    assert RENDERER in checks["display"]["saw"]
    assert "frames per second, GPU load 37% before and 37% during" in checks["glxgears"]["saw"]
    # The stand-in has no CUDA, which only --require-gpu makes a failure.
    assert checks["CUDA kernel"]["status"] == "warned"


def test_a_rented_container_that_renders_is_not_told_to_fix_its_host(
    driverless_machine, short_gears, capsys
):
    driverless_machine.set(gpus=1, capability=90)
    driverless_machine.add_graphics_libraries()
    assert main(["preflight", "--timeout", "60"]) == 0
    out = capsys.readouterr().out
    assert out.startswith(f"Rendering is in hardware, on {RENDERER}.")
    assert not {"display passed", "X modules warned", "modeset node warned"} & set(out.splitlines())


def test_compute_only_host_cannot_train_and_is_told_why(
    driverless_machine, capsys, monkeypatch, tmp_path
):
    driverless_machine.set(gpus=1, capability=90)
    monkeypatch.setattr(driver, "MODESET_NODE", tmp_path / "absent")
    monkeypatch.setenv("WANDB_API_KEY", "a-private-key")
    monkeypatch.setenv("DATABASE", "postgres://me:hunter2@db")
    monkeypatch.setenv("MESA_NOTE", "a-private-key /home/ada/x https://me:pw@site/b.zip?sig=42")
    report = tmp_path / "new/report.md"
    assert main(["preflight", "--require-gpu", "--report", str(report)]) == 1
    text = report.read_text()
    assert "MESA_NOTE=REDACTED ~/x https://REDACTED@site/b.zip?REDACTED\n" in text
    assert "[failed] display" in text and "Stand-in T4" in text and "hunter2" not in text
    assert "\nheadlight-rl 0." in text
    assert "renders slowly" in text and "create-device-nodes" in text
    table = capsys.readouterr().out
    assert "display failed" in " ".join(table.split())
    assert "install libnvidia-gl-550" in table and "BRANCH" not in table
    assert "Training cannot start." in table


@pytest.mark.timed
def test_hung_probes_end_at_the_deadline(machine, capsys):
    machine.set(hang_s=600)
    write_script(machine.folder / "nvidia-smi", "#!/bin/sh\nsleep 600\n")
    code, checks = preflight(capsys, "--timeout", "0.3")
    assert code == 1
    for name in ("nvidia-smi", "NVML"):
        assert "deadline" in checks[name]["saw"]


def test_player_is_started_and_its_cameras_are_saved(machine, short_gears, capsys, tmp_path):
    code, checks = preflight(capsys, "--timeout", "60", "--env", "demo", "--out", str(tmp_path))
    assert code == 0
    assert checks["player's renderer"]["saw"].startswith("llvmpipe")
    assert checks["cameras"]["status"] == "passed"
    picture = next(tmp_path.glob("*.png"))
    assert str(picture) in checks["cameras"]["saw"]
    assert len(Image.open(picture).getcolors(1 << 24)) > 3


def test_player_that_dies_is_explained(machine, short_gears, capsys, tmp_path):
    dies = "#!/bin/sh\necho DllNotFoundException: libdl.so\nexit 1\n"
    build = write_script(tmp_path / "Game.x86_64", dies)
    code, checks = preflight(capsys, "--env", str(build), "--out", str(tmp_path / "out"))
    assert (code, checks["player"]["status"]) == (1, "failed")
    assert "ln -s libdl.so.2" in checks["player"]["fix"]


@pytest.mark.parametrize(
    "arguments", [["--timeout", "0"], ["--timeout", "nan"], ["--env-args", "x"]]
)
def test_bad_options(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(["preflight", *arguments])
