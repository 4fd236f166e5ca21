"""Who was in a group with whom, and what they earned together."""

from typing import Any, NamedTuple

import numpy as np

from headlight_trainer.compute.transfer import Arrays
from headlight_trainer.envs.arrays import to_numpy
from headlight_trainer.envs.steps import Steps
from headlight_trainer.storage.rollout_buffer import NONE, RolloutBuffer


class GroupBuffer(RolloutBuffer):
    """A rollout buffer that also keeps each row's group, and the order in which rows came."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._messages = 0
        self.add_column("group", (), "int64")
        # Even for a message's endings and odd for its decisions, which come after them.
        self.add_column("stamp", (), "int64")
        self.add_column("group_reward", (), "float32")  # the part of the reward that came with it

    def link(self, steps: Steps) -> Arrays:
        self._messages += 1
        count = len(steps.agent)
        return super().link(steps) | {
            "group": steps.group_keys(),
            "stamp": 2 * self._messages + (np.arange(count) >= steps.ended),
            "group_reward": steps.groups.reward if steps.groups else np.zeros(count, np.float32),
        }


class GroupMembership(NamedTuple):
    """Says which rows were in a group together.

    A moment is one group at one stamp. Its members are each agent's latest row by then.
    """

    moment: np.ndarray  # [rows]
    members: np.ndarray  # [moments, the largest group], padded with NONE
    # [rows] Itself, but for the last step of an agent that its mates outlive: then a mate's step
    # at that time, so that what the group goes on to earn is credited to it.
    stand_in: np.ndarray
    reward: np.ndarray  # [rows] own, mates' and the group's, from a row to its successor


def membership_of(buffer: RolloutBuffer) -> GroupMembership:
    """Work out the groups of a `GroupBuffer`'s rows, on the host."""
    names = ("group", "stamp", "next", "reward", "group_reward")
    columns = {name: to_numpy(buffer[name]) for name in names}
    group, stamp, following = columns["group"], columns["stamp"], columns["next"]
    order = np.lexsort((stamp, group))
    opens_group = np.append(True, np.diff(group[order]) != 0)
    opens_moment = opens_group | np.append(True, np.diff(stamp[order]) != 0)
    moment, group_number = np.empty((2, buffer.size), np.int64)
    moment[order], group_number[order] = opens_moment.cumsum() - 1, opens_group.cumsum() - 1
    group_ends = np.append(moment[order[opens_group]][1:], opens_moment.sum())

    stays = (following != NONE) & (group[following] == group)
    until = np.where(to_numpy(buffer.is_waiting()), group_ends[group_number], moment + 1)
    until = np.where(stays, moment[following], until)
    members = _members(moment, until)
    return GroupMembership(
        moment, members, _stand_ins(columns, moment, members), _pooled(columns, moment)
    )


def _members(first: np.ndarray, until: np.ndarray) -> np.ndarray:
    """Row r is a member of the moments from first[r] up to until[r]."""
    spans = until - first
    rows = np.repeat(np.arange(len(first)), spans)
    moments = np.arange(len(rows)) + np.repeat(first - (spans.cumsum() - spans), spans)
    order, sizes = np.argsort(moments, kind="stable"), np.bincount(moments)
    places = np.arange(len(rows)) - np.repeat(sizes.cumsum() - sizes, sizes)
    members = np.full((len(sizes), sizes.max()), NONE)
    members[moments[order], places] = rows[order]
    return members


def _pooled(columns: Arrays, moment: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(columns["next"] != NONE)
    following = columns["next"][rows]
    shared = columns["group_reward"][following]
    own = columns["reward"][rows].astype(np.float64) - shared
    earned_by = np.bincount(moment[following], own, minlength=moment.max() + 1).cumsum()
    stays = columns["group"][following] == columns["group"][rows]
    reward = np.zeros(len(moment), np.float32)
    reward[rows] = shared + np.where(
        stays, earned_by[moment[following]] - earned_by[moment[rows]], own
    )
    return reward


def _stand_ins(columns: Arrays, moment: np.ndarray, members: np.ndarray) -> np.ndarray:
    following, stamp = columns["next"], columns["stamp"]
    has_ended = stamp % 2 == 0
    last_steps = np.flatnonzero((following != NONE) & has_ended[following])
    mates = members[moment[following[last_steps]]]
    # The mate that lasts longest: one that decides again, else one that ends last.
    successors = following[mates]
    lasting = np.where(has_ended[successors], stamp[successors], np.iinfo(np.int64).max)
    lasting = np.where(successors == NONE, 1, lasting) * ((mates != NONE) & ~has_ended[mates])
    outlived = lasting.max(axis=1) > 0
    stand_in = np.arange(len(moment))
    stand_in[last_steps[outlived]] = mates[outlived, lasting[outlived].argmax(axis=1)]
    return stand_in
