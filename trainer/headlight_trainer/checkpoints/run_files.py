"""The files that a run owns. It deletes no others, and a start that fails is undone."""

import contextlib
import itertools
import json
import math
import shutil
from collections.abc import Callable
from pathlib import Path

from headlight_trainer.checkpoints.layout import (
    LOGS,
    MANIFEST,
    ORIGINALS,
    REPLACED,
    STATUS,
    files_by_layout,
    read_manifest,
    read_status,
    unlisted_files,
)
from headlight_trainer.utils.files import link_or_copy, move, partial_of, write_atomically

_UNDO = f"{LOGS}/.undo"
_EARLIER = ".earlier-"  # in .replaced, and numbered: the runs that were replaced before it
_ABOUT_AS_LONG = 0.9


class RunFiles:
    """Keeps the manifest of a run's folder, and from `begin` to `commit` an undo log."""

    def __init__(self, path: Path, before_writing: Callable[[], object]) -> None:
        self.path = path
        self.has_replaced = False
        self._before_writing = before_writing
        listed = read_manifest(path)
        self._earlier = files_by_layout(path) if listed is None else listed
        self._unlisted = unlisted_files(path)  # before this run's players write their logs
        # The files of mlagents-learn can be replaced by --force, but never become ours.
        self._owned = set(self._earlier) if listed is not None or _is_ours(path) else set()
        # Each changed file, and the backup of its old contents, or None if it is new.
        self._undo: list[tuple[Path, Path | None]] | None = None
        self._changed: set[Path] = set()

    def owns(self, path: Path) -> bool:
        return self._name(path) in self._owned

    def begin(self, *, resumes: bool) -> None:
        """Unless the run resumes, set aside what an earlier run left."""
        shutil.rmtree(self.path / _UNDO, ignore_errors=True)
        self._undo = []
        for name in self._earlier | {MANIFEST}:
            partial_of(self.path / name).unlink(missing_ok=True)
        names = self._earlier | self._unlisted | {MANIFEST}
        if resumes or not self._earlier:
            return
        names = {name for name in names if (self.path / name).is_file()}
        # Files with no model among them must not push out a run that has one.
        self.has_replaced = any(name.endswith(".pt") for name in names)
        replaced = self.path / REPLACED
        if self.has_replaced:
            folders = (replaced / f"{_EARLIER}{number}" for number in itertools.count(1))
            files = {str(p.relative_to(replaced)) for p in replaced.rglob("*") if p.is_file()}
            last = {name for name in files if not name.startswith(_EARLIER)}
            self._move_run(last, replaced, next(each for each in folders if not each.exists()))
        self._move_run(names, self.path, replaced if self.has_replaced else self.path / _UNDO)
        self._owned = set()

    @property
    def can_undo(self) -> bool:
        return self._undo is not None

    def commit(self) -> None:
        """Drop the undo log, and the replaced runs that a later one has about matched in steps."""
        if not self.can_undo:
            return
        self._undo = None
        shutil.rmtree(self.path / _UNDO, ignore_errors=True)
        steps = _steps_of(self.path / REPLACED, unknown=-1) if self.has_replaced else -1
        for earlier in self.path.glob(f"{REPLACED}/{_EARLIER}*"):
            if _ABOUT_AS_LONG * _steps_of(earlier, unknown=math.inf) <= steps:
                shutil.rmtree(earlier, ignore_errors=True)

    def undo(self) -> None:
        """Put every file back as it was before `begin`."""
        for path, old in reversed(self._undo or []):
            path.unlink(missing_ok=True)
            if old:
                path.parent.mkdir(parents=True, exist_ok=True)
                move(old, path)
            self._remove_empty_folders(old or path)
        self.has_replaced = False
        self.commit()

    def will_write(self, path: Path) -> None:
        self._before_writing()
        name = self._name(path)
        self._keep_for_undo(path)
        if name in self._owned or name == MANIFEST:
            return
        if path.is_file() and not (original := self.path / ORIGINALS / name).exists():
            self._keep_for_undo(original)
            link_or_copy(path, original)
        # Listed first, so that whatever a kill leaves of the file is known to be ours.
        self._owned.add(name)
        self.write_manifest()

    def remove(self, path: Path) -> None:
        self._before_writing()
        if (name := self._name(path)) in self._owned:
            self._keep_for_undo(path)
            path.unlink(missing_ok=True)
            self._owned.remove(name)
            self.write_manifest()

    def write_manifest(self) -> None:
        write_atomically(self.path / MANIFEST, json.dumps(sorted(self._owned), indent=0).encode())

    def _move_run(self, names: set[str], source: Path, target: Path) -> None:
        """Move a run's files so that, if this is interrupted, one folder holds the whole run.

        Only that one has the status, so a part of a run never counts as a longer run.
        """
        assert self._undo is not None
        order = sorted(names, key=lambda n: (n != STATUS, not n.endswith(".pt"), n == MANIFEST))
        for name in reversed(order):
            self._undo.append((target / name, None))
            link_or_copy(source / name, target / name)
        for name in order:
            self._undo.append((source / name, target / name))
            (source / name).unlink()
            self._remove_empty_folders(source / name)

    def _keep_for_undo(self, path: Path) -> None:
        if self._undo is not None and path not in self._changed:
            old = self.path / _UNDO / self._name(path) if path.is_file() else None
            if old:
                link_or_copy(path, old)
            self._undo.append((path, old))
            self._changed.add(path)

    def _remove_empty_folders(self, file: Path) -> None:
        with contextlib.suppress(OSError):
            for folder in file.parents:
                if folder in (self.path, self.path / LOGS):
                    break
                folder.rmdir()

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self.path))


def _steps_of(run: Path, unknown: float) -> float:
    """The steps of all of a run's behaviors, or `unknown` if its status does not say."""
    with contextlib.suppress(LookupError, TypeError, ValueError):
        entries = [entry for entry in read_status(run).values() if "final_checkpoint" in entry]
        return (
            sum(int(each["final_checkpoint"]["steps"]) for each in entries) if entries else unknown
        )
    return unknown


def _is_ours(run: Path) -> bool:
    trainer = read_status(run).get("metadata", {}).get("mlagents_version")
    return str(trainer).startswith("headlight") or any(run.glob("*/events.*.headlight.*"))
