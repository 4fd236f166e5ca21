"""Where runs go by default."""

import os
from pathlib import Path

RESULTS_DIR = "results"
RUN_ID = "ppo"  # as in mlagents-learn


def expand_home(path: str | os.PathLike[str]) -> Path:
    """Expand a leading ~. Unlike Path.expanduser, this takes ~nobody-known for a plain name."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def plain_run_id(given: str, results_dir: str) -> str:
    """Return a run's id in one spelling: `s/`, `./s` and its folder's path all give `s`."""
    results, folder = expand_home(results_dir).resolve(), expand_home(given).resolve()
    is_path = len(Path(given).parts) > 1 and results in folder.parents and folder.is_dir()
    if is_path and (Path(given).is_absolute() or not (results / given).exists()):
        return str(folder.relative_to(results))
    return str(Path(given)) if given else given
