"""Steps a second beside Stable-Baselines3 and SBX, with the same widths and update ratios.

The side `headlight` has no compiler. `first` compiles at once, with an empty cache, and `cached`
runs next with the cache that `first` filled. A second table gives the seconds that pass before a
run is timed, which is where compiling shows.
"""

from benchmarks import harness, speed
from benchmarks.harness import BASE, OURS, Row
from benchmarks.speed import figure_cell, headlight_side, ratio_cell, sb3_side

BATCH_SIZE = LEARNING_STARTS = 256


def our_sides(env, settings, *flags):
    settings["hyperparameters"] |= {"batch_size": BATCH_SIZE, "learning_rate_schedule": "constant"}

    def compiled(trial):
        cache = str(trial.shared / f"{env}-{settings['trainer_type']}-{trial.seed}")
        side = headlight_side(env, settings, *flags, torch_settings={"compile": "always"})
        return side(trial, XDG_CACHE_HOME=cache, TORCHINDUCTOR_CACHE_DIR=cache)

    eager = headlight_side(env, settings, *flags, torch_settings={"compile": False})
    return {OURS: eager, "first": compiled, "cached": compiled}


def peer_sides(env, algorithm, width, **arguments):
    arguments |= {"batch_size": BATCH_SIZE, "policy_kwargs": {"net_arch": [width, width]}}
    return {
        "sb3": sb3_side(env, algorithm, **arguments),
        "sbx": sb3_side(env, algorithm, library="sbx", **arguments),
    }


def sac(env, width):
    hyper = {"buffer_size": 10**6, "buffer_init_steps": LEARNING_STARTS, "steps_per_update": 1}
    network = {"hidden_units": width, "num_layers": 2}
    settings = {"trainer_type": "sac", "hyperparameters": hyper, "network_settings": network}
    ours = our_sides(env, settings, "--num-envs=1")
    return ours | peer_sides(env, "SAC", width, learning_starts=LEARNING_STARTS)


def ppo(env, width):
    hyper = {"buffer_size": 2048, "num_epoch": 10, "max_grad_norm": 0.5, "shared_critic": False}
    network = {"hidden_units": width, "num_layers": 2}
    settings = {"trainer_type": "ppo", "hyperparameters": hyper, "network_settings": network}
    return our_sides(env, settings, "--num-envs=1") | peer_sides(env, "PPO", width, n_steps=2048)


def ppo_from_pixels(env):
    """Four copies, and the `simple` encoder, which the actor and the critic share."""
    hyper = {"buffer_size": 1024, "num_epoch": 4, "max_grad_norm": 0.5, "shared_critic": True}
    network = {"hidden_units": 128, "num_layers": 1, "vis_encode_type": "simple"}
    settings = {"trainer_type": "ppo", "hyperparameters": hyper, "network_settings": network}
    arguments = {"batch_size": BATCH_SIZE, "policy_kwargs": {"net_arch": [128]}}
    peer = sb3_side(env, "PPO", 4, renders=True, n_steps=256, n_epochs=4, **arguments)
    return our_sides(env, settings, "--num-envs=4") | {"sb3": peer}


ROWS = {
    "sac-pendulum": Row("SAC, Pendulum, 2 x 64", sac("Pendulum-v1", 64)),
    "sac-halfcheetah": Row("SAC, HalfCheetah, 2 x 256", sac("HalfCheetah-v5", 256)),
    "ppo-halfcheetah": Row("PPO, HalfCheetah, 2 x 256", ppo("HalfCheetah-v5", 256)),
    "ppo-cartpole": Row("PPO, CartPole, 2 x 64", ppo("CartPole-v1", 64)),
    "ppo-miniworld": Row(
        "PPO, MiniWorld from pixels", ppo_from_pixels("miniworld:MiniWorld-OneRoomS6Fast-v0")
    ),
}


def main():
    options = speed.make_parser(__doc__, seconds=4).parse_args()
    results = harness.measure(ROWS, options)
    titles = {
        OURS: "headlight, no compiler",
        "first": "headlight, first run",
        "cached": "headlight, cached",
        BASE: f"{options.base}, no compiler",
        "sb3": "Stable-Baselines3",
        "sbx": "SBX",
    }
    speeds, starts = [], []
    for name, sides in results.items():
        ratios = ratio_cell(sides, OURS, "sb3"), ratio_cell(sides, "cached", "sbx")
        speeds.append([ROWS[name].title, *(figure_cell(sides, who) for who in titles), *ratios])
        starts.append(
            [ROWS[name].title, *(figure_cell(sides, who, "start_s", "{:.1f}") for who in titles)]
        )
    ratios = ["No compiler / Stable-Baselines3", "Cached / SBX"]
    harness.print_table(["Steps a second", *titles.values(), *ratios], speeds)
    harness.print_table(["Seconds before the timing", *titles.values()], starts)
    harness.finish(results)


if __name__ == "__main__":
    main()
