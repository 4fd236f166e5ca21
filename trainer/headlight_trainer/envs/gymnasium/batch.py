"""The interface to a worker's copies of a Python environment, of whatever kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces

from headlight_trainer.envs.gymnasium.behavior_writer import BehaviorWriter
from headlight_trainer.envs.gymnasium.codec import VERSION, SpaceCodec
from headlight_trainer.envs.gymnasium.factory import EnvFactory
from headlight_trainer.envs.gymnasium.observations import names_for, parts_of, raw_leaves
from headlight_trainer.envs.gymnasium.parameters import EnvParameters, owner_of
from headlight_trainer.envs.gymnasium.space_json import space_to_json
from headlight_trainer.envs.gymnasium.wrappers import (
    find_mask_method,
    read_wrapper_state,
    restore_wrapper_state,
)
from headlight_trainer.envs.steps import Actions, Failure, Steps
from headlight_trainer.envs.worker.step_writer import StepWriter
from headlight_xorg.errors import HeadlightError

_MESSAGES_PER_WRAPPER_STATE = 128


class EnvBatch(ABC):
    """Drives a worker's copies. After `reset` come `report`, `write` and `step`, over and over."""

    def __init__(self, factory: EnvFactory, envs: Sequence[Any], parameters: EnvParameters) -> None:
        self.factory = factory
        self.envs = list(envs)
        self.parameters = parameters
        self.behaviors: dict[str, BehaviorWriter] = {}  # those met so far, by name
        self.make_copy: Callable[[], Any] | None = None  # for one that has failed
        # In an evaluation each copy plays one game. These are the seeds of those still playing.
        self.games: dict[int, int] | None = None
        self._version = min(
            (saved.get("version", 2) if saved else 1 for saved in factory.saved_spaces.values()),
            default=VERSION,
        )
        self._failures: list[Failure] = []
        self._abandoned: list[tuple[str, int]] = []  # episodes, by behavior id and agent id
        self._messages = self._restarts = 0
        self._unrestored: list[str] = []
        for env in self.envs if factory.wrapper_state else ():
            self._unrestored = restore_wrapper_state(env, factory.wrapper_state, factory.evaluates)
        self._has_wrapper_state = bool(read_wrapper_state(self.envs[0]))

    @abstractmethod
    def reset(self, seeds: Sequence[int] | None = None) -> None:
        """Start a new episode in every copy. Open episodes are dropped."""

    @abstractmethod
    def write(self, writer: StepWriter) -> list[Steps]:
        """Write the episodes that have just ended, and the agents that wait for actions."""

    @abstractmethod
    def step(self, actions: Mapping[str, Actions]) -> None:
        """Carry out the actions, which are by behavior id."""

    def start_games(self, seeds: Sequence[int]) -> None:
        """Reset each copy with its seed, for one game of an evaluation."""
        self.games = dict(enumerate(seeds))
        self.parameters.reseed(seeds[0])
        self.factory.seed_process(seeds[0])
        self.reset(seeds)

    def report(self, writer: StepWriter) -> None:
        """Add the copies that have failed to the next message, and at times the wrappers' state."""
        if self.games is not None:
            for behavior in self.behaviors.values():
                behavior.games = self.games
        if self._failures:
            writer.failures.append(self._failures[0])  # those of one step count once
            for episode in self._abandoned:
                writer.slots.abandon(*episode)
            self._failures, self._abandoned = [], []
        if self._unrestored:
            writer.warn_once(
                f"The policy was trained with the statistics {', '.join(self._unrestored)}, and "
                "this environment has no such wrapper. Wrap it as it was for training."
            )
        if self._has_wrapper_state:
            self._messages = count = self._messages + 1
            if count % _MESSAGES_PER_WRAPPER_STATE == 0 or count.bit_count() == 1:
                writer.wrapper_state = read_wrapper_state(self.envs[0])

    def change_lesson(self, writer: StepWriter) -> bool:
        """Act on new samplers in `parameters`. Returns whether that took a reset."""
        return False

    def has_attribute(self, name: str) -> bool:
        """Whether the parameter `name` can be set on the environment."""
        return owner_of(self.envs[0], name) is not None

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _forget_games(self) -> None:
        for behavior in self.behaviors.values():
            behavior.scorekeeper.forget_games()

    def _reset_arguments(self, index: int, seed: int | None) -> dict[str, Any]:
        """Prepare one copy for its next episode, and return the arguments for its reset()."""
        if seed is not None and self.factory.evaluates:
            self.parameters.reseed(seed)
        arguments = self.parameters.prepare(self.envs[index])
        if seed is None:
            return arguments
        self.factory.seed_process(seed)
        return arguments | {"seed": seed}

    def _replace_copy(self, index: int, error: Exception) -> int:
        """Make a copy again after it has raised, and return a seed for it.

        A lone copy, a seeded game, or a mistake that would only come again, is left to the pool.
        """
        is_replaceable = len(self.envs) > 1 and self.games is None
        if not (self.make_copy and is_replaceable) or isinstance(error, HeadlightError):
            raise error
        self._failures.append(Failure.of(error))
        state = read_wrapper_state(self.envs[index])
        with suppress(Exception):
            self.envs[index].close()
        self.envs[index] = self.make_copy()
        restore_wrapper_state(self.envs[index], state, self.factory.evaluates)
        self._restarts += 1
        return int(np.random.default_rng([self.parameters.seed, self._restarts]).integers(2**31))

    def _mask_method(self, env: Any) -> Callable[[], Any] | None:
        return find_mask_method(env) if self._version > 2 else None

    def _codec(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        own_stack: int = 1,
    ) -> SpaceCodec:
        """`own_stack` is that of a frame stack of the user's, which we have taken off."""
        options, described = self.factory.options, space_to_json(observation_space)
        stack = options.get("frame_stack", 1) * own_stack
        alike = (
            saved["kinds"]
            for saved in self.factory.saved_spaces.values()
            if saved.get("observation_space") == described
        )
        codec = SpaceCodec(
            observation_space,
            action_space,
            kinds=options.get("observations"),
            saved_kinds=next(alike, None),
            resize=options.get("resize"),
            grey=options.get("grey", False),
            stack=stack,
            # The usual Atari wrappers stack, so that is how a user's own game gives its frames.
            arrives_stacked=stack > 1 and (own_stack > 1 or options.get("atari", False)),
            action_limit=options.get("action_limit"),
            version=self._version,
        )
        if self.factory.records:
            codec.leaves += raw_leaves(observation_space)
        return codec

    def _check_kinds(self, observation_spaces: Sequence[spaces.Space[Any]]) -> None:
        kinds = self.factory.options.get("observations", {})
        parts = [names_for(keys) for space in observation_spaces for keys, _ in parts_of(space)]
        if isinstance(kinds, str):
            return
        if unknown := [name for name in kinds if not any(name in names for names in parts)]:
            own = ", ".join(dict.fromkeys(names[0] or "state" for names in parts))
            raise HeadlightError(
                f"gym_settings.observations names '{unknown[0]}', but the observation has only "
                f"{own}."
            )
