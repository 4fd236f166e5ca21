import os
import subprocess
import sys
import zipfile

from hatchling.builders.wheel import WheelBuilder

from tests.support import ROOT


def test_the_wheel_alone_runs_the_demo(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    script = "import trainer, headlight.cli as c; print(trainer.__file__); c.main()"
    done = subprocess.run(
        [sys.executable, "-c", script, "train", "--max-steps", "64"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
    )
    assert done.stdout.startswith(str(tmp_path / "site"))
    assert (tmp_path / "results" / "ppo" / "Beacon.onnx").exists(), done.stderr
