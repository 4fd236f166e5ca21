"""A task that only a trained LSTM can solve.

Recalling a cue would not do, because the layers before an untrained LSTM can learn to work its
gates. To flip a stored bit, the LSTM's own recurrent weights must learn.
"""

import gymnasium

STEPS = 16


class Parity(gymnasium.Env):
    """See a random bit at each step, and say whether the bits so far have an odd sum.

    The best policy earns 1. One without memory earns about 0.53.
    """

    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = self.parity = 0
        return self.draw(), {}

    def step(self, action):
        reward = float(action == self.parity) / STEPS
        self.steps += 1
        return self.draw(), reward, self.steps == STEPS, False, {}

    def draw(self):
        bit = self.np_random.integers(2)
        self.parity ^= bit
        return bit
