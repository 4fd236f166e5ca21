"""The state, profile and pictures that a live run serves, and their client."""

import contextlib
import json
import math
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from headlight_trainer.profiling.profile import SpeedProfile
from headlight_trainer.utils.run_sockets import Address, find_addresses

STATE, PROFILE, PICTURES = "state", "profile", "pictures"

# What comes of asking a run that has just ended, or one of another release.
_NO_ANSWER = (OSError, ValueError, TypeError, LookupError)
_STALLED_AFTER_S = 30.0


@dataclass(frozen=True)
class BehaviorState:
    """How far one behavior has come."""

    name: str
    step: int
    max_steps: int
    mean_return: float | None
    steps_per_s: float

    @property
    def seconds_left(self) -> float | None:
        if not self.steps_per_s:
            return None
        return min(max(0, self.max_steps - self.step) / self.steps_per_s, 1e10)

    def __str__(self) -> str:
        score = "no episode yet" if self.mean_return is None else f"return {self.mean_return:.3f}"
        return f"step {self.step:,}/{self.max_steps:,}, {score}, {self.steps_per_s:,.0f} steps/s"


@dataclass(frozen=True)
class RunState:
    """How far a run has come. The folder and the pid are as its own container sees them."""

    run_id: str
    folder: str
    pid: int
    environment: str
    running_s: float
    idle_s: float  # since its last step or gradient step
    behaviors: list[BehaviorState]

    @property
    def is_stalled(self) -> bool:
        return self.idle_s > _STALLED_AFTER_S

    def encoded(self) -> bytes:
        return json.dumps(asdict(self)).encode()


class Picture(NamedTuple):
    """What a camera or a window shows now, as [H, W, 3] bytes."""

    caption: str
    pixels: np.ndarray


def encode_pictures(pictures: Sequence[Picture], began: float) -> bytes:
    """Return a line of JSON and the raw pixels. Compressing them is left to the watcher.

    The line tells the thread's CPU time since `began`, so that the watcher can pace itself.
    """
    data = [pixels.tobytes() for _, pixels in pictures]
    header = [time.thread_time() - began, [(caption, pixels.shape) for caption, pixels in pictures]]
    return b"".join([json.dumps(header).encode(), b"\n", *data])


class LiveRun:
    """Talks to a run that is training. Its methods return nothing once that stops answering."""

    def __init__(self, address: Address, state: RunState) -> None:
        self.first_state = state
        self.folder = Path(state.folder)
        if address.folder:
            self.folder = address.folder / self.folder.name
        self._address = address

    def state(self) -> RunState | None:
        return _state_at(self._address)

    def profile(self) -> SpeedProfile | None:
        """Return the profile of the last two minutes."""
        with contextlib.suppress(*_NO_ANSWER):
            return SpeedProfile.model_validate_json(self._address.ask(PROFILE))
        return None

    def pictures(self) -> tuple[list[Picture], float]:
        """Return the latest pictures, and the CPU seconds that they cost the run."""
        with contextlib.suppress(*_NO_ANSWER):
            header, _, data = self._address.ask(PICTURES).partition(b"\n")
            cost_s, shapes = json.loads(header)
            ends = np.cumsum([math.prod(shape) for _, shape in shapes], dtype=int)
            pieces = np.split(np.frombuffer(data, np.uint8), ends)
            pairs = zip(shapes, pieces, strict=False)
            return [Picture(name, piece.reshape(shape)) for (name, shape), piece in pairs], cost_s
        return [], 0.0


def find_live_runs(folders: Iterable[Path]) -> list[LiveRun]:
    """Return this machine's runs and those of other containers in the folders, newest first."""
    addresses = find_addresses(folders)
    # Side by side, since a suspended run takes seconds not to answer.
    with ThreadPoolExecutor(16) as pool:
        states = zip(addresses, pool.map(_state_at, addresses), strict=True)
    runs = [LiveRun(address, state) for address, state in states if state]
    return sorted(runs, key=lambda run: run.first_state.running_s)


def _state_at(address: Address) -> RunState | None:
    with contextlib.suppress(*_NO_ANSWER):
        fields = json.loads(address.ask(STATE))
        return RunState(**fields | {"behaviors": [BehaviorState(**b) for b in fields["behaviors"]]})
    return None
