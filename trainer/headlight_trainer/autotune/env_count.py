"""Times random actions with rising numbers of environments."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from headlight_trainer.envs.manager import EnvManager
from headlight_trainer.envs.pool import PollResult, WorkerPool
from headlight_trainer.envs.python.placement import ENVIRONMENTS_MEMORY_SHARE
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.envs.steps import EnvCommand, random_actions
from headlight_trainer.profiling.process_tree import ProcessTree
from headlight_trainer.utils.cores import own_cores
from headlight_xorg.errors import HeadlightError
from headlight_xorg.system.capacity import usable_memory_bytes

_WAIT_S = 0.2
_WARM_UP = 0.25  # of the timed span
_MIN_SPEEDUP = 1.1  # that repays twice the environments
_MAX_BUSY_SHARE = 0.9  # of the cores
_ENVS_PER_CORE = 8
_MAX_ENVS = 128
_MAX_BATCH_COPIES = 4096


class Timing(NamedTuple):
    """The speed and the cost of one number of environments."""

    num_envs: int
    steps_per_s: float
    busy_cores: float
    memory_bytes: int
    has_cameras: bool = False
    is_discrete: bool = False  # no behavior has continuous actions


class Interrupted(Exception):
    """The user stopped the command in mid-measurement."""


@dataclass
class RandomPlay:
    """Answers a pool with random actions, and notes what it sees."""

    pool: WorkerPool
    check: Callable[[PollResult], None] = lambda _: None
    steps: int = 0
    specs: dict[str, BehaviorSpec] = field(default_factory=dict)
    largest_batches: dict[str, int] = field(default_factory=dict)  # by behavior
    _heard: set[int] = field(default_factory=set)
    _random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def until_all_have_started(self) -> None:
        """Play until each worker has sent steps, or the pool's deadline for that has passed."""
        while len(self._heard) < self.pool.settings.workers:
            self.turn()

    def for_at_least(self, seconds: float) -> float:
        """Play until the first step after `seconds`, and return the seconds taken."""
        began = time.perf_counter()
        while not self.turn() or time.perf_counter() - began < seconds:
            pass
        return time.perf_counter() - began

    def turn(self) -> bool:
        """Answer the workers that are ready, and return whether any sent steps."""
        if self.pool.settings.is_stopping():
            raise Interrupted
        polled = self.pool.recv(_WAIT_S)
        self.check(polled)
        self._heard.update(worker for worker, _ in polled.announced)
        arrived, batches = polled.steps, dict[str, int]()
        for steps in arrived:
            self.specs[steps.spec.name] = steps.spec
            batches[steps.spec.name] = batches.get(steps.spec.name, 0) + steps.deciding
        for name, size in batches.items():
            self.steps += size
            self.largest_batches[name] = max(size, self.largest_batches.get(name, 1))
        self.pool.send((s, random_actions(s, self._random)) for s in arrived if s.deciding)
        return bool(arrived)


def time_random_actions(
    pool: WorkerPool, num_envs: int, seconds: float, check: Callable[[PollResult], None]
) -> Timing:
    """Play the pool at random for a warm-up, and then time it for `seconds`."""
    play, tree = RandomPlay(pool, check), ProcessTree()
    play.until_all_have_started()
    play.for_at_least(_WARM_UP * seconds)
    steps, cpu_s = play.steps, sum(tree.cpu_s().values())
    taken_s = play.for_at_least(seconds)
    busy_cores = (sum(tree.cpu_s().values()) - cpu_s) / taken_s
    return Timing(
        num_envs,
        (play.steps - steps) / taken_s,
        busy_cores,
        tree.environments_bytes(),
        any(sensor.is_image for spec in play.specs.values() for sensor in spec.sensors),
        not any(spec.continuous for spec in play.specs.values()),
    )


def sweep(
    measure: Callable[[int], Timing],
    cores: float,
    memory_bytes: int,
    warn: Callable[[str], None],
    up_to: int | None = None,
    is_batched: bool = False,
) -> Iterator[Timing]:
    """Double the number of environments until `up_to`, or else until that gains no speed."""
    usual = _MAX_BATCH_COPIES if is_batched else min(math.ceil(_ENVS_PER_CORE * cores), _MAX_ENVS)
    limit = up_to or usual
    last = measure(1)
    yield last
    while last.num_envs < limit:
        count = min(2 * last.num_envs, limit)
        if last.memory_bytes * count / last.num_envs > ENVIRONMENTS_MEMORY_SHARE * memory_bytes:
            warn(f"{count} environments would take over half of the memory, and are not tried.")
            return
        if (
            not (up_to or is_batched)
            and last.busy_cores >= _MAX_BUSY_SHARE * cores
            and last.num_envs > 1
        ):
            return
        try:
            before, last = last, measure(count)
        except HeadlightError as error:
            warn(f"{count} environments do not run at once. {error}")
            return
        yield last
        if not up_to and last.steps_per_s < _MIN_SPEEDUP * before.steps_per_s:
            return


def time_env_counts(
    env_manager: EnvManager,
    seconds: float,
    placement: str,
    warn: Callable[[str], None],
    up_to: int | None = None,
    command: EnvCommand | None = None,
) -> Iterator[Timing]:
    """Time random actions, with a new pool for each number of environments."""

    def measure(envs: int) -> Timing:
        with env_manager.temporary_pool(envs, placement) as pool:
            if command:
                pool.set_command(command)
            return time_random_actions(pool, envs, seconds, env_manager.check_renderer)

    is_batched = env_manager.backend.env_info.is_batched
    return sweep(measure, own_cores(), usable_memory_bytes(), warn, up_to, is_batched)


def best_of(timings: Sequence[Timing]) -> Timing:
    """Pick the fewest environments that come near the top speed."""
    top = max(timing.steps_per_s for timing in timings)
    return min(timing for timing in timings if timing.steps_per_s * _MIN_SPEEDUP >= top)
