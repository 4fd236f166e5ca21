"""Reads where a Unity player spent its time, from the file that ML-Agents writes as it quits."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

CAMERAS, RAYS, AGENTS, SCENE = "cameras", "ray sensors", "agents' scripts", "the scene"
_WAITING_FOR_TRAINER = "DecideAction"
_PARTS_BY_PREFIX = {"CameraSensor": CAMERAS, "RenderTex": CAMERAS, "RayPerception": RAYS}


def data_folder(player: str) -> Path:
    """Return the folder beside a build's executable, which a launcher script lacks."""
    return Path(player).with_name(f"{Path(player).stem}_Data")


def player_shares(player: str, since: float) -> dict[str, float]:
    """Return each part's share of a player's working time, from a file written after `since`.

    All players write the same file, so it is the last one's. Only numbers are taken from it,
    because its metadata holds the command line, which can hold an access token.
    """
    try:
        files = (data_folder(player) / "ML-Agents/Timers").glob("*_timers.json")
        newest = max(files, key=lambda file: file.stat().st_mtime)
        if newest.stat().st_mtime < since:
            return {}
        root = json.loads(newest.read_bytes())
        seconds = Counter({SCENE: root["self"]}) + _seconds_below(root, AGENTS)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}  # there is none, or two players wrote it at once
    return {part: spent / seconds.total() for part, spent in seconds.items()}


def _seconds_below(node: dict[str, Any], part: str) -> Counter[str]:
    seconds: Counter[str] = Counter()
    for name, child in (node["children"] or {}).items():
        if name != _WAITING_FOR_TRAINER:
            own = next((p for key, p in _PARTS_BY_PREFIX.items() if name.startswith(key)), part)
            seconds += Counter({own: child["self"]}) + _seconds_below(child, own)
    return seconds
