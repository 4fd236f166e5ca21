"""The first look at a Python environment, which is taken in a worker of its own."""

import pickle
import re
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
from gymnasium import spaces

from headlight_trainer.envs.gymnasium.batch import EnvBatch
from headlight_trainer.envs.gymnasium.factory import EnvFactory
from headlight_trainer.envs.gymnasium.observations import declared_kind, name_of, parts_of
from headlight_trainer.envs.gymnasium.parameters import Samplers, has_layer
from headlight_trainer.envs.pettingzoo.batch import MultiAgentBatch
from headlight_trainer.envs.pettingzoo.roles import RoleRules
from headlight_trainer.envs.python.making import has_both_entry_points, number_of_copies, open_batch
from headlight_trainer.envs.python.placement import Measurement
from headlight_trainer.envs.python.sources import find_source
from headlight_trainer.envs.steps import random_actions
from headlight_trainer.envs.vector.atari import DECISIONS_PER_S, is_raw_atari
from headlight_trainer.envs.vector.batch import VectorEnvBatch
from headlight_trainer.envs.worker.shared_buffer import SharedBuffer
from headlight_trainer.envs.worker.step_writer import StepWriter
from headlight_xorg.errors import HeadlightError

_MEASURE_S = 0.15
_LEAST_STEPS = 3
_GRAPHICS_LIBRARY = re.compile(r"/lib(GL|GLX|EGL|OSMesa|vulkan)\.so")
_SMALLEST_MAP_SIDE = 32


def probe(factory: EnvFactory, samplers: Samplers, rules: RoleRules, seed: int, out: Path) -> None:
    """Play one copy at random, and pickle its `Measurement` to `out`.

    A first one is saved as soon as a step has worked. If the environment then crashes, it is one
    that fails now and then, and the run goes on with it in workers, which can be restarted.
    """
    with closing(open_batch(factory, [seed], samplers, rules)) as batch:
        _refuse_what_does_not_apply(batch, rules)
        play = _random_steps(batch)
        costs = [next(play)]
        _save(_describe(batch), out)
        until = time.perf_counter() + _MEASURE_S
        try:
            while len(costs) < _LEAST_STEPS or time.perf_counter() < until:
                costs.append(next(play))
        except HeadlightError:
            out.unlink()
            raise
        except Exception:
            pass  # the run reports it, should it come again
        measured = _describe(batch)._replace(step_s=_typical(costs))
        _save(measured, out)
        # In a batch a sampler would be drawn once for all, and not for each episode.
        if (
            factory.options.get("vectorize") is None
            and not samplers
            and has_both_entry_points(factory)
        ):
            _save(measured._replace(can_vectorize=_vectorizes_alike(batch)), out)


def _random_steps(batch: EnvBatch) -> Iterator[float]:
    """Yields the seconds that each step has taken."""
    random, scratch = np.random.default_rng(0), StepWriter(SharedBuffer.create(), 0, 1, False)
    while True:
        actions = {s.behavior_id: random_actions(s, random) for s in batch.write(scratch)}
        scratch.seal()
        began = time.perf_counter()
        batch.step(actions)
        yield time.perf_counter() - began


def _typical(costs: list[float]) -> float:
    """The mean without the slowest twentieth, which are warm-up and other processes' turns."""
    kept = sorted(costs)[: max(1, len(costs) - 1 - len(costs) // 20)]
    return sum(kept) / len(kept)


def _save(measured: Measurement, out: Path) -> None:
    part = out.with_suffix(".part")
    part.write_bytes(pickle.dumps(measured))
    part.replace(out)


def _describe(batch: EnvBatch) -> Measurement:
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
    is_resizable = is_resizable and batch.copies == 1
    return measured._replace(
        is_batched=True,
        copies=copies if is_resizable else batch.copies,
        is_resizable=is_resizable,
        gives_tensors=batch.device is not None,
    )


def _vectorizes_alike(single: EnvBatch) -> bool:
    vectorized = replace(single.factory, vectorized=True)
    with suppress(Exception), closing(open_batch(vectorized, [0, 1])) as batch:
        next(_random_steps(batch))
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
    """Where the kind that we have guessed may well be wrong."""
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
        elif kind == "vector" and len(space.shape) == 2 and min(space.shape) >= _SMALLEST_MAP_SIDE:
            yield f"{subject} is flattened. If it is a depth map, set {advice('image')}."
