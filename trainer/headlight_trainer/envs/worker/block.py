"""The part of shared memory that holds one worker's steps and actions for one behavior."""

from typing import NamedTuple

import numpy as np

from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.envs.steps import Actions, Column, Steps, step_columns
from headlight_trainer.envs.worker.shared_buffer import SharedBuffer, row_bytes
from headlight_trainer.utils import limits
from headlight_xorg.errors import HeadlightError

# A block's columns are its counts, the two of `Actions`, and then those of `Steps`.
COUNTS, ACTIONS, STEPS = 0, slice(1, 3), slice(3, None)
_CACHED_STEPS = 64


def block_columns(spec: BehaviorSpec) -> list[Column]:
    """List a block's columns. The counts are one row: ended, deciding, and whether in groups."""
    actions = [Column((spec.continuous,), "float32"), Column((len(spec.branches),), "int64")]
    return [Column((3,), "int64"), *actions, *step_columns(spec)]


class Block(NamedTuple):
    """The place in the pool's `SharedBuffer` of one worker's columns for one behavior.

    Each column starts at a multiple of its row's size. So the whole buffer can be seen as rows of
    that column, and one `take` reads the rows of any number of workers.
    """

    spec: BehaviorSpec
    behavior_id: str
    capacity: int  # in entries
    extent: range  # in bytes
    first_rows: tuple[int, ...]  # of each column

    @classmethod
    def claim(
        cls, shared: SharedBuffer, spec: BehaviorSpec, behavior_id: str, entries: int, room: int
    ) -> "Block":
        """A new block for at least so many entries, in about `room` bytes at most."""
        sizes = [row_bytes(*column) for column in block_columns(spec)]
        # Each agent can end one episode and start another in the same message.
        capacity = min(2 * entries, room // sum(sizes))
        if capacity < entries:
            raise HeadlightError(
                f"One step's observations are over the limit of {limits.STEP_BYTES // limits.MIB} "
                "MiB. Use fewer agents per player and more players, or smaller sensors."
            )
        extent = shared.claim((capacity + 1) * sum(sizes))  # with a row of each for alignment
        first_rows, offset = [], extent.start
        for size in sizes:
            first_rows.append(-(-offset // size) if size else 0)
            if size:
                offset = (first_rows[-1] + capacity) * size
        return cls(spec, behavior_id, capacity, extent, tuple(first_rows))


class BlockView:
    """A block's arrays, as views of shared memory."""

    def __init__(self, shared: SharedBuffer, block: Block) -> None:
        self.block = block
        columns = [
            shared.as_rows(*column)[first : first + block.capacity]
            for column, first in zip(block_columns(block.spec), block.first_rows, strict=True)
        ]
        self.counts = columns[COUNTS][0].data
        self._actions = Actions(*columns[ACTIONS])
        self._columns = columns[STEPS]
        # Most messages have counts that came before.
        self._cache: dict[tuple[int, int, bool], tuple[Steps, tuple[np.ndarray, ...]]] = {}

    def steps(self, ended: int, deciding: int, in_groups: bool) -> Steps:
        key = ended, deciding, in_groups
        steps, obs = self._cache.get(key) or self._lay_out(*key)
        steps.obs = obs  # tensors may have taken their place
        return steps

    def write_actions(self, actions: Actions) -> None:
        for column, values in zip(self._actions, actions, strict=True):
            if values.size:
                column[: len(values)] = values

    def read_actions(self) -> Actions:
        """Copy the actions out, since an environment may keep what it is given."""
        deciding, (continuous, discrete) = self.counts[1], self._actions
        return Actions(continuous[:deciding].copy(), discrete[:deciding].copy())

    def _lay_out(
        self, ended: int, deciding: int, in_groups: bool
    ) -> tuple[Steps, tuple[np.ndarray, ...]]:
        if len(self._cache) >= _CACHED_STEPS:
            self._cache.clear()
        block, entries = self.block, ended + deciding
        columns = [column[:entries] for column in self._columns]
        steps = Steps.of_columns(block.spec, block.behavior_id, ended, in_groups, columns)
        self._cache[ended, deciding, in_groups] = laid_out = steps, steps.obs
        return laid_out
