"""Says how an environment breaks Gymnasium's interface, once something has tripped over that."""

import re
import reprlib
import traceback
import warnings
from typing import Any

import numpy as np
from gymnasium.utils.passive_env_checker import env_reset_passive_checker, env_step_passive_checker

from headlight_trainer.envs.arrays import to_numpy
from headlight_trainer.envs.gymnasium.parameters import layers_of
from headlight_xorg.errors import HeadlightError

_LIBRARIES = ("gymnasium", "headlight_trainer", "shimmy", "numpy")
_NUMBERS = (float, int, np.floating, np.integer)
_INTERFACE = (
    "reset(self, *, seed=None, options=None) must return (observation, info), and "
    "step(self, action) must return (observation, reward, terminated, truncated, info)."
)


def check_reset(env: Any, result: Any) -> tuple[Any, dict[str, Any]]:
    """Return what reset() gave as an observation and an info."""
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise _mistake(env, "reset", result, "(observation, info), where info may be {}")
    return result[0], result[1] if isinstance(result[1], dict) else {}


def check_reward(env: Any, reward: Any) -> float:
    """Return the reward as a float. An array of one value counts as that value."""
    try:
        return float(reward) if isinstance(reward, _NUMBERS) else float(to_numpy(reward).item())
    except (TypeError, ValueError):
        raise _mistake(env, "step", reward, "one number as the reward, on every path") from None


def check_frame(env: Any, frame: Any) -> np.ndarray:
    """Return what render() gave as an [H, W, C] array."""
    if (array := to_numpy(frame)).ndim != 3:
        raise _mistake(env, "render", frame, "an array of bytes, [height, width, 3]")
    return array


def explain(env: Any, error: Exception) -> Exception:
    """Return what Gymnasium's checks find behind an error of reset() or step(), or else the error.

    A wrapper trips over what the environment inside it returns, so each layer is tried by itself.
    """
    if isinstance(error, HeadlightError) or not is_raised_by_library(error):
        return error
    for layer in reversed(list(layers_of(env))):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                env_reset_passive_checker(layer, seed=0, options=None)
                env_step_passive_checker(layer, layer.action_space.sample())
            except Exception as failure:
                warnings.warn(f"{type(failure).__name__}: {failure}", stacklevel=1)
        if caught:
            found = (re.sub(r"\x1b\[\d+m|WARN: ", "", str(each.message)) for each in caught)
            lines = "".join(f"\n  {line}" for line in dict.fromkeys(found))
            return HeadlightError(
                f"{type(layer).__name__} caused {error!r}, and fails Gymnasium's checks:{lines}\n"
                f"{_INTERFACE}"
            )
    return error


def is_raised_by_library(error: BaseException) -> bool:
    """Tell whether the error's traceback shows the user none of their own code."""
    modules = (
        frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)
    )
    return all(str(module).partition(".")[0] in _LIBRARIES for module in modules)


def _mistake(env: Any, method: str, given: Any, wanted: str) -> HeadlightError:
    name = type(getattr(env, "unwrapped", env)).__name__
    return HeadlightError(f"{name}.{method}() gave {reprlib.repr(given)}. It must give {wanted}.")
