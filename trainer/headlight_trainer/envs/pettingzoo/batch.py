"""Copies of a PettingZoo environment, whose agents come and go."""

import copy
import itertools
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from headlight_trainer.envs.gymnasium.batch import EnvBatch
from headlight_trainer.envs.gymnasium.behavior_writer import BehaviorWriter, report_games_over
from headlight_trainer.envs.gymnasium.checks import check_frame, check_reward
from headlight_trainer.envs.gymnasium.codec import SpaceCodec
from headlight_trainer.envs.gymnasium.factory import EnvFactory
from headlight_trainer.envs.gymnasium.infos import numbers_of_each
from headlight_trainer.envs.gymnasium.observations import MASK
from headlight_trainer.envs.gymnasium.parameters import EnvParameters
from headlight_trainer.envs.gymnasium.scores import Endings
from headlight_trainer.envs.pettingzoo.roles import Role, RoleRules, Roles
from headlight_trainer.envs.steps import Actions, Steps
from headlight_trainer.envs.worker.step_writer import StepWriter
from headlight_xorg.errors import HeadlightError

_MAX_EMPTY_RESETS = 100


@dataclass(slots=True)
class Entry:
    """Holds one agent's latest observation in its episode."""

    copy: int
    agent: Hashable
    id: int
    role: Role
    obs: Any
    reward: float
    info: Mapping[str, Any]
    terminated: bool = False


