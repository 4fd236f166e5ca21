"""The trainer's own CPU time, with the network's work taken out.

That time limits a machine with a fast GPU and a core for each player. PPO has the batches of
ML-Agents, and both acting and updates count. free_gpu.py says what is left out.
"""

import json
from statistics import median
from typing import NamedTuple

from benchmarks import harness
from benchmarks.harness import BASE, OURS, Row, cell
from benchmarks.speed import ENDLESS, Scene

AGENTS = 16  # in each player
BUFFER = 10_240


class Cost(NamedTuple):
    microseconds: float
    messages_per_turn: float


def side_for(camera, steps_in_unit, updates):
    def side(trial):
        options, out = trial.options, trial.folder / "cost.json"
        first = 3 * BUFFER // 2  # midway between updates, and after the first
        last = first + BUFFER * max(1, round(options.scale * updates))
        # The network's time is not counted, so it is as small as can be.
        network = {"hidden_units": 8, "num_layers": 1, "vis_encode_type": "fully_connected"}
        hyper = {"batch_size": 1024, "buffer_size": BUFFER}
        settings = {"hyperparameters": hyper, "network_settings": network, "threaded": False}
        marks = {"first_step": first, "last_step": last, "out": str(out)}
        config = {
            "default_settings": settings | ENDLESS,
            "callbacks": [{"name": "benchmarks.free_gpu:FreeGpu", "kwargs": marks}],
            "torch_settings": {"compile": False, "bfloat16": False},
        }
        if (trial.sources / "trainer/headlight_trainer/models/dense_policy.py").exists():
            config["torch_settings"]["numpy_path"] = False  # 0.2.0 would not act as on a GPU
        flags = Scene(options.players, AGENTS, camera).flags(trial.folder)
        trial.run(trial.train_command(config, "--display=none", *flags), OMP_NUM_THREADS="1")
        seconds, steps, turns = json.loads(out.read_text())
        return Cost(1e6 * seconds * steps_in_unit / steps, steps / AGENTS / turns)

    return {OURS: side}


ROWS = {
    "messages": Row(f"A message of {AGENTS} vectors", side_for(0, AGENTS, updates=6)),
    "cameras": Row("A camera step, 84x84", side_for(84, 1, updates=2)),
}


def line_for(title, sides):
    def microseconds(costs):
        return median(cost.microseconds for cost in costs)

    times = [cell(sides, who, lambda costs: f"{microseconds(costs):.1f}") for who in (OURS, BASE)]
    has_both = sides.get(OURS) and sides.get(BASE)
    ratio = f"{microseconds(sides[OURS]) / microseconds(sides[BASE]):.2f}x" if has_both else ""
    ready = " and ".join(f"{each[0].messages_per_turn:.1f}" for each in sides.values() if each)
    return [title, *times, ratio, ready]


def main():
    parser = harness.make_parser(__doc__)
    parser.add_argument("--players", type=int, default=12, metavar="N", help="default: 12")
    parser.add_argument("--scale", type=float, default=1, help="of the timed span")
    options = parser.parse_args()
    results = harness.measure(ROWS, options)
    header = ["Microseconds", "headlight", options.base, "Ratio", "Messages in a turn"]
    harness.print_table(
        header, [line_for(ROWS[name].title, each) for name, each in results.items()]
    )
    harness.finish(results)


if __name__ == "__main__":
    main()
