"""Looks at an environment's behaviors, and chooses a first config for them."""

import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from headlight_trainer.autotune.env_count import Interrupted, Timing, time_random_actions
from headlight_trainer.config.algorithms import BUILT_IN, traits_of
from headlight_trainer.config.commented import commented_yaml
from headlight_trainer.config.defaults import EnvInfo
from headlight_trainer.config.env import Unmeasured
from headlight_trainer.config.env_names import DEMO, is_gym_id
from headlight_trainer.config.presets import AUTO, EFFICIENT
from headlight_trainer.config.resolve import Request
from headlight_trainer.config.run import RunConfig
from headlight_trainer.envs.manager import DisplayChoice, EnvManager
from headlight_trainer.envs.pool import PollResult
from headlight_trainer.envs.select import backend_for
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.runners.bench import quicker_way
from headlight_trainer.training.curriculum import Curriculum
from headlight_trainer.utils.console import Console
from headlight_trainer.utils.cores import own_cores
from headlight_trainer.utils.stopping import StopRequest

# Some behaviors only appear after the first steps.
_LOOK_S = 2.0
_SHOWN = (
    "trainer_type",
    "hyperparameters.learning_rate",
    "hyperparameters.batch_size",
    "hyperparameters.buffer_size",
    "hyperparameters.beta",
    "network_settings.hidden_units",
    "network_settings.num_layers",
    "network_settings.normalize",
    "reward_signals.extrinsic.gamma",
    "max_steps",
    "summary_freq",
)


@dataclass
class SeenBehavior:
    """What a short look at a behavior showed."""

    spec: BehaviorSpec
    teams: set[int] = field(default_factory=set)
    agents: int = 0  # the most that asked for a decision at once
    in_groups: bool = False


def first_config(
    request: Request, display: DisplayChoice, console: Console, stop: StopRequest
) -> str | None:
    """Return a commented config for the request's environment, or None if stopped."""
    config = request.resolve()
    try:
        behaviors, env_info, timing = _look(config, display, console, stop)
    except Interrupted:
        return None
    for name, seen in behaviors.items():
        console.say(f"{name} {seen.spec.describe()}")
    has_chosen = ("preset",) in request.run or any(
        path[0] in ("trainer_type", "hyperparameters") for path in request.every_behavior
    )
    if not (
        has_chosen or _has_opponents(behaviors) or any(s.in_groups for s in behaviors.values())
    ):
        # One copy was timed. Those of the run step side by side, as far as there are cores.
        asked = request.resolve(env_info).env_settings.num_envs
        envs = own_cores() if isinstance(asked, Unmeasured) else asked
        factor = envs / timing.num_envs if env_info.is_batched else min(envs, own_cores())
        timing = timing._replace(steps_per_s=factor * timing.steps_per_s)
        keys, reason = quicker_way(timing, config)
        console.say(reason)
        for key, value in keys.items():
            if (key,) not in request.every_behavior:
                request.set(key, value)
    return config_for(request, behaviors, env_info)


def config_for(request: Request, behaviors: dict[str, SeenBehavior], env_info: EnvInfo) -> str:
    """Return the config's text. What the request sets beats what is chosen here."""
    asked = request.resolve(env_info)
    env = asked.env_settings.env_path
    has_own_defaults = env == DEMO or (env and is_gym_id(env))
    preset = asked.preset if has_own_defaults or asked.preset != AUTO else None
    trainer = request.every_behavior.get(("trainer_type",), (None,))[0]

    keys = [*request.run, *([("preset",)] if preset else [])]
    remarks: dict[tuple[str, ...], str] = {
        (): "Written by `headlight init`. `headlight check FILE` shows every other key."
    }
    if env is None:
        keys = [path for path in keys if path != ("env_settings", "env_path")]
        remarks[()] += " With no env_path and no --env, training waits for the Unity Editor."
    chosen = {}
    for name, seen in behaviors.items():
        chosen[name] = {} if preset else _fitted(seen, trainer, _has_opponents(behaviors))
        # The preset efficient sizes itself where it trains, so its choices stay out of the file.
        shown = ["max_steps"] if preset == EFFICIENT else _SHOWN
        paths = [tuple(key.split(".")) for key in shown]
        paths += [*_leaves(chosen[name]), *request.every_behavior]
        keys += [("behaviors", name, *path) for path in paths]
        agents = f"{seen.agents} agents. Each" if seen.agents > 1 else "It"
        remarks["behaviors", name] = f"{agents} {seen.spec.describe()}."
        if seen.in_groups:
            remarks["behaviors", name] += " They cooperate in groups, which poca is made for."
        remarks["behaviors", name, "self_play"] = (
            "There are several teams. Remove self_play if they do not play against each other."
        )
    written = replace(request, config={"preset": preset, "behaviors": chosen})
    config = written.resolve(env_info)
    for seen in behaviors.values():
        config = config.fitted_to(seen.spec)
    return commented_yaml(config, keys, remarks)


