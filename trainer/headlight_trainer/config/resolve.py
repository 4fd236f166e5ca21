"""Combines a config file and flags into what the user asked for, and that into a RunConfig."""

import copy
import difflib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from headlight_trainer.config import presets
from headlight_trainer.config.algorithms import traits_of
from headlight_trainer.config.defaults import EnvInfo
from headlight_trainer.config.document import Document, merged, quoted, read_document
from headlight_trainer.config.env_names import DEMO, EDITOR, is_gym_id
from headlight_trainer.config.fields import fold_case
from headlight_trainer.config.filling import keeps_saved_values, with_defaults
from headlight_trainer.config.hints import trainer_type
from headlight_trainer.config.overrides import key_path
from headlight_trainer.config.run import RunConfig
from headlight_trainer.config.stored import CONFIGURATION, read_stored
from headlight_trainer.config.validation import refuse_old_format, validated
from headlight_trainer.utils.passed import use_objects_of
from headlight_trainer.utils.run_names import expand_home
from headlight_xorg.errors import HeadlightError

Overrides = dict[tuple[str, ...], tuple[Any, str]]  # key path -> value, and the flag that gave it

_ENV_PATH = ("env_settings", "env_path")


@dataclass
class Request:
    """What the user asked for. Overrides beat the config, and the config beats its preset."""

    config: Path | Mapping[str, Any] | None = None
    run: Overrides = field(default_factory=dict)
    every_behavior: Overrides = field(default_factory=dict)

    def set(self, key: str, value: Any, flag: str | None = None) -> None:
        """Override a dotted key. One that is not a top-level key goes to every behavior."""
        path = key_path(key)
        overrides = self.run if path[0] in RunConfig.model_fields else self.every_behavior
        overrides.pop(path, None)  # so that the last one given is the last one applied
        overrides[path] = (value, flag or f"--set {key}")

    def resolve(
        self,
        env_info: EnvInfo = EnvInfo(),  # noqa: B008
        warn: Callable[[str], None] = lambda _: None,
    ) -> RunConfig:
        """Return the checked config. `warn` is told of keys that do nothing, with their lines."""
        document = self.document()
        config = with_defaults(document, env_info, self._saved)
        for warning in dict.fromkeys(document.warnings):
            warn(warning)
        return config

    def warnings(self) -> list[str]:
        """Return what the config holds that does nothing."""
        found: list[str] = []
        self.resolve(warn=found.append)
        return found

    def document(self) -> Document:
        """Return the config with the flags laid over it. It has no defaults, and is not checked."""
        document = copy.deepcopy(self._written)
        refuse_old_format(document)
        of_named_behaviors = {p: v for p, v in self.run.items() if p[0] == "behaviors" and p[1:]}
        for path, (value, flag) in self.run.items():
            if path not in of_named_behaviors:
                _override(document, path, value, flag)
        self._settle_env(document)
        self._settle_preset(document)
        if not (self._has_settings or document.values.get("default_settings")):
            self._add_a_behavior(document)
        for path, (_, flag) in of_named_behaviors.items():
            _add_named_behavior(document, path[1], flag)
        if not self.stored_config:  # in which each behavior is written out whole
            _spread_defaults(document)
        for root in document.behavior_paths():
            for path, (value, flag) in self.every_behavior.items():
                _override(document, (*root, *path), value, flag)
        for path, (value, flag) in of_named_behaviors.items():
            _override(document, path, value, flag)
        return document

    def describe_defaults(self, config: RunConfig) -> str:
        """Return a line that says where the values of the keys that were not set come from."""
        env = config.env_settings.env_path
        has_own_defaults = env == DEMO or bool(env and is_gym_id(env))
        if self.stored_config:
            return f"Settings: the run's own, from {self.stored_config}."
        if keeps_saved_values(self._saved, config.preset):
            return f"Defaults: the values that the run was saved with, in {self._resumed_file}."
        if config.open_sections:
            return (
                f"Defaults: the preset {config.preset}, which picks sac or dqn and the network "
                "for each behavior once it sees the actions and sensors."
            )
        if config.preset not in (None, presets.AUTO):
            return f"Defaults: the preset {config.preset}."
        if has_own_defaults and config.preset:
            return f"Defaults: chosen for {'the demo' if env == DEMO else env} (preset auto)."
        if has_own_defaults:
            return (
                "Defaults: those of ML-Agents, because the config has settings for behaviors. "
                f"To build on those chosen for {env} instead, add 'preset: auto'."
            )
        return "Defaults: those of ML-Agents."

    @property
    def stored_config(self) -> Path | None:
        """The configuration.yaml of the run that is resumed, if it stands in for a config."""
        return self._resumed_file if self.config is None else None

    @property
    def is_implicit_demo(self) -> bool:
        """Whether the demo runs only because nothing else was named."""
        return self.config is None and not self.stored_config and _ENV_PATH not in self.run

    @cached_property
    def _resumed_file(self) -> Path | None:
        document = Document() if self.config is None else copy.deepcopy(self._written)
        document.values = {"checkpoint_settings": document.get(("checkpoint_settings",))}
        for path, (value, flag) in self.run.items():
            if path[0] == "checkpoint_settings":
                _override(document, path, value, flag)
        start = validated(document).checkpoint_settings
        file = expand_home(start.results_dir) / start.run_id / CONFIGURATION
        return file if (start.resume or start.resume_if_exists) and file.is_file() else None

    @cached_property
    def _saved(self) -> Document:
        """The settings of the run that is resumed. It is empty for a new run."""
        with suppress(HeadlightError):  # a config that was given will do without it
            if self._resumed_file:
                return read_stored(self._resumed_file)
        return Document()

    @cached_property
    def _written(self) -> Document:
        if isinstance(self.config, Path):
            if self.config.name == CONFIGURATION:
                use_objects_of(self.config.parent)
            return read_document(self.config)
        if self.config is not None:
            return Document(quoted(self.config))
        if self.stored_config:
            return read_stored(self.stored_config)
        return Document({"env_settings": {"env_path": DEMO}})

    @property
    def _has_settings(self) -> bool:
        return any(self._written.get((key,)) for key in ("behaviors", "default_settings"))

    def _settle_env(self, document: Document) -> None:
        """Turn `--env editor` into an env_path of None, as in ML-Agents."""
        if document.get(_ENV_PATH) != EDITOR:
            return
        settings = document.values["env_settings"]
        settings["env_path"] = None
        if self.stored_config:
            for key in ("num_envs", "env_args"):  # the Editor cannot take those of a build
                if ("env_settings", key) not in self.run:
                    settings.pop(key, None)

    def _settle_preset(self, document: Document) -> None:
        name = fold_case(document.values.pop("preset", None))
        if name is not None:
            presets.check_preset_name(str(name), document.origin_of(("preset",)))
        if name or not self._has_settings:
            document.values = {"preset": str(name or presets.AUTO)} | document.values

    def _add_a_behavior(self, document: Document) -> None:
        """Give a config with no settings for behaviors a place for them."""
        given, _ = self.every_behavior.get(("trainer_type",), (None, ""))
        if document.get(_ENV_PATH) == DEMO and presets.has_demo_trainer(document, given):
            document.values.pop("default_settings", None)
            document.override(("behaviors", presets.DEMO_BEHAVIOR), {}, "")
        else:
            document.values["default_settings"] = {}


