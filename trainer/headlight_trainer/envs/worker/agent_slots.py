"""Turns an environment's agent ids into small keys, and totals their episodes."""

from collections.abc import Sequence
from itertools import filterfalse

import numpy as np

from headlight_trainer.envs.steps import Steps
from headlight_trainer.utils import limits
from headlight_xorg.errors import HeadlightError

# A list holds any ids. An array holds the numbers of copies, which are looked up all at once.
AgentIds = Sequence[int] | np.ndarray

_NO_SLOT = -1
# Among more than this many open episodes, an agent counts as gone once it has been silent for...
_MIN_OPEN_EPISODES = 1024
_SILENT_MESSAGES = 1000  # ...this many messages...
_SILENT_GAPS = 4  # ...and this many times the longest silence that any agent has come back from.


class AgentSlots:
    """Gives each open episode a slot. Its key is `slot * workers + worker`, so the trainer can
    index arrays by key, and tell from a key which worker it belongs to.

    An agent that vanishes with no ending loses its slot after a long silence, or sooner if the
    limit on agents is reached.
    """

    def __init__(self, worker: int, workers: int) -> None:
        self.vanished = 0  # agents so far
        self._worker = worker
        self._workers = workers
        self._by_id: dict[str, dict[int, int]] = {}  # by behavior id
        self._by_copy: dict[str, np.ndarray] = {}  # by behavior id
        self._free: list[int] = []
        self._released: list[int] = []
        self._opened = 0  # episodes so far
        self._keys = np.zeros(0, np.int64)
        self._returns = np.zeros(0)
        self._group_returns = np.zeros(0)
        self._lengths = np.zeros(0, np.int64)
        self._message = 0
        self._last_message = np.zeros(0, np.int64)
        self._longest_gap = 0

    def in_episode(self, behavior_id: str, agent_id: int) -> bool:
        return agent_id in self._by_id.get(behavior_id, ())

    def admit(self, steps: Steps, ids: AgentIds) -> None:
        """Fill in the keys and the episode totals of `steps`."""
        ended = steps.ended
        opened = self._opened
        if isinstance(ids, np.ndarray):
            slots = self._slots_of_copies(steps.behavior_id, ids, ended)
        else:
            slots = self._slots_of_agents(steps.behavior_id, ids, ended)
        steps.agent[:] = self._keys[slots]

        self._lengths[slots] = lengths = self._lengths[slots] + 1
        returns, starts = self._returns[slots] + steps.reward, steps.episode_start
        if self._opened == opened:
            starts.fill(False)
        else:
            np.equal(lengths, 0, out=starts)
            returns[starts] = 0.0  # what comes with a first observation was earned by no action
        returns[steps.non_finite] = np.nan
        self._returns[slots] = returns
        if steps.groups:
            shared = np.where(starts, 0.0, self._group_returns[slots] + steps.groups.reward)
            self._group_returns[slots] = shared
            steps.groups.episode_return[:] = shared[:ended]
        if ended:
            steps.episode_return[:] = returns[:ended]
            steps.episode_length[:] = lengths[:ended]
            self._released += slots[:ended].tolist()

    def abandon(self, behavior_id: str, agent_id: int) -> None:
        """Give up an open episode. The next one to start takes its key, which truncates it."""
        if self.in_episode(behavior_id, agent_id):
            self._free.append(self._by_id[behavior_id].pop(agent_id))

    def end_message(self) -> None:
        """Free the slots of ended episodes, so that no key is used twice in one message."""
        self._free += self._released
        self._released.clear()
        self._message += 1
        is_full = len(self._returns) - len(self._free) > limits.AGENTS_PER_PLAYER
        if is_full or self._message % _SILENT_MESSAGES == 0:
            self._release_vanished()

    def clear(self) -> None:
        self._by_id.clear()
        self._by_copy.clear()
        self._free = list(reversed(range(len(self._returns))))

    def _slots_of_copies(self, behavior_id: str, ids: np.ndarray, ended: int) -> np.ndarray:
        if behavior_id not in self._by_copy:
            # Every copy is in the first message.
            self._by_copy[behavior_id] = np.full(len(ids), _NO_SLOT)
        known = self._by_copy[behavior_id]
        slots = known[ids]
        if ended:
            known[ids[:ended]] = _NO_SLOT
            slots[ended:] = known[ids[ended:]]
        if len(new := (slots == _NO_SLOT).nonzero()[0]):
            known[ids[new]] = slots[new] = self._open_slots(len(new))
        return slots

    def _slots_of_agents(self, behavior_id: str, ids: Sequence[int], ended: int) -> np.ndarray:
        known = self._by_id.setdefault(behavior_id, {})
        taken, deciding = list(map(known.pop, ids[:ended])), ids[ended:]
        if new := list(filterfalse(known.__contains__, deciding)):
            known.update(zip(new, self._open_slots(len(new)), strict=True))
        slots = np.array([*taken, *map(known.__getitem__, deciding)])
        if len(self._returns) > _MIN_OPEN_EPISODES:
            gap = self._message - int(self._last_message[slots].min())
            self._longest_gap = max(self._longest_gap, gap)
        self._last_message[slots] = self._message
        return slots

    def _open_slots(self, count: int) -> list[int]:
        while len(self._free) < count:
            self._grow()
        self._opened += count
        slots = self._free[: -count - 1 : -1]
        del self._free[-count:]
        index = np.array(slots)
        self._lengths[index] = -1
        self._last_message[index] = self._message
        return slots

    def _grow(self) -> None:
        size = len(self._returns)
        # Twice the limit, as each agent can end one episode and start another in one message.
        room = min(max(size, 16), 2 * limits.AGENTS_PER_PLAYER - size)
        if room <= 0:
            raise too_many_agents()
        self._keys = np.arange(size + room) * self._workers + self._worker
        self._returns = np.resize(self._returns, size + room)
        self._group_returns = np.resize(self._group_returns, size + room)
        self._lengths = np.resize(self._lengths, size + room)
        self._last_message = np.resize(self._last_message, size + room)
        self._free[:0] = reversed(range(size, size + room))

    def _release_vanished(self) -> None:
        open_slots = [slot for known in self._by_id.values() for slot in known.values()]
        if len(open_slots) < _MIN_OPEN_EPISODES:
            return
        silences = self._message - self._last_message[open_slots]
        longest = max(_SILENT_MESSAGES, _SILENT_GAPS * self._longest_gap)
        if len(open_slots) > limits.AGENTS_PER_PLAYER:
            longest = min(longest, max(1, int(np.median(silences))))
        is_gone = (self._message - self._last_message > longest).tolist()
        for known in self._by_id.values():
            gone = [agent_id for agent_id, slot in known.items() if is_gone[slot]]
            self._free += map(known.pop, gone)
            self.vanished += len(gone)


def too_many_agents() -> HeadlightError:
    """Make the error for a worker with more agents than the limit."""
    return HeadlightError(
        f"It has more than the limit of {limits.AGENTS_PER_PLAYER:,} agents. "
        "Use fewer agents per player and more players (--num-envs)."
    )
