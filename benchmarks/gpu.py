"""Steps a second on a GPU with about 16 cores, beside each work's peer and its limit.

To rehearse on a small machine, pass `--device cpu --shrink 16`.
"""

import json

from benchmarks import harness, speed
from benchmarks.envs import tensor_task
from benchmarks.harness import BASE, HEADLIGHT, OURS, PYTHON, Row
from benchmarks.speed import (
    Rhythm,
    Scene,
    Speed,
    figure_cell,
    headlight_side,
    player_sides,
    ratio_cell,
    sb3_side,
    time_command,
)

PEERS = {"mlagents": "`mlagents-learn`", "sb3": "Stable-Baselines3", "rsl_rl": "rsl_rl"}
LIMITS = {"bare": "with a bare PPO", "random": "with random actions"}


def script_side(module, *arguments, cycle=1):
    def side(trial):
        command = [*PYTHON, "-m", f"benchmarks.peers.{module}", *arguments, trial.options.device]
        return time_command(trial, command, Rhythm.of_buffer(cycle))

    return side


def tensors(copies):
    size = copies * tensor_task.STEPS
    hyper = {"buffer_size": size, "batch_size": size // tensor_task.MINIBATCHES}
    hyper |= {"num_epoch": tensor_task.EPOCHS, "max_grad_norm": 1.0, "joint_ratio": True}
    network = {"hidden_units": tensor_task.WIDTHS, "activation": "elu", "normalize": True}
    settings = {"hyperparameters": hyper, "network_settings": network, "summary_freq": 10 * size}

    def ours(trial):
        flags = f"--num-envs={copies}", f"--set=gym_settings.kwargs.device={trial.options.device}"
        return headlight_side("benchmarks.envs.tensor_task:Reach", settings, *flags)(trial)

    others = {who: script_side("tensor_ppo", who, copies, cycle=size) for who in ("rsl_rl", "bare")}
    return Row(f"{copies:,} tensor copies, PPO", {OURS: ours, **others})


def breakout(copies):
    """PPO takes four epochs of four minibatches, on 128 steps of each copy."""
    env, batch_size = "ALE/Breakout-v5", 32 * copies
    hyper = {"buffer_size": 128 * copies, "batch_size": batch_size, "num_epoch": 4}
    flags = "--preset=atari", f"--num-envs={copies}"
    sides = {
        OURS: headlight_side(env, {"hyperparameters": hyper}, *flags),
        "sb3": sb3_side(env, "PPO", copies, n_steps=128, n_epochs=4, batch_size=batch_size),
        "random": script_side("random_atari", env, copies),
    }
    return Row(f"Breakout, {copies} copies, PPO", sides)


def demo(players):
    def random_actions(trial):
        command = [*HEADLIGHT, "bench", "--env=demo", f"--num-envs={players}", "--json"]
        report = json.loads(trial.run([*command, "--seconds=1"]))
        return Speed(report["best"]["steps_per_s"])

    ours = headlight_side("demo", {}, f"--num-envs={players}", rhythm=Rhythm(min_step=4096))
    return Row(f"The demo, {players} players", {OURS: ours, "random": random_actions})


def players(title, scene, shrink):
    """PPO has the defaults of ML-Agents."""
    hyper = {"batch_size": 1024 // shrink, "buffer_size": 10240 // shrink}
    sides = player_sides(scene, {"trainer_type": "ppo", "hyperparameters": hyper})
    return Row(f"{scene.players} players of {title}, PPO", sides)


def halfcheetah_ppo(shrink):
    """headlight has its defaults, and Stable-Baselines3 has its own on 8 copies."""
    sides = {
        OURS: headlight_side("HalfCheetah-v5", {}, rhythm=Rhythm(min_step=32768 // shrink)),
        "sb3": sb3_side("HalfCheetah-v5", "PPO", 8, n_steps=2048 // shrink),
    }
    return Row("HalfCheetah, PPO's defaults", sides)


def halfcheetah_sac():
    hyper = {"batch_size": 256, "buffer_size": 10**6, "buffer_init_steps": 500}
    settings = {
        "trainer_type": "sac",
        "hyperparameters": hyper | {"steps_per_update": 1},
        "network_settings": {"hidden_units": 256, "num_layers": 2},
    }
    sides = {
        OURS: headlight_side("HalfCheetah-v5", settings, "--num-envs=1"),
        "sb3": sb3_side("HalfCheetah-v5", "SAC", learning_starts=500),
    }
    return Row("HalfCheetah, SAC with an update for each step", sides)


def make_rows(shrink):
    count = max(2, 12 // shrink)
    return {
        "tensors": tensors(4096 // shrink),
        "breakout": breakout(max(2, 128 // shrink**2)),
        "demo": demo(max(2, 8 // shrink)),
        "single-cameras": players("one camera", Scene(count, agents=1, camera=84), shrink),
        "cameras": players("16 cameras", Scene(count, camera=84), shrink),
        "vectors": players("16 vectors", Scene(count), shrink),
        "halfcheetah-ppo": halfcheetah_ppo(shrink),
        "halfcheetah-sac": halfcheetah_sac(),
    }


def line_for(row, sides):
    peer = next((who for who in PEERS if who in sides), None)
    limit = next((who for who in LIMITS if who in sides), None)
    return [
        row.title,
        figure_cell(sides, OURS),
        figure_cell(sides, OURS, "gpu_busy", "{:.0%}"),
        figure_cell(sides, BASE),
        f"{PEERS[peer]} {figure_cell(sides, peer)}" if peer else "",
        ratio_cell(sides, OURS, peer),
        f"{figure_cell(sides, limit)} {LIMITS[limit]}" if limit else "",
        ratio_cell(sides, OURS, limit),
    ]


def main():
    parser = speed.make_parser(__doc__, seconds=6)
    parser.set_defaults(device="cuda")
    parser.add_argument(
        "--shrink", type=int, default=1, metavar="N", help="take fewer copies and smaller buffers"
    )
    options = parser.parse_args()
    results = harness.measure(rows := make_rows(options.shrink), options)
    header = ["Steps a second", "headlight", "GPU busy", options.base]
    header += ["Peer", "Ratio to the peer", "Limit", "Ratio to the limit"]
    harness.print_table(header, [line_for(rows[name], sides) for name, sides in results.items()])
    harness.finish(results)


if __name__ == "__main__":
    main()
