"""Runs a critic's LSTM along every agent's rows, since only the actor's ran while they acted."""

from collections.abc import Iterator

import torch
from torch import Tensor

from headlight_trainer.models.layers import Memory
from headlight_trainer.storage.rollout_buffer import NONE, RolloutBuffer


def unroll_buffer(memory: Memory, encoded: Tensor, buffer: RolloutBuffer, state: str) -> Tensor:
    """Return every row's features from its `encoded` input, and fill in the column `state`.

    An agent's first row starts from what that column holds. Afterwards it is right for the rows
    that open a sequence and for those that wait, which are all that are ever read.
    """
    # The actor's own states must stay as they were when it acted.
    states = buffer[state].clone() if state == "memory" else buffer[state]
    opens = (buffer["episode_step"] % buffer.sequence_length == 0) | buffer.is_waiting()
    features, order = [], []
    first_rows = buffer.is_head().nonzero()[:, 0]
    while len(first_rows):
        rows, mask = buffer.follow(
            first_rows, buffer.sequence_length, lambda rows: (rows != NONE) & ~opens[rows]
        )
        lengths = mask.sum(dim=1)
        following = buffer["next"][rows.gather(1, lengths[:, None] - 1)[:, 0]]
        for chosen, steps, goes_on in _alike(lengths, following != NONE):
            cells, is_real = rows[chosen, :steps], mask[chosen, :steps]
            outputs, end = memory(encoded[cells], states[cells[:, 0]])
            features.append(outputs[is_real])
            order.append(cells[is_real])
            if goes_on:
                states[following[chosen]] = end
        first_rows = following[following != NONE]
    return torch.cat(features)[torch.cat(order).argsort()]


def _alike(lengths: Tensor, goes_on: Tensor) -> Iterator[tuple[Tensor, int, bool]]:
    """Sequences that can share a call, and its steps. One that goes on has no padding."""
    if not goes_on.all():
        yield ~goes_on, int(lengths[~goes_on].max()), False
    for length in lengths[goes_on].unique().tolist():
        yield goes_on & (lengths == length), length, True
