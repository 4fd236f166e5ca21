"""Decodes one behavior's agents from protobuf messages, and encodes their actions."""

from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.envs.steps import Actions
from headlight_trainer.envs.unity.messages import Proto
from headlight_trainer.envs.unity.observations import Layout, SensorReader
from headlight_trainer.envs.worker.channel import WorkerChannel
from headlight_xorg.errors import HeadlightError

_SPACE_CONTINUOUS = 1
_GROUP_ID = attrgetter("group_id")


def action_sizes(brain: Proto) -> tuple[int, tuple[int, ...]]:
    """Read the number of continuous actions and the sizes of the branches, in either wire form."""
    spec = brain.action_spec
    if spec.num_continuous_actions or spec.discrete_branch_sizes:
        return spec.num_continuous_actions, tuple(spec.discrete_branch_sizes)
    sizes = tuple(brain.vector_action_size_deprecated)
    if brain.vector_action_space_type_deprecated == _SPACE_CONTINUOUS:
        return sum(sizes), ()
    return 0, sizes


class BehaviorCodec:
    """Reads one behavior's agents into `Steps`, and writes the actions that answer them."""

    def __init__(
        self, brain: Proto, first_agent: Proto, layout: Layout, *, is_recorded: bool = False
    ) -> None:
        self._behavior_id = brain.brain_name
        self._in_groups = False
        self._is_hybrid = layout.hybrid_actions
        # Where ids repeat: for each entry that waits, the row of the actions that answers it.
        self._answer_rows: list[int] | None = None
        self.readers = []
        for position, first in enumerate(first_agent.observations):
            try:
                self.readers.append(SensorReader(first, position, layout, is_recorded=is_recorded))
            except HeadlightError as error:
                raise self._unreadable(first.name or f"obs_{position}", error) from None
        self.spec = BehaviorSpec(
            self._behavior_id.partition("?")[0],
            tuple(reader.sensor for reader in self.readers),
            *action_sizes(brain),
            unity_package=layout.package,
            float_image_order=layout.float_image_order,
        )

    def read(self, infos: Sequence[Proto], writer: WorkerChannel) -> None:
        ending, deciding = self._split(infos, writer)
        deciding_ids = [info.id for info in deciding]
        self._answer_rows = None
        if len(set(deciding_ids)) < len(deciding):
            ending, deciding = self._split(_without_repeats(infos), writer)
            rows = {info.id: row for row, info in enumerate(deciding)}
            self._answer_rows = [rows[agent_id] for agent_id in deciding_ids]
            deciding_ids = list(rows)
            writer.warn_once(
                f"an agent of behavior '{self.spec.name}' asked twice for one decision, as happens "
                "after a script has thrown an exception in CollectObservations. Its newest "
                "observation is used. Look for the exception in the player's log."
            )
        entries, ids = [*ending.values(), *deciding], [*ending, *deciding_ids]
        if not entries:
            return

        self._in_groups = self._in_groups or any(map(_GROUP_ID, entries))
        steps = writer.reserve(self.spec, self._behavior_id, ids, len(ending), self._in_groups)
        if steps.groups:
            steps.groups.id[:] = [info.group_id for info in entries]
            steps.groups.reward[:] = [info.group_reward for info in entries]
        steps.reward[:] = [info.reward + info.group_reward for info in entries]
        if ending:
            steps.terminated[: len(ending)] = [
                not info.max_step_reached for info in ending.values()
            ]
        if self.spec.branches:
            read_masks(deciding, steps.action_mask[len(ending) :])
        self.read_observations([info.observations for info in entries], steps.obs)

    def write(self, actions: Actions, out: Proto) -> None:
        """Write the actions into `out`. The player matches them to its agents by position."""
        if self._answer_rows:
            actions = Actions(*(values[self._answer_rows] for values in actions))
        add = out.value.add
        for floats, choices in zip(*(values.tolist() for values in actions), strict=True):
            if self._is_hybrid:
                add(continuous_actions=floats, discrete_actions=choices)
            else:  # a player from before API 1.3
                add(vector_actions_deprecated=floats + choices)

    def read_observations(self, per_agent: Sequence[Proto], out: Sequence[np.ndarray]) -> None:
        if set(map(len, per_agent)) != {len(self.readers)}:
            raise HeadlightError(
                f"The agents of behavior '{self.spec.name}' do not all have the same sensors. "
                "Give different agents different Behavior Names."
            )
        for position, reader in enumerate(self.readers):
            try:
                reader.read([observations[position] for observations in per_agent], out[position])
            except HeadlightError as error:
                raise self._unreadable(reader.sensor.name, error) from None

    def _split(
        self, infos: Sequence[Proto], writer: WorkerChannel
    ) -> tuple[dict[int, Proto], list[Proto]]:
        """Return the entries that end an open episode, by id, and those that need an action."""
        ending: dict[int, Proto] = {}
        deciding = []
        for info in infos:
            if not info.done:
                deciding.append(info)
            elif writer.slots.in_episode(self._behavior_id, info.id):
                ending.setdefault(info.id, info)
        return ending, deciding

    def _unreadable(self, sensor: str, cause: HeadlightError) -> HeadlightError:
        return HeadlightError(
            f"Cannot read sensor '{sensor}' of behavior '{self._behavior_id}': "
            f"{str(cause).rstrip('.')}. Check that sensor's settings on every agent."
        )


def read_masks(infos: Sequence[Proto], allowed: np.ndarray) -> None:
    """Fill `allowed`, [N, choices]. Unity sends what is forbidden, or no mask if nothing is."""
    masks, choices = [info.action_mask for info in infos], allowed.shape[1]
    if rows := [row for row, mask in enumerate(masks) if len(mask) == choices]:
        forbidden = b"".join([bytes(masks[row][:]) for row in rows])
        allowed[rows] = ~np.frombuffer(forbidden, bool).reshape(len(rows), choices)


def _without_repeats(infos: Sequence[Proto]) -> list[Proto]:
    """Keep each agent's last request for a decision, and all endings.

    An exception aborts Unity's step, and the entries that were queued by then go out with the next
    one. Each holds the reward since the entry before, so a dropped one passes its reward on.
    """
    last = {info.id: at for at, info in enumerate(infos) if not info.done}
    dropped: dict[int, Proto] = {}
    kept = []
    for at, info in enumerate(infos):
        if (earlier := dropped.pop(info.id, None)) is not None:
            info.reward += earlier.reward
            info.group_reward += earlier.group_reward
        if info.done or at == last[info.id]:
            kept.append(info)
        else:
            dropped[info.id] = info
    return kept
