"""Sends files to the host's FileSyncServer, and fetches results from it."""

import contextlib
import inspect
import io
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from docker import APIClient
from rich import progress
from rich.filesize import decimal

from headlight.deploy import sync_server
from headlight.deploy.blobs import FileBlob, digests
from headlight.deploy.containers import INPUTS, RESULTS, USER
from headlight.deploy.helper import Pipes, helper
from headlight.deploy.sync_server import chunks
from headlight_trainer.utils.files import atomic_file, writing
from headlight_xorg.errors import HeadlightError

Listing = dict[str, tuple[int, float]]  # size and time of change, by name


class FileSyncClient:
    """This machine's end of a file transfer. Each method is a request to the server."""

    def __init__(self, pipes: Pipes) -> None:
        self._pipes = pipes
        self._answers = io.BufferedReader(pipes)

    def send(self, blobs: Sequence[FileBlob]) -> str:
        """Upload the files that the host lacks, and return a line on how much that was."""
        known = {blob.digest: blob for blob in blobs}
        missing = self._call("missing", sizes={digest: blob.size for digest, blob in known.items()})
        sizes = {digest: known[digest].size for digest in missing}
        self._ask("upload", sizes=sizes)
        with _byte_bar(sum(sizes.values())) as advance:
            for digest in sizes:
                for chunk in known[digest].chunks():
                    self._pipes.write(chunk)
                    advance(len(chunk))
        for digest in self._answer():
            raise known[digest].changed()
        amount = decimal(sum(sizes.values()))
        return f"sent {len(sizes)} of {len(known)} files, {amount}"

    def make_tree(self, tree: str, files: Mapping[str, FileBlob], in_use: list[str]) -> None:
        self._call("make_tree", tree=tree, files=digests(files), in_use=in_use)

    def copy_run(self, run: str, files: Mapping[str, FileBlob]) -> None:
        self._call("copy_run", run=run, files=digests(files))

    def listing(self, run: str) -> Listing:
        return dict(self._call("listing", run=run))

    def fetch(self, run: str, folder: Path) -> str:
        """Download new and changed files. Nothing is deleted, on either side."""
        listing = self.listing(run)
        if not listing:
            raise HeadlightError(f"The run '{run}' has no results on the host. Check its name.")
        _check_is_same_run(folder, listing)
        wanted = [name for name, stamp in listing.items() if not _is_there(folder / name, *stamp)]
        total = sum(listing[name][0] for name in wanted)
        with _byte_bar(total) as advance:
            # Event files first: they are how a fetch that was cut off knows its own folder again.
            for name in sorted(wanted, key=lambda name: "tfevents" not in name):
                if stamp := self._call("download", run=run, name=name):
                    self._receive(folder / name, *stamp)
                advance(listing[name][0])
        return f"fetched {len(wanted)} of {len(listing)} files, {decimal(total)}, into {folder}"

    def _receive(self, path: Path, size: int, changed: float) -> None:
        with atomic_file(path) as file:
            for chunk in self._arriving(size):
                file.write(chunk)
        with writing(path):
            os.utime(path, (changed, changed))

    def _arriving(self, size: int) -> Iterator[bytes]:
        try:
            yield from chunks(self._answers, size)
        except ConnectionError:
            raise EOFError from None  # or it would pass for a fault of the local disk

    def _call(self, request: str, **arguments: Any) -> Any:
        self._ask(request, **arguments)
        return self._answer()

    def _ask(self, request: str, **arguments: Any) -> None:
        self._pipes.write(json.dumps([request, arguments]).encode() + b"\n")

    def _answer(self) -> Any:
        if not (line := self._answers.readline()).endswith(b"\n"):
            raise EOFError
        return json.loads(line)


@contextlib.contextmanager
def open_file_sync(engine: APIClient, image: str) -> Iterator[FileSyncClient]:
    """Start a FileSyncServer on the host, and yield its client."""
    # Sent as source, so that both ends match whichever release built the image.
    command = ["-c", inspect.getsource(sync_server), INPUTS, RESULTS]
    with helper(engine, image, command, entrypoint=["python", "-P"], user=USER) as (_, pipes):
        sync = FileSyncClient(pipes)
        try:
            yield sync
        except (EOFError, ConnectionError):
            with contextlib.suppress(OSError):
                pipes.readall()
            if not pipes.errors:
                raise ConnectionError from None
            raise HeadlightError(
                f"Moving files failed on the host: {pipes.errors.strip()}. See `docker system df` "
                "there if its disk is full. It is safe to run this command again."
            ) from None


@contextlib.contextmanager
def _byte_bar(total: int) -> Iterator[Callable[[int], None]]:
    """Show a bar on a terminal, and yield a function that advances it by some bytes."""
    columns = (progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn())
    with progress.Progress(*columns, transient=True, disable=not sys.stdout.isatty()) as bar:
        task = bar.add_task("", total=total)
        yield lambda count: bar.advance(task, count)


def _is_there(path: Path, size: int, changed: float) -> bool:
    return (
        path.is_file()
        and path.stat().st_size == size
        and abs(path.stat().st_mtime - changed) < 0.01
    )


def _check_is_same_run(folder: Path, listing: Listing) -> None:
    for name in map(PurePosixPath, listing):
        if name.is_absolute() or ".." in name.parts:
            raise HeadlightError(f"The host offers '{name}', which is outside the run's folder.")
    # Each start of training writes an event file of a new name, so those tell a run's history.
    history = {str(path.relative_to(folder)) for path in folder.glob("*/events.out.tfevents.*")}
    lacks_history = not history and any("tfevents" in name for name in listing)
    if history - set(listing) or (lacks_history and any(folder.glob("*/*.pt"))):
        raise HeadlightError(
            f"{folder} holds training that the host's run does not, so nothing was fetched. "
            "Move it away, or choose another --results-dir."
        )
