"""Reads all workers' steps of one behavior at once, and writes their actions at once."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.envs.steps import GROUP_COLUMNS, Actions, Steps, step_columns
from headlight_trainer.envs.worker.block import (
    ACTIONS,
    COUNTS,
    STEPS,
    Block,
    BlockView,
    block_columns,
)
from headlight_trainer.envs.worker.shared_buffer import SharedBuffer, row_bytes

_STEPS_BUT_GROUPS = slice(STEPS.start, -GROUP_COLUMNS)
_take_rows = functools.partial(np.ndarray.take, axis=0)
_MAX_CACHED_TURNS = 64

# Returns that many bytes as a uint8 array, which for a GPU lies in pinned memory.
AllocateBytes = Callable[[int], np.ndarray]


class _Turn(NamedTuple):
    """The rows in shared memory of some workers' entries."""

    rows: list[np.ndarray]  # for each column of the steps
    ended: int
    in_groups: bool


class BlockTable:
    """All workers' blocks for one behavior. No method loops over the workers in Python."""

    def __init__(
        self, shared: SharedBuffer, spec: BehaviorSpec, behavior_id: str, workers: int
    ) -> None:
        self.spec = spec
        self.behavior_id = behavior_id
        self._shared = shared
        self._blocks: dict[int, Block] = {}
        self._views: dict[int, BlockView] = {}
        # A worker with no block has its counts in row 0, where the buffer holds zeros.
        self._first_rows = np.zeros((len(block_columns(spec)), workers), np.int64)
        # Most turns have the workers and the counts of an earlier one.
        cached = functools.lru_cache(_MAX_CACHED_TURNS)
        self._locate = cached(functools.partial(_locate_steps, self._first_rows))
        self._action_rows = cached(functools.partial(_locate_actions, self._first_rows))
        self._slots: list[list[np.ndarray]] = [[], []]  # each has an array for each sensor
        self.remap()

    def remap(self) -> None:
        """Let go of the buffer's earlier mappings, each of which keeps a file open."""
        self._columns = [self._shared.as_rows(*column) for column in block_columns(self.spec)]
        self._views.clear()

    def add(self, worker: int, block: Block) -> None:
        """The block takes the place of any smaller one that the worker had."""
        self.remove(worker)
        self._locate.cache_clear()
        self._action_rows.cache_clear()
        self._blocks[worker] = block._replace(spec=self.spec)
        self._first_rows[:, worker] = block.first_rows

    def remove(self, worker: int) -> None:
        if block := self._blocks.pop(worker, None):
            self._shared.release(block.extent)
            self._views.pop(worker, None)
            self._first_rows[:, worker] = 0

    def view(self, worker: int) -> Steps | None:
        """One worker's steps, if it has sent any, with no copy."""
        if worker not in self._blocks:
            return None
        view = self._views.get(worker) or self._open(worker)
        ended, deciding, in_groups = view.counts
        return view.steps(ended, deciding, bool(in_groups)) if ended or deciding else None

    def gather(self, workers: list[int], allocate: AllocateBytes | None = None) -> Steps | None:
        """Copy the steps of `workers`, which are sorted: all endings, and then all decisions.

        With `allocate`, observations go into two slots of its memory in turn, not into new arrays.
        """
        counts = self._columns[COUNTS].take(self._first_rows[COUNTS].take(workers), axis=0)
        rows, ended, in_groups = self._locate(tuple(workers), counts.tobytes())
        if not len(rows[0]):
            return None
        columns, staged = self._columns[STEPS], []
        if allocate:
            slot = self._next_slot(allocate, len(rows[0]))
            # In any other mode than "clip", numpy would write to a temporary array first.
            staged = [
                column.take(own, 0, out[: len(own)], "clip")
                for column, own, out in zip(columns, rows, slot, strict=False)
            ]
        rest = map(_take_rows, columns[len(staged) :], rows[len(staged) :])
        return Steps.of_columns(self.spec, self.behavior_id, ended, in_groups, [*staged, *rest])

    def scatter(self, steps: Steps, actions: Actions) -> None:
        """Write the actions that answer the result of `view` or `gather`."""
        senders = steps.worker[steps.ended :]
        if not len(senders):
            return
        if (worker := senders.item(0)) == senders.item(-1):
            (self._views.get(worker) or self._open(worker)).write_actions(actions)
            return
        rows = self._action_rows(senders.tobytes())
        for column, own, values in zip(self._columns[ACTIONS], rows, actions, strict=True):
            if values.size:
                column[own] = values

    def _next_slot(self, allocate: AllocateBytes, entries: int) -> list[np.ndarray]:
        self._slots.reverse()
        if not self._slots[0] or len(self._slots[0][0]) < entries:
            size = 1 << entries.bit_length()
            self._slots[0] = [
                np.ndarray((size, *shape), dtype, allocate(size * row_bytes(shape, dtype)))
                for shape, dtype in step_columns(self.spec)[: len(self.spec.sensors)]
            ]
        return self._slots[0]

    def _open(self, worker: int) -> BlockView:
        self._views[worker] = BlockView(self._shared, self._blocks[worker])
        return self._views[worker]


def _locate_steps(first_rows: np.ndarray, workers: tuple[int, ...], count_bytes: bytes) -> _Turn:
    counts = np.frombuffer(count_bytes, np.int64).reshape(len(workers), -1)
    # The entries come in runs: each worker's endings, and then each worker's decisions.
    lengths = counts[:, :2].T.ravel()
    ends = lengths.cumsum()
    shifts = lengths - ends  # from a place in the result to a place in the block
    shifts[len(workers) :] += counts[:, 0]
    senders = np.array(2 * workers).repeat(lengths)
    in_groups = any(counts[:, 2].tolist())
    rows = first_rows[STEPS if in_groups else _STEPS_BUT_GROUPS].take(senders, axis=1)
    rows += np.arange(ends.item(-1)) + shifts.repeat(lengths)
    return _Turn(list(rows), ends.item(len(workers) - 1), in_groups)


def _locate_actions(first_rows: np.ndarray, sender_bytes: bytes) -> list[np.ndarray]:
    senders = np.frombuffer(sender_bytes, np.int64)
    places = np.arange(len(senders)) - senders.searchsorted(senders)
    return list(first_rows[ACTIONS].take(senders, axis=1) + places)
