"""One player, with any behaviors and paces, as a PettingZoo `ParallelEnv`."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Space
from pettingzoo import ParallelEnv

from headlight_trainer.envs.adapters.players import Players
from headlight_trainer.envs.gymnasium.codec import SpaceCodec
from headlight_trainer.envs.steps import Actions, Steps, random_actions
from headlight_xorg.errors import HeadlightError

StepResult = tuple[
    dict[str, Any], dict[str, float], dict[str, bool], dict[str, bool], dict[str, dict[str, Any]]
]


@dataclass
class _Agent:
    """Holds what is known of one agent of the present episode."""

    name: str
    behavior_id: str
    codec: SpaceCodec
    obs: Any = None
    action_mask: np.ndarray | None = None
    group: int = 0
    reward: float = 0.0  # since the last step
    is_deciding: bool = False
    terminated: bool = False
    truncated: bool = False

    def info(self) -> dict[str, Any]:
        info = {"is_deciding": self.is_deciding, "behavior": self.behavior_id, "group": self.group}
        if self.action_mask is not None:
            info["action_mask"] = self.codec.actions.sample_mask(self.action_mask)
        return info


class PlayerParallelEnv(ParallelEnv):
    """A PettingZoo `ParallelEnv` over the agents of one player.

    An episode lasts until each agent has ended once. Unity restarts an agent at once and PettingZoo
    revives none, so until then such an agent gets neutral actions, and is not shown. An agent that
    did not ask for a decision has `is_deciding` False in its info, and its action is ignored.
    """

    def __init__(self, players: Players, warmup_steps: int = 0) -> None:
        self.metadata = {"name": "headlight", "render_modes": [], "is_parallelizable": True}
        self.render_mode = None
        self.agents: list[str] = []
        self.possible_agents: list[str] = []
        self.observation_spaces: dict[str, Space[Any]] = {}
        self.action_spaces: dict[str, Space[Any]] = {}
        self._players = players
        self._codecs: dict[str, SpaceCodec] = {}
        self._joined: list[_Agent] = []  # in this episode
        self._live: dict[int, _Agent] = {}  # by key
        self._idle: dict[int, str] = {}  # the behavior id of each restarted agent, by key
        self._can_step = False
        self._has_new_parameters = False
        self._start_episode(None)
        if warmup_steps:
            self._warm_up(warmup_steps)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def observation_space(self, agent: str) -> Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space[Any]:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
        """Start a new episode. A `seed` restarts the player, since Unity takes none later."""
        self._start_episode(None if seed is None else int(seed))
        self._can_step = True
        obs, _, _, _, infos = self._result(self._joined)
        return obs, infos

    def step(self, actions: Mapping[str, Any]) -> StepResult:
        """Send the deciding agents' actions, and wait until some live agent asks for another."""
        if not self._can_step:
            raise HeadlightError("Call reset() before step(), and again after a step that raised.")
        if not self._live:
            return {}, {}, {}, {}, {}
        chosen = {
            key: self._checked_action(agent, actions)
            for key, agent in self._live.items()
            if agent.is_deciding
        }
        self._can_step = False
        before, known = list(self._live.values()), len(self._joined)
        for agent in before:
            agent.reward, agent.is_deciding = 0.0, False
        deadline = time.monotonic() + self._players.timeout_s
        while self._live and not any(agent.is_deciding for agent in self._live.values()):
            if time.monotonic() > deadline:
                self._give_up_on_silent_agents()
                break
            self._players.answer(lambda steps: _actions_of(steps, chosen))
            chosen.clear()  # keys are reused, and from here on only idle agents ask
            self._receive()
        self._can_step = True
        return self._result([*before, *self._joined[known:]])

    def set_environment_parameters(self, parameters: Mapping[str, Any]) -> None:
        """Send numbers or samplers, written as in a config, with the next step or reset."""
        self._has_new_parameters = True
        self._players.set_parameters(parameters)

    def render(self) -> None:
        """Draw nothing: a player's pictures are its cameras' observations."""

    def close(self) -> None:
        self._players.close()

    def _start_episode(self, seed: int | None) -> None:
        # Where all ended together, the scene has begun the next episode by itself.
        has_begun = self._can_step and not (self._live or self._idle or self._has_new_parameters)
        self._can_step = self._has_new_parameters = False
        self._players.reset(seed, keep_new_episodes=has_begun)
        self._joined, self._live, self._idle = [], {}, {}
        self._read_decisions()
        self.agents = [agent.name for agent in self._joined]

    def _warm_up(self, steps: int) -> None:
        random, seed = np.random.default_rng(0), self._players.seed
        for _ in range(steps):
            self._players.answer(lambda waiting: random_actions(waiting, random))
            self._receive()
            if not self._live:
                self._can_step = True
                self._start_episode(None)
        self._can_step = False
        self._start_episode(seed)

    def _checked_action(self, agent: _Agent, actions: Mapping[str, Any]) -> Actions:
        if agent.name not in actions:
            raise HeadlightError(f"'{agent.name}' waits for an action, and step() was given none.")
        return agent.codec.actions.encode(actions[agent.name], 1)

    def _give_up_on_silent_agents(self) -> None:
        names = ", ".join(agent.name for agent in self._live.values())
        self._players.warn(
            f"The scene goes on, but {names} asked for no decision in "
            f"{self._players.timeout_s:g} s (timeout_wait). The episode is truncated."
        )
        for key, agent in self._live.items():
            agent.truncated = True
            self._idle[key] = agent.behavior_id
        self._live = {}

    def _receive(self) -> None:
        """Run until some agent asks for a decision, or the episode is over."""
        while self._live and not self._players.are_all_waiting:
            polled = self._players.receive()
            if polled.lost_workers:
                for agent in self._live.values():
                    agent.truncated = True
                self._live, self._idle = {}, {}
            for steps in polled.steps:
                self._read_endings(steps)
        if self._live:
            self._read_decisions()

    def _read_endings(self, steps: Steps) -> None:
        for entry, key in enumerate(steps.agent[: steps.ended].tolist()):
            self._idle.pop(key, None)
            if agent := self._live.pop(key, None):
                _observe(agent, steps, entry)
                agent.terminated = bool(steps.terminated[entry])
                agent.truncated = not agent.terminated

    def _read_decisions(self) -> None:
        for held in self._players.waiting.values():
            for steps in held:
                for entry in range(steps.ended, len(steps.agent)):
                    key = int(steps.agent[entry])
                    if steps.episode_start[entry]:
                        self._idle.pop(key, None)
                        if vanished := self._live.pop(key, None):  # its key was given away
                            vanished.truncated = True
                        self._admit(key, steps)
                    if agent := self._live.get(key):
                        _observe(agent, steps, entry)
                        agent.is_deciding = True
                        if steps.spec.branches:
                            agent.action_mask = steps.action_mask[entry].copy()

    def _admit(self, key: int, steps: Steps) -> None:
        """Count a new episode as the restart of an agent that has ended, or else add an agent."""
        behavior_id = steps.behavior_id
        peers = [agent for agent in self._joined if agent.behavior_id == behavior_id]
        ended = sum(agent.terminated or agent.truncated for agent in peers)
        if ended > list(self._idle.values()).count(behavior_id):
            self._idle[key] = behavior_id
            return
        team = f"_team{steps.team}" if steps.team else ""
        name = f"{steps.spec.name}{team}_{len(peers)}"
        if name not in self._codecs:
            self._codecs[name] = codec = SpaceCodec.of_sensors(steps.spec)
            self.observation_spaces[name] = codec.observation_space
            self.action_spaces[name] = codec.action_space
            self.possible_agents.append(name)
        self._live[key] = _Agent(name, behavior_id, self._codecs[name])
        self._joined.append(self._live[key])

    def _result(self, agents: list[_Agent]) -> StepResult:
        self.agents = [agent.name for agent in self._live.values()]
        return (
            {agent.name: agent.obs for agent in agents},
            {agent.name: agent.reward for agent in agents},
            {agent.name: agent.terminated for agent in agents},
            {agent.name: agent.truncated for agent in agents},
            {agent.name: agent.info() for agent in agents},
        )


def _observe(agent: _Agent, steps: Steps, entry: int) -> None:
    agent.obs = agent.codec.to_observation(steps.obs, entry)
    # What comes with an episode's first observation was earned by no action.
    if not steps.episode_start[entry]:
        agent.reward += float(steps.reward[entry])
    if steps.groups:
        agent.group = int(steps.groups.id[entry])


def _actions_of(steps: Steps, chosen: Mapping[int, Actions]) -> Actions:
    """Lay out the chosen actions. Other agents get zeros, and the first choice that is allowed."""
    spec, action_mask = steps.spec, steps.action_mask[steps.ended :]
    continuous = np.zeros((steps.deciding, spec.continuous), np.float32)
    discrete = np.zeros((steps.deciding, len(spec.branches)), np.int64)
    for branch, end in enumerate(np.cumsum(spec.branches)):
        discrete[:, branch] = action_mask[:, end - spec.branches[branch] : end].argmax(axis=1)
    for row, key in enumerate(steps.agent[steps.ended :].tolist()):
        if key in chosen:
            continuous[row], discrete[row] = chosen[key].continuous[0], chosen[key].discrete[0]
    return Actions(continuous, discrete)
