"""Finds what makes the environment that --env names."""

import contextlib
import functools
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from headlight_trainer.utils.plugins import import_user_module, load_plugin, passed_object
from headlight_xorg.errors import HeadlightError

# A Gymnasium id or spec, or something to call.
Source = str | EnvSpec | Callable[..., Any]

_KEY = "--env"
# Ids that exist only once their package is imported.
_PACKAGE_OF_PREFIX = {
    "ALE/": "ale_py",
    "MiniGrid-": "minigrid",
    "BabyAI-": "minigrid",
    "MiniWorld-": "miniworld",
    "mpe/": "mpe2",
    **dict.fromkeys(
        ("Fetch", "HandReach", "HandManipulate", "PointMaze_", "AntMaze_"), "gymnasium_robotics"
    ),
    **dict.fromkeys(("GymV21Environment-", "GymV26Environment-", "dm_control/"), "shimmy"),
    **dict.fromkeys(("atari/", "butterfly/", "classic/", "sisl/"), "pettingzoo"),
    **dict.fromkeys(
        ("highway-", "merge-", "roundabout-", "parking-", "intersection-", "racetrack-"),
        "highway_env",
    ),
}


def find_source(name: str) -> Source:
    """Resolve `Id`, `module:Id`, `module:factory`, `envpool:Id` or `gym:Id`."""
    if (passed := passed_object(name)) is not None:
        return _source_of(passed, name)
    module_name, _, attribute = name.rpartition(":")
    if not module_name and attribute not in gymnasium.registry:
        module_name = _package_for(attribute)
    if not module_name:
        return _registered(attribute)
    module = import_user_module(module_name, _KEY)
    if module_name == "envpool":
        return functools.partial(_make_envpool, module, attribute)
    if module_name == "gym":
        return functools.partial(module.make, attribute)
    is_id = not attribute.replace(".", "_").isidentifier() or any(
        spec.name == attribute for spec in gymnasium.registry.values()
    )
    if is_id and not callable(getattr(module, attribute, None)):
        return _registered(attribute)
    submodule = f"{module.__name__}.{attribute}"
    is_package = hasattr(module, "__path__") and "." not in attribute
    if is_package and not hasattr(module, attribute) and importlib.util.find_spec(submodule):
        return _source_of(import_user_module(submodule, _KEY), name)
    return _source_of(load_plugin(name, _KEY), name)


def _package_for(env_id: str) -> str:
    if "NoFrameskip-v" in env_id:
        return "ale_py"
    return next(
        (name for prefix, name in _PACKAGE_OF_PREFIX.items() if env_id.startswith(prefix)), ""
    )


def _source_of(found: Any, name: str) -> Source:
    if isinstance(found, ModuleType):  # as PettingZoo's environments are
        found = getattr(found, "parallel_env", None) or getattr(found, "env", found)
    if isinstance(found, str):
        return _registered(found)
    if isinstance(found, EnvSpec) or callable(found):
        return found
    raise HeadlightError(
        f"{_KEY} is '{name}', which is a {type(found).__name__}. Name a class or a function that "
        "makes the environment, since each copy needs its own."
    )


def _registered(env_id: str) -> Source:
    """The id's spec, or its maker in the old gym or PettingZoo, or else the id itself."""
    if env_id in gymnasium.registry:
        return gymnasium.registry[env_id]
    if gym := sys.modules.get("gym"):
        with contextlib.suppress(gym.error.Error):
            return functools.partial(gym.make, gym.spec(env_id).id)
    pettingzoo: Any = sys.modules.get("pettingzoo")
    if hasattr(pettingzoo, "spec"):
        from pettingzoo.env_registry.exceptions import PettingZooRegistryError

        for kind in ("parallel", "aec"):
            try:
                return functools.partial(pettingzoo.make, kind, pettingzoo.spec(kind, env_id))
            except (PettingZooRegistryError, ValueError):
                continue
    return env_id


def _make_envpool(
    envpool: ModuleType, task: str, *, num_envs: int, seed: int, **kwargs: Any
) -> Any:
    if task not in envpool.list_all_envs():
        raise HeadlightError(f"EnvPool has no '{task}'. `envpool.list_all_envs()` lists its ids.")
    return envpool.make_gymnasium(task, num_envs=num_envs, seed=seed, **kwargs)
