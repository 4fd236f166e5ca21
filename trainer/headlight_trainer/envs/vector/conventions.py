"""How the batches of Gymnasium, ALE, EnvPool, Isaac Lab, mjlab and ManiSkill differ."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from headlight_trainer.envs.gymnasium.parameters import layers_of
from headlight_xorg.errors import HeadlightError


def core_of(env: Any) -> Any:
    """Find the outermost layer that is a batch, or None. A single's wrapper around it is none."""
    return next((layer for layer in layers_of(env) if _is_batch(layer)), None)


def _is_batch(layer: Any) -> bool:
    return isinstance(layer, VectorEnv) or (
        hasattr(layer, "num_envs") and hasattr(layer, "single_observation_space")
    )


def is_from(value: Any, *packages: str) -> bool:
    """Tell whether the class of `value`, or a base of it, is from one of these packages."""
    prefixes = tuple(f"{package}." for package in packages)
    return any(f"{base.__module__}.".startswith(prefixes) for base in type(value).__mro__)


def envpool_config(env: Any) -> Mapping[str, Any]:
    """Return the settings that an EnvPool was made with. Other environments have none."""
    *_, inner = layers_of(env)
    return inner.config if is_from(inner, "envpool") else {}


def refuse_other_interfaces(env: Any) -> None:
    """Say what to pass in place of a batch that does not have Gymnasium's interface."""
    if is_from(env, "supersuit.vector"):
        advice = (
            "Return the PettingZoo environment as it is before pettingzoo_env_to_vec_env_v1 and "
            "concat_vec_envs_v1, with SuperSuit's other wrappers. Its agents share a policy "
            "anyway, and --num-envs sets the number of copies."
        )
    elif is_from(env, "stable_baselines3.common.vec_env"):
        advice = "Return one of the environments inside it. --num-envs sets the number of copies."
    elif is_from(env, "gym.vector"):  # such as Brax's VectorGymWrapper
        advice = "Wrap it in a gymnasium.vector.VectorEnv, and pass --autoreset same_step."
    else:
        return
    raise HeadlightError(f"{type(env).__name__} is no batch with Gymnasium's interface. {advice}")


def single_spaces(env: Any) -> list[spaces.Space[Any]]:
    """Return one copy's observation space and action space."""
    core = core_of(env)
    batch_size = envpool_config(env).get("batch_size", getattr(core, "batch_size", None))
    if isinstance(batch_size, int) and 0 < batch_size < core.num_envs:
        raise HeadlightError(
            f"It steps {batch_size} of its {core.num_envs} copies at a time. Leave out its "
            "batch_size, so that every step is of all copies."
        )
    found = []
    for name in ("single_observation_space", "single_action_space"):
        found.append(_from_mjlab(getattr(core, name, None)))
        if not isinstance(found[-1], spaces.Space):
            raise HeadlightError(
                f"{type(core).__name__} is a batched environment, so it must set self.{name} to "
                "the Gymnasium space of one copy."
            )
    return found


def _from_mjlab(space: Any) -> Any:
    """mjlab has Box and Dict classes of its own."""
    if not is_from(space, "mjlab"):
        return space
    if hasattr(space, "spaces"):
        return spaces.Dict([(key, _from_mjlab(part)) for key, part in space.spaces.items()])
    low, high = (np.full(space.shape, bound, np.float32) for bound in (space.low, space.high))
    return spaces.Box(low, high)
