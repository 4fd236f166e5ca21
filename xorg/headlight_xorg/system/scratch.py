"""A private folder that outlasts a cleaning of /tmp, and is removed even after a kill."""

import os
import shutil
import tempfile
from pathlib import Path

from headlight_xorg.errors import HeadlightError
from headlight_xorg.system.janitor import Janitor

PREFIX = "headlight-display-"


class Scratch:
    """A temporary folder, at `path`, that goes with this process however it ends."""

    def __init__(self) -> None:
        try:
            self._path = Path(tempfile.mkdtemp(prefix=PREFIX))
        except OSError as error:
            raise HeadlightError(
                f"Cannot make a temporary folder: {error}. Set TMPDIR to a writable one."
            ) from error
        self._janitor = Janitor(["rm", "-rf", "--", str(self._path)])
        self._kept: dict[Path, bytes | Path] = {}  # a file's content, or a link's target
        self._is_removed = False

    @property
    def path(self) -> Path:
        """The folder. If it or a kept file has been deleted, this makes it again."""
        if self._is_removed:
            return self._path
        self._path.mkdir(0o700, parents=True, exist_ok=True)
        if self._path.lstat().st_uid != os.geteuid():
            raise HeadlightError(f"{self._path} now belongs to another user. Start again.")
        for path, content in self._kept.items():
            if not os.path.lexists(path):
                path.parent.mkdir(exist_ok=True)
                if isinstance(content, Path):
                    path.symlink_to(content)
                else:
                    path.touch(0o600)
                    path.write_bytes(content)
        return self._path

    def keep_files(self) -> None:
        """Remember the files and links that are in the folder now, other than logs."""
        self._kept = {
            path: path.readlink() if path.is_symlink() else path.read_bytes()
            for path in self._path.rglob("*")
            if path.suffix != ".log" and (path.is_symlink() or path.is_file())
        }

    def remove(self) -> None:
        self._is_removed = True
        shutil.rmtree(self._path, ignore_errors=True)
        self._janitor.dismiss()
