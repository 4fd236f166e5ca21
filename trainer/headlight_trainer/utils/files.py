"""Writes that leave either the old file or the whole new one, and that work on a mounted bucket.

A bucket's mount may be unable to seek, append, sync or rename. With no rename a file can be left
cut short, so what must survive is written with `keep_old_as`: one of the two is always whole.
"""

import contextlib
import errno
import fcntl
import io
import os
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Protocol

from headlight_xorg.errors import HeadlightError

_UNSUPPORTED = (errno.ENOSYS, errno.ENOTSUP, errno.EINVAL, errno.EPERM, errno.EXDEV, errno.ESPIPE)


class _Sequential(io.FileIO):
    """A file that reports no seeking, so that zipfile does not go back to fill in headers."""

    def seekable(self) -> bool:
        return False


class Owner(Protocol):
    """Tracks a folder's files, and is told before any of them changes."""

    path: Path

    def will_write(self, path: Path) -> None: ...

    def remove(self, path: Path) -> None: ...


_owners: list[Owner] = []


@contextlib.contextmanager
def owned_by(owner: Owner) -> Iterator[None]:
    """Tell `owner` of this module's writes under its folder, whichever part of a run makes them."""
    _owners.append(owner)
    try:
        yield
    finally:
        _owners.remove(owner)


@contextlib.contextmanager
def writing(path: Path, flag: str | None = None) -> Iterator[None]:
    """Turn an OSError into advice. `flag` is the one that chose the place."""
    try:
        yield
    except OSError as error:
        flag = "--results-dir" if _owner_of(path) else flag
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            advice = f"Choose a {flag or 'place'} that you can write to."
        elif _owner_of(path):
            advice = "The last checkpoint is intact. Free some space, then continue with --resume."
        else:
            advice = "Free some space."
        raise HeadlightError(f"Cannot write {path}: {error.strerror}. {advice}") from None


def lock_folder(path: Path, *, wait: bool = False, flag: str | None = None) -> int | None:
    """Make a folder and lock it, until the descriptor that is returned is closed.

    Returns None if another process holds the lock, unless told to `wait` for it.
    """
    with writing(path, flag):
        path.mkdir(parents=True, exist_ok=True)
        lock = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        os.close(lock)
        return None
    except OSError:
        pass  # mounted buckets and some network file systems have no locks
    return lock


def partial_of(path: Path) -> Path:
    """Return the temporary name that a file has while it is being written."""
    return path.with_name(f".{path.name}.partial")


@contextlib.contextmanager
def atomic_file(path: Path, *, keep_old_as: Path | None = None) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole. `keep_old_as` is for zip files."""
    partial = partial_of(path)
    with writing(path):
        try:
            _announce(path)
            path.parent.mkdir(parents=True, exist_ok=True)
            with _new_file(partial) as file:
                yield file
            # One that is cut short must not take the place of the whole one before it.
            if keep_old_as and zipfile.is_zipfile(path):
                _announce(keep_old_as)
                move(path, keep_old_as)
            move(partial, path)
        finally:
            with contextlib.suppress(OSError):
                partial.unlink()


def write_atomically(path: Path, data: bytes, *, keep_old_as: Path | None = None) -> None:
    """Replace `path` by `data`, as `atomic_file` does."""
    with atomic_file(path, keep_old_as=keep_old_as) as file:
        file.write(data)


def append_to(path: Path, data: bytes) -> None:
    """Add `data` to the end of a file, which need not exist yet."""
    with writing(path):
        _announce(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        size = path.stat().st_size if path.exists() else 0
        with _if_supported(), path.open("ab") as file:
            file.write(data)
            file.flush()
            return
        write_atomically(path, (path.read_bytes()[:size] if size else b"") + data)


@contextlib.contextmanager
def _if_supported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


@contextlib.contextmanager
def _new_file(path: Path) -> Iterator[BinaryIO]:
    path.unlink(missing_ok=True)  # some mounts cannot overwrite
    with io.BufferedWriter(_Sequential(path, "w")) as file:
        yield file
        file.flush()
        with _if_supported():
            os.fsync(file.fileno())


def move(source: Path, target: Path) -> None:
    """Rename a file, or on a mount that cannot, copy it and then delete it."""
    with _if_supported():
        source.replace(target)
        return
    _copy(source, target)
    source.unlink()


def link_or_copy(source: Path, target: Path) -> None:
    """Back up a file. A hard link is enough, since files are replaced and never edited."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(OSError):
        target.hardlink_to(source)
        return
    _copy(source, target)


def remove(path: Path) -> None:
    """Delete a file if it is there. In a run's folder, that is only if the run wrote it."""
    with writing(path):
        if owner := _owner_of(path):
            owner.remove(path)
        else:
            path.unlink(missing_ok=True)


def _copy(source: Path, target: Path) -> None:
    with source.open("rb") as original, _new_file(target) as copy:
        shutil.copyfileobj(original, copy)


def _owner_of(path: Path) -> Owner | None:
    return next((owner for owner in _owners if path.is_relative_to(owner.path)), None)


def _announce(path: Path) -> None:
    if owner := _owner_of(path):
        owner.will_write(path)
