"""The folder for files that can be downloaded or built again."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    """Return headlight's cache folder of this name, without creating it."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "headlight", name)
