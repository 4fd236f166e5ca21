"""Presets: sets of defaults that lie beneath a config.

`auto` and `efficient` are computed. Any other is a YAML file in this folder: a config whose first
line is a comment that describes it. Under `trainers`, it may hold a config for each trainer_type,
laid over the rest. That may in turn hold one for `many_copies`.
"""

import copy
import functools
from importlib import resources
from typing import Any

from headlight_trainer.config.algorithms import trainer_name
from headlight_trainer.config.defaults import EnvInfo, Situation, gym_defaults
from headlight_trainer.config.document import Document, merged, parse_document
from headlight_trainer.config.env_names import DEMO, is_gym_id
from headlight_trainer.config.hints import did_you_mean, trainer_type
from headlight_trainer.config.presets import efficient
from headlight_xorg.errors import HeadlightError

AUTO = "auto"
EFFICIENT = "efficient"
DEMO_BEHAVIOR = "Beacon"
_MANY_COPIES, _COPIES_PER_CORE = 32, 4


def preset_names() -> list[str]:
    """Return every name that --preset takes."""
    files = (file.name for file in resources.files(__name__).iterdir())
    written = sorted(name.removesuffix(".yaml") for name in files if name.endswith(".yaml"))
    return [AUTO, EFFICIENT, *written]


def check_preset_name(name: str, origin: str) -> None:
    """Refuse a name that is no preset. `origin` is where it was written."""
    if name not in (names := preset_names()):
        hint = did_you_mean(name, names) or f"There are: {', '.join(names)}."
        raise HeadlightError(f"{origin}: there is no preset '{name}'. {hint}")


def default_trainer(name: str | None, situation: Situation) -> str:
    """Return the trainer_type of a behavior that names none."""
    if name == EFFICIENT:
        return efficient.choose_trainer(situation)
    settings = {} if name in (None, AUTO) else _read(f"presets/{name}.yaml")
    return trainer_type(Document(settings), ("default_settings",))


def has_demo_trainer(document: Document, given: str | None) -> bool:
    """Whether a config that names the trainer `given`, or none, trains as the demo was tuned to."""
    situation = Situation(DEMO, EnvInfo(), None, Document(), None)
    trainer = given or default_trainer(document.get(("preset",)), situation)
    return bool(trainer_name(trainer) == demo_settings()["trainer_type"])


def waits_for_behavior(name: str | None, trainer: str) -> bool:
    """Whether the preset's settings for this trainer follow from the sensors and actions."""
    return name == EFFICIENT and trainer in efficient.TRAINERS


def preset_values(name: str, trainer: str, situation: Situation) -> dict[str, Any]:
    """Return a preset as a config, with the settings of behaviors under default_settings."""
    if waits_for_behavior(name, trainer):
        values = {"default_settings": efficient.settings_for(trainer, situation)}
    elif name in (AUTO, EFFICIENT):
        values = {"default_settings": _chosen_for(trainer, situation)}
    else:
        values = _read(f"presets/{name}.yaml")
        by_trainer = values.pop("trainers", {})
        values = merged(values, by_trainer.get(trainer, {}))
        for_many, info = values.pop("many_copies", {}), situation.env_info
        affordable = _COPIES_PER_CORE * info.cores * info.has_spare_cores
        if (situation.num_envs or info.copies or affordable) >= _MANY_COPIES:
            values = merged(values, for_many)
    settings, steps = values["default_settings"], situation.own.get(("max_steps",))
    if steps and "summary_freq" in settings:  # a short run still gets a curve
        settings["summary_freq"] = max(1, min(int(settings["summary_freq"]), steps // 10))
    return values


def demo_settings() -> dict[str, Any]:
    """Return the settings that were tuned for the demo."""
    return dict(_read("demo.yaml")["behaviors"][DEMO_BEHAVIOR])


def _chosen_for(trainer: str, situation: Situation) -> dict[str, Any]:
    env, env_info, num_envs, *_ = situation
    if env == DEMO and trainer == demo_settings()["trainer_type"]:
        return demo_settings()
    if env == DEMO:
        return gym_defaults(trainer, EnvInfo(smallest_image_side=64))
    return gym_defaults(trainer, env_info, num_envs) if env and is_gym_id(env) else {}


def _read(file: str) -> dict[str, Any]:
    return copy.deepcopy(_parsed(file))


@functools.cache
def _parsed(file: str) -> dict[str, Any]:
    text = resources.files("headlight_trainer.config").joinpath(file).read_text("utf-8")
    return parse_document(text, file).values
