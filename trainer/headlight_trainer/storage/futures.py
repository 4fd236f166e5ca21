"""Draws a later row of a row's episode, without following the links one by one."""

import torch
from torch import Tensor

from headlight_trainer.storage.replay_buffer import ReplayBuffer
from headlight_trainer.storage.rollout_buffer import NONE

_MAX_STALE_SHARE = 0.01


class Futures:
    """Lists a replay's rows by episode, on the device, and does so again as 1% of them are new."""

    def __init__(self, buffer: ReplayBuffer) -> None:
        self._buffer = buffer
        self._listed_at = 0  # the rows that had been written

    def draw(self, rows: Tensor) -> Tensor:
        """Draw one of the rows that follow each of these transitions, all being equally likely."""
        buffer, written = self._buffer, self._buffer.published()
        size = min(written, buffer.capacity)
        if written - self._listed_at > _MAX_STALE_SHARE * size:
            self._list(size)
            self._listed_at = written
        known = rows.clamp_max(len(self._order) - 1)
        left = self._left[known]
        place = self._start[known] + torch.randint_like(rows, 2**62) % left.clamp_min(1)
        # Rows are overwritten oldest first, so a listed row's future is as it was listed.
        is_listed = (rows - self._listed_at) % buffer.capacity >= written - self._listed_at
        return self._order[place].where(is_listed & (left > 0), buffer.columns["next"][rows])

    def _list(self, size: int) -> None:
        """Lay out each episode from its last row back. Each round doubles the links followed."""
        following = self._buffer.columns["next"][:size]
        rows = torch.arange(size, device=following.device)
        goes_on = (following != NONE) & (following < size)
        last, left = following.where(goes_on, rows), goes_on.long()
        while (more := left[last]).any():
            last, left = last[last], left + more
        lengths = last.bincount(minlength=size)
        self._start, self._left = (lengths.cumsum(0) - lengths)[last], left
        self._order = torch.empty_like(rows).index_copy_(0, self._start + left, rows)
