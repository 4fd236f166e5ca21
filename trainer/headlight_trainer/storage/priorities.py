"""Prioritized replay (Schaul et al. 2015, arXiv:1511.05952)."""

import torch
from torch import Tensor

from headlight_trainer.storage.rollout_buffer import RolloutBuffer

_BLOCK = 256


class Priorities:
    """Draws a replay's rows by their last errors to the power `alpha`.

    It draws a block of rows by their total, and then a row within it.
    """

    def __init__(self, replay: RolloutBuffer, alpha: float) -> None:
        device, blocks = replay.device, replay.sink // _BLOCK + 1
        self.beta = torch.ones((), device=device)  # the exponent of the importance weights
        self.blocks = torch.zeros(blocks, _BLOCK, device=device)
        self.top = torch.ones((), device=device)  # the greatest priority so far
        self._replay = replay
        self._alpha = alpha
        self._by_row = self.blocks.view(-1)
        self._lowest = torch.ones((), device=device)  # in the latest minibatch

    def admit(self, new_rows: Tensor, transitions: Tensor) -> None:
        """Give the top priority to the new transitions that start a sequence."""
        replay = self._replay
        opens = replay.columns["episode_step"].take(transitions) % replay.sequence_length == 0
        self._by_row.index_fill_(0, new_rows, 0.0)
        self._by_row.index_copy_(0, transitions, self.top * (opens & (transitions != replay.sink)))

    def draw(self, count: int) -> Tensor:
        outer, inner = 1 - torch.rand(2, count, device=self.blocks.device)
        ends = self.blocks.sum(dim=1).cumsum(0)
        blocks = torch.searchsorted(ends, outer * ends[-1]).clamp_max(len(ends) - 1)
        ends = self.blocks.index_select(0, blocks).cumsum(dim=1)
        within = torch.searchsorted(ends, inner[:, None] * ends[:, -1:])[:, 0]
        return (blocks * _BLOCK + within).clamp_max(self._replay.capacity - 1)

    def note_minibatch(self, rows: Tensor) -> None:
        self._lowest.copy_(self._by_row.take(rows).min())

    def importance(self, rows: Tensor) -> Tensor:
        """The weights that undo the bias of drawing these rows. A minibatch's largest is 1."""
        return (self._by_row.take(rows) / self._lowest).nan_to_num(1.0).clamp_min(1) ** -self.beta

    def update(self, rows: Tensor, errors: Tensor) -> None:
        """Set each row's priority from the largest of the errors that are given for it."""
        priorities = (errors.nan_to_num(posinf=1e6) + 1e-6) ** self._alpha
        self._by_row.scatter_reduce_(0, rows, priorities, "amax", include_self=False)
        self.top.clamp_min_(priorities.max())
