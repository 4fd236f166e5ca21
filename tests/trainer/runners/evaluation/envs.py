"""Environments whose right answers show that evaluation and `predict` keep a policy's state."""

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import spaces


class Echo(gymnasium.Env):
    """Pays the action itself, so a return tells which actions were taken."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012
    observation_space = spaces.Dict(
        {"at": spaces.Box(-9, 9, (3,)), "view": spaces.Box(0, 255, (20, 20, 3), np.uint8)}
    )
    action_space = spaces.Box(10, 20, (2,))

    def __init__(self, bonus=0.0, length=4, sees=True, render_mode=None, bonus_per_step=0):
        self.bonus_per_step = bonus_per_step
        self.bonus, self.length, self.sees, self.render_mode = bonus, length, sees, render_mode
        if not sees:
            self.observation_space = self.observation_space["at"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._obs(), {}

    def step(self, action):
        self.steps += 1
        self.bonus += self.bonus_per_step
        ended = self.steps == self.length
        return self._obs(), float(action.sum()) + self.bonus, ended, False, {"is_success": True}

    def render(self):
        return np.full((32, 32, 3), 50 * self.steps, np.uint8)

    def _obs(self):
        at = self.np_random.uniform(-9, 9, 3).astype(np.float32)
        view = self.np_random.integers(256, size=(20, 20, 3), dtype=np.uint8)
        return {"at": at, "view": view} if self.sees else at


def held_out(bonus=-1000.0, sees=False):
    return Echo(bonus, sees=sees)


class Walk(gymnasium.Env):
    """A chaotic walk whose seed decides its length. Only a long one succeeds, and says so."""

    observation_space = spaces.Box(-1, 1, (5,))
    action_space = spaces.Box(-1, 1, (2,))
    wind = 0.0

    def __init__(self, noise="own"):
        self.noise = noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.length = int(self.np_random.integers(1, 40))
        self.at = self.np_random.uniform(-1, 1, 5).astype(np.float32)
        return self.at, {}

    def step(self, action):
        noise = (self.np_random if self.noise == "own" else np.random).normal(size=5)
        self.at = np.sin(9 * self.at + 1000 * action.sum() + noise + self.wind).astype(np.float32)
        self.left -= 1
        info = {"steps": self.length} | ({"success": True} if self.length > 20 else {})
        return self.at, float(self.at[0]), not self.left, False, info


class Levels(Walk):
    """Goes through three levels in turn, whatever the seed."""

    level = 0

    def reset(self, *, seed=None, options=None):
        self.level = (self.level + 1) % 3
        return super().reset(seed=self.level)


def walks(num_envs):
    return gymnasium.vector.SyncVectorEnv([Walk] * num_envs)


class Race(pettingzoo.ParallelEnv):
    """Two walks, one of which ends before the other."""

    possible_agents = ("runner_0", "runner_1")
    metadata = {"name": "race"}  # noqa: RUF012

    def observation_space(self, agent):
        return Walk.observation_space

    def action_space(self, agent):
        return Walk.action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.walks = {agent: Walk() for agent in self.agents}
        seeds = np.random.default_rng(seed).integers(10**6, size=2).tolist()
        return {a: self.walks[a].reset(seed=seeds.pop())[0] for a in self.agents}, {}

    def step(self, actions):
        results = [self.walks[agent].step(action) for agent, action in actions.items()]
        self.agents = [agent for agent in self.agents if self.walks[agent].left]
        return tuple(dict(zip(actions, part, strict=True)) for part in zip(*results, strict=True))
