"""Locks a run's folder, and decides whether the run starts, resumes or replaces another."""

import contextlib
import os
import warnings
from pathlib import Path
from typing import Self

from headlight_trainer.checkpoints.layout import (
    LOGS,
    REPLACED,
    behaviors_saved_in,
    is_plain_name,
    run_path,
)
from headlight_trainer.checkpoints.run_files import RunFiles
from headlight_trainer.config.checkpoint import CheckpointSettings
from headlight_trainer.config.stored import CONFIGURATION
from headlight_trainer.utils.files import lock_folder, owned_by, writing
from headlight_xorg.errors import HeadlightError


class RunFolder:
    """Holds the folder's lock. Until `begin`, nothing but new player logs is written."""

    def __init__(self, settings: CheckpointSettings) -> None:
        self.given = run_path(settings.results_dir, settings.run_id)
        self.path = self.given.absolute()  # an environment may change the working folder
        self.logs = self.path / LOGS
        wants_resume = settings.resume or settings.resume_if_exists
        if wants_resume and settings.force:
            raise HeadlightError("--resume continues a run and --force replaces it. Give only one.")
        if settings.resume and not self.saved_behaviors():
            advice = "Check --run-id and --results-dir, or use --resume-if-exists for a new run."
            if behaviors_saved_in(self.path / REPLACED):
                advice = f"To bring back the run that --force replaced, move it out of {REPLACED}."
            raise HeadlightError(f"There is no checkpoint to resume in {self.given}. {advice}")
        with contextlib.ExitStack() as cleanup:
            if (lock := lock_folder(self.given, flag="--results-dir")) is None:
                raise HeadlightError(
                    f"The run '{settings.run_id}' is being trained by another process. Stop that "
                    "one, or choose another --run-id."
                )
            self._lock, self._is_linked = lock, False
            cleanup.callback(self._release)
            with writing(self.given, "--results-dir"):
                self.logs.mkdir(exist_ok=True)
            cleanup.callback(self._remove_if_empty)
            self.holds_a_run = bool(self.saved_behaviors())
            self.resumes = wants_resume and self.holds_a_run
            if self.holds_a_run and not (self.resumes or settings.force):
                raise HeadlightError(
                    f"{self.given} already holds a run. Continue it with --resume, replace it "
                    "with --force, or choose another --run-id."
                )
            self.files = RunFiles(self.path, self.follow)
            # --inference never changes an existing run, whatever the other flags say.
            self.is_read_only = settings.inference and self.holds_a_run
            if not self.is_read_only:
                cleanup.enter_context(owned_by(self.files))
            cleanup.callback(self.files.commit)
            self._cleanup = cleanup.pop_all()
        self._behaviors: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def shown(self, path: Path) -> Path:
        """Return a path in this folder, with the results folder spelled as the user did."""
        return self.given / path.relative_to(self.path)

    def of_behavior(self, name: str) -> Path:
        """The folder for a behavior's checkpoints, unless its name would clash with a file's."""
        others = (self._behaviors | set(self.saved_behaviors() if self.resumes else ())) - {name}
        taken = {LOGS, CONFIGURATION, REPLACED, *(f"{other}.onnx" for other in others)}
        if not is_plain_name(name) or name in taken or f"{name}.onnx" in others:
            raise HeadlightError(
                f"The behavior name {name!r} cannot be a folder in {self.given}, beside its other "
                "files and behaviors. Change its Behavior Name in Unity to a plain name."
            )
        self._behaviors.add(name)
        return self.path / name

    def saved_behaviors(self) -> list[str]:
        return behaviors_saved_in(self.path)

    def begin(self) -> None:
        """Called once the first behavior is set up, and before anything is written."""
        if not self.is_read_only:
            with writing(self.path):
                self.files.begin(resumes=self.resumes)

    def follow(self) -> None:
        """Keep the run whole if its folder has been renamed or deleted.

        Until the run ends, a link under the old name leads to the new one, so every path holds.
        """
        now = Path(f"/proc/self/fd/{self._lock}").readlink()
        is_gone = not now.exists()
        if now == self.path.resolve() or (is_gone and self.path.exists()):
            return
        if self._is_linked:
            self.path.unlink(missing_ok=True)
        if is_gone:
            warnings.warn(
                f"{self.given} was deleted as it trained, and is made anew.", stacklevel=1
            )
            os.close(self._lock)
            lock = lock_folder(self.path, wait=True)
            assert lock is not None
            self._lock, self._is_linked = lock, False
            self.files.commit()
            self.files.write_manifest()
        elif self.path.exists():
            raise HeadlightError(
                f"The run was moved to {now}, and another folder has taken its place. Continue it "
                f"with --resume --results-dir {now.parent} --run-id {now.name}."
            )
        else:
            warnings.warn(f"{self.given} was moved, so the run goes on in {now}.", stacklevel=1)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.symlink_to(now)
            self.given, self._is_linked = now, True

    def _release(self) -> None:
        if self._is_linked:
            self.path.unlink(missing_ok=True)
        os.close(self._lock)

    def _remove_if_empty(self) -> None:
        with contextlib.suppress(OSError):
            self.logs.rmdir()
            self.path.rmdir()
