"""The settings that a run stored, in its configuration.yaml and in its checkpoints."""

import copy
from pathlib import Path
from typing import Any

from headlight_trainer.config.algorithms import traits_of
from headlight_trainer.config.document import Document, read_document
from headlight_trainer.utils.passed import use_objects_of

CONFIGURATION = "configuration.yaml"

# Both tables name a key by its path from a behavior, or from the top level.
# Keys of earlier releases that no longer exist. Stored settings lose them, and a config is warned.
DELETED_KEYS: tuple[str, ...] = ("torch_settings.numpy_path",)
# Newer keys whose default would change an older run, with the value that leaves it as it was.
EARLIER_VALUES: dict[str, Any] = {
    "network_settings.critic_only": [],
    "hyperparameters.hindsight": 0.0,
}


def read_stored(file: Path) -> Document:
    """Read a run's configuration.yaml, without the keys that say how it was once started."""
    use_objects_of(file.parent)
    document = read_document(file)
    for key in ("checkpoint_settings", "debug"):
        document.values.pop(key, None)
    document.values = upgraded(document.values)
    for root in document.behavior_paths():
        if isinstance(settings := document.get(root), dict):
            settings.pop("init_path", None)
            document.get(root[:-1])[root[-1]] = upgraded(settings)
    return document


def is_complete(behavior: Any) -> bool:
    """Whether a stored behavior has every key, and not only those that its user wrote."""
    seldom_set = {"keep_checkpoints", "threaded", "self_play", "behavioral_cloning"}
    return isinstance(behavior, dict) and behavior.keys() >= seldom_set


def upgraded(settings: dict[str, Any]) -> dict[str, Any]:
    """Return a stored config's or behavior's values, with the keys of this release."""
    document = Document(copy.deepcopy(settings))
    for *above, key in (name.split(".") for name in DELETED_KEYS):
        if isinstance(section := document.get(tuple(above)), dict):
            section.pop(key, None)
    if is_complete(settings) or "env_settings" in settings:
        for name, value in EARLIER_VALUES.items():
            *above, key = name.split(".")
            section = document.get(tuple(above))
            if isinstance(section, dict) and _has_place(settings, above, key):
                section.setdefault(key, value)
    return document.values


def _has_place(settings: dict[str, Any], above: list[str], key: str) -> bool:
    if above == ["hyperparameters"]:
        return key in traits_of(settings.get("trainer_type", "ppo")).Settings.model_fields
    return bool(above) or is_complete(settings)
