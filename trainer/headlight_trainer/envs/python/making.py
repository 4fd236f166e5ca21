"""Makes a worker's copies of a Python environment, and chooses what drives their kind."""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.wrappers import AddRenderObservation, TimeLimit

from headlight_trainer.envs.gymnasium.batch import EnvBatch
from headlight_trainer.envs.gymnasium.checks import is_raised_by_library
from headlight_trainer.envs.gymnasium.factory import EnvFactory
from headlight_trainer.envs.gymnasium.parameters import EnvParameters, Samplers, layers_of
from headlight_trainer.envs.gymnasium.single import SingleEnvBatch
from headlight_trainer.envs.gymnasium.wrappers import ActionRepeat
from headlight_trainer.envs.pettingzoo.parallel import ParallelEnvBatch
from headlight_trainer.envs.pettingzoo.roles import RoleRules
from headlight_trainer.envs.pettingzoo.turns import TurnBasedBatch
from headlight_trainer.envs.python.sources import Source, find_source
from headlight_trainer.envs.vector import atari
from headlight_trainer.envs.vector.batch import VectorEnvBatch
from headlight_trainer.envs.vector.conventions import core_of
from headlight_trainer.utils.plugins import import_user_module, load_plugin
from headlight_xorg.errors import HeadlightError

# The options that work by wrapping each single copy, with the values that leave them off.
_PER_COPY_OPTIONS = {"time_limit": None, "action_repeat": 1, "pixels": False}


def open_batch(
    factory: EnvFactory,
    seeds: Sequence[int],
    samplers: Samplers | None = None,
    rules: RoleRules | None = None,
) -> EnvBatch:
    """Make and reset a copy for each seed. A batch whose size is its own has that size instead."""
    parameters = EnvParameters(samplers or {}, seeds[0])
    factory.seed_process(seeds[0])  # and again below, as each stage may load torch
    folder = _folder_after_import(factory.name, Path.cwd())

    def make() -> Any:
        os.chdir(folder)  # so that one copy's chdir does not move the next one's start
        return make_env(factory, len(seeds), seeds[0])

    factory.seed_process(seeds[0])
    first = make()
    batch: EnvBatch
    if core_of(first) is not None:
        batch = VectorEnvBatch(factory, first, parameters)
    else:
        envs = [first, *(make() for _ in seeds[1:])]
        if len(set(map(id, envs))) < len(envs):
            raise HeadlightError(
                f"'{factory.name}' returns the same environment each time. Each call must make a "
                "new one."
            )
        if _is_instance(first, "pettingzoo", "AECEnv"):
            batch = TurnBasedBatch(factory, envs, parameters, rules or RoleRules())
        elif _is_instance(first, "pettingzoo", "ParallelEnv"):
            batch = ParallelEnvBatch(factory, envs, parameters, rules or RoleRules())
        else:
            batch = SingleEnvBatch(factory, envs, parameters)
    batch.make_copy = make
    factory.seed_process(seeds[0])
    batch.reset(seeds)
    return batch


def make_env(factory: EnvFactory, copies: int = 1, seed: int = 0) -> Any:
    """Make one environment with the user's options. A batched one gets `copies` and `seed`."""
    _prepare_sdl()
    options, source = factory.options, find_source(factory.name)
    try:
        env = _make_bare(factory, source, copies, seed)
    except (
        gymnasium.error.UnregisteredEnv,
        gymnasium.error.DeprecatedEnv,
        gymnasium.error.DependencyNotInstalled,
    ) as error:
        raise HeadlightError(f"Gymnasium cannot make '{factory.name}': {error}") from None
    is_batched = core_of(env) is not None
    is_single = isinstance(env, gymnasium.Env) and not is_batched
    if is_single and options.get("atari") and atari.is_raw_atari(env):
        env = atari.preprocess_single(env)
    for wrapper in options.get("wrappers", ()):
        env = _wrapper(wrapper["name"], is_batched)(env, **wrapper["kwargs"])
    if factory.needs_frames and (mode := getattr(env, "render_mode", None)) != "rgb_array":
        raise HeadlightError(
            f"Frames come from render(), but '{factory.name}' has the render mode {mode!r}. "
            "Make it with render_mode='rgb_array'."
        )
    if not is_single:
        if used := _per_copy_options(factory):
            kind = "is a batch of environments" if is_batched else "has several agents"
            raise HeadlightError(
                f"{used[0]} is for single Gymnasium environments, and '{factory.name}' {kind}. "
                "Use an argument of its own in gym_settings.kwargs, or a wrapper."
            )
        return env
    if (repeat := options.get("action_repeat", 1)) > 1:
        env = ActionRepeat(env, repeat)
    return AddRenderObservation(env) if options.get("pixels") else env


