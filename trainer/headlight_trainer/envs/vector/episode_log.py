"""Totals the episodes of a batch of tensors on its device."""

import sys
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from headlight_trainer.envs.arrays import to_numpy
from headlight_trainer.envs.gymnasium.infos import Numbers, arrays_in
from headlight_trainer.envs.gymnasium.scores import Endings


class Episodes(NamedTuple):
    """The episodes that have ended in some steps, in the order in which they did."""

    endings: Endings
    returns: np.ndarray  # NaN where the episode held NaN or infinity
    lengths: np.ndarray
    faults: tuple[int, bool]  # the steps lost to such values, and whether that is all of them


class EpisodeLog:
    """Keeps the tensors of the latest steps of N copies, and adds them up when it is read."""

    def __init__(self, copies: int, device: Any, resets_take_a_step: bool) -> None:
        self._torch = torch = sys.modules["torch"]
        self._copies, self._device = copies, device
        self._resets_take_a_step = resets_take_a_step
        self._steps: list[tuple[Any, ...]] = []
        # By the names of some numbers in `info`: the steps that had them, and their values.
        self._infos: dict[tuple[str, ...], dict[int, Any]] = defaultdict(dict)
        # The reward, length and lost steps of the open episodes.
        self._totals = torch.zeros((3, 1, copies), dtype=torch.float64, device=device)
        self._was_done = torch.zeros((1, copies), dtype=torch.bool, device=device)

    def __len__(self) -> int:
        return len(self._steps)

    def add_info(self, info: Mapping[str, Any]) -> None:
        """Copy the numbers in the next step's `info`, with one operation for all of a shape."""
        alike: dict[tuple[Any, ...], dict[str, Any]] = defaultdict(dict)
        for name, given, is_given in arrays_in(info):
            if given.shape in ((), (self._copies,), (self._copies, 1)):
                values = self._torch.as_tensor(given)
                if is_given is not None:
                    is_given = self._torch.as_tensor(is_given, device=values.device)
                    values = self._torch.where(is_given, values.flatten(), np.nan)
                alike[values.shape, values.device][name] = values
        for named in alike.values():
            self._infos[tuple(named)][len(self)] = self._torch.stack(list(named.values()))

    def add(self, rewards: Any, starts: Any, terminations: Any, is_done: Any) -> None:
        """Keep one step. `is_done` is [N], and the others are [2, N], as in its `Steps`."""
        self._steps.append((rewards, starts, terminations, is_done))

    def read(self) -> Episodes | None:
        """Bring the finished episodes to the host, and forget their steps."""
        if not self._steps:
            return None
        torch = self._torch
        rewards, starts, terminations, is_done = map(torch.stack, zip(*self._steps, strict=True))
        was_done = torch.cat([self._was_done, is_done[:-1]])  # [T, N], like is_done
        is_played = ~starts.all(1)
        is_lost = ~is_played & ~was_done if self._resets_take_a_step else ~is_played
        gains = torch.stack([rewards.sum(1).double(), is_played, is_lost])
        # An episode's total is the running sum, less that at its first step.
        sums = torch.cat([self._totals, gains], 1).cumsum(1)
        times = torch.arange(len(self), device=self._device)[:, None]
        began = torch.where(was_done, times, -1).cummax(0).values.expand(3, -1, -1)
        totals = sums[:, 1:] - sums.gather(1, began.clamp(min=0)) * (began >= 0)
        self._totals, self._was_done = totals[:, -1:], is_done[-1:]

        when, copy = is_done.nonzero(as_tuple=True)
        returns, lengths, lost = to_numpy(totals[:, when, copy])
        terminated = to_numpy(terminations[when, 0, copy])
        endings = Endings(to_numpy(copy), terminated, self._numbers(when, copy))
        faults = int(is_lost.sum()), not is_played.any()
        self._steps.clear()
        self._infos.clear()
        return Episodes(endings, np.where(lost, np.nan, returns), lengths.astype(np.int64), faults)

    def _numbers(self, when: Any, copy: Any) -> Numbers:
        torch, numbers = self._torch, Numbers()
        for names, by_step in self._infos.items():
            absent = torch.full_like(next(iter(by_step.values())), np.nan, dtype=torch.float32)
            values = torch.stack([by_step.get(step, absent) for step in range(len(self))])
            values = values.to(self._device).reshape(len(self), len(names), -1)
            at_endings = values.expand(-1, -1, self._copies)[when, :, copy]
            for name, own in zip(names, to_numpy(at_endings.double()).T, strict=True):
                numbers[name] = np.where(np.isnan(own), numbers.get(name, np.nan), own)
        return numbers
