"""Gathers minibatches from a buffer, as tensors by name.

With a memory, a minibatch is B sequences of up to T steps. If it `is_padded`, it has all B * T
cells and a `weight` that masks the padding, so its shape is fixed. Otherwise it has only the real
steps, which takes a read from the device.
"""

import torch
from torch import Tensor

from headlight_trainer.compute.transfer import Tensors
from headlight_trainer.storage.rollout_buffer import NONE, RolloutBuffer, Sequences

NEXT = "next_"
WEIGHT = "weight"
_ACTIONS = ("action_mask", "continuous", "discrete")


def gather_steps(buffer: RolloutBuffer, first_rows: Tensor, is_padded: bool) -> Tensors:
    """Gather the `rows`, observations, masks and actions of the sequences that start here."""
    tensors = {"rows": first_rows, "first_rows": first_rows}
    if buffer.memory_size:
        sequences = buffer.sequences_from(first_rows)
        tensors = _in_time(buffer, sequences, is_padded)
        tensors["first_rows"] = first_rows.take(tensors["wanted"] // tensors["order"].shape[1])
        if is_padded:
            is_real = sequences.mask.flatten().float()
            tensors[WEIGHT] = is_real / is_real.mean()
    rows = tensors["rows"]
    return tensors | buffer.observations(rows) | buffer.take(rows, *_ACTIONS)


def gather_transitions(buffer: RolloutBuffer, rows: Tensor, prefix: str = "") -> Tensors:
    """Gather single steps, each with the observation that followed and whether that is an end."""
    next_rows = buffer.columns["next"].take(rows).clamp_min(0)
    return (
        buffer.observations(rows, prefix)
        | buffer.take(rows, *_ACTIONS, prefix=prefix)
        | buffer.observations(next_rows, prefix + NEXT)
        | buffer.take(next_rows, "terminal", prefix=prefix + NEXT)
    )


def gather_following(
    buffer: RolloutBuffer, steps: Tensors, first_rows: Tensor, spans: Tensor
) -> Tensors:
    """Gather the sequences of `steps` again with one more row, for what followed each step.

    Args:
        spans: [N] how many steps later each step's successor is.

    Returns:
        Their tensors under NEXT, and `continued`: the row that each sequence's last state
        belongs to, or the sink.
    """
    length = buffer.sequence_length
    longer = buffer.follow(first_rows, length + 1, lambda rows: rows != NONE)
    tensors = _in_time(buffer, longer, WEIGHT in steps)
    width, longer_width = steps["order"].shape[1], tensors["order"].shape[1]
    sequence, time = steps["wanted"] // width, steps["wanted"] % width
    tensors["wanted"] = sequence * longer_width + (time + spans).clamp_max(longer_width - 1)
    tensors |= buffer.observations(tensors["rows"])
    continued = longer.rows[:, length].where(longer.mask[:, length], buffer.sink)
    return {NEXT + name: each for name, each in tensors.items()} | {"continued": continued}


def _in_time(buffer: RolloutBuffer, sequences: Sequences, is_padded: bool) -> Tensors:
    """The sequences' `rows`, their `SequenceLayout`, and each LSTM's first state."""
    cells, mask = sequences
    if is_padded:
        wanted = torch.arange(cells.numel(), device=cells.device)
        order = wanted.view_as(cells)
    else:
        longest = int(mask.sum(dim=1).max())
        cells, mask = cells[:, :longest], mask[:, :longest]
        wanted = mask.flatten().nonzero()[:, 0]
        order = mask.flatten().cumsum(0).view_as(cells) - 1
    layout = {"rows": cells.flatten().take(wanted), "order": order, "wanted": wanted}
    return layout | buffer.take(cells[:, 0], "memory", *buffer.states)
