"""Writes that leave either the old file or the whole new one."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from xorg.errors import HeadlightError


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = (
            "The last checkpoint is intact. Free some space, then continue with --resume."
            if is_full
            else "Choose a --results-dir that you can write to."
        )
        raise HeadlightError(f"Cannot write {path}: {error.strerror}. {advice}") from None


@contextlib.contextmanager
def atomic_file(path: Path, *, keep_old_as: Path | None = None) -> Iterator[BinaryIO]:
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if keep_old_as and path.exists():
                path.replace(keep_old_as)
            partial.replace(path)
        finally:
            with contextlib.suppress(OSError):
                partial.unlink()


def write_atomically(path: Path, data: bytes, *, keep_old_as: Path | None = None) -> None:
    with atomic_file(path, keep_old_as=keep_old_as) as file:
        file.write(data)
