"""Asks an environment with Gymnasium-Robotics' goal interface what other goals would have paid."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from headlight_trainer.envs.gymnasium.codec import SpaceCodec
from headlight_trainer.envs.gymnasium.factory import EnvFactory
from headlight_trainer.envs.gymnasium.parameters import EnvParameters, layers_of
from headlight_trainer.envs.python.making import make_env
from headlight_trainer.envs.python.placement import GOALS, Measurement
from headlight_trainer.envs.vector.conventions import core_of
from headlight_xorg.errors import HeadlightError


class GoalTask:
    """Holds a spare copy of the environment in the trainer's process, which is never stepped.

    It is made and closed before the run's copies start, so it takes no port or display of theirs.
    `sensors` are the positions of the achieved and the desired goal.
    """

    def __init__(self, factory: EnvFactory, measured: Measurement) -> None:
        if measured.gives_tensors:
            raise HeadlightError("it is a batch of tensors")
        with contextlib.chdir(Path.cwd()):
            env = make_env(replace(factory, options={**factory.options, "pixels": False}))
            env.close()
            if makers := getattr(core_of(env), "env_fns", None):
                (env := makers[0]()).close()
        layers = list(layers_of(env))
        if not (owners := [each for each in layers if hasattr(each, "compute_reward")]):
            raise HeadlightError("it has no method compute_reward")
        codec = SpaceCodec.of_spec(measured.specs[0])
        keys = [leaf.keys for leaf in codec.leaves]
        if any((key,) not in keys for key in GOALS):
            raise HeadlightError("its goals have several parts. Flatten each into one vector")
        self.sensors = [keys.index((key,)) for key in GOALS]
        achieved, desired = (codec.leaves[at] for at in self.sensors)
        if len(achieved.sensor.shape) > 1 or achieved.space.shape != desired.space.shape:
            raise HeadlightError("its two goals are not vectors of one size")
        self._space = achieved.space
        self.parameters = EnvParameters({}, 0)
        self._env, self._owner = env, owners[0]
        outer = reversed(layers[: layers.index(self._owner)])
        self._reward_wrappers = [w for w in outer if isinstance(w, gymnasium.RewardWrapper)]
        self._clips_rewards = bool(factory.options.get("clip_rewards"))

    def rewards(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """Return the [N] rewards for [N, size] goals, as the run's wrappers would pass them on."""
        self.parameters.prepare(self._env)
        rewards = self._ask(self._owner.compute_reward, achieved, desired)
        for wrapper in self._reward_wrappers:
            rewards = np.array([wrapper.reward(each) for each in rewards])
        return (rewards.clip(-1, 1) if self._clips_rewards else rewards).astype(np.float32)

    def terminations(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray | None:
        """Return [N] whether these goals end an episode, or None if the environment cannot say."""
        if method := getattr(self._owner, "compute_terminated", None):
            with contextlib.suppress(NotImplementedError):
                return self._ask(method, achieved, desired).astype(bool)
        return None

    def _ask(self, method: Callable[..., Any], *sensed: np.ndarray) -> np.ndarray:
        """Call it once for all goals, or else once for each. No step's `info` is kept."""
        space, count = self._space, len(sensed[0])
        if isinstance(space, spaces.Box | spaces.MultiBinary):
            goals = [each.reshape(count, *space.shape).astype(space.dtype) for each in sensed]
        else:
            goals = [np.array([spaces.unflatten(space, row) for row in each]) for each in sensed]
        infos = np.array([{} for _ in range(count)])
        with contextlib.suppress(Exception):  # many take only one goal, and fail in any way
            return np.reshape(method(*goals, infos), count)
        return np.reshape([method(*each) for each in zip(*goals, infos, strict=True)], count)
