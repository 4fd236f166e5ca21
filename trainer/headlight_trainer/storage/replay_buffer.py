"""A buffer that overwrites its oldest rows, and draws minibatches from the rest on the device."""

import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor

from headlight_trainer.compute.transfer import Tensors
from headlight_trainer.envs.arrays import library_of
from headlight_trainer.envs.steps import Steps
from headlight_trainer.storage.compressed_column import CompressedColumn
from headlight_trainer.storage.priorities import Priorities
from headlight_trainer.storage.replay_file import read_columns, write_columns
from headlight_trainer.storage.rollout_buffer import NONE, RolloutBuffer
from headlight_xorg.errors import HeadlightError

_MAX_MARGIN = 4096
_ROWS_PER_COPY = 1024
_BYTES_BETWEEN_CHECKS = 32 * 2**20


class ReplayBuffer(RolloutBuffer):
    """Holds the latest `capacity` rows in a ring. `transitions` counts all that it ever held.

    A GPU may gather a minibatch while new rows are written. So there, the rows within a margin of
    being overwritten are no longer drawn.
    """

    grows = False

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.written = 0  # rows, ever. With a batch of tensors, only the device has the true count.
        self.priorities: Priorities | None = None
        self.unread_since: int | None = None  # `written`, as the oldest queued step was launched
        self.margin = min(self.capacity // 32, _MAX_MARGIN) if self.device.type == "cuda" else 0
        self._dropped = 0  # rows whose compressed frames were freed to save memory
        self._counts = torch.zeros(2, dtype=torch.int64, device=self.device)  # written, dropped
        self._compressed: list[CompressedColumn] = []
        self._is_memory_full: Callable[[], bool] = bool
        self._checked_bytes = 0  # of compressed frames, when memory was last looked at
        self._max_bytes = math.inf

    @property
    def is_full(self) -> bool:
        return self.written >= self.capacity - self.margin or self._dropped > 0

    @property
    def compressed_bytes(self) -> int:
        return sum(column.stored_bytes for column in self._compressed)

    def compress_frames(self, is_memory_full: Callable[[], bool]) -> None:
        """Keep camera frames compressed. Once memory is full, the oldest rows are dropped early."""
        self._is_memory_full = is_memory_full
        for name, sensor in zip(self.obs_names, self.spec.sensors, strict=True):
            if sensor.dtype == "uint8":
                self.columns[name] = CompressedColumn(self.columns[name].shape)
                self._compressed.append(self.columns[name])

    def record(self, entries: Tensors) -> None:
        rows, columns = entries["rows"], self.columns
        columns["next"][self.sink].fill_(NONE)
        # What followed an overwritten row loses its link to it.
        columns["prev"].index_fill_(0, self.or_sink(columns["next"].take(rows)), NONE)
        super().record(entries)
        if self.priorities:
            self.priorities.admit(rows, self.or_sink(entries["prev"]))

    def publish(self) -> None:
        """Let `sample` draw the rows that have been added since the last call."""
        if not self.is_fed_tensors:
            self._counts[0].fill_(self.written)
        if self._dropped:
            self._counts[1].fill_(self._dropped)

    def published(self) -> int:
        """Count the rows that were ever written and published. This reads from the device."""
        return int(self._counts[0])

    def sample(self, count: int) -> Tensor:
        """Draw the first rows of `count` sequences.

        More rows are drawn than needed, and the first usable ones are kept. That fixes the shapes.
        """
        written, dropped = self._counts.clone()
        oldest = torch.maximum(dropped, written - (self.capacity - self.margin))
        held, draws = written - oldest, 3 * count + 64
        if self.priorities:
            rows = self.priorities.draw(draws)
        else:
            places = torch.randint(2**62, (draws * self.sequence_length,), device=self.device)
            rows = (oldest + places % held) % self.capacity
        found = self._is_usable(rows, oldest, held).cumsum(0)
        wanted = torch.arange(count, device=self.device) % found[-1].clamp_min(1)
        rows = rows.take(torch.searchsorted(found, wanted, right=True) % len(rows))
        if self.priorities:
            self.priorities.note_minibatch(rows)
        return rows

    def save(self, file: BinaryIO) -> None:
        self.publish()
        written = self.published()
        size = min(written, self.capacity)
        write_columns(file, self.columns, size, written, deflates=bool(self._compressed))

    def load(self, path: Path) -> None:
        """Keep the newest rows that fit. Episodes that were open stay truncated."""
        new_row, self.size = read_columns(path, self.columns, self.capacity)
        for link in ("prev", "next"):
            self[link].copy_(new_row[self[link].cpu()])
        self.transitions = int((self["next"] != NONE).sum())
        self._admit_all()

    def fill(self, recorded: RolloutBuffer) -> None:
        """Start with recordings, in up to half of the rows. They do not count as `transitions`."""
        self.size = min(recorded.size, self.capacity // 2)
        for rows in self.all_rows().split(_ROWS_PER_COPY):
            self.write(rows, **recorded.take(rows, *recorded.columns))
        self["next"].masked_fill_(self["next"] >= self.size, NONE)
        self._admit_all()

    def _admit_all(self) -> None:
        self.written = self.size
        self.publish()
        if self.priorities:
            self.priorities.admit(self.all_rows(), self.all_rows()[self["next"] != NONE])

    def _is_usable(self, rows: Tensor, oldest: Tensor, held: Tensor) -> Tensor:
        """Which rows start a sequence whose stacked frames are all still held."""
        step = self.columns["episode_step"].take(rows)
        usable = self.is_transition(rows)
        if self.sequence_length > 1:
            usable &= step % self.sequence_length == 0
        if self.spec.stack > 1:
            rows = self._history(rows)[0]
            earliest = (step - (self.spec.stack - 1)).clamp_min(0)
            usable &= self.columns["episode_step"].take(rows) == earliest
        return usable & ((rows - oldest) % self.capacity < held)

    def _move_links(self, agents: Any) -> None:
        self.publish()
        if self.is_fed_tensors:
            self.written = self.published()
        super()._move_links(agents)

    def _claim(self, steps: Steps) -> Any:
        count, capacity = len(steps.agent), self.capacity
        if count > capacity // 2:
            raise HeadlightError(
                f"'{self.spec.name}' has {steps.deciding:,} agents in one step, too many for a "
                f"buffer_size of {capacity:,}. Raise it."
            )
        if self._compressed:
            self._keep_within_memory(count)
        start, since = self.written, self.unread_since
        if self.is_fed_tensors:
            # A copy that has not ended has no last observation, so that entry takes no row.
            is_real: Any = ~steps.episode_start
            is_real[steps.ended :].fill_(True)
            ends = self._counts[0].to(is_real.device) + is_real.cumsum(0)
            self._counts[0].copy_(ends[-1])
            rows = library_of(ends).where(is_real, (ends - 1) % capacity, self.sink)
            count = steps.deciding
        else:
            rows = self._row_range(start, count) % capacity
            if start + count > capacity:  # an agent that outwaits the whole replay starts afresh
                self._last_row[(self._last_row - start) % capacity < count] = NONE
                if since is not None and start + count - since > self.margin:
                    self.wait_for_reads()
        self.written += count
        self.size = min(self.written, capacity)
        return rows

    def _keep_within_memory(self, count: int) -> None:
        stored = self.compressed_bytes
        if stored > self._checked_bytes + _BYTES_BETWEEN_CHECKS:
            self._checked_bytes = stored
            if self._is_memory_full():
                self._max_bytes = stored
                warnings.warn(
                    f"The compressed replay of '{self.spec.name}' has filled the memory with "
                    f"{self.size:,} of its {self.capacity:,} steps, so it will hold no more.",
                    stacklevel=1,
                )
        while self.compressed_bytes > self._max_bytes and self._dropped < self.written:
            first = max(self._dropped, self.written - self.capacity)
            self._dropped = min(first + count, self.written)
            for column in self._compressed:
                column.free([row % self.capacity for row in range(first, self._dropped)])