class MultiAgentBatch(EnvBatch):
    """Sorts agents into behaviors. A subclass plays the copies, and reports through `_decide` and
    `_end` who waits for an action and whose episode is over.
    """

    def __init__(
        self, factory: EnvFactory, envs: Sequence[Any], parameters: EnvParameters, rules: RoleRules
    ) -> None:
        super().__init__(factory, envs, parameters)
        self._rules = rules
        self._roles: Roles | None = None
        self._role_of: dict[Hashable, Role] = {}  # of the agents that are listed
        self._first_agents: dict[str, Hashable] = {}  # by behavior
        self._group_numbers: dict[tuple[str, str | None], int] = {}
        self._grouped_ids: set[str] = set()
        self._new_ids = itertools.count()
        self._playing: list[dict[Hashable, Entry]] = [{} for _ in envs]  # by copy
        self._ended: dict[str, list[Entry]] = defaultdict(list)  # by behavior id
        self._deciding: dict[str, list[Entry]] = defaultdict(list)

    @abstractmethod
    def _start(self, index: int, arguments: dict[str, Any]) -> bool:
        """Reset one copy with these arguments. Returns whether an agent waits for an action."""

    @abstractmethod
    def _advance(self, index: int, actions: dict[Hashable, Any]) -> bool:
        """Carry out one copy's actions. Returns whether an agent waits for an action."""

    def reset(self, seeds: Sequence[int] | None = None) -> None:
        self._ended.clear()
        self._deciding.clear()
        self._forget_games()
        for index, playing in enumerate(self._playing):
            playing.clear()
            self._restart(index, seeds[index] if seeds else None)

    def step(self, actions: Mapping[str, Actions]) -> None:
        by_copy: list[dict[Hashable, Any]] = [{} for _ in self.envs]
        for behavior_id, entries in self._deciding.items():
            codec = self.behaviors[entries[0].role.behavior].codec
            chosen = codec.actions.single(actions[behavior_id])
            for entry, action in zip(entries, chosen, strict=True):
                by_copy[entry.copy][entry.agent] = action
        self._ended.clear()
        self._deciding.clear()
        for index, own in enumerate(by_copy):
            try:
                if own and not self._advance(index, own):
                    self._end_the_absent(index, present=())
                    if self.games is None:
                        self._restart(index)
            except Exception as error:
                self._restart_copy(index, error)

    def write(self, writer: StepWriter) -> list[Steps]:
        if self.games:
            report_games_over(writer, self.games, [c for c in self.games if not self._playing[c]])
        frames = (
            [check_frame(env, env.render()) for env in self.envs] if self.factory.renders else None
        )
        return [
            self._write_behavior(writer, behavior_id, frames)
            for behavior_id in sorted({*self._ended, *self._deciding})
        ]

    def _decide(self, index: int, agent: Hashable, obs: Any, reward: Any, info: Any) -> None:
        playing = self._playing[index]
        if before := playing.get(agent):
            agent_id, role = before.id, before.role
        else:
            agent_id, role = next(self._new_ids), self._role(index, agent)
        reward, info = check_reward(self.envs[index], reward), _as_mapping(info)
        playing[agent] = entry = Entry(index, agent, agent_id, role, obs, reward, info)
        self._deciding[role.behavior_id].append(entry)

    def _end(
        self, index: int, agent: Hashable, obs: Any, reward: Any, info: Any, terminated: bool
    ) -> None:
        """An agent that never acted has no episode. With no `obs`, its previous one stands in."""
        if entry := self._playing[index].pop(agent, None):
            # Some environments reuse their observation's memory at the reset that follows.
            entry.obs = copy.deepcopy(entry.obs if obs is None else obs)
            entry.reward = check_reward(self.envs[index], reward)
            mask = (entry.info if obs is None else _as_mapping(info)).get(MASK)
            entry.info = {**_as_mapping(info), MASK: copy.deepcopy(mask)}
            entry.terminated = bool(terminated)
            self._ended[entry.role.behavior_id].append(entry)

    def _end_the_absent(self, index: int, present: Container[Hashable]) -> None:
        for agent in [agent for agent in self._playing[index] if agent not in present]:
            self._end(index, agent, None, 0.0, None, terminated=False)

    def _restart(self, index: int, seed: int | None = None) -> None:
        for _ in range(_MAX_EMPTY_RESETS):
            if self._start(index, self._reset_arguments(index, seed)):
                return
            seed = None
        raise HeadlightError(
            f"{type(self.envs[index].unwrapped).__name__}.reset() leaves no agent to act. It must "
            "fill self.agents, and give each of those an observation."
        )

    def _restart_copy(self, index: int, error: Exception) -> None:
        seed = self._replace_copy(index, error)
        for entry in self._playing[index].values():
            self._abandoned.append((entry.role.behavior_id, entry.id))
            self.behaviors[entry.role.behavior].scorekeeper.forget_game((index, entry.agent))
        self._playing[index].clear()
        for behavior_id, entries in list(self._deciding.items()):
            entries[:] = [entry for entry in entries if entry.copy != index]
            if not entries:
                del self._deciding[behavior_id]
        self._restart(index, seed)

    def _role(self, index: int, agent: Hashable) -> Role:
        if agent in self._role_of:
            return self._role_of[agent]
        env = self.envs[index]
        if self._roles is None:
            known = getattr(env, "possible_agents", env.agents)
            self._check_kinds([env.observation_space(each) for each in known])
            self._roles = Roles(self._rules, env, known, self.factory.saved_spaces)
        role = self._roles.of(agent, (each.role for each in self._playing[index].values()))
        self._admit(env, agent, role)
        if str(agent) in self._roles.listed:
            self._role_of[agent] = role
        return role

    def _admit(self, env: Any, agent: Hashable, role: Role) -> None:
        observed, chosen = env.observation_space(agent), env.action_space(agent)
        if role.group is not None:
            self._grouped_ids.add(role.behavior_id)
        if behavior := self.behaviors.get(role.behavior):
            codec = behavior.codec
            if chosen != codec.action_space or not (
                observed is codec.observation_space
                or _read_alike(self._codec(observed, chosen), codec)
            ):
                raise HeadlightError(
                    f"The agents '{self._first_agents[role.behavior]}' and '{agent}' share the "
                    f"behavior '{role.behavior}', but their spaces differ. Give them different "
                    "behaviors in gym_settings.agents."
                )
            return
        self._first_agents[role.behavior] = agent
        self.behaviors[role.behavior] = BehaviorWriter(
            role.behavior,
            self._codec(observed, chosen),
            self.factory,
            frame=check_frame(env, env.render()) if self.factory.renders else None,
            tag_prefix=f"Info/{role.behavior}/",
        )

    def _write_behavior(
        self, writer: StepWriter, behavior_id: str, frames: list[np.ndarray] | None
    ) -> Steps:
        ended, deciding = self._ended.get(behavior_id, []), self._deciding.get(behavior_id, [])
        entries, endings = ended + deciding, None
        if ended:
            endings = Endings(
                [(entry.copy, entry.agent) for entry in ended],
                [entry.terminated for entry in ended],
                numbers_of_each([entry.info for entry in ended]),
            )
        behavior, obs = self.behaviors[entries[0].role.behavior], [entry.obs for entry in entries]
        steps = behavior.write(
            writer,
            behavior_id,
            [entry.id for entry in entries],
            [leaf.collect(obs) for leaf in behavior.codec.leaves],
            [entry.reward for entry in entries],
            endings,
            in_groups=behavior_id in self._grouped_ids,
            copies=[entry.copy for entry in entries],
        )
        mask_in = behavior.codec.mask_in
        behavior.write_masks(
            steps, [None if e.terminated else mask_in(e.obs, e.info) for e in entries]
        )
        if steps.groups:
            steps.groups.id[:] = [self._group_id(entry) for entry in entries]
            steps.groups.reward[:] = 0  # PettingZoo pays only agents
        if frames:
            steps.obs[-1][:] = [frames[entry.copy] for entry in entries]
        return steps

    def _group_id(self, entry: Entry) -> int:
        if entry.role.group is None:
            return 0
        key, numbers = (entry.role.behavior_id, entry.role.group), self._group_numbers
        return 1 + numbers.setdefault(key, len(numbers)) * len(self.envs) + entry.copy


def _as_mapping(info: Any) -> Mapping[str, Any]:
    return info if isinstance(info, dict) else {}


def _read_alike(one: SpaceCodec, other: SpaceCodec) -> bool:
    return [(leaf.sensor, leaf.space.shape) for leaf in one.leaves] == [
        (leaf.sensor, leaf.space.shape) for leaf in other.leaves
    ]
