"""Keeps normalizers up to date with what agents see."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from headlight_trainer.compute.cuda_graphs import GraphedFunction
from headlight_trainer.compute.transfer import Arrays, Tensors, on_device
from headlight_trainer.envs.arrays import library_of
from headlight_trainer.models.normalization import Moments, Preprocessor
from headlight_trainer.storage.rollout_buffer import RolloutBuffer

_ROWS_PER_UPDATE = 256  # updating at every step would cost more than acting
_MIN_ROWS = 8  # among fewer, an outlier cannot be told from the rest
_RECORDED_ROWS = 100_000


class Observer:
    """Updates the moments of a `Preprocessor` every few hundred rows.

    Without `updates_itself`, the caller pools `take_moments` over the ranks and calls `update`.
    """

    def __init__(
        self, inputs: Preprocessor, device: torch.device, updates_itself: bool = True
    ) -> None:
        self.pooled: Sequence[int] = ()  # sensors whose values stand in for each other's
        self._normalizers = inputs.by_position
        self._device = device
        self._updates_itself = updates_itself
        self._unseen: list[list[Any]] = []
        self._unseen_rows = 0
        self._graph = GraphedFunction(
            "normalizing", self._learn, device, "acting", state=inputs.buffers
        )

    def observe(self, obs: Sequence[Any], first: int = 0) -> None:
        """Take in each sensor's latest observations, from the entry `first` on."""
        if not self._normalizers:
            return
        seen = [library_of(obs[at]).asarray(obs[at][first:], copy=True) for at in self._normalizers]
        self._unseen.append(seen)
        self._unseen_rows += len(seen[0])
        if self._unseen_rows >= _ROWS_PER_UPDATE and self._updates_itself:
            # A graph takes a power of two of them, so that a few graphs serve.
            rows = 1 << (self._unseen_rows.bit_length() - 1) if self._graph.is_active else 0
            self._graph({name: values[-rows:] for name, values in self._take_unseen().items()})

    def start_from(self, recorded: RolloutBuffer) -> None:
        """Take in recordings, as so many rows that the first steps hardly move the moments."""
        rows = torch.randint(recorded.size, (_ROWS_PER_UPDATE * 16,), device=self._device)
        taken = {str(at): recorded.take(rows, f"obs_{at}")[f"obs_{at}"] for at in self._normalizers}
        for at, (count, mean, squares) in self._measure(taken).items():
            self.update({at: Moments(_RECORDED_ROWS, mean, squares * _RECORDED_ROWS / count)})

    def take_moments(self) -> dict[int, Moments]:
        """Return the moments of what was observed since the last call, on the CPU."""
        if self._unseen_rows < _MIN_ROWS:
            return {}
        moments = self._measure(on_device(self._take_unseen(), self._device))
        return {at: Moments(n, mean.cpu(), sums.cpu()) for at, (n, mean, sums) in moments.items()}

    def update(self, moments: Mapping[int, Moments]) -> None:
        for position, each in moments.items():
            self._normalizers[position].update(each)

    def warn_of_outliers(self) -> None:
        for normalizer in self._normalizers.values():
            normalizer.warn_of_outliers()

    def _take_unseen(self) -> Arrays:
        sensors = zip(self._normalizers, zip(*self._unseen, strict=True), strict=True)
        self._unseen, self._unseen_rows = [], 0
        return {str(at): library_of(parts[0]).concatenate(parts) for at, parts in sensors}

    def _learn(self, batches: Tensors) -> Tensors:
        self.update(self._measure(batches))
        return {}

    def _measure(self, batches: Tensors) -> dict[int, Moments]:
        moments = {}
        for at, normalizer in self._normalizers.items():
            batch = batches[str(at)]
            if at in self.pooled:
                batch = torch.cat([batches[str(each)] for each in self.pooled])
            stack = len(normalizer.mean) // batch.shape[1]  # whose frames are all alike
            moments[at] = normalizer.measure(batch.repeat(1, stack))
        return moments
