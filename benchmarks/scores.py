"""The scores of headlight's default PPO and of Stable-Baselines3's, at equal steps.

A score is the mean return of the final policy's likeliest actions.
"""

import json
from statistics import fmean

from benchmarks import harness
from benchmarks.harness import BASE, HEADLIGHT, OURS, PYTHON, Row, cell

EPISODES = {"FrozenLake-v1": 200}  # whose episodes pay only 0 or 1
USUAL_EPISODES = 20
ROLLOUT = 2048  # Stable-Baselines3 takes its steps in these, so every length is a multiple
# Each task's environment, and its length in rollouts.
TASKS = {
    "cartpole": ("CartPole-v1", 10),
    "acrobot": ("Acrobot-v1", 10),
    "mountaincar": ("MountainCarContinuous-v0", 12),
    "pendulum": ("Pendulum-v1", 50),
    "frozenlake": ("FrozenLake-v1", 10),
    "identity": ("stable_baselines3.common.envs:IdentityEnvBox", 5),
    "lunarlander": ("LunarLander-v3", 50),
    "bipedalwalker": ("BipedalWalker-v3", 25),
    "invertedpendulum": ("InvertedPendulum-v5", 10),
    "reacher": ("Reacher-v5", 10),
    "hopper": ("Hopper-v5", 10),
    "halfcheetah": ("HalfCheetah-v5", 25),
}


def row_for(env, steps):
    episodes = EPISODES.get(env, USUAL_EPISODES)

    def ours(trial):
        trial.run(trial.train_command({}, "--env", env, "--max-steps", steps, "--lockstep"))
        report = trial.run([*HEADLIGHT, "eval", "./run", "--episodes", episodes, "--json"])
        [returns] = json.loads(report).values()
        return fmean(returns)

    def sb3(trial):
        arguments = json.dumps({"seed": trial.seed, "device": trial.options.device})
        command = [*PYTHON, "-m", "benchmarks.peers.sb3", "train", env, "--steps", steps]
        output = trial.run([*command, "--episodes", episodes, "--arguments", arguments])
        return float(output.split()[-1])

    return Row(f"{env.rpartition(':')[2]}, {steps:,} steps", {OURS: ours, "sb3": sb3})


def show(scores):
    return f"{fmean(scores):,.4g} ({min(scores):,.4g} to {max(scores):,.4g})"


def main():
    parser = harness.make_parser(__doc__, seeds=3)
    parser.add_argument("--scale", type=float, default=1, help="of every run's length")
    options = parser.parse_args()
    rows = {
        name: row_for(env, ROLLOUT * max(1, round(options.scale * rollouts)))
        for name, (env, rollouts) in TASKS.items()
    }
    results = harness.measure(rows, options)
    titles = {OURS: "headlight", BASE: options.base, "sb3": "Stable-Baselines3"}
    lines = [
        [rows[name].title, *(cell(sides, who, show) for who in titles)]
        for name, sides in results.items()
    ]
    harness.print_table(["Mean score, and its range over the seeds", *titles.values()], lines)
    harness.finish(results)


if __name__ == "__main__":
    main()
