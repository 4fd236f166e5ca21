"""Brings the checkpoints of earlier formats up to the current one.

Each step changes a file's contents in place: `step`, `spec` and `settings`, which are plain values,
and `parts`, the state dicts by name. Settings that were added or deleted are in config/stored.py.
"""

from collections.abc import Callable
from typing import Any

FORMAT_VERSION = 3

# Attribute names are keys of a state dict, so each one that was renamed stands here.
_FORMAT_1_ATTRIBUTES = {
    "body": "backbone",
    "normalisers": "normalizers",
    "watching": "embed_obs",
    "acting": "embed_obs_action",
    "onward": "forward_model",
    "spread": "code_std",
    "verdict": "logit",
}
# Their keys are the user's own names, or no attributes at all.
_PLAIN_PARTS = ("lessons", "summary")


def migrate(contents: dict[str, Any], version: int) -> None:
    """Bring the contents of a checkpoint of format `version` up to `FORMAT_VERSION`."""
    for introduced_in, step in _STEPS:
        if version < introduced_in:
            step(contents)


def _rename_attributes(contents: dict[str, Any]) -> None:
    contents["parts"] = {
        name.replace("optimiser", "optimizer"): state if name in _PLAIN_PARTS else _renamed(state)
        for name, state in contents["parts"].items()
    }


def _renamed(state: Any) -> Any:
    if isinstance(state, list):  # self-play's snapshots
        return list(map(_renamed, state))
    if not isinstance(state, dict):
        return state
    return {
        ".".join(_FORMAT_1_ATTRIBUTES.get(word, word) for word in key.split(".")): _renamed(value)
        for key, value in state.items()
    }


def _note_exploration(contents: dict[str, Any]) -> None:
    """DQN's epsilon followed from the step and max_steps alone."""
    settings, hyper = contents["settings"], contents["settings"].get("hyperparameters", {})
    if settings["trainer_type"] == "dqn":
        share = hyper.get("exploration_fraction", 0.2)
        length = hyper.get("exploration_steps") or share * settings["max_steps"]
        contents["parts"]["exploration"] = {
            "progress": min(1.0, contents["step"] / max(1.0, length))
        }


def _add_reward_statistics(contents: dict[str, Any]) -> None:
    added = {
        "reward_limit": {"rare_count": 0.0, "smallest_rare": 2.0**50},
        "reward_scale": {"floor": 0.0},
    }
    for name in added.keys() & contents["parts"].keys():
        contents["parts"][name] |= added[name]


# Each with the format that made it necessary, oldest first.
_STEPS: tuple[tuple[int, Callable[[dict[str, Any]], None]], ...] = (
    (2, _rename_attributes),
    (3, _note_exploration),
    (3, _add_reward_statistics),
)  # fmt: skip
