"""Helpers for nested settings."""

from collections.abc import Mapping
from typing import Any

from headlight_xorg.system.redaction import redacted


def flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The leaves of nested mappings, by dotted key."""
    leaves: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            leaves |= flattened(value, f"{prefix}{key}.")
        else:
            leaves[f"{prefix}{key}"] = value
    return leaves


def differences(before: Any, now: Any, key: str = "") -> dict[str, tuple[Any, Any]]:
    """The old and new value of each dotted key that differs. A missing key counts as None."""
    if not (isinstance(before, Mapping) and isinstance(now, Mapping)):
        return {} if before == now else {key.removeprefix("."): (before, now)}
    inner = (differences(before.get(k), now.get(k), f"{key}.{k}") for k in {**before, **now})
    return {name: pair for found in inner for name, pair in found.items()}


def describe_changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """A phrase for each key that differs, such as "max_steps was 5 and is now 9"."""
    return [
        f"{key} was {_shown(key, old)} and is now {_shown(key, new)}"
        for key, (old, new) in differences(before, now).items()
    ]


def _shown(key: str, value: Any) -> str:
    if value is None or isinstance(value, Mapping):
        return "unset" if value is None else "set"
    return str(redacted({key: value})[key])