def has_both_entry_points(factory: EnvFactory) -> bool:
    """Tell whether the id's vector entry point might stand in for copies of its single one."""
    source = find_source(factory.name)
    if not (isinstance(source, EnvSpec) and source.entry_point and source.vector_entry_point):
        return False
    return not (_needs_single_copies(factory) or atari.is_atari_spec(source))


def number_of_copies(factory: EnvFactory) -> tuple[bool, int | None]:
    """Tell whether we choose a batch's size, and the size that the user or its factory gives."""
    if (given := factory.options.get("kwargs", {}).get("num_envs")) is not None:
        return False, int(given)
    source = find_source(factory.name)
    if isinstance(source, str):
        return False, None
    if isinstance(source, EnvSpec):
        own = source.kwargs.get("num_envs")
        return own is None and (_is_vectorized(factory, source) or _takes_copies(source)), own
    parameter = _parameters_of(source).get("num_envs")
    default = getattr(parameter, "default", None)
    return parameter is not None, default if isinstance(default, int) and default > 1 else None


@functools.cache
def _folder_after_import(name: str, _started_in: Path) -> Path:
    """A module that changes folder as it is imported does not do so again at a restart."""
    _prepare_sdl()
    find_source(name)
    return Path.cwd()


def _make_bare(factory: EnvFactory, source: Source, copies: int, seed: int) -> Any:
    options = factory.options
    kwargs, time_limit = dict(options.get("kwargs", {})), options.get("time_limit")
    offered: dict[str, Any] = {"render_mode": "rgb_array"} if factory.needs_frames else {}
    if isinstance(source, EnvSpec):
        if _is_vectorized(factory, source):
            return _make_vectorized(
                factory, source, kwargs.pop("num_envs", copies), offered | kwargs
            )
        if _takes_copies(source) and "num_envs" not in source.kwargs:
            offered["num_envs"] = copies
    if not callable(source):
        return _make_registered(factory, source, offered | kwargs)

    parameters = _parameters_of(source)
    takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
    if not (takes_any or "render_mode" in parameters):
        offered = {}
    if "num_envs" in parameters:
        offered["num_envs"] = copies
        if "seed" in parameters:
            offered["seed"] = seed % (2**31 - copies)
    if options.get("atari") and factory.name.startswith("envpool:"):
        return atari.LatestFrame(_call(factory, source, offered | {"stack_num": 1} | kwargs))
    env = _checked(factory, _call(factory, source, offered | kwargs), offered.get("render_mode"))
    is_single = isinstance(env, gymnasium.Env) and core_of(env) is None
    return TimeLimit(env, time_limit) if time_limit and is_single else env


def _make_registered(factory: EnvFactory, source: str | EnvSpec, kwargs: dict[str, Any]) -> Any:
    try:
        return gymnasium.make(source, max_episode_steps=factory.options.get("time_limit"), **kwargs)
    except (TypeError, AttributeError) as error:
        # Made again without Gymnasium, so that the mistake is told in the user's own terms.
        if isinstance(source, EnvSpec) and is_raised_by_library(error.__cause__ or error):
            _checked(factory, _call(factory, _entry_point(source), source.kwargs | kwargs), None)
        raise


def _entry_point(spec: EnvSpec) -> Any:
    maker = spec.entry_point
    return load_env_creator(maker) if isinstance(maker, str) else maker


def _is_vectorized(factory: EnvFactory, spec: EnvSpec) -> bool:
    asked = factory.options.get("vectorize")
    if factory.options.get("atari") and atari.is_atari_spec(spec) and asked is None:
        return not _needs_single_copies(factory)
    if asked and not spec.vector_entry_point:
        raise HeadlightError(f"'{spec.id}' has no vector_entry_point. Remove --vectorize.")
    return bool(spec.vector_entry_point and (asked or factory.vectorized or not spec.entry_point))


