"""Files to send, known by their contents."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from headlight.deploy.sync_server import EXECUTABLE, chunks
from headlight_xorg.errors import HeadlightError

_NEVER_SENT = ("__pycache__", ".git")


@dataclass(frozen=True)
class FileBlob:
    """A file to send, with the SHA-256 digest that the host knows it by."""

    source: Path
    digest: str
    size: int

    @classmethod
    def of(cls, source: Path) -> Self:
        with _reading(source), source.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            mode = EXECUTABLE if os.access(source, os.X_OK) else ""
            return cls(source, digest + mode, file.tell())

    def chunks(self) -> Iterator[bytes]:
        with _reading(self.source), self.source.open("rb") as file:
            try:
                yield from chunks(file, self.size)
            except EOFError:
                raise self.changed() from None

    def changed(self) -> HeadlightError:
        return HeadlightError(f"{self.source} changed while it was being sent. Run this again.")


def files_in(path: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield the file, or all in the folder. Links are followed: the host lacks their targets."""
    with _reading(path):
        path.stat()
        if path.is_file():
            yield path
        elif path.is_dir() and path.resolve() not in above:
            for child in sorted(path.iterdir()):
                if child.name not in _NEVER_SENT:
                    yield from files_in(child, above | {path.resolve()})


def digests(files: Mapping[str, FileBlob]) -> dict[str, str]:
    """Return each file's digest, by name."""
    return {name: blob.digest for name, blob in files.items()}


def fingerprint(*values: Any) -> str:
    """Return a short hash of values that JSON can hold."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HeadlightError(
            f"Cannot send {path}: {error.strerror}. Relative paths start from {Path.cwd()}."
        ) from None
