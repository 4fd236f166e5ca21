"""Makes a worker's copies of a Python environment, and chooses what drives their kind."""

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv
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
from headlight_trainer.envs.vector.conventions import core_of, refuse_other_interfaces
from headlight_trainer.envs.vector.tensors import TensorBatch
from headlight_trainer.utils.plugins import import_user_module, load_plugin
from headlight_xorg.errors import HeadlightError

# The options that work by wrapping each single copy, with the values that leave them off.
_PER_COPY_OPTIONS = {"time_limit": None, "action_repeat": 1, "pixels": False}


def open_batch(
    factory: EnvFactory,
    seeds: Sequence[int],
    samplers: Samplers | None = None,
    rules: RoleRules | None = None,
    *,
    first: Any = None,
    stays_on_device: bool = False,
) -> EnvBatch:
    """Make and reset a copy for each seed. A batch whose size is its own has that size instead.

    `first` is the batch or the first copy, if that has been made. With `stays_on_device`, a batch
    of tensors gives the steps of a `TensorBatch`.
    """
    parameters = EnvParameters(samplers or {}, seeds[0])
    make = functools.partial(import_env(factory, seeds[0]), len(seeds))
    first = make() if first is None else first
    batch: EnvBatch
    if core_of(first) is not None:
        batch = (TensorBatch if stays_on_device else VectorEnvBatch)(factory, first, parameters)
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
        env = atari.preprocess_single(env, options.get("kwargs", {}), _was_single(factory, source))
    for wrapper in options.get("wrappers", ()):
        env = _wrapper(wrapper["name"], is_batched)(env, **wrapper["kwargs"])
        refuse_other_interfaces(env)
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
    """Tell whether we may choose a batch's size, and the size that the user or its maker gives."""
    source = find_source(factory.name)
    given = _given_arguments(factory, source).get("num_envs")
    if given is not None or isinstance(source, str):
        return False, given and int(given)
    if isinstance(source, EnvSpec) and _is_vectorized(factory, source):
        return True, None
    maker = maker_of(source)
    parameters = _parameters_of(maker)
    default = getattr(parameters.get("num_envs"), "default", None)
    default = getattr(maker, "keywords", {}).get("num_envs", default)
    is_resizable = _takes_copies(maker) or _takes_any(parameters)
    return is_resizable, default if isinstance(default, int) and default > 1 else None


def maker_of(source: Source) -> Any:
    """Return the class or the function that makes one environment, if there is one."""
    maker = source.entry_point if isinstance(source, EnvSpec) else source
    if isinstance(maker, str) and maker is not source:
        with contextlib.suppress(gymnasium.error.DependencyNotInstalled):  # `make_env` says so
            return load_env_creator(maker)
    return maker


def may_be_batch(factory: EnvFactory) -> bool:
    """Tell whether the environment could turn out to be a batch, without making it."""
    maker = maker_of(find_source(factory.name))
    if not isinstance(maker, type):
        return not isinstance(maker, str)
    is_marked = issubclass(maker, VectorEnv) or {"num_envs", "is_vector_env"} & set(dir(maker))
    return bool(is_marked) or _takes_copies(maker)


def import_env(factory: EnvFactory, seed: int) -> Callable[[int], Any]:
    """Import the environment's module. Returns what makes it, given the copies of a batch."""
    factory.seed_process(seed)  # at each stage, as any of them may load torch
    folder = _folder_after_import(factory.name, Path.cwd())
    factory.seed_process(seed)

    def make(copies: int) -> Any:
        os.chdir(folder)  # so that one copy's chdir does not move the next one's start
        return make_env(factory, copies, seed)

    return make


@functools.cache
def _folder_after_import(name: str, _started_in: Path) -> Path:
    """A module that changes folder as it is imported does not do so again at a restart."""
    _prepare_sdl()
    maker_of(find_source(name))
    return Path.cwd()