def _has_opponents(behaviors: dict[str, SeenBehavior]) -> bool:
    return len({team for seen in behaviors.values() for team in seen.teams}) > 1


def _look(
    config: RunConfig, display: DisplayChoice, console: Console, stop: StopRequest
) -> tuple[dict[str, SeenBehavior], EnvInfo, Timing]:
    """Play one environment at random for a moment."""
    behaviors: dict[str, SeenBehavior] = {}

    def note(polled: PollResult) -> None:
        arrived = polled.steps
        for steps in arrived:
            seen = behaviors.setdefault(steps.spec.name, SeenBehavior(steps.spec))
            seen.teams.add(steps.team)
            at_once = sum(each.deciding for each in arrived if each.spec.name == steps.spec.name)
            seen.agents = max(seen.agents, at_once)
            seen.in_groups |= steps.groups is not None and bool(steps.groups.id.any())

    with (
        tempfile.TemporaryDirectory(prefix="headlight-init-") as logs,
        EnvManager(backend_for(config), config, display, Path(logs), console, stop) as env_manager,
    ):
        env_info = env_manager.probe()
        command = Curriculum(config, (), console.say).command()
        env_manager.start(copies := env_info.copies or 1, config.gym_settings.placement, command)
        return behaviors, env_info, time_random_actions(env_manager.pool, copies, _LOOK_S, note)


def _fitted(seen: SeenBehavior, trainer: str | None, has_opponents: bool) -> dict[str, Any]:
    """Settings for a Unity behavior, within the ranges of ML-Agents' example configs."""
    spec = seen.spec
    sides = [min(sensor.shape[:2]) for sensor in spec.sensors if sensor.is_image]
    numbers = sum(sensor.size for sensor in spec.sensors if not sensor.is_image)
    is_large = numbers > 100 or spec.continuous > 8
    if trainer is None:
        trainer = next(n for n, each in BUILT_IN.items() if each.credits_groups == seen.in_groups)

    settings: dict[str, Any] = {
        "trainer_type": trainer,
        "network_settings": {
            "hidden_units": 256 if is_large or seen.in_groups else 128,
            "normalize": bool(numbers and spec.continuous),
        },
        "max_steps": 5_000_000 if is_large or sides or has_opponents else 1_000_000,
        "summary_freq": 10_000,
    }
    if sides:
        settings["network_settings"]["vis_encode_type"] = _encoder_for(min(sides))
    if has_opponents:
        settings["self_play"] = {"save_steps": 20_000, "swap_steps": 10_000, "window": 10}

    traits = traits_of(trainer)
    if traits.on_policy:
        batch_size = 1024 if spec.continuous else 256
        # Enough batches that each agent gives a whole default time_horizon to an update.
        batches = max(10, -(-64 * seen.agents // batch_size))
        hyperparameters = {"batch_size": batch_size, "buffer_size": batches * batch_size}
    else:
        hyperparameters = traits.defaults(has_images=bool(sides)).get("hyperparameters", {})
        if seen.agents > 1:  # one update for each step of the player
            hyperparameters["steps_per_update"] = seen.agents
    return settings | {"hyperparameters": hyperparameters}


def _encoder_for(side: int) -> str:
    """The usual encoder, unless its kernels are larger than the image."""
    if side >= 20:
        return "simple"
    return "match3" if side >= 5 else "fully_connected"


def _leaves(values: dict[str, Any]) -> list[tuple[str, ...]]:
    paths: list[tuple[str, ...]] = []
    for key, value in values.items():
        below = _leaves(value) if isinstance(value, dict) else [()]
        paths += [(key, *path) for path in below]
    return paths
