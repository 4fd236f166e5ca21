"""Runs on the host, in a helper container: stores the inputs and serves the results.

A request is a line of JSON, and so is its answer. Files' bytes follow the line that gives their
sizes. Each input is stored once under its digest; a run's working folder is a tree of hard links.
"""

import contextlib
import hashlib
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

EXECUTABLE = ".x"  # ends a digest, since links share their mode
TREES = "trees"

_CHUNK_BYTES = 1 << 20
# Long enough for any deploy that is still under way.
_UNUSED_KEPT_S = 24 * 3600


def chunks(source: IO[bytes], size: int) -> Iterator[bytes]:
    """Yield exactly `size` bytes, in pieces, or raise EOFError."""
    while size:
        if not (chunk := source.read(min(size, _CHUNK_BYTES))):
            raise EOFError
        size -= len(chunk)
        yield chunk


def is_hidden(name: Path) -> bool:
    """Tell whether a path within a run is not part of it, such as a file in .replaced/."""
    return any(part.startswith(".") for part in name.parts)


class FileSyncServer:
    """The host's end of a file transfer. Each public method answers one kind of request."""

    def __init__(self, inputs: Path, results: Path, source: IO[bytes], sink: IO[bytes]) -> None:
        self._blobs, self._trees, self._results = inputs / "blobs", inputs / TREES, results
        self._source, self._sink = source, sink

    def serve(self) -> None:
        self._blobs.mkdir(exist_ok=True)
        self._trees.mkdir(exist_ok=True)
        for line in self._source:
            name, arguments = json.loads(line)
            getattr(self, name)(**arguments)
            self._sink.flush()

    def missing(self, sizes: dict[str, int]) -> None:
        absent = [digest for digest in sizes if not self._renew(self._blobs / digest)]
        needed, free = sum(sizes[digest] for digest in absent), shutil.disk_usage(self._blobs).free
        if needed > free:
            raise OSError(f"{needed >> 20:,} MiB do not fit in the {free >> 20:,} MiB left")
        self._answer(absent)

    def upload(self, sizes: dict[str, int]) -> None:
        changed = []
        for digest, size in sizes.items():
            with tempfile.NamedTemporaryFile(dir=self._blobs) as partial:
                seen = hashlib.sha256()
                for chunk in chunks(self._source, size):
                    seen.update(chunk)
                    partial.write(chunk)
                if seen.hexdigest() != digest.removesuffix(EXECUTABLE):
                    changed.append(digest)
                    continue
                partial.flush()
                os.fchmod(partial.fileno(), 0o555 if digest.endswith(EXECUTABLE) else 0o444)
                os.fsync(partial.fileno())
                with contextlib.suppress(FileExistsError):
                    os.link(partial.name, self._blobs / digest)
        self._answer(changed)

    def make_tree(self, tree: str, files: dict[str, str], in_use: list[str]) -> None:
        if not self._renew(self._trees / tree):
            partial = Path(tempfile.mkdtemp(dir=self._trees))
            for name, digest in files.items():
                (partial / name).parent.mkdir(parents=True, exist_ok=True)
                (partial / name).hardlink_to(self._blobs / digest)
            partial.chmod(0o755)
            partial.rename(self._trees / tree)
        long_ago = time.time() - _UNUSED_KEPT_S
        for old in self._trees.iterdir():
            if old.name not in in_use and old.stat().st_mtime < long_ago:
                shutil.rmtree(old)
        for old in self._blobs.iterdir():
            with contextlib.suppress(FileNotFoundError):
                if old.stat().st_nlink == 1 and old.stat().st_mtime < long_ago:
                    old.unlink()
        self._answer(None)

    def copy_run(self, run: str, files: dict[str, str]) -> None:
        """Copy uploaded files into a run's folder. Checkpoints go last, since they mark a run."""
        for name in sorted(files, key=lambda name: name.endswith(".pt")):
            path = self._results / run / name
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = shutil.copyfile(self._blobs / files[name], path.with_name(".copying"))
            partial.replace(path)
        self._answer(None)

    def listing(self, run: str) -> None:
        found = {}
        for path in (self._results / run).rglob("*"):
            name = path.relative_to(self._results / run)
            with contextlib.suppress(FileNotFoundError):
                if path.is_file() and not is_hidden(name):
                    found[str(name)] = _stamp(path.stat())
        self._answer(found)

    def download(self, run: str, name: str) -> None:
        """Send a file as it was when opened, since training may replace or extend it meanwhile."""
        try:
            file = (self._results / run / name).open("rb")
        except FileNotFoundError:
            return self._answer(None)
        with file:
            size, _ = stamp = _stamp(os.fstat(file.fileno()))
            self._answer(stamp)
            return self._sink.writelines(chunks(file, size))

    def _answer(self, value: Any) -> None:
        self._sink.write(json.dumps(value).encode() + b"\n")

    @staticmethod
    def _renew(path: Path) -> bool:
        try:
            os.utime(path)
        except FileNotFoundError:
            return False
        return True


def _stamp(status: os.stat_result) -> tuple[int, float]:
    return status.st_size, status.st_mtime


if __name__ == "__main__":
    try:
        FileSyncServer(
            Path(sys.argv[1]), Path(sys.argv[2]), sys.stdin.buffer, sys.stdout.buffer
        ).serve()
    except EOFError:
        sys.exit("a file was cut short")
    except OSError as error:
        sys.exit(str(error))