def _make_bare(factory: EnvFactory, source: Source, copies: int, seed: int) -> Any:
    kwargs = dict(factory.options.get("kwargs", {}))
    offered: dict[str, Any] = {"render_mode": "rgb_array"} if factory.needs_frames else {}
    if isinstance(source, str):  # an unknown id, which Gymnasium explains
        return _make_registered(factory, source, offered | kwargs)
    if isinstance(source, EnvSpec) and _is_vectorized(factory, source):
        return _make_vectorized(factory, source, kwargs.pop("num_envs", copies), offered | kwargs)
    parameters = _parameters_of(maker_of(source))
    if callable(source) and not (_takes_any(parameters) or "render_mode" in parameters):
        offered = {}
    if callable(source) and {"num_envs", "seed"} <= parameters.keys():
        offered["seed"] = seed % (2**31 - copies)
    make = functools.partial(
        _make_called if callable(source) else _make_registered, factory, source
    )
    if "num_envs" in _given_arguments(factory, source):
        return make(offered | kwargs)
    if not _takes_copies(maker_of(source)):
        core = core_of(env := make(offered | kwargs))
        # Only now can we see that it is a batch, whose size may come through **kwargs.
        is_too_small = core is not None and core.num_envs == 1 < copies
        if not (is_too_small and _takes_any(parameters)) or hasattr(core, "is_vector_env"):
            return env
        env.close()
    return make(offered | kwargs | {"num_envs": copies})


def _make_called(factory: EnvFactory, source: Any, kwargs: dict[str, Any]) -> Any:
    options = factory.options
    if options.get("atari") and factory.name.startswith("envpool:"):
        return atari.LatestFrame(_call(factory, source, {"stack_num": 1} | kwargs))
    env = _checked(factory, _call(factory, source, kwargs), kwargs.get("render_mode"))
    is_single = isinstance(env, gymnasium.Env) and core_of(env) is None
    return TimeLimit(env, limit) if is_single and (limit := options.get("time_limit")) else env


def _make_registered(factory: EnvFactory, source: Any, kwargs: dict[str, Any]) -> Any:
    try:
        return gymnasium.make(source, max_episode_steps=factory.options.get("time_limit"), **kwargs)
    except (TypeError, AttributeError) as error:
        # Made again without Gymnasium, so that the mistake is told in the user's own terms.
        if isinstance(source, EnvSpec) and is_raised_by_library(error.__cause__ or error):
            _checked(factory, _call(factory, maker_of(source), source.kwargs | kwargs), None)
        raise


def _is_vectorized(factory: EnvFactory, spec: EnvSpec) -> bool:
    asked = factory.options.get("vectorize")
    if factory.options.get("atari") and atari.is_atari_spec(spec) and asked is None:
        return not _needs_single_copies(factory)
    if asked and not spec.vector_entry_point:
        raise HeadlightError(f"'{spec.id}' has no vector_entry_point. Remove --vectorize.")
    return bool(spec.vector_entry_point and (asked or factory.vectorized or not spec.entry_point))


def _was_single(factory: EnvFactory, source: Source) -> bool:
    """Tell whether a policy of format 1 or 2 is playing, which was trained on single games."""
    is_old = any(saved.get("version", 2) < 3 for saved in factory.saved_spaces.values())
    in_training = replace(factory, renders=False, evaluates=False)
    return is_old and not (isinstance(source, EnvSpec) and _is_vectorized(in_training, source))


def _make_vectorized(
    factory: EnvFactory, spec: EnvSpec, copies: int, kwargs: dict[str, Any]
) -> Any:
    if atari.is_atari_spec(spec):
        if factory.options.get("atari"):
            return atari.make_atari_batch(spec, copies, factory.workers, kwargs)
        kwargs = {"reward_clipping": False} | kwargs
    return gymnasium.make_vec(spec, copies, "vector_entry_point", **kwargs)


def _takes_copies(maker: Any) -> bool:
    """Tell whether `maker` makes a batch of `num_envs` copies, which may come through **kwargs."""
    while isinstance(maker, functools.partial):
        if "num_envs" in maker.keywords:
            return True
        maker = maker.func
    if str(getattr(maker, "__module__", "")).startswith("mani_skill."):
        return True
    for each in maker.__mro__ if isinstance(maker, type) else [maker]:
        parameters = _parameters_of(each)
        if "num_envs" in parameters or not _takes_any(parameters):
            return "num_envs" in parameters
    return False


def _given_arguments(factory: EnvFactory, source: Source) -> dict[str, Any]:
    registered = source.kwargs if isinstance(source, EnvSpec) else {}
    return registered | dict(factory.options.get("kwargs", {}))


def _takes_any(parameters: dict[str, inspect.Parameter]) -> bool:
    return any(each.kind == each.VAR_KEYWORD for each in parameters.values())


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
    refuse_other_interfaces(env)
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
    except (TypeError, ValueError):
        return {}


def _is_instance(env: Any, package: str, class_name: str) -> bool:
    """Imports nothing: a package that is not loaded has made no environment."""
    return isinstance(env, getattr(sys.modules.get(package), class_name, ()))
