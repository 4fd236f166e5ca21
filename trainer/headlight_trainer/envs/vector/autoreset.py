"""Finds out when a batch resets a copy whose episode has ended."""

import enum
import time
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Env

from headlight_trainer.envs.gymnasium.parameters import layers_of
from headlight_trainer.envs.vector.conventions import core_of, is_from
from headlight_xorg.errors import HeadlightError

_MAX_STEPS, _MAX_SECONDS = 2000, 10.0
_MIN_ENDINGS = 8
_MAX_STEPS_TERMINATED, _MAX_STEPS_TRUNCATED = 20, 2  # in a row, for a copy that resets itself
_JUMP_RATIO = 2.0  # a reset changes an observation at least this much more than a step does
_DENSE_REWARD_SHARE = 0.9


class Autoreset(enum.Enum):
    """When a copy whose episode has ended starts its next one."""

    NEXT_STEP = "nextstep"  # in the next step, which ignores its action and pays nothing
    SAME_STEP = "samestep"  # at once, perhaps with the last observation in the info
    DISABLED = "disabled"  # when we reset it


class RandomStep(NamedTuple):
    """The result of one step with random actions, on the host."""

    obs: np.ndarray  # [copies, values]
    reward: np.ndarray  # [copies]
    done: np.ndarray  # [copies]
    truncated: np.ndarray  # [copies]
    has_final_obs: bool


def known_autoreset(env: Any, asked: str) -> Autoreset | None:
    """Return the mode that `asked` (--autoreset), the environment or its library gives."""
    layers, core = list(layers_of(env)), core_of(env)
    # An attribute comes first, as some environments write into a metadata that they all share.
    declared = [vars(layer).get("autoreset_mode") for layer in layers]
    if isinstance(core, Env) and is_from(core, "mani_skill"):
        declared.append("disabled")
    declared += [getattr(layer, "metadata", {}).get("autoreset_mode") for layer in layers]
    mode = asked if asked != "auto" else next(filter(None, declared), None)
    if mode is not None:
        return Autoreset(str(getattr(mode, "name", mode)).replace("_", "").lower())
    if is_from(layers[-1], "envpool") or type(layers[-1]).__module__.startswith("gymnasium."):
        return Autoreset.NEXT_STEP
    # Isaac Lab's and mjlab's mark.
    return Autoreset.SAME_STEP if getattr(core, "is_vector_env", False) else None


def find_autoreset(steps: Iterator[RandomStep]) -> Autoreset | None:
    """Tell the mode from the steps around some endings. None means that no episode has ended.

    The reset is where the observation jumps, and a step that only resets pays no reward.
    """
    before = last = next(steps)
    until = time.monotonic() + _MAX_SECONDS
    steps_done, jumps = np.zeros(len(last.done), int), np.zeros(2)  # into an ending, and out
    endings = paid_after_ending = paid = played = 0
    outlives_truncation = False
    for now in islice(steps, _MAX_STEPS):
        if now.has_final_obs:
            return Autoreset.SAME_STEP
        steps_done = (steps_done + 1) * now.done
        if (steps_done * now.truncated).max() > _MAX_STEPS_TRUNCATED or (
            not endings and steps_done.max() > _MAX_STEPS_TERMINATED
        ):
            return Autoreset.DISABLED
        ended = last.done & ~now.done
        endings += int(np.count_nonzero(ended))
        outlives_truncation |= bool(last.truncated[ended].any())
        paid_after_ending += int(np.count_nonzero(now.reward[ended]))
        paid += int(np.count_nonzero(now.reward[~last.done]))
        played += int(np.count_nonzero(~last.done))
        seen = [step.obs[ended] for step in (before, last, now)]
        jumps += np.abs(np.diff(seen, axis=0)).sum(axis=(1, 2))
        # Otherwise it may be a flag of success that comes and goes, with no reset at all.
        has_reset = outlives_truncation or jumps.max() > _JUMP_RATIO * jumps.min()
        if (has_reset and endings >= _MIN_ENDINGS) or time.monotonic() > until:
            break
        before, last = last, now
    if not endings:
        return None
    is_same_step = paid_after_ending > 0 or jumps[0] > _JUMP_RATIO * jumps[1]
    is_next_step = jumps[1] > _JUMP_RATIO * jumps[0] or (
        not paid_after_ending and paid > _DENSE_REWARD_SHARE * played
    )
    if is_same_step == is_next_step:
        raise undeclared("its steps do not show it")
    return Autoreset.SAME_STEP if is_same_step else Autoreset.NEXT_STEP


def undeclared(problem: str) -> HeadlightError:
    """Make the error for a batch whose mode cannot be found out."""
    return HeadlightError(
        f"It does not declare when it resets a copy (metadata['autoreset_mode']), and {problem}. "
        "Pass --autoreset same_step if the step that ends an episode returns the first observation "
        "of the next, next_step if the step after it does, or disabled if a copy waits for "
        "reset(options={'reset_mask': ...})."
    )
