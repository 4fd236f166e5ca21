"""Acts for the agents of one behavior during an evaluation."""

from collections.abc import Mapping, Sequence

import numpy as np

from headlight_trainer.envs.arrays import to_numpy
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.envs.steps import Actions, Steps
from headlight_trainer.models.actor import Actor, ActorState, Generators, best_of_branches, draw


class Agents:
    """Keeps each agent's memory and stacked frames, and chooses all actions in one batch."""

    def __init__(self, actor: Actor, sensors: Sequence[int], sample: bool) -> None:
        """`sensors` are the positions of the observations that the actor reads."""
        self._actor, self._sensors, self._sample = actor, sensors, sample
        self._state = actor.initial_state(0)  # by agent key

    def act(self, steps: Steps, generators: Mapping[int, np.random.Generator]) -> Actions | None:
        """Choose for the agents that wait. `generators` has each agent's own, by its key."""
        if not (count := steps.deciding):
            return None
        padding = -count % self._actor.batch_multiple
        entries = np.minimum(np.arange(count + padding) + steps.ended, len(steps.agent) - 1)
        keys = steps.agent[entries]
        columns = self._columns(int(keys.max()) + 1)
        memory, *frames = (column[keys] for column in columns)
        actions, state = self._actor.act(
            [to_numpy(steps.obs[at])[entries] for at in self._sensors],
            steps.action_mask[entries],
            ActorState(memory, tuple(frames)),
            steps.episode_start[entries],
            not self._sample,
            [generators[key] for key in keys[:count].tolist()],
        )
        for column, values in zip(columns, (state.memory, *state.frames), strict=True):
            column[keys[:count]] = values[:count]
        return Actions(actions.continuous[:count], actions.discrete[:count])

    def _columns(self, keys: int) -> list[np.ndarray]:
        old = [self._state.memory, *self._state.frames]
        if keys <= len(self._state.memory):
            return old
        self._state = self._actor.initial_state(2 * keys)
        new = [self._state.memory, *self._state.frames]
        for before, after in zip(old, new, strict=True):
            after[: len(before)] = before
        return new


class RandomActor(Actor):
    """Draws uniformly among the allowed actions, for a behavior that has no policy."""

    def __init__(self, spec: BehaviorSpec) -> None:
        super().__init__(spec, memory_size=0)

    def forward(
        self,
        obs: Sequence[np.ndarray],
        mask: np.ndarray,
        memory: np.ndarray,
        deterministic: bool,
        generators: Generators,
    ) -> tuple[Actions, np.ndarray]:
        continuous = 2 * draw(generators, "random", (len(mask), self.spec.continuous)) - 1
        scores = mask + draw(generators, "random", mask.shape)
        return Actions(continuous, best_of_branches(scores, self.spec.branches)), memory
