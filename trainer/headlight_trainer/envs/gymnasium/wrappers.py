"""Masks and statistics that wrappers hold, and the one wrapper that Gymnasium lacks."""

import copy
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from headlight_trainer.envs.arrays import is_tensor, to_numpy
from headlight_trainer.envs.gymnasium.checks import check_reward
from headlight_trainer.envs.gymnasium.parameters import layers_of

# Running moments as plain values, by a name such as "NormalizeObservation.obs_rms".
WrapperState = Mapping[str, Mapping[str, Any]]

EPISODE_RECORDERS = ("RecordEpisodeStatistics", "Monitor")

_MOMENTS = ("mean", "var", "count")
_REWARD_SCALER = re.compile("(Normaliz|Scal).*Reward|Reward.*(Normaliz|Scal)")


class ActionRepeat(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Takes each action `times` times, or until the episode ends, and adds up the rewards."""

    def __init__(self, env: gymnasium.Env[Any, Any], times: int) -> None:
        super().__init__(env)
        self._times = times

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(self._times):
            obs, reward, terminated, truncated, info = self.env.step(action)
            total += check_reward(self.env, reward)
            if terminated or truncated:
                break
        return obs, total, terminated, truncated, info


def find_mask_method(env: Any) -> Callable[[], Any] | None:
    """Find sb3-contrib's `action_masks()`, unless a wrapper outside it changes the actions."""
    for layer in layers_of(env):
        if getattr(layer, "action_space", None) != getattr(env, "action_space", None):
            return None
        if callable(vars(layer).get("action_masks", getattr(type(layer), "action_masks", None))):
            return layer.action_masks
        if _copies_have(layer, "action_masks"):
            return functools.partial(_masks_of_copies, layer)
    return None


def total_unscaled_rewards(env: Any, totals: np.ndarray) -> bool:
    """Have each step add its rewards to `totals`, [copies], as they are before a wrapper such as
    NormalizeReward scales them. Returns False where nothing hides the environment's own return.
    """
    layers = list(layers_of(env))
    if isinstance(layers[-1], SyncVectorEnv):
        copies = zip(layers[-1].envs, totals[:, None], strict=True)
        if sum(total_unscaled_rewards(*each) for each in copies) == len(totals):
            return True
    for inner, layer in itertools.pairwise(reversed(layers)):
        if type(inner).__name__ in EPISODE_RECORDERS:
            break
        if _REWARD_SCALER.search(type(layer).__name__):
            inner.step = functools.partial(_step_and_total, inner.step, totals)
            return True
    return False


def read_wrapper_state(env: Any) -> dict[str, Any]:
    """Collect the running moments of wrappers such as NormalizeObservation and NormalizeReward."""
    state = {}
    for name, _, moments in _running_moments(env):
        values = {key: to_numpy(getattr(moments, key)) for key in _MOMENTS}
        if all(np.isfinite(each).all() for each in values.values()):
            state[name] = {key: each.tolist() for key, each in values.items()}
    return state


def restore_wrapper_state(env: Any, state: WrapperState, freeze: bool) -> list[str]:
    """Put back what `read_wrapper_state` gave, and return the names that found no wrapper."""
    left = dict(state)
    for name, layer, moments in _running_moments(env):
        if name not in left or np.shape(left[name]["mean"]) != tuple(np.shape(moments.mean)):
            continue
        for key in _MOMENTS:
            now, saved = getattr(moments, key), state[name][key]
            as_before = now.new_tensor if is_tensor(now) else np.array
            setattr(moments, key, as_before(saved) if hasattr(now, "dtype") else saved)
        del left[name]
        if freeze:
            moments.update = _ignore
        if isinstance(layer, SyncVectorEnv | AsyncVectorEnv):
            each = [copy.deepcopy(moments) for _ in range(layer.num_envs)]
            layer.set_attr(name.partition(".")[2], each)
    return list(left)


def _running_moments(env: Any) -> Iterator[tuple[str, Any, Any]]:
    """Yield each object with a mean, a variance and a count, after its name and its wrapper."""
    names = set()
    for layer in layers_of(env):
        owner, held = type(layer).__name__, dict(getattr(layer, "__dict__", {}))
        for key in ("obs_rms", "return_rms"):
            if _copies_have(layer, key):
                owner, held[key] = "copies", layer.call(key)[0]
        for key, value in held.items():
            if "Mean" in type(value).__name__ and all(hasattr(value, m) for m in _MOMENTS):
                while (name := f"{owner}.{key}") in names:  # the same wrapper once more
                    owner += "'"
                names.add(name)
                yield name, layer, value


def _step_and_total(step: Callable[[Any], Any], totals: np.ndarray, action: Any) -> Any:
    result = step(action)
    totals += to_numpy(result[1]).ravel()
    return result


def _masks_of_copies(batch: Any) -> np.ndarray:
    return np.array([np.hstack(mask) for mask in batch.call("action_masks")])


def _copies_have(layer: Any, name: str) -> bool:
    is_of_copies = isinstance(layer, SyncVectorEnv | AsyncVectorEnv)
    return is_of_copies and all(layer.call("has_wrapper_attr", name))


def _ignore(*_: Any, **__: Any) -> None:
    """Takes the place of the `update` of moments that are frozen."""
