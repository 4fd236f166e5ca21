"""A game that writes down all that happens in it, as each kind of environment."""

import copy
import itertools

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from pettingzoo import ParallelEnv
from pettingzoo.utils import parallel_to_aec

CHOICES = 4
SERIALS = itertools.count(1)
# By observation: its episode's observations so far, and its mask.
SEEN = {}
# By observation: the action taken there, the reward, the next observation, and whether it ended.
STEPS = {}


class Game(gymnasium.Env):
    """Shows a new number at every step, in memory that it reuses. Episodes end in either way."""

    action_space = spaces.Discrete(CHOICES)

    def __init__(self, masks):
        self.masks, self._obs, self._mask = masks, np.zeros(1, "f"), np.zeros(CHOICES, "int8")
        self.observation_space = number = spaces.Box(0, np.inf, (1,))
        if masks == "dict":
            mask = spaces.MultiBinary(CHOICES)
            self.observation_space = spaces.Dict(number=number, action_mask=mask)
        if masks == "method":
            self.action_masks = lambda: self._mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._history = ()
        return self._see()

    def step(self, action):
        before, random = self._history[-1], self.np_random
        reward, ending = float(random.integers(-4, 5)) / 4, random.random()
        obs, info = self._see()
        terminated, truncated = ending < 0.15, 0.1 < ending < 0.35
        STEPS[before] = int(action), reward, self._history[-1], terminated
        return obs, reward, terminated, truncated, info

    def _see(self):
        self._history += (serial := next(SERIALS),)
        self._obs[:], self._mask[:] = serial, self.np_random.integers(2, size=CHOICES)
        self._mask[serial % CHOICES] = 1
        SEEN[serial] = self._history, self._mask.astype(bool).tolist()
        if self.masks == "dict":
            return {"number": self._obs, "action_mask": self._mask}, {}
        return self._obs, {"action_mask": self._mask} if self.masks == "info" else {}


class Crowd(ParallelEnv):
    """Has a game for each agent, so that they end at different steps."""

    possible_agents, render_mode = ("p_0", "p_1", "p_2"), None

    def __init__(self, masks):
        self.metadata = {"name": "crowd"}
        self._games = {agent: Game(masks) for agent in self.possible_agents}

    def observation_space(self, agent):
        return self._games[agent].observation_space

    def action_space(self, agent):
        return Game.action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        seeds = [seed and seed * 3 + at for at in range(3)]
        return self._by_agent([self._games[a].reset(seed=seeds.pop()) for a in self.agents])

    def step(self, actions):
        result = self._by_agent([self._games[a].step(actions[a]) for a in self.agents])
        self.agents = [a for a in self.agents if not (result[2][a] or result[3][a])]
        return result

    def _by_agent(self, results):
        return [dict(zip(self.agents, part, strict=True)) for part in zip(*results, strict=True)]


def make(kind, masks):
    if kind == "single":
        return Game(masks)
    if kind in ("parallel", "turns"):
        return Crowd(masks) if kind == "parallel" else parallel_to_aec(Crowd(masks))
    # Gymnasium keeps last observations with no copy, so these games must not reuse their memory.
    return SyncVectorEnv([lambda: Copying(Game(masks))] * 3, autoreset_mode=kind)


class Copying(gymnasium.Wrapper):
    def step(self, action):
        return copy.deepcopy(super().step(action))


class PaysWhatItSees(gymnasium.Wrapper):
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, float(obs[0]), *rest


class Far(gymnasium.Env):
    """Pays for an action near 6, in a space with no bounds."""

    observation_space, action_space = spaces.Box(0, 1), spaces.Box(-np.inf, np.inf)

    def reset(self, *, seed=None, options=None):
        return np.ones(1, "f"), {}

    def step(self, action):
        return np.ones(1, "f"), -abs(action.item() - 6), True, False, {}
