"""A camera task whose difficulty is seeing: bring a white hand to a green target among clutter."""

import gymnasium
import numpy as np
from gymnasium import spaces

SIDE = 32
MAX_STEPS = 20
STRIDE = 0.2
RADIUS = 0.12
CLUTTER = 3
WHITE, GREEN = (1, 1, 1), (0, 1, 0)
PIXELS = np.stack(np.meshgrid(*[np.linspace(-1.2, 1.2, SIDE)] * 2), axis=-1)


class Reaching(gymnasium.Env):
    """Each step pays more the nearer the hand is. A return of 1 would be on target throughout."""

    observation_space = spaces.Dict(camera=spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8))
    action_space = spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        random = self.np_random
        self.hand, self.target, *clutter = random.uniform(-1, 1, (2 + CLUTTER, 2))
        self._scene = np.full((SIDE, SIDE, 3), random.uniform(0, 0.3, 3))
        for place in clutter:
            self._scene = with_disk(self._scene, place, random.uniform(0, (1, 0.5, 1)))
        self._scene, self._age = with_disk(self._scene, self.target, GREEN), 0
        return self.observe(), {}

    def step(self, action):
        self.hand, self._age = (self.hand + STRIDE * action).clip(-1, 1), self._age + 1
        reward = (1 - np.tanh(2 * np.linalg.norm(self.target - self.hand))) / MAX_STEPS
        return self.observe(), reward, False, self._age == MAX_STEPS, {}

    def observe(self):
        return {"camera": (255 * with_disk(self._scene, self.hand, WHITE)).astype(np.uint8)}


class ReachingWithState(Reaching):
    """Also gives the hand's place and the way to the target, for a critic to read."""

    observation_space = spaces.Dict(**Reaching.observation_space, state=spaces.Box(-2, 2, (4,)))

    def observe(self):
        state = np.concatenate([self.hand, self.target - self.hand], dtype=np.float32)
        return super().observe() | {"state": state}


def with_disk(image, place, color):
    cover = (0.5 + (RADIUS - np.linalg.norm(PIXELS - place, axis=-1)) * SIDE / 2.4).clip(0, 1)
    return image + cover[..., None] * (np.array(color) - image)