def _make_vectorized(
    factory: EnvFactory, spec: EnvSpec, copies: int, kwargs: dict[str, Any]
) -> Any:
    if atari.is_atari_spec(spec):
        if factory.options.get("atari"):
            return atari.make_atari_batch(spec, copies, kwargs)
        kwargs = {"reward_clipping": False} | kwargs
    return gymnasium.make_vec(spec, copies, "vector_entry_point", **kwargs)


def _takes_copies(spec: EnvSpec) -> bool:
    """Whether the single entry point makes a batch, as ManiSkill's do."""
    return bool(spec.entry_point) and "num_envs" in _parameters_of(_entry_point(spec))


def _call(factory: EnvFactory, source: Callable[..., Any], kwargs: dict[str, Any]) -> Any:
    try:
        inspect.signature(source).bind(**kwargs)
    except TypeError as error:
        raise HeadlightError(
            f"'{factory.name}' cannot be called: {error}. Its arguments come from "
            "gym_settings.kwargs."
        ) from None
    except ValueError:  # it is built in, and has no signature
        pass
    return source(**kwargs)


def _checked(factory: EnvFactory, env: Any, render_mode: str | None) -> Any:
    if _is_instance(env, "gym", "Env"):
        return _from_old_gym(env, render_mode)
    kinds = ("AECEnv", "ParallelEnv")
    if core_of(env) is not None or any(_is_instance(env, "pettingzoo", kind) for kind in kinds):
        return env
    if not isinstance(env, gymnasium.Env):
        raise HeadlightError(
            f"'{factory.name}' returned a {type(env).__name__}. It must return a gymnasium.Env, a "
            "gymnasium.vector.VectorEnv, or one of PettingZoo's ParallelEnv and AECEnv."
        )
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gymnasium.Space):
            raise HeadlightError(
                f"{type(env.unwrapped).__name__}.__init__() must set self.{name} to one of "
                "gymnasium.spaces, such as Box or Discrete."
            )
    return env


def _from_old_gym(env: Any, render_mode: str | None) -> Any:
    shimmy = import_user_module("shimmy.openai_gym_compatibility", "An environment of the old gym")
    if type(env).__name__ == "TimeLimit":  # gym's own takes only the results of its own version
        return TimeLimit(_from_old_gym(env.env, render_mode), env._max_episode_steps)
    for layer in layers_of(env):
        # gym's own checker uses names that numpy 2 has dropped.
        if type(vars(layer).get("env")).__name__ == "PassiveEnvChecker":
            layer.env = layer.env.env
    # The version alone does not tell, since an environment may be older than its library.
    is_recent = not hasattr(sys.modules["gym"].Env, "seed")
    if is_recent and {"seed", "kwargs"} & set(_parameters_of(env.unwrapped.reset)):
        return shimmy.GymV26CompatibilityV0(env=env)
    if not hasattr(env, "seed"):
        env.seed = lambda _: None
    return shimmy.GymV21CompatibilityV0(env=env, render_mode=render_mode)


def _wrapper(name: str, is_batched: bool) -> Callable[..., Any]:
    if ":" not in name:
        module, _, attribute = name.rpartition(".")
        built_in = "gymnasium.wrappers.vector" if is_batched else "gymnasium.wrappers"
        name = f"{module or built_in}:{attribute}"
    return load_plugin(name, "gym_settings.wrappers")


def _needs_single_copies(factory: EnvFactory) -> bool:
    return bool(factory.options.get("wrappers") or _per_copy_options(factory) or factory.renders)


def _per_copy_options(factory: EnvFactory) -> list[str]:
    return [key for key, off in _PER_COPY_OPTIONS.items() if factory.options.get(key, off) != off]


def _prepare_sdl() -> None:
    # SDL's "dummy" driver draws nothing, and highway-env then gives black frames.
    if os.environ.get("SDL_VIDEODRIVER", "dummy") == "dummy":
        os.environ["SDL_VIDEODRIVER"] = "offscreen"
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")


def _parameters_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except ValueError:
        return {}


def _is_instance(env: Any, package: str, class_name: str) -> bool:
    """Imports nothing: a package that is not loaded has made no environment."""
    return isinstance(env, getattr(sys.modules.get(package), class_name, ()))
