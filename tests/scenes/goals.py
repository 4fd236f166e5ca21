"""Environments with Gymnasium-Robotics' goal interface."""

import gymnasium
import numpy as np
from gymnasium import spaces

LENGTH, PIT = 6, -2


class Line(gymnasium.Env):
    """Walk to a place. The observation is the place, the episode's number and the time."""

    def __init__(self, goal=None, ends_at_goal=True, needs_info=False):
        place = spaces.Box(-9, 9, (1,))
        parts = {"achieved_goal": place, "desired_goal": place}
        self.observation_space = spaces.Dict(parts | {"observation": spaces.Box(-9, 999, (3,))})
        self.action_space = spaces.Discrete(2)
        self.reach = 0.5
        self._fixed_goal, self._ends_at_goal, self._needs_info = goal, ends_at_goal, needs_info
        self._episode = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._goal = self._fixed_goal or self.np_random.integers(1, 4)
        self._place, self._time, self._episode = 0, 0, self._episode + 1
        return self._obs(), {}

    def step(self, action):
        self._place, self._time = self._place + 2 * action - 1, self._time + 1
        obs, info = self._obs(), {"cost": 0}
        reward = float(self.compute_reward(obs["achieved_goal"], obs["desired_goal"], info))
        terminated = self._place == PIT or (self._ends_at_goal and reward == 1)
        return obs, reward, terminated, self._time == LENGTH, info

    def compute_reward(self, achieved, desired, info):
        cost = info["cost"] if self._needs_info else 0
        return (np.abs(achieved - desired).sum(-1) < self.reach) - cost

    def _obs(self):
        values = [self._place], [self._goal], [self._place, self._episode, self._time]
        return dict(zip(self.observation_space, map(np.float32, values), strict=True))


class TellingLine(Line):
    """Its compute_terminated takes one goal at a time, as that of a maze does."""

    def compute_terminated(self, achieved, desired, info):
        return bool(self._ends_at_goal and np.linalg.norm(achieved - desired) < self.reach)


def tripled():
    return gymnasium.wrappers.TransformReward(Line(), lambda reward: 3 * reward)


def repaid():
    class Repaid(gymnasium.Wrapper):
        def step(self, action):
            obs, reward, *rest = self.env.step(action)
            return obs, reward - 0.1, *rest

    return Repaid(Line())


def nested():
    env, keys = Line(), ("achieved_goal", "desired_goal")
    parts = {key: spaces.Dict(place=env.observation_space[key]) for key in keys}
    return gymnasium.wrappers.TransformObservation(
        env, lambda obs: {key: {"place": obs[key]} for key in keys}, spaces.Dict(parts)
    )
