"""Acting without learning: what evaluation and `headlight.load` need of a policy."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.envs.steps import Actions

Generators = Sequence[np.random.Generator] | None  # one for each agent's sampled actions


class ActorState(NamedTuple):
    """What N agents carry from one step to the next."""

    memory: np.ndarray  # [N, memory_size]
    frames: tuple[np.ndarray, ...]  # each sensor's latest stack; empty where nothing is stacked


class Actor(ABC):
    """Chooses actions for the agents of one behavior, and keeps no state of its own."""

    def __init__(self, spec: BehaviorSpec, memory_size: int) -> None:
        self.spec = spec
        self.memory_size = memory_size
        # Kernels for a few rows round differently, and physics amplifies that in continuous
        # actions. In batches of a multiple of this, a row's result does not depend on their size.
        has_images = any(sensor.is_image for sensor in spec.sensors)
        self.batch_multiple = 1 if not spec.continuous else 4 if has_images else 16

    @abstractmethod
    def forward(
        self,
        obs: Sequence[np.ndarray],
        mask: np.ndarray,
        memory: np.ndarray,
        deterministic: bool,
        generators: Generators,
    ) -> tuple[Actions, np.ndarray]:
        """Actions and the next memory, from observations that are already stacked."""

    def initial_state(self, agents: int) -> ActorState:
        sensors = self.spec.stacked_sensors if self.spec.stack > 1 else ()
        frames = tuple(np.zeros((agents, *sensor.shape), sensor.dtype) for sensor in sensors)
        return ActorState(np.zeros((agents, self.memory_size), np.float32), frames)

    def act(
        self,
        obs: Sequence[np.ndarray],
        mask: np.ndarray,
        state: ActorState,
        episode_start: np.ndarray,
        deterministic: bool,
        generators: Generators = None,
    ) -> tuple[Actions, ActorState]:
        """One step of N agents. Those at an `episode_start` [N] forget their state first."""
        memory = np.where(episode_start[:, None], np.float32(0), state.memory)
        if state.frames:
            obs = [
                _push(old, new, episode_start) for old, new in zip(state.frames, obs, strict=True)
            ]
        actions, memory = self.forward(obs, mask, memory, deterministic, generators)
        return actions, ActorState(memory, tuple(obs) if state.frames else ())


def _push(stack: np.ndarray, frame: np.ndarray, episode_start: np.ndarray) -> np.ndarray:
    """As in training, an episode's first frame stands for those before it."""
    if frame.shape == stack.shape:
        return frame  # the caller has stacked them
    width = frame.shape[-1]
    pushed = np.concatenate([stack[..., width:], frame], axis=-1)
    pushed[episode_start] = np.tile(frame[episode_start], stack.shape[-1] // width)
    return pushed


def draw(generators: Generators, distribution: str, shape: Sequence[int]) -> np.ndarray:
    """Draw float32 noise with a method of numpy's generators, each row from its own, if given."""
    if generators is None:
        return getattr(np.random.default_rng(), distribution)(shape, np.float32)
    noise = np.full(shape, 0.5, np.float32)  # rows beyond the generators are padding
    for generator, row in zip(generators, noise.reshape(len(noise), -1), strict=False):
        getattr(generator, distribution)(dtype=np.float32, out=row)
    return noise


def best_of_branches(scores: np.ndarray, branches: Sequence[int]) -> np.ndarray:
    """Pick each branch's highest score: [N, sum(branches)] gives [N, len(branches)]."""
    parts = np.split(scores, np.cumsum(branches, dtype=int), axis=1)[:-1]
    return np.array([part.argmax(axis=1) for part in parts], np.int64).reshape(-1, len(scores)).T
