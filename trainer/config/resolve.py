"""Combines a config file, flags and defaults into one RunConfig."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from trainer.config.document import Document, KeyPath, parse_document, read_document
from trainer.config.fields import fold_case
from trainer.config.problems import describe
from trainer.config.run import RunConfig
from xorg.errors import HeadlightError

DEMO = "demo"

_OLD_TOP_LEVEL = ("curriculum", "parameter_randomization")
# Where null under a behaviour switches off what default_settings has on.
_OPTIONAL_SECTIONS = ("memory", "self_play", "behavioral_cloning")
_NOT_BUILT = {
    "environment_parameters": None,
    "self_play": None,
    "behavioral_cloning": None,
    "curiosity": None,
    "rnd": None,
    "gail": None,
    "trainer_type": ("sac", "poca"),
    "threaded": ("true", "yes", "on"),
}


@dataclass
class Overrides:
    """What flags say, as key path -> (value, flag). They beat the file."""

    run: dict[tuple[str, ...], tuple[Any, str]] = field(default_factory=dict)
    every_behaviour: dict[tuple[str, ...], tuple[Any, str]] = field(default_factory=dict)


def is_gym_id(env: str) -> bool:
    return ":" in env and not env.startswith((".", "/")) and not Path(env).exists()


def resolve(config_file: Path | None, overrides: Overrides) -> RunConfig:
    document = read_document(config_file) if config_file else Document()
    _refuse_old_format(document)
    if config_file is None:
        document.override(("env_settings", "env_path"), DEMO, "--env")
    for path, (value, flag) in overrides.run.items():
        document.override(path, value, flag)
    if not document.values.get("behaviors") and "default_settings" not in document.values:
        _add_built_in_settings(document)
    _spread_defaults(document)
    for root in _behaviour_paths(document):
        for path, (value, flag) in overrides.every_behaviour.items():
            document.override((*root, *path), value, flag)
    _refuse_what_is_not_built(document, document.values, ())
    try:
        return RunConfig.model_validate(document.values)
    except ValidationError as error:
        raise describe(error, document) from None


def to_yaml(config: RunConfig) -> str:
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def _add_built_in_settings(document: Document) -> None:
    section = document.values.get("env_settings")
    env = section.get("env_path") if isinstance(section, dict) else None
    preset = "demo" if env == DEMO else "gymnasium" if is_gym_id(str(env)) else None
    if preset is None:
        document.values["default_settings"] = {}
        return
    text = resources.files("trainer.config").joinpath(f"{preset}.yaml").read_text()
    document.values |= parse_document(text, f"{preset}.yaml").values


def _behaviour_paths(document: Document) -> Iterator[tuple[str, ...]]:
    if document.values.get("default_settings") is not None:
        yield ("default_settings",)
    if isinstance(behaviours := document.values.get("behaviors"), dict):
        yield from (("behaviors", name) for name in behaviours)


def _spread_defaults(document: Document) -> None:
    behaviours = document.values.get("behaviors")
    if not behaviours and document.values.get("default_settings") is None:
        document.values["default_settings"] = {}
    defaults = document.values.get("default_settings")
    if not (isinstance(defaults, dict) and isinstance(behaviours, dict)):
        return
    default_origins = {
        p[1:]: at for p, at in document.origins.items() if p[:1] == ("default_settings",)
    }
    for name, own in behaviours.items():
        behaviours[name] = _merge(defaults, own)
        for path, origin in default_origins.items():
            document.origins.setdefault(("behaviors", name, *path), origin)


def _merge(base: Any, own: Any) -> Any:
    if own is None:
        return copy.deepcopy(base)
    if not (isinstance(base, dict) and isinstance(own, dict)):
        return own
    merged = copy.deepcopy(base)
    for key, value in own.items():
        switched_off = value is None and key in _OPTIONAL_SECTIONS
        merged[key] = None if switched_off else _merge(base.get(key), value)
    return merged


def _refuse_old_format(document: Document) -> None:
    for key, value in document.values.items():
        flat = key != "default_settings" and isinstance(value, dict) and "trainer" in value
        if flat or key == "default" or key in _OLD_TOP_LEVEL:
            release = "0.17 or 0.18" if key in _OLD_TOP_LEVEL else "0.16 or earlier"
            raise HeadlightError(
                f"{document.origin_of((key,))}: '{key}' shows that this config is in the format of "
                f"ML-Agents {release}. Convert it with ML-Agents' own "
                "`python -m mlagents.trainers.upgrade_config OLD.yaml NEW.yaml`."
            )


def _refuse_what_is_not_built(document: Document, section: Mapping[str, Any], at: KeyPath) -> None:
    for key, value in list(section.items()):
        path = (*at, key)
        if key in _NOT_BUILT and at != ("behaviors",):
            refused = _NOT_BUILT[key]
            if refused is None and not value and at[-1:] != ("reward_signals",):
                del section[key]  # type: ignore[attr-defined]
            elif refused is None or fold_case(value) in refused:
                what = key if refused is None else f"{key}: {value}"
                raise HeadlightError(
                    f"{document.origin_of(path)}: '{what}' is not built yet. Remove it to train "
                    "without it."
                )
        elif isinstance(value, dict):
            _refuse_what_is_not_built(document, value, path)
