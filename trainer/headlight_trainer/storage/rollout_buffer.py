"""Experience as rows on the training device, each linked to its agent's previous and next row.

A row is an observation and the action chosen there. It becomes a transition when that agent's
next row arrives with the reward. An episode's last observation is a row with no action. So a row
with no successor is never trained on, only bootstrapped from, whether its episode was truncated,
its player crashed, or it is simply still waiting.

Storing and following rows reads nothing back from the device, and has no shape that depends on
the data. So CUDA graphs can do both.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from headlight_trainer.compute.transfer import Arrays, Tensors, on_device, upload
from headlight_trainer.envs.arrays import is_tensor, library_of
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.envs.steps import Steps

# Each column ends in two spare rows, so that a missing link needs no branch.
NONE = -1  # is read in place of a missing row, and never written
_SPARE_ROWS = 2  # the other is `sink`, which is written in its place, and never read
_FIRST_VALUES = {"prev": NONE, "next": NONE, "episode_step": -1}
CPU = torch.device("cpu")


class Sequences(NamedTuple):
    """B runs of up to T consecutive rows, each of one agent."""

    rows: Tensor  # [B, T], padded at the end with each sequence's first row
    mask: Tensor  # [B, T], false on padding


class RolloutBuffer:
    """Holds a behavior's rows in named columns, and grows as it must.

    `buffer[name]` is the filled part of a column, and `columns[name]` can be indexed by NONE.

    Args:
        capacity: The rows to allocate.
        memory_size: The size of an LSTM's state, or 0.
        sequence_length: Episodes are cut into sequences at each multiple of so many steps.
        holds_observations: If false, the host holds them, because the device has no room.
    """

    grows = True

    def __init__(
        self,
        spec: BehaviorSpec,
        capacity: int,
        device: torch.device = CPU,
        memory_size: int = 0,
        sequence_length: int = 1,
        holds_observations: bool = True,
    ) -> None:
        self.spec = spec
        self.capacity = capacity
        self.device = device
        self.memory_size = memory_size
        self.sequence_length = sequence_length
        self.holds_observations = holds_observations
        self.size = 0
        self.transitions = 0  # for a batch of tensors, the steps that its copies have taken
        self.columns: dict[str, Any] = {}
        self.obs_names = [f"obs_{position}" for position in range(len(spec.sensors))]
        self.states: list[str] = []  # the columns of other LSTMs than the policy's
        # Called before a write to rows that a queued gradient step may be reading.
        self.wait_for_reads: Callable[[], None] = lambda: None
        self._last_row: Any = np.full(64, NONE)  # by agent key, on the device for tensors
        self._sealed: Self | None = None
        for name, sensor in zip(self.obs_names, spec.sensors, strict=True):
            self.add_column(name, sensor.shape, sensor.dtype, device if holds_observations else CPU)
        self.add_column("action_mask", (sum(spec.branches),), "bool")
        self.add_column("continuous", (spec.continuous,))
        self.add_column("discrete", (len(spec.branches),), "int64")
        self.add_column("log_prob", (spec.continuous + len(spec.branches),))
        self.add_column("reward")  # earned by this row's action
        self.add_column("terminal", (), "bool")  # this observation is a real end, worth nothing
        for name in _FIRST_VALUES:
            self.add_column(name, (), "int64")
        for name in ("memory", "memory_after"):  # the policy's, around this row's step
            self.add_column(name, (memory_size,))

    def __getitem__(self, name: str) -> Tensor:
        return self.columns[name][: self.size]

    @property
    def sink(self) -> int:
        """The row that takes writes which belong nowhere, such as those of padding."""
        return self.capacity

    @property
    def row_bytes(self) -> int:
        return sum(column[:1].nbytes for column in self.columns.values())

    @property
    def is_fed_tensors(self) -> bool:
        """Whether its steps come from a batch of tensors, whose endings the host never sees."""
        return is_tensor(self._last_row)

    def add_column(
        self,
        name: str,
        shape: tuple[int, ...] = (),
        dtype: str = "float32",
        device: torch.device | None = None,
    ) -> None:
        shape, device = (self.capacity + _SPARE_ROWS, *shape), device or self.device
        if device == CPU:  # numpy's zeros take memory only as they are written
            column = torch.from_numpy(np.zeros(shape, dtype))
        else:
            column = torch.zeros(shape, dtype=getattr(torch, dtype), device=device)
        self.columns[name] = column.fill_(_FIRST_VALUES[name]) if name in _FIRST_VALUES else column

    def add_state(self, name: str) -> None:
        """Add a column for another LSTM's state, which is zero until an algorithm fills it in."""
        self.add_column(name, (self.memory_size,))
        self.states += [name] if self.memory_size else []

    def take(self, rows: Tensor, *names: str, prefix: str = "") -> Tensors:
        """Gather these rows of the named columns."""
        return {prefix + name: self._take(name, rows) for name in names}

    def write(self, rows: Tensor, **values: Tensor) -> None:
        """Set these rows of the named columns."""
        for name, each in values.items():
            column = self.columns[name]
            if name in self.obs_names and not self.holds_observations:
                column.index_copy_(0, rows.cpu(), each.cpu())
            elif each.numel():
                column.index_copy_(0, rows, each)

    def observations(self, rows: Tensor, prefix: str = "") -> Tensors:
        """Gather each sensor's observations. Stacks are joined here, so a frame is stored once."""
        if self.spec.stack == 1:
            return self.take(rows, *self.obs_names, prefix=prefix)
        history = self._history(rows)
        frames = self.take(history.flatten(), *self.obs_names, prefix=prefix)
        return {
            name: torch.cat(each.unflatten(0, history.shape).unbind(), dim=-1)
            for name, each in frames.items()
        }

    def append(self, steps: Steps) -> Tensor:
        """Add the entries, and return the rows that now need actions."""
        entries = on_device(self.link(steps), self.device)
        self.record(entries)
        return entries["rows"][steps.ended :]

    def link(self, steps: Steps) -> Arrays:
        """Choose a row for each entry and find its agent's previous one, for `record`."""
        agents, ended, xp = steps.agent, steps.ended, library_of(steps.agent)
        if is_tensor(agents) != self.is_fed_tensors:
            self._move_links(agents)
        elif xp is not np:
            self.transitions += steps.deciding
        if xp is np:
            if (highest := int(agents.max())) >= len(self._last_row):
                self._last_row = np.append(self._last_row, np.full(highest + 1, NONE))
            if has_non_finite := np.count_nonzero(steps.non_finite):
                self._drop_episodes(agents[steps.non_finite & ~steps.episode_start])
        rows = self._claim(steps)
        # At an episode's start, the key may have been that of an agent which vanished.
        previous = xp.where(steps.episode_start, NONE, self._last_row[agents])
        self._last_row[agents[ended:]] = rows[ended:]
        if xp is np:
            self.transitions += int(np.count_nonzero(previous != NONE))
            self._last_row[agents[:ended]] = NONE
            if has_non_finite:
                self._last_row[agents[steps.non_finite]] = NONE
        entries = dict(zip(self.obs_names, steps.obs, strict=True))
        entries |= {"action_mask": steps.action_mask, "terminal": steps.terminated}
        return entries | {"prev": previous, "rows": rows, "prev_reward": steps.reward}

    def record(self, entries: Tensors) -> None:
        """Write what `link` returned to the columns."""
        columns, rows, previous = self.columns, entries["rows"], entries["prev"]
        values = {name: each for name, each in entries.items() if name in columns}
        values["episode_step"] = columns["episode_step"].take(previous) + 1
        if self.memory_size:
            values["memory"] = columns["memory_after"][previous]
            values |= dict.fromkeys(self.states, torch.zeros_like(values["memory"]))
        self.write(rows, **values)
        columns["next"].index_fill_(0, rows, NONE)
        # The link comes last, so a gradient step on another stream never sees half a transition.
        self.write(self.or_sink(previous), reward=entries["prev_reward"], next=rows)

    def or_sink(self, rows: Tensor) -> Tensor:
        """Make rows that may be NONE safe to write to."""
        return rows.remainder(self.capacity + 1)

    def forget_worker(self, worker: int, workers: int) -> None:
        """Truncate the worker's open episodes at their last observation."""
        self._last_row[worker::workers] = NONE

    def clear(self) -> None:
        """Keep only the rows that still wait for their reward, and the frames that they stack."""
        if self.is_fed_tensors:
            waiting: Any = torch.arange(len(self._last_row) // 2, device=self._last_row.device)
        else:
            waiting = np.flatnonzero(self._last_row != NONE)
        count = len(waiting)
        kept = self._history(upload(self._last_row[waiting], self.device).clamp_min(0)).flatten()
        rows = torch.arange(len(kept), device=self.device)
        values = self.take(kept, *self.columns)
        if len(kept) > self.capacity:
            self._grow(len(kept))
        values["prev"], values["next"] = (rows - count).clamp_min(NONE), torch.full_like(rows, NONE)
        self.write(rows, **values)
        self._last_row[waiting] = self._row_range(len(kept) - count, count)
        self.size, self.transitions = len(kept), 0

    def seal(self) -> Self:
        """Clear this buffer, and return its rows as another that is valid until the next call."""
        if self._sealed is None or self._sealed.capacity != self.capacity:
            self._sealed = copy.copy(self)
            self._sealed.columns = {name: each.clone() for name, each in self.columns.items()}
        sealed = self._sealed
        sealed.size, sealed.transitions = self.size, self.transitions
        for name in self.columns:
            sealed[name].copy_(self[name])
        self.clear()
        return sealed

    def all_rows(self) -> Tensor:
        return torch.arange(self.size, device=self.device)

    def is_waiting(self) -> Tensor:
        """For each row, whether its agent's next message is still to come."""
        is_waiting = torch.zeros(self.size + 1, dtype=torch.bool, device=self.device)
        is_waiting[upload(self._last_row, self.device)] = True
        return is_waiting[:NONE]

    def is_transition(self, rows: Tensor) -> Tensor:
        return self.columns["next"].take(rows) != NONE

    def is_head(self) -> Tensor:
        """For each row, whether no transition leads to it."""
        return ~self.is_transition(self["prev"])

    def continues(self, rows: Tensor, length: int) -> Tensor:
        """Whether each row is a transition that opens no new run of `length` steps."""
        return self.is_transition(rows) & (self.columns["episode_step"].take(rows) % length != 0)

    def opens_sequence(self) -> Tensor:
        """For each row, whether a sequence starts there. Every transition is in one sequence."""
        is_cut = self.is_head() | (self["episode_step"] % self.sequence_length == 0)
        return (self["next"] != NONE) & is_cut

    def sequences_from(self, first_rows: Tensor) -> Sequences:
        length = self.sequence_length
        return self.follow(first_rows, length, lambda rows: self.continues(rows, length))

    def follow(
        self, first_rows: Tensor, length: int, within: Callable[[Tensor], Tensor]
    ) -> Sequences:
        """Take up to `length` consecutive rows from each first row, while `within` holds."""
        if length == 1:
            rows = first_rows[:, None]
            return Sequences(rows, torch.ones_like(rows, dtype=torch.bool))
        steps = [first_rows]
        while len(steps) < length:
            steps.append(self.columns["next"].take(steps[-1]))
        rows = torch.stack(steps, dim=1)
        is_cut = ~within(rows)
        is_cut[:, 0].fill_(False)
        mask = is_cut.cumsum(dim=1) == 0
        return Sequences(rows.where(mask, first_rows[:, None]), mask)

    def _take(self, name: str, rows: Tensor) -> Tensor:
        if name in self.obs_names and not self.holds_observations:
            return self.columns[name].index_select(0, rows.cpu()).to(self.device)
        return self.columns[name].index_select(0, rows)

    def _history(self, rows: Tensor) -> Tensor:
        """[stack, N] rows, oldest first. An episode's first frame stands for those before it."""
        history = [rows]
        while len(history) < self.spec.stack:
            earlier = self.columns["prev"].take(history[-1])
            history.append(earlier.where(earlier != NONE, history[-1]))
        return torch.stack(history[::-1])

    def _drop_episodes(self, agents: np.ndarray) -> None:
        self.wait_for_reads()
        rows = upload(self._last_row[agents], self.device)
        self._last_row[agents] = NONE
        while len(rows := rows[rows != NONE]):
            self.transitions -= int(self.is_transition(rows).sum())
            earlier = self.columns["prev"][rows]
            self.columns["next"][rows] = self.columns["prev"][rows] = NONE
            rows = earlier

    def _move_links(self, agents: Any) -> None:
        """Keep the agents' latest rows where their keys are: on the host, or on a device."""
        self._last_row = library_of(agents).full_like(agents, NONE)

    def _row_range(self, start: int, count: int) -> Any:
        """Consecutive row numbers, on the host or the device as the links are."""
        xp = library_of(self._last_row)
        return xp.arange(start, start + count, device=self._last_row.device)

    def _claim(self, steps: Steps) -> Any:
        start, self.size = self.size, self.size + len(steps.agent)
        if self.size > self.capacity:
            self._grow(self.size)
        return self._row_range(start, len(steps.agent))

    def _grow(self, needed: int) -> None:
        before, self.capacity = self.capacity, needed + needed // 2
        for name, old in self.columns.items():
            self.add_column(name, old.shape[1:], str(old.dtype).removeprefix("torch."), old.device)
            self.columns[name][:before] = old[:before]
