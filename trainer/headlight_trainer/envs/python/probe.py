"""Measures a Python environment by playing it at random."""

import pickle
import re
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil
from gymnasium import spaces

from headlight_trainer.envs.gymnasium.batch import EnvBatch
from headlight_trainer.envs.gymnasium.observations import declared_kind, name_of, parts_of
from headlight_trainer.envs.gymnasium.parameters import has_layer, layers_of
from headlight_trainer.envs.pettingzoo.batch import MultiAgentBatch
from headlight_trainer.envs.pettingzoo.roles import RoleRules
from headlight_trainer.envs.python.making import (
    has_both_entry_points,
    import_env,
    number_of_copies,
    open_batch,
)
from headlight_trainer.envs.python.placement import EMULATOR_PACKAGES, Measurement
from headlight_trainer.envs.python.shared_state import (
    follows_seed,
    random_play,
    shares_state,
    uses_global_random,
)
from headlight_trainer.envs.python.sources import find_source
from headlight_trainer.envs.vector.atari import DECISIONS_PER_S, is_raw_atari
from headlight_trainer.envs.vector.batch import VectorEnvBatch
from headlight_trainer.envs.vector.conventions import is_from
from headlight_trainer.utils.files import write_atomically
from headlight_xorg.errors import HeadlightError

if TYPE_CHECKING:
    from headlight_trainer.envs.python.backend import PythonBackend

_MEASURE_S = 0.15
_MIN_STEPS = 3
_STEPS_IF_KEPT = 8  # a fixed number, so that a seeded run repeats
_DEFAULT_COPIES = 8
_SLOW_MAKING_S, _SLOW_STEP_S = 2.0, 0.02
_GRAPHICS_LIBRARY = re.compile(r"/lib(GL|GLX|EGL|OSMesa|vulkan)\.so")
_MIN_MAP_SIDE = 32
_IGNORES_SEEDS = (
    "The same seed does not give the same episode here, and copies might repeat each other's. So "
    "by default one copy plays them all. For more, draw all that is random from self.np_random."
)


def probe(subject: "PythonBackend", seed: int, out: Path, keep: bool = False) -> Any:
    """Play the environment, and pickle its `Measurement` to `out`. Returns it if it is kept open.

    A first measurement is saved as soon as a step has worked. If the environment then crashes, it
    is one that fails now and then, and the run goes on with it in workers, which can be restarted.
    In the trainer's process only a batch is measured, and `out` is otherwise left empty.
    """
    factory = subject.factory
    make = import_env(factory, seed)
    copies, began = _copies_to_make(subject) if keep else 1, time.perf_counter()
    with ExitStack() as stack:
        env = make(copies)
        batch = open_batch(factory, [seed], subject.samplers, subject.rules, first=env)
        batch.make_copy = lambda: make(1)  # in the folder that the first was made in
        stack.callback(batch.close)
        # A run that must repeat goes by no timing.
        is_slow = time.perf_counter() - began > _SLOW_MAKING_S and not subject.lockstep
        if factory.in_process and not isinstance(batch, VectorEnvBatch):
            out.touch()
            return None
        _refuse_what_does_not_apply(batch, subject.rules)
        play = (seconds for _, seconds in random_play(batch))
        costs = [next(play)]
        _save(first := _describe(batch, copies), out)
        keep = keep and _is_worth_keeping(subject, first, is_slow)
        until = 0 if keep else time.perf_counter() + _MEASURE_S
        try:
            costs += islice(play, (_STEPS_IF_KEPT if keep else _MIN_STEPS) - 1)
            while time.perf_counter() < until:
                costs.append(next(play))
        except HeadlightError:
            out.unlink()
            raise
        except Exception:
            keep = False  # the run reports it, should it come again
        made = getattr(batch, "copies", 1)
        measured = _describe(batch, copies)._replace(step_s=_typical(costs) / made)
        if keep:
            where = "trainer" if factory.in_process else "workers"
            _save(measured._replace(kept_in=where, copies=made), out)
            stack.pop_all()
            return env
        if factory.evaluates and not (measured.is_batched or follows_seed(batch, seed)):
            measured = measured._replace(copies=1, hints=(*measured.hints, _IGNORES_SEEDS))
        if not (measured.is_batched or measured.draws):
            _save(measured := measured._replace(shares_state=None), out)
            if subject.lockstep or not (is_slow or _typical(costs) > _SLOW_STEP_S):
                measured = _with_two_copies(measured, batch, subject, seed)
        _save(measured, out)
    return None


def _copies_to_make(subject: "PythonBackend") -> int:
    """Choose the size that the run will have, should the environment be a batch that is kept."""
    is_resizable, own = number_of_copies(subject.factory)
    # An emulator's time to start grows with its copies, and several workers will share them.
    if not is_resizable or (
        sys.modules.keys() & EMULATOR_PACKAGES and not subject.factory.in_process
    ):
        return 1
    return subject.asked_envs or own or _DEFAULT_COPIES


def _is_worth_keeping(subject: "PythonBackend", measured: Measurement, is_slow: bool) -> bool:
    if measured.is_emulator and measured.is_resizable:
        return False
    if subject.factory.in_process:
        return measured.gives_tensors or is_slow or not (measured.draws or measured.is_emulator)
    is_whole_run = not measured.gives_tensors if measured.is_batched else subject.asked_envs == 1
    return is_slow and is_whole_run


