"""Trains on the tensor task until it is killed. Usage: rsl_rl|bare COPIES DEVICE.

`bare` is the least that PPO must do, with no normalizer, logs or checkpoints. It is the limit for
a trainer that steps the environment from Python.
"""

import itertools
import sys

import torch
from torch import nn

from benchmarks.envs.tensor_task import (
    ACTIONS,
    EPISODE_STEPS,
    EPOCHS,
    MINIBATCHES,
    OBSERVATIONS,
    STEPS,
    WIDTHS,
    Reach,
)
from benchmarks.trace import Tracer

GAMMA, LAMBDA, CLIP = 0.99, 0.95, 0.2


class TracedReach(Reach):
    def __init__(self, copies, device):
        super().__init__(copies, device)
        self._tracer = Tracer()
        self.reset()

    def step(self, actions):
        self._tracer.add(self.num_envs)
        return super().step(actions)


def train_rsl_rl(copies, device):
    from rsl_rl.runners import OnPolicyRunner
    from tensordict import TensorDict

    class Task(TracedReach):
        num_actions, max_episode_length, cfg = ACTIONS, EPISODE_STEPS, {}

        def get_observations(self):
            return TensorDict({"policy": self.state}, [self.num_envs])

        def step(self, actions):
            _, reward, _, truncated, _ = super().step(actions)
            return self.get_observations(), reward, truncated, {"time_outs": truncated}

    network = {"class_name": "MLPModel", "hidden_dims": WIDTHS, "obs_normalization": True}
    settings = {
        "num_steps_per_env": STEPS,
        "save_interval": 10**9,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "actor": network | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": dict(network),
        "algorithm": {
            "class_name": "PPO",
            "num_learning_epochs": EPOCHS,
            "num_mini_batches": MINIBATCHES,
            "schedule": "fixed",
        },
    }
    OnPolicyRunner(Task(copies, device), settings, device=device).learn(10**9)


def as_graph(work, device):
    """On a GPU, a function that replays `work`, which must read and write fixed tensors."""
    if device == "cpu":
        return work
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):  # loads the kernels, and makes Adam's moments
            work()
    with torch.cuda.graph(graph, stream=stream):
        work()
    return graph.replay


def dense(outputs):
    pairs = itertools.pairwise([OBSERVATIONS, *WIDTHS])
    hidden = [layer for pair in pairs for layer in (nn.Linear(*pair), nn.ELU())]
    return nn.Sequential(*hidden, nn.Linear(WIDTHS[-1], outputs))


class BarePPO:
    """Its columns are [STEPS, copies, ...], and hold one rollout."""

    def __init__(self, copies, device):
        self.actor, self.critic = dense(ACTIONS), dense(1)
        self.log_std = nn.Parameter(torch.zeros(ACTIONS))
        self.weights = [*self.actor.parameters(), *self.critic.parameters(), self.log_std]
        self.adam = torch.optim.Adam(self.weights, 1e-3, fused=True, capturable=device != "cpu")
        self.obs, self.next_obs = torch.zeros(2, STEPS, copies, OBSERVATIONS)
        self.action = torch.zeros(STEPS, copies, ACTIONS)
        self.reward, self.goes_on, self.log_prob = torch.zeros(3, STEPS, copies)
        self.advantage, self.returns = torch.zeros(2, STEPS, copies)
        self.seen, self.chosen = torch.zeros(copies, OBSERVATIONS), torch.zeros(copies, ACTIONS)
        self.rows = torch.arange(STEPS * copies // MINIBATCHES)

    def log_prob_of(self, obs, action):
        distance = (action - self.actor(obs)) / self.log_std.exp()
        return -(0.5 * distance.square() + self.log_std).sum(dim=-1)

    @torch.no_grad()
    def act(self):
        noise = torch.randn_like(self.chosen)
        self.chosen.copy_(self.actor(self.seen) + self.log_std.exp() * noise)

    @torch.no_grad()
    def compute_returns(self):
        value = self.critic(self.obs).squeeze(-1)
        error = self.reward + GAMMA * self.critic(self.next_obs).squeeze(-1) - value
        for step in reversed(range(STEPS - 1)):
            error[step] += GAMMA * LAMBDA * self.goes_on[step] * error[step + 1]
        self.returns.copy_(value + error)
        self.advantage.copy_((error - error.mean()) / (error.std() + 1e-8))
        self.log_prob.copy_(self.log_prob_of(self.obs, self.action))

    def learn(self):
        columns = self.obs, self.action, self.log_prob, self.advantage, self.returns
        obs, action, old, advantage, returns = (each.flatten(0, 1)[self.rows] for each in columns)
        ratio = (self.log_prob_of(obs, action) - old).exp()
        gain = torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
        loss = (self.critic(obs).squeeze(-1) - returns).square().mean() - gain.mean()
        self.adam.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.weights, 1.0)
        self.adam.step()


def train_bare(copies, device):
    torch.set_default_device(device)
    ppo, env = BarePPO(copies, device), TracedReach(copies, device)
    act, compute_returns, learn = (
        as_graph(work, device) for work in (ppo.act, ppo.compute_returns, ppo.learn)
    )
    torch.set_default_device(None)  # it slows every call
    while True:
        for step in range(STEPS):
            ppo.obs[step] = ppo.seen.copy_(env.state)
            act()
            _, ppo.reward[step], _, truncated, info = env.step(ppo.chosen)
            ppo.action[step], ppo.next_obs[step] = ppo.chosen, info["final_obs"]
            ppo.goes_on[step] = ~truncated
        compute_returns()
        for _ in range(EPOCHS):
            for rows in torch.randperm(STEPS * copies, device=device).chunk(MINIBATCHES):
                ppo.rows.copy_(rows)
                learn()
        ppo.log_std.sum().item()  # or the trace could run ahead of the device


if __name__ == "__main__":
    who, copies, device = sys.argv[1:]
    torch.set_float32_matmul_precision("high")
    {"rsl_rl": train_rsl_rl, "bare": train_bare}[who](int(copies), device)