def _override(document: Document, path: tuple[str, ...], value: Any, flag: str) -> None:
    """Set one key. Unlike in a file, naming a reward signal does not drop `extrinsic`."""
    depth = 2 if path[0] == "behaviors" else 1
    signals = (*path[:depth], "reward_signals")
    if path[: depth + 1] == signals and not document.get(signals):
        document.override(signals, {"extrinsic": {}}, flag)
    is_parameter = path[0] == "environment_parameters" and len(path) > 1
    if isinstance(value, dict) and value and not is_parameter:  # a sampler is replaced whole
        value = merged(document.get(path), value, null_wins=True)
    document.override(path, copy.deepcopy(value), flag)
    if path[:-1] == signals and value is None:
        del document.get(signals)[path[-1]]


def _add_named_behavior(document: Document, name: str, flag: str) -> None:
    listed = document.values.get("behaviors") or {}
    if not isinstance(listed, dict) or name in listed:
        return
    if document.values.get("default_settings") is None:
        nearest = difflib.get_close_matches(name, listed, n=1, cutoff=0)
        raise HeadlightError(
            f"{flag}: the config has no behavior '{name}'. Did you mean '{nearest[0]}'?"
        )
    document.override(("behaviors", name), copy.deepcopy(document.values["default_settings"]), flag)


def _spread_defaults(document: Document) -> None:
    behaviors = document.values.get("behaviors")
    defaults = document.values.get("default_settings")
    if not (isinstance(defaults, dict) and isinstance(behaviors, dict)):
        return
    default_origins = {
        p[1:]: at for p, at in document.origins.items() if p[:1] == ("default_settings",)
    }
    # As in ML-Agents, the defaults count in full, so a behavior's signals add to extrinsic.
    defaults = defaults | {"reward_signals": defaults.get("reward_signals") or {"extrinsic": {}}}
    for name, own in behaviors.items():
        behaviors[name] = merged(_inheritable(defaults, own), own)
        for path, origin in default_origins.items():
            document.origins.setdefault(("behaviors", name, *path), origin)


def _inheritable(defaults: dict[str, Any], own: Any) -> dict[str, Any]:
    """Leave out the hyperparameters that a behavior with another trainer does not have."""
    inherited = defaults.get("hyperparameters")
    if not (isinstance(own, dict) and own.get("trainer_type") and isinstance(inherited, dict)):
        return defaults
    keys = traits_of(own["trainer_type"]).Settings.model_fields
    theirs = traits_of(trainer_type(Document(defaults), ())).Settings.model_fields
    kept = {key: value for key, value in inherited.items() if key in keys or key not in theirs}
    return defaults | {"hyperparameters": kept}
