"""The task: find the green beacon in a walled room, and keep off the red ones."""

import numpy as np

HALF_ROOM = 5.0
BEACONS = 3  # the first is the goal
BRANCHES = (2, 3)  # stand or walk; look ahead, left or right
MAX_STEPS = 80
_STRIDE = 0.5
_TURN = np.radians(18)
_TOUCH = 1.0
_SPACING = 2.5
_TURNS = np.array([0.0, _TURN, -_TURN])


class World:
    """Holds one room for each agent. Positions are (x, y) on the floor."""

    def __init__(self, agents: int, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self.position = np.zeros((agents, 2))
        self.heading = np.zeros(agents)
        self.beacons = np.zeros((agents, BEACONS, 2))
        self._age = np.zeros(agents, int)
        self.reset(np.arange(agents))

    def reset(self, agents: np.ndarray) -> None:
        for agent in agents:
            spots = self._separate_spots()
            self.position[agent], self.beacons[agent] = spots[0], spots[1:]
            self.heading[agent] = self._random.uniform(0, 2 * np.pi)
            self._age[agent] = 0

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Take [agents, 2] choices, and return each agent's reward, terminated and truncated."""
        self.heading += _TURNS[actions[:, 1]]
        ahead = np.stack([np.cos(self.heading), np.sin(self.heading)], axis=1)
        reach = HALF_ROOM - 0.5
        self.position = (self.position + ahead * _STRIDE * actions[:, :1]).clip(-reach, reach)
        self._age += 1
        touching = np.linalg.norm(self.beacons - self.position[:, None], axis=2) < _TOUCH
        reward = np.where(touching[:, 0], 1.0, np.where(touching.any(axis=1), -0.5, 0.0))
        terminated = touching.any(axis=1)
        return reward, terminated, ~terminated & (self._age >= MAX_STEPS)

    def _separate_spots(self) -> np.ndarray:
        while True:
            spots = self._random.uniform(1 - HALF_ROOM, HALF_ROOM - 1, (BEACONS + 1, 2))
            gaps = np.linalg.norm(spots[:, None] - spots, axis=2)
            if gaps[np.triu_indices(len(spots), 1)].min() > _SPACING:
                return spots
