"""A batched task in torch that costs little and reads nothing back from its device."""

import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

OBSERVATIONS, ACTIONS, EPISODE_STEPS = 48, 12, 200
# Every trainer gets these settings, which are usual for legged robots.
STEPS, EPOCHS, MINIBATCHES, WIDTHS = 24, 5, 4, [512, 256, 128]


class Reach(VectorEnv):
    """Each copy steers a point in 12 dimensions to a target, and sees 24 numbers of noise too."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012
    single_observation_space = spaces.Box(-float("inf"), float("inf"), (OBSERVATIONS,))
    single_action_space = spaces.Box(-float("inf"), float("inf"), (ACTIONS,))

    def __init__(self, num_envs, device="cpu"):
        self.num_envs, self.device = num_envs, device

    def reset(self, *, seed=None, options=None):
        self.state = torch.randn(self.num_envs, OBSERVATIONS, device=self.device)
        self.age = torch.arange(self.num_envs, device=self.device) % EPISODE_STEPS
        return self.state, {}

    def step(self, actions):
        point, target, *noise = self.state.split(ACTIONS, dim=1)
        point = point + 0.1 * actions.clamp(-3, 3)
        reward = -0.1 * (point - target).square().mean(dim=1)
        last = torch.cat([point, target, *noise], dim=1)
        truncated = self.age + 1 >= EPISODE_STEPS
        self.age = torch.where(truncated, 0, self.age + 1)
        self.state = torch.where(truncated[:, None], torch.randn_like(last), last)
        return self.state, reward, torch.zeros_like(truncated), truncated, {"final_obs": last}
