"""Minibatches: the row numbers that the host chooses, and the tensors that a loss sees.

Every choice is made on the host, so that a gradient step never waits for the device.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from torch import Tensor

from headlight_trainer.compute.padding import WEIGHT, Padding, masked_mean
from headlight_trainer.compute.transfer import Arrays, Tensors
from headlight_trainer.models.backbone import Backbone, SequenceLayout
from headlight_trainer.models.normalization import as_float
from headlight_trainer.models.policy import Policy
from headlight_trainer.storage.rollout_buffer import RolloutBuffer, SequenceBatch

NEXT = "next_"
ACTIONS = ("action_mask", "continuous", "discrete")


class Batch:
    """N steps on the training device, with S reward signals. Columns are read as attributes.

    Every batch has `action_mask` [N, choices], `continuous` [N, dimensions] and `discrete`
    [N, branches]. An on-policy one adds `log_prob` [N, dimensions + branches], `advantage` [N] and
    `returns` [N, S]. An off-policy one adds `reward` and `discount` [S, N], and `next`.

    For a loss that is static, the last steps may be padding. They repeat real steps, and `mean`
    leaves them out.
    """

    def __init__(self, tensors: Tensors, policy: Policy, prefix: str = "") -> None:
        self.tensors = tensors
        self._policy = policy
        self._prefix = prefix
        self._features: dict[Backbone, Tensor] = {}

    def __getattr__(self, name: str) -> Tensor:
        if (tensor := self.tensors.get(self._prefix + name)) is None:
            raise AttributeError(f"This batch has no '{name}', only {', '.join(self.tensors)}.")
        return tensor

    @cached_property
    def next(self) -> "Batch":
        """What each step led to: its `inputs`, `features` and `action_mask`."""
        return Batch(self.tensors, self._policy, NEXT)

    @cached_property
    def inputs(self) -> list[Tensor]:
        """Each sensor's observations as networks take them: normalized, and images in 0..1."""
        return list(map(as_float, self.encoder_inputs))

    @cached_property
    def encoder_inputs(self) -> list[Tensor]:
        """The same with frames left as bytes, which a backbone's encoders read faster."""
        sensors = range(len(self._policy.spec.sensors))
        return self._policy.inputs([self.tensors[f"{self._prefix}obs_{at}"] for at in sensors])

    def features(self, backbone: Backbone | None = None, state: str = "memory") -> Tensor:
        """[N, outputs] of a backbone, by default the policy's. Its LSTM starts from `state`."""
        if backbone is None:
            backbone = self._policy.backbone
        if backbone not in self._features:
            inputs = self.encoder_inputs
            if "members" in self.tensors:  # its mates' observations follow the batch's own
                inputs = [x[: len(self.action_mask)] for x in inputs]
            self._features[backbone] = backbone.unroll(inputs, self.layout(state))
        return self._features[backbone]

    def mean(self, values: Tensor, dim: int = 0) -> Tensor:
        """The mean of all values of the real steps, which lie along `dim`."""
        return masked_mean(values, self.tensors.get(WEIGHT), dim)

    def layout(self, state: str = "memory") -> SequenceLayout | None:
        """How the rows line up in time, if there is a memory."""
        if f"{self._prefix}order" not in self.tensors:
            return None
        return SequenceLayout(self.order, self.wanted, getattr(self, state))


def columns(buffer: RolloutBuffer, rows: np.ndarray, *names: str, prefix: str = "") -> Arrays:
    """The rows of the named columns."""
    return {prefix + name: buffer.select(name, rows) for name in names}


def steps_of(sequences: SequenceBatch, padding: Padding, length: int) -> tuple[np.ndarray, Arrays]:
    """The padded rows of sequences of at most `length` steps, and the weights that mask them."""
    rows = sequences.rows[sequences.mask]
    padded = padding.pad("steps", rows, most=len(sequences.rows) * length)
    return padded, padding.weights(len(rows), len(padded))


def in_sequence(
    buffer: RolloutBuffer,
    sequences: SequenceBatch,
    padding: Padding,
    length: int,
    steps: int,
    states: Sequence[str],
    prefix: str = "",
    wanted: tuple[np.ndarray, ...] | None = None,
) -> Arrays:
    """How the sequences' real rows line up in time, and their first states.

    `wanted` has the sequence and the time of each cell whose features are needed: by default, all.
    They are padded to `steps`.
    """
    count, longest = sequences.mask.shape
    first_rows = padding.pad("sequences", sequences.rows[:, 0], most=count)
    order = np.zeros((len(first_rows), padding.size(f"{prefix}time", longest, length)), np.int64)
    order[:count, :longest] = (sequences.mask.cumsum() - 1).reshape(count, longest)
    cells = np.ravel_multi_index(wanted or np.nonzero(sequences.mask), order.shape)
    layout: Arrays = {f"{prefix}order": order, f"{prefix}wanted": np.resize(cells, steps)}
    return layout | columns(buffer, first_rows, *states, prefix=prefix)
