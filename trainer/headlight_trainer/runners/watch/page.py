"""The page that `headlight watch` serves, and the updates that its script asks for."""

import base64
import hashlib
import json
from collections.abc import Collection
from importlib import resources
from pathlib import Path
from typing import Any

from headlight_trainer.checkpoints.location import Location, locate
from headlight_trainer.profiling.live import find_live_runs
from headlight_trainer.runners.report.markup import document, tag
from headlight_trainer.runners.report.runs import names_of
from headlight_trainer.runners.watch.pacing import Paced
from headlight_trainer.runners.watch.view import Parts, RunView

_MAX_POLL_S = 2.0


def page_html() -> bytes:
    """Return the empty page, which its script fills."""
    files = resources.files(__package__)
    script = files.joinpath("watch.js").read_text()
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        "default-src 'none'; img-src data:; style-src 'unsafe-inline'; connect-src 'self'; "
        f"script-src 'sha256-{digest}'"
    )
    header = tag(
        "header",
        tag("div", tag("p", "headlight watch"), tag("h1", id="name"), tag("p", id="state")),
        tag("select", id="runs", aria_label="Run", hidden=""),
    )
    main = tag(
        "main",
        tag("div", id="progress"),
        tag("div", tag("div", id="pictures"), tag("div", id="returns"), class_="beside"),
        *(tag("div", id=part) for part in ("time", "problems", "curves")),
    )
    notice = tag("p", id="notice", role="status")
    style = files.joinpath("watch.css").read_text()
    body = (header, notice, main, tag("script", script))
    return document("headlight watch", policy, *body, more_style=style)


def folder_to_watch(given: str, results: Path) -> Path:
    """Return the folder that a path or an id names. A run that trains is found from anywhere."""
    if any((found := locate(given, results)).runs()):
        return found.path
    for run in find_live_runs([]):
        if given in (run.first_state.run_id, run.folder.name):
            return run.folder
    raise found.no_run("Give a run's id or folder, or a folder of runs.")


class Updates:
    """Answers the page about the runs under `root`, and with `everywhere` all that train here."""

    def __init__(self, root: Path, *, everywhere: bool) -> None:
        self._root = root.resolve()
        self._everywhere = everywhere
        self._views: dict[Path, RunView] = {}
        self._runs = Paced(self._find_runs, min_s=3.0, share=0.001)

    def answer(self, loop: str, run: str, known: Collection[str]) -> dict[str, Any]:
        """Return the parts whose versions are not `known`, for the "fast" or the "slow" loop.

        `run` is one of the folders that an earlier answer listed, and otherwise the first is shown.
        """
        runs = self._runs.get()
        if not runs:
            return {"run": "", "runs": [], "parts": {}, "wait_s": _MAX_POLL_S}
        folder = next((f for f in runs.values() if str(f) == run), next(iter(runs.values())))
        view = self._views[folder]
        sources = [view.saved]
        if loop == "fast":
            sources = [view.pictures, view.figures] if view.live else []
        parts: Parts = {}
        for source in sources:
            parts |= source.get()
        versions = {name: _version(name, part) for name, part in parts.items()}
        wait_s = min([_MAX_POLL_S, *(source.due_in_s for source in sources)])
        return {
            "run": str(folder),
            "runs": [(name, str(f), self._views[f].live is not None) for name, f in runs.items()],
            "parts": {name: (v, parts[name]) for name, v in versions.items() if v not in known},
            "wait_s": wait_s,
        }

    def _find_runs(self) -> dict[str, Path]:
        """Return the runs' folders by name: live runs first, and newer before older."""
        saved = sorted((run.resolve() for run in Location(self._root).runs()), key=_age)
        live = {
            run.folder: run
            for run in find_live_runs({folder.parent for folder in saved})
            if self._everywhere or run.folder in saved
        }
        # One that has ended while it was watched stays, wherever its folder is.
        folders = list(dict.fromkeys([*live, *saved, *filter(Path.is_dir, self._views)]))
        for folder in folders:
            self._views.setdefault(folder, RunView(folder)).follow(live.get(folder))
        return names_of(folders)


def _age(folder: Path) -> float:
    try:
        return -folder.stat().st_mtime
    except OSError:
        return 0.0


def _version(name: str, part: object) -> str:
    return f"{name}{hash(part if isinstance(part, str) else json.dumps(part)):x}"
