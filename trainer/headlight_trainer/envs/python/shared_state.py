"""Finds out whether two copies of an environment disturb each other, and what seeds it."""

import random
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import islice

import numpy as np

from headlight_trainer.envs.arrays import to_numpy
from headlight_trainer.envs.gymnasium.batch import EnvBatch
from headlight_trainer.envs.pettingzoo.roles import RoleRules
from headlight_trainer.envs.python.making import open_batch
from headlight_trainer.envs.steps import Steps, random_actions
from headlight_trainer.envs.worker.shared_buffer import SharedBuffer
from headlight_trainer.envs.worker.step_writer import StepWriter

_REPEATS = 3  # so that chance is not taken for a difference
_MIN_STEPS, _MAX_STEPS, _MAX_PLAY_S = 4, 32, 0.02
_MAX_VALUES = 4096  # of each observation

Trace = dict[str, np.ndarray]  # by behavior id: [steps, values]


def random_play(batch: EnvBatch, seed: int = 0) -> Iterator[tuple[list[Steps], float]]:
    """Yield the steps that each turn has answered, and the seconds that its step has taken."""
    generator = np.random.default_rng(seed)
    with closing(SharedBuffer.create()) as shared:
        scratch = StepWriter(shared, 0, 1, check_cameras=False)
        while True:
            written = batch.write(scratch)
            scratch.seal()
            actions = {steps.behavior_id: random_actions(steps, generator) for steps in written}
            began = time.perf_counter()
            batch.step(actions)
            yield written, time.perf_counter() - began


def shares_state(batch: EnvBatch, rules: RoleRules, seed: int, step_s: float) -> bool:
    """Play one seeded game by itself, and then with a second copy playing between its steps.

    A value that repeats in both ways, but differs between them, is shared. So is whatever makes a
    second copy fail.
    """
    steps = int(np.clip(_MAX_PLAY_S / step_s, _MIN_STEPS, _MAX_STEPS))
    try:
        alone = [_trace(batch, None, seed, steps) for _ in range(_REPEATS)]
    except Exception:
        return False  # it fails by itself, which the run will report
    try:
        assert batch.make_copy
        second = batch.make_copy()
        with closing(
            open_batch(batch.factory, [seed + 1], batch.parameters.samplers, rules, first=second)
        ) as other:
            together = [_trace(batch, other, seed, steps) for _ in range(_REPEATS)]
    except Exception:
        return True
    for name in alone[0]:
        ways = [[trace.get(name, np.zeros((0, 0))) for trace in way] for way in (alone, together)]
        shapes = [{values.shape for values in way} for way in ways]
        if len(shapes[0]) == len(shapes[1]) == 1:
            if shapes[0] != shapes[1]:
                return True
            first, second = np.array(ways)  # each [repeats, steps, values]
            repeats = ((first == first[0]) & (second == second[0])).all(axis=(0, 1))
            if (repeats & (first[0] != second[0]).any(axis=0)).any():
                return True
    return False


def uses_global_random(batch: EnvBatch, seed: int) -> bool:
    """Tell whether a reset or the first steps draw from `random`, `np.random` or torch."""

    def next_draws() -> list[float]:
        torch = sys.modules.get("torch")
        return [random.random(), np.random.random(), float(torch.rand(())) if torch else 0]

    batch.factory.seed_process(seed)
    untouched = next_draws()
    batch.factory.seed_process(seed)
    try:
        batch.reset([seed])
        list(islice(random_play(batch), _MIN_STEPS))
    except Exception:
        return True
    return next_draws() != untouched


def follows_seed(batch: EnvBatch, seed: int) -> bool:
    """Tell whether a seed gives the same game again, whatever the copy has played since."""
    try:
        # Of several lengths, so that a short cycle of levels does not come round each time.
        first, *others = (_trace(batch, None, seed, _MIN_STEPS + n) for n in range(_REPEATS))
        return all(
            np.allclose(rows, other[name][: len(rows)], rtol=1e-3, atol=1e-3)
            for other in others
            for name, rows in first.items()
        )
    except (KeyError, ValueError):  # other agents played
        return False
    except Exception:
        return True  # it fails by itself, which the evaluation will report


def _trace(batch: EnvBatch, other: EnvBatch | None, seed: int, steps: int) -> Trace:
    """Record what one entry of each behavior gets at each step."""
    batch.parameters.reseed(seed)
    batch.reset([seed])
    if other:
        other.reset([seed + 1])
    play, other_play = random_play(batch), random_play(other, 1) if other else iter(())
    rows = defaultdict(list)
    for step in range(steps):
        list(islice(other_play, 2))
        batch.factory.seed_process(seed + step)  # copies may well share these generators
        for each in next(play)[0]:
            obs = [to_numpy(values[0]).ravel() for values in each.obs]
            sampled = [values[:: 1 + len(values) // _MAX_VALUES] for values in obs]
            rows[each.behavior_id].append(np.hstack([each.ended, each.reward[0], *sampled]))
    return {name: np.array(values) for name, values in rows.items()}
