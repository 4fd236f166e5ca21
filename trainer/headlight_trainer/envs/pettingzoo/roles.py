"""Which behavior, team and group each of an environment's agents belongs to."""

import itertools
import re
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from headlight_xorg.errors import HeadlightError

_MAX_KINDS = 64
_MAX_LISTED_PREFIXES = 16  # more are names of single agents
_TEAM_MEMBER = re.compile(r"(team|side|player)[\s_-]?\d[\s_-]\D*\d+", re.IGNORECASE)
_ANY_ID = re.compile(r"[\s_-]*(?:[0-9a-f]{8}(?:-?[0-9a-f]{4})*[0-9a-f]*(?![a-z])|\d+)")


class Role(NamedTuple):
    """The behavior, team and group of one agent."""

    behavior: str
    team: int
    group: str | None  # agents of one behavior and team that have the same one cooperate

    @property
    def behavior_id(self) -> str:
        return f"{self.behavior}?team={self.team}"


@dataclass(frozen=True)
class RoleRules:
    """Holds what the config says about roles."""

    # gym_settings.agents: behavior, team and group, by a pattern of agents' names.
    by_pattern: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    self_play: bool = False
    # Whether a behavior's algorithm learns from groups, by name or under "default_settings".
    uses_groups: Mapping[str, bool] = field(default_factory=dict)


class Roles:
    """Gives each agent its role. By default agents of one kind share a behavior and a team, and
    under POCA a group.

    An agent's kind is its name without the number at its end. Where the environment makes names up
    as it goes, it is the name without any number or id.
    """

    def __init__(
        self, rules: RoleRules, env: Any, agents: Sequence[Hashable], trained: Container[str] = ()
    ) -> None:
        """`agents` are those known at the start, and `trained` the behaviors of saved policies."""
        self._rules, self._env, self._trained = rules, env, trained
        names = [str(agent) for agent in agents]
        is_listed = hasattr(env, "possible_agents")
        self.listed = {name: at for at, name in enumerate(names) if is_listed}
        prefixes = set(map(_prefix, self.listed))
        self._prefixes = prefixes if len(prefixes) <= _MAX_LISTED_PREFIXES else set()
        self._kinds = list(dict.fromkeys(map(self._kind, names)))
        self._are_rivals = rules.self_play and len(self._kinds) == 1
        first: dict[str, Hashable] = {}
        self._unlike_kinds = {
            kind
            for agent in agents
            if self._spaces(first.setdefault(kind := self._kind(str(agent)), agent))
            != self._spaces(agent)
        }
        for pattern in rules.by_pattern if is_listed else ():
            if not any(self._matches(name, pattern) for name in names):
                raise HeadlightError(
                    f"gym_settings.agents: '{pattern}' matches none of the agents, which are "
                    f"{', '.join(names[:20])}."
                )

    def of(self, agent: Hashable, present: Iterable[Role]) -> Role:
        """`present` are the roles of those who already play in the agent's copy."""
        name, rules = str(agent), self._rules
        kind = self._kind(name)
        given: dict[str, Any] = {}
        for pattern, rule in rules.by_pattern.items():
            if self._matches(name, pattern):
                given |= {key: value for key, value in rule.items() if value is not None}
        own_name = name if kind in self._unlike_kinds else kind
        behavior = given.get("behavior") or re.sub(r"[^\w.-]+", "-", own_name)
        uses_groups = rules.uses_groups.get(behavior, rules.uses_groups.get("default_settings"))
        group = given.get("group", "team" if uses_groups else None)
        if "behavior" in given and not (rules.self_play or group):
            given.setdefault("team", 0)  # nothing depends on it
        if not {"behavior", "team"} <= given.keys():
            self._count(kind, name)
        if "team" in given:
            return Role(behavior, given["team"], group)
        if not self._are_rivals:
            return Role(behavior, self._kinds.index(kind), group)
        if name in self.listed:
            return Role(behavior, self.listed[name], group)
        taken = {role.team for role in present}
        free = (team for team in itertools.count() if team not in taken)
        return Role(behavior, next(free), group)

    def _kind(self, name: str) -> str:
        prefix = _prefix(name)
        if prefix in self._prefixes or prefix in self._trained or _TEAM_MEMBER.fullmatch(name):
            return prefix
        return _ANY_ID.sub("", name).strip(" _-") or "agent"

    def _count(self, kind: str, name: str) -> None:
        if kind in self._kinds:
            return
        if len(self._kinds) >= _MAX_KINDS:
            raise HeadlightError(
                f"Agents keep coming under new names, such as '{name}', and each would be a "
                "behavior or a team of its own. Say which they share, such as with "
                "gym_settings.agents: {'*': {behavior: Agent, team: 0}}."
            )
        self._kinds.append(kind)

    def _spaces(self, agent: Hashable) -> tuple[Any, Any]:
        return self._env.observation_space(agent), self._env.action_space(agent)

    def _matches(self, name: str, pattern: str) -> bool:
        return pattern in (name, _prefix(name), self._kind(name)) or fnmatchcase(name, pattern)


def _prefix(name: str) -> str:
    return re.sub(r"[\s_-]*\d+$", "", name) or "agent"