def _with_two_copies(
    measured: Measurement, batch: EnvBatch, subject: "PythonBackend", seed: int
) -> Measurement:
    """Add what shows when a second copy plays in the same process."""
    factory = subject.factory
    # In a batch a sampler would be drawn once for all, and not for each episode.
    may_vectorize = factory.options.get("vectorize") is None and not subject.samplers
    return measured._replace(
        uses_global_random=uses_global_random(batch, seed),
        shares_state=shares_state(batch, subject.rules, seed, measured.step_s or 0),
        can_vectorize=may_vectorize and has_both_entry_points(factory) and _vectorizes_alike(batch),
    )


def _typical(costs: list[float]) -> float:
    """The mean without the slowest twentieth, which are warm-up and other processes' turns."""
    kept = sorted(costs)[: max(1, len(costs) - 1 - len(costs) // 20)]
    return sum(kept) / len(kept)


def _save(measured: Measurement, out: Path) -> None:
    write_atomically(out, pickle.dumps(measured))


def _describe(batch: EnvBatch, asked_copies: int) -> Measurement:
    behaviors, repeat = batch.behaviors.values(), batch.factory.options.get("action_repeat", 1)
    fps = getattr(batch.envs[0], "metadata", {}).get("render_fps")
    if batch.factory.options.get("atari"):
        fps = DECISIONS_PER_S
    memory = psutil.Process().memory_info()
    measured = Measurement(
        tuple(behavior.spec_as_seen for behavior in behaviors),
        step_s=None,
        draws=bool(_GRAPHICS_LIBRARY.search(Path("/proc/self/maps").read_text())),
        reports_episodes=any(behavior.scorekeeper.reports_episodes for behavior in behaviors),
        render_fps=fps / repeat if isinstance(fps, int | float) and fps > 0 else None,
        hints=tuple(dict.fromkeys(_hints(batch))),
        memory_bytes=memory.rss - memory.shared,
    )
    if not isinstance(batch, VectorEnvBatch):
        return measured
    is_resizable, copies = number_of_copies(batch.factory)
    is_resizable = is_resizable and batch.copies == asked_copies
    return measured._replace(
        is_batched=True,
        copies=copies if is_resizable else batch.copies,
        is_resizable=is_resizable,
        gives_tensors=batch.device is not None,
        is_emulator=is_from(list(layers_of(batch.envs[0]))[-1], *EMULATOR_PACKAGES),
    )


def _vectorizes_alike(single: EnvBatch) -> bool:
    vectorized = replace(single.factory, vectorized=True)
    with suppress(Exception), closing(open_batch(vectorized, [0, 1])) as batch:
        next(random_play(batch))
        ours, theirs = (
            [b.spec.spaces for b in each.behaviors.values()] for each in (single, batch)
        )
        return ours == theirs
    return False


def _refuse_what_does_not_apply(batch: EnvBatch, rules: RoleRules) -> None:
    if not isinstance(batch, MultiAgentBatch) and (rules.self_play or rules.by_pattern):
        key = "self_play" if rules.self_play else "gym_settings.agents"
        raise HeadlightError(
            f"{key} is for environments with several agents, such as PettingZoo's, and "
            f"'{batch.factory.name}' has one. Remove it."
        )


def _hints(batch: EnvBatch) -> Iterator[str]:
    env, options = batch.envs[0], batch.factory.options
    if is_raw_atari(env) and not options.get("atari"):
        yield (
            "This is an Atari game. --preset atari gives it the standard preprocessing and the "
            "published settings."
        )
    if has_layer(env, "AtariVectorEnv") and callable(find_source(batch.factory.name)):
        yield (
            "AtariVectorEnv hides the true score unless it is made with reward_clipping=False and "
            "episodic_life=False. --clip-rewards and --end-on-life-loss do both, and keep it."
        )
    for name in batch.parameters.samplers:
        if not batch.has_attribute(name):
            yield (
                f"The environment has no attribute '{name}', so that parameter reaches it only as "
                f"reset(options={{'{name}': value}})."
            )
    for behavior in batch.behaviors.values():
        for keys, space in parts_of(behavior.codec.observation_space):
            if not declared_kind(keys, options.get("observations", {})):
                kinds = (behavior.spec_as_seen.spaces or {})["kinds"]
                yield from _doubts(name_of(keys), space, kinds[name_of(keys)])


def _doubts(name: str, space: spaces.Space[object], kind: str) -> Iterator[str]:
    """Yield a hint if the kind that was guessed for a part may well be wrong."""
    subject = f"Observation '{name}'" if name else "The observation"

    def advice(other: str) -> str:
        return (
            f"gym_settings.observations: {{{name}: {other}}}" if name else f"--observations {other}"
        )

    if kind == "ignore":
        yield f"{subject} is left out, since a {type(space).__name__} has no fixed size."
    elif isinstance(space, spaces.Box):
        is_pixels = space.low.min() >= -1 and space.high.max() <= 255
        if kind == "grid" and space.dtype == np.uint8 and space.high.max() == 255:
            yield f"{subject} is read as a grid of labels. For a camera, set {advice('image')}."
        elif kind == "image" and not is_pixels:
            yield f"{subject} is read as an image. If it is a table, set {advice('vector')}."
        elif kind == "vector" and len(space.shape) == 2 and min(space.shape) >= _MIN_MAP_SIDE:
            yield f"{subject} is flattened. If it is a depth map, set {advice('image')}."
