"""The calls that ranks make together, on torch.distributed. Each has a time limit."""

import contextlib
import ctypes
import math
import os
import pickle
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, distributed

from headlight_trainer.compute.group import LocalGroup
from headlight_trainer.distributed.heartbeat import Heartbeat
from headlight_trainer.distributed.rank import Rank
from headlight_trainer.utils.stopping import StopRequest
from headlight_xorg.errors import HeadlightError

# Longer than the slowest rank may take to start, or rank 0 to save.
_PATIENCE_S = 600.0
_NAME_AFTER_S = 15.0
_STOP_AFTER_S = 1.0
_LOOK_EVERY = timedelta(seconds=0.1)
_RESTART = "With torchrun --max-restarts N and --resume-if-exists the run goes on by itself."


class RankLost(HeadlightError):
    """Another rank has ended or does not answer."""


class PendingSums(NamedTuple):
    """An all-reduce that nobody has waited for yet."""

    sums: np.ndarray
    work: distributed.Work
    began_at: float


class ProcessGroup(LocalGroup):
    """Several ranks. Small things go through gloo, and gradients on a GPU through NCCL.

    A stop of one rank stops all. A rank that keeps the others waiting is named through `warn`.
    """

    def __init__(self, rank: Rank, stop: StopRequest | None = None) -> None:
        self.rank = rank
        self.size = rank.size
        self.warn: Callable[[str], None] = warnings.warn
        self.pooled_transitions: dict[str, int] = {}  # by behavior, as of a meeting just held
        self._stop = StopRequest() if stop is None else stop
        self._is_broken = False
        self._open_calls: list[distributed.Work] = []
        has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
        patience = timedelta(seconds=_PATIENCE_S)
        try:
            store, _, _ = next(distributed.rendezvous("env://", timeout=patience))
            # torchrun's store outlives a restart, and still holds the dead ranks' addresses.
            attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
            store = distributed.PrefixStore(f"headlight/{attempt}", store)
            distributed.init_process_group(
                "cpu:gloo,cuda:nccl" if has_nccl else "gloo",
                store=store,
                rank=rank.number,
                world_size=rank.size,
                timeout=2 * patience,  # ours comes first, since NCCL's own ends the process
            )
            self._heartbeat = Heartbeat(store, rank, self._stop)
        except RuntimeError as error:
            raise _lost(error) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._heartbeat.close()
        if kind is None and not (self._is_broken or self._stop):
            distributed.destroy_process_group()
        else:
            # Never freed. The group would wait for calls that no rank will answer, and a gloo
            # thread that frees a call's tensors while Python exits aborts the process.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object((distributed.group.WORLD, self)))

    def announce_stop(self) -> None:
        """Tell the other ranks at once that this one is leaving."""
        self._heartbeat.close()

    def transitions_of(self, behavior: str, own: int) -> int:
        return self.pooled_transitions.get(behavior, 0)

    def all_reduce(self, values: Iterable[float]) -> np.ndarray:
        return self.finish(self.start_all_reduce(values))

    def start_all_reduce(self, values: Iterable[float]) -> PendingSums:
        """Add this rank's values, without waiting for the others'."""
        sums = np.fromiter(values, np.float64)
        work = self._start(distributed.all_reduce, torch.from_numpy(sums))
        return PendingSums(sums, work, time.monotonic())

    def finish(self, pending: PendingSums) -> np.ndarray:
        """The sums, once every rank has added its own."""
        self._wait(pending.work, pending.began_at)
        return pending.sums

    def average(self, tensor: Tensor, weight: float) -> None:
        if tensor.is_cpu:
            self._wait(self._start(distributed.all_reduce, tensor.mul_(weight)))
            return
        # NCCL cannot tell that a rank has left, and gloo can. So all first agree to take part.
        self.all_reduce([0.0])
        work, began_at = self._start(distributed.all_reduce, tensor.mul_(weight)), time.monotonic()
        try:
            # Polled, so that no optimizer step is queued behind a sum that may never come.
            for _ in self._patience(began_at):
                if work.is_completed():
                    break
                time.sleep(0)
        except RankLost:
            distributed.distributed_c10d._abort_process_group()  # or the GPU could not be read
            raise
        with self._reaching_others():
            work.wait()

    def all_gather(self, own: Any) -> list[Any]:
        data = np.frombuffer(pickle.dumps(own), np.uint8)
        sizes = np.zeros(self.size)
        sizes[self.rank.number] = len(data)
        padded = torch.zeros(int(self.all_reduce(sizes).max()), dtype=torch.uint8)
        padded.numpy()[: len(data)] = data
        everyone = [torch.empty_like(padded) for _ in range(self.size)]
        self._wait(self._start(distributed.all_gather, everyone, padded))
        return [pickle.loads(each.numpy().data) for each in everyone]

    def broadcast(self, own: Any) -> Any:
        """Rank 0's object."""
        data = bytearray(pickle.dumps(own) if self.rank.number == 0 else b"")
        size = int(self.all_reduce([len(data)])[0])
        data = data or bytearray(size)
        self._wait(self._start(distributed.broadcast, torch.frombuffer(data, dtype=torch.uint8), 0))
        return pickle.loads(data) if self.rank.number else own

    def _start(self, call: Callable[..., Any], *arguments: Any) -> distributed.Work:
        self._heartbeat.calls += 1
        with self._reaching_others():
            work = call(*arguments, async_op=True)
        self._open_calls = [each for each in self._open_calls if not each.is_completed()] + [work]
        return work

    def _wait(self, work: distributed.Work, began_at: float | None = None) -> None:
        """Wait for a gloo call in short steps. Unlike NCCL's, it survives a timed-out wait."""
        for _ in self._patience(time.monotonic() if began_at is None else began_at):
            with contextlib.suppress(RuntimeError):
                if work.wait(_LOOK_EVERY):
                    return
            if work.is_completed():
                break
        with self._reaching_others():
            work.wait()

    def _patience(self, began_at: float) -> Iterator[None]:
        """Yield until the time limit or a stop, and then raise RankLost."""
        stop_at, has_named = math.inf, False
        while True:
            yield
            now = time.monotonic()
            if self._stop:
                stop_at = min(stop_at, now + _STOP_AFTER_S)
            if now > min(stop_at, began_at + _PATIENCE_S):
                self._is_broken = True
                raise RankLost(f"{self._describe_silence(now - began_at)}. {_RESTART}")
            if now > began_at + _NAME_AFTER_S and not has_named:
                has_named = True
                self.warn(
                    f"{self._describe_silence(now - began_at)}. The other ranks wait, and give up "
                    f"after {_PATIENCE_S / 60:.0f} minutes."
                )

    def _describe_silence(self, seconds: float) -> str:
        silent = ", ".join(map(str, self._heartbeat.silent_ranks()))
        return (
            f"{f'Rank {silent}' if silent else 'Another rank'} has not answered for {seconds:.0f} s"
        )

    @contextlib.contextmanager
    def _reaching_others(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            self._is_broken = True
            self._heartbeat.close()  # which learns of a stop, if that is why the rank has left
            raise _lost(error) from None


def _lost(error: RuntimeError) -> RankLost:
    detail = str(error).partition("\n")[0].rpartition("] ")[2].partition(". ")[0]
    return RankLost(
        f"Another rank has stopped or cannot be reached ({detail}); its output says why. {_RESTART}"
    )
