"""Time and memory at ten times the usual agents, frame area and buffer."""

import json
import tempfile
from pathlib import Path

import yaml

from benchmarks.running import HEADLIGHT, player_executable, print_table, run_measured

USUAL = {"agents": 16, "camera": 64, "buffer": 1024}
CASES = {
    "usual": {},
    "10x agents": {"agents": 160},
    "10x frame area": {"camera": 202},
    "10x buffer": {"buffer": 10240},
}


def measure(folder, agents, camera, buffer):
    """Milliseconds for each step of whole rounds of collecting and updating, and peak MiB."""
    steps = buffer * (3 if buffer < 5000 else 1) + 8 * agents
    hyper = {"batch_size": 256, "buffer_size": buffer}
    config = folder / "config.yaml"
    config.write_text(
        yaml.safe_dump({"default_settings": {"hyperparameters": hyper, "max_steps": steps}})
    )
    command = [*HEADLIGHT, "train", config, "--env", player_executable(folder), "--display", "none"]
    command += ["--results-dir", folder, "--env-args", "--agents", agents, "--camera", camera]
    _, memory = run_measured(command, folder / "log")
    timers = json.loads((folder / "ppo/run_logs/timers.json").read_text())["children"]
    collecting = (timers["waiting"]["total"] + timers["acting"]["total"]) / steps
    # An update takes all that has come in, which is up to a message more than the buffer.
    per_update = (buffer // agents + 1) * agents
    updating = timers["updating"]["total"] / ((steps - 2 * agents) // per_update * per_update)
    return 1000 * (collecting + updating), memory


def main():
    figures = {}
    for name, change in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            figures[name] = measure(Path(folder), **USUAL | change)
    usual_ms, usual_mib = figures["usual"]
    rows = [
        [name, f"{ms:.2f} ({ms / usual_ms:.1f}x)", f"{mib:,.0f} ({mib / usual_mib:.1f}x)"]
        for name, (ms, mib) in figures.items()
    ]
    print_table(["Case", "ms per step", "Peak MiB"], rows)


if __name__ == "__main__":
    main()
