"""Runs Stable-Baselines3 or SBX.

`time` trains until it is killed, and moves to one core on SIGUSR1. `train` takes --steps and saves
the model. `evaluate` and `predict` load it. With --episodes, the mean return is printed.
"""

import argparse
import functools
import importlib
import json
import os
import signal
from pathlib import Path

import gymnasium
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv
from torch import nn

from benchmarks.trace import Tracer

EVALUATION_COPIES = 16


class SimpleCnn(BaseFeaturesExtractor):
    """The layers of the `simple` encoder."""

    def __init__(self, space, width=128):
        super().__init__(space, width)
        trunk = [nn.Conv2d(space.shape[0], 16, 8, 4), nn.ReLU(), nn.Conv2d(16, 32, 4, 2), nn.ReLU()]
        flat = nn.Sequential(*trunk)(torch.zeros(1, *space.shape)).numel()
        self.layers = nn.Sequential(*trunk, nn.Flatten(), nn.Linear(flat, width), nn.ReLU())

    def forward(self, images):
        return self.layers(images)


class AtariBatch(DummyVecEnv):
    """ALE's own threaded batch, which is quicker than Stable-Baselines3's wrappers."""

    def __init__(self, env_id, copies):
        self.batch = gymnasium.make_vec(f"ale_py:{env_id}", copies)
        spaces = gymnasium.Env()
        spaces.observation_space = self.batch.single_observation_space
        spaces.action_space = self.batch.single_action_space
        super().__init__([lambda: spaces])
        self.num_envs = copies

    def reset(self):
        return self.batch.reset()[0]

    def step_wait(self):
        obs, rewards, terminated, truncated, _ = self.batch.step(self.actions)
        return obs, rewards.astype(float), terminated | truncated, [{}] * self.num_envs


class Clock(BaseCallback):
    def _on_training_start(self):
        self._tracer = Tracer()

    def _on_step(self):
        self._tracer.add(self.model.n_envs)
        return True


def make_copy(name):
    """Make an environment from an id, or from `module:Class`."""
    module, _, last = name.rpartition(":")
    if last.isidentifier():
        return getattr(importlib.import_module(module), last)()
    return gymnasium.make(name)


def make_env(options, copies):
    if options.env.startswith("ALE/"):
        return AtariBatch(options.env, copies)
    # Copies that render must not share a process.
    kind = SubprocVecEnv if options.renders else DummyVecEnv
    return kind([functools.partial(make_copy, options.env)] * copies)


def make_model(algorithm, options):
    env, arguments = make_env(options, options.copies), options.arguments
    if options.renders:
        arguments["policy_kwargs"]["features_extractor_class"] = SimpleCnn
    has_images = len(env.observation_space.shape) == 3
    return algorithm("CnnPolicy" if has_images else "MlpPolicy", env, **arguments)


def use_one_core(library):
    torch.set_num_threads(1)
    if library == "sbx":  # XLA's pool cannot shrink
        core = min(os.sched_getaffinity(0))
        for thread in Path("/proc/self/task").iterdir():
            os.sched_setaffinity(int(thread.name), {core})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("action", choices=["time", "train", "evaluate", "predict"])
    add("env")
    add("--library", default="stable_baselines3")
    add("--algorithm", default="PPO")
    add("--arguments", type=json.loads, default={}, help="of the algorithm's class, as JSON")
    add("--copies", type=int, default=1)
    add("--renders", action="store_true")
    add("--model", default="model.zip")
    add("--steps", type=int)
    add("--episodes", type=int)
    options = parser.parse_args()
    algorithm = getattr(importlib.import_module(options.library), options.algorithm)
    if options.action == "time":
        signal.signal(signal.SIGUSR1, lambda *_: use_one_core(options.library))
        make_model(algorithm, options).learn(10**9, Clock())
    elif options.action == "train":
        torch.set_num_threads(1)  # which is quicker for its default networks
        model = make_model(algorithm, options).learn(options.steps)
        model.save(options.model)
    else:
        model = algorithm.load(options.model, device="cpu")
    if options.action == "predict":
        obs = model.observation_space.sample()
        for _ in range(options.steps):
            model.predict(obs, deterministic=True)
    if options.episodes:
        env = make_env(options, min(options.episodes, EVALUATION_COPIES))
        env.seed(0)
        print(evaluate_policy(model, env, options.episodes, warn=False)[0])


if __name__ == "__main__":
    main()
