"""Steps a second beside mlagents-learn, with the same scripted players, config and seed."""

from benchmarks import harness, speed
from benchmarks.harness import BASE, OURS, Row
from benchmarks.speed import Scene, figure_cell, player_sides, ratio_cell


def ppo(batch_size, buffer_size, **network):
    hyper = {"batch_size": batch_size, "buffer_size": buffer_size}
    return {"trainer_type": "ppo", "hyperparameters": hyper, "network_settings": network}


# The batch and the rate of updates are like those of Unity's own SAC configs.
SAC = {
    "trainer_type": "sac",
    "hyperparameters": {"batch_size": 64, "buffer_init_steps": 256, "steps_per_update": 20},
}
ROWS = {
    "cameras": Row("PPO from cameras", player_sides(Scene(camera=84), ppo(256, 2048))),
    "vectors": Row("PPO from vectors", player_sides(Scene(), ppo(1024, 10240, normalize=True))),
    "sac": Row("SAC from cameras", player_sides(Scene(camera=84), SAC)),
    "waiting": Row(
        "PPO on 16 waiting players",
        player_sides(Scene(16, agents=1, wait_ms=10), ppo(256, 1024, hidden_units=64)),
    ),
}


def main():
    options = speed.make_parser(__doc__, seconds=6).parse_args()
    results = harness.measure(ROWS, options)
    header = ["Steps a second", "headlight", "`mlagents-learn`", "Ratio", options.base]
    header += ["headlight's memory", "`mlagents-learn`'s memory"]
    lines = [
        [
            ROWS[name].title,
            figure_cell(sides, OURS),
            figure_cell(sides, "mlagents"),
            ratio_cell(sides, OURS, "mlagents"),
            figure_cell(sides, BASE),
            *(figure_cell(sides, who, "memory_mib", "{:,.0f} MiB") for who in (OURS, "mlagents")),
        ]
        for name, sides in results.items()
    ]
    harness.print_table(header, lines)
    harness.finish(results)


if __name__ == "__main__":
    main()
