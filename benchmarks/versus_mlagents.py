"""headlight and mlagents-learn in alternation, on the same player, YAML and seeds."""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import median

import yaml

from benchmarks.running import HEADLIGHT, ROOT, player_executable, print_table, run_measured

PLAYER_ARGUMENTS = {"cameras": ["--camera", 84], "vectors": [], "vectors-batch-64": []}


def measure(trainer, work, seed, folder):
    config, score = ROOT / "benchmarks" / "configs" / f"{work}.yaml", folder / "score.json"
    # A little short of the end, where one trainer may stop a message before the other.
    steps = yaml.safe_load(config.read_text())["behaviors"]["Walker"]["max_steps"] - 64
    score.unlink(missing_ok=True)
    command = [*trainer, config, "--env", player_executable(folder), "--seed", seed, "--force"]
    command += ["--results-dir", folder, "--torch-device", "cpu", "--env-args"]
    command += [*PLAYER_ARGUMENTS[work], "--score", score, "--steps", steps]
    wall_s, memory = run_measured(command, folder / "trainer.log")
    return json.loads(score.read_text()) | {"wall_s": wall_s, "memory_mib": memory}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mlagents_learn", type=Path, help="the path of the official command")
    parser.add_argument("--work", nargs="+", choices=PLAYER_ARGUMENTS, default=PLAYER_ARGUMENTS)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    trainers = {"headlight": [*HEADLIGHT, "train"], "mlagents-learn": [options.mlagents_learn]}

    rows = []
    for work in options.work:
        runs = {name: [] for name in trainers}
        for seed in range(1, options.seeds + 1):
            for name, trainer in trainers.items():
                with tempfile.TemporaryDirectory() as folder:
                    runs[name].append(measure(trainer, work, seed, Path(folder)))
                print(work, name, seed, runs[name][-1], flush=True)
        ours, theirs = ({key: median(r[key] for r in rs) for key in rs[0]} for rs in runs.values())
        formats = {"steps_per_s": ",.0f", "mean_return": ".3f", "final_return": ".3f"}
        formats["memory_mib"] = ",.0f"
        pairs = [f"{ours[key]:{form}} / {theirs[key]:{form}}" for key, form in formats.items()]
        rows.append([work, f"{ours['steps_per_s'] / theirs['steps_per_s']:.1f}x", *pairs])
    header = ["Work", "Speed", "Steps/s", "Mean return", "Final return", "Peak MiB"]
    print_table(header, rows)


if __name__ == "__main__":
    main()
