"""Opens the Optuna storage in which a sweep keeps its trials."""

import contextlib
import json
import time
from collections.abc import Iterator
from pathlib import Path

import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock

from headlight_trainer.utils.files import write_atomically
from headlight_xorg.errors import HeadlightError
from headlight_xorg.system.redaction import redacted


def open_storage(place: str | None) -> optuna.storages.BaseStorage:
    """Open a database by its URL, a journal file by its path, or with None one in memory."""
    if place is None:
        return optuna.storages.InMemoryStorage()
    if "://" not in place:
        path = Path(place).expanduser()
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = JournalFileOpenLock(str(path))
        journal = JournalFileBackend(str(path), lock)
        lock.acquire()
        try:
            _drop_damaged_end(path)
        finally:
            lock.release()
        return optuna.storages.JournalStorage(journal)
    from sqlalchemy.exc import SQLAlchemyError  # slow to import

    # A server may close a connection that is idle during a long trial.
    options = {"pool_pre_ping": True}
    with contextlib.suppress(SQLAlchemyError):
        return optuna.storages.RDBStorage(place, engine_kwargs=options)
    time.sleep(1)  # two that start at once both try to make the tables
    return optuna.storages.RDBStorage(place, engine_kwargs=options)


def _drop_damaged_end(journal: Path) -> None:
    """Cut a journal at its first bad line. The trials' folders still hold what that loses."""
    data, size = journal.read_bytes(), 0
    if not b'{"op_code"'.startswith(data[:10].rstrip(b"\0")):
        raise OSError(f"{journal} is not a journal")
    with contextlib.suppress(ValueError):
        for line in data.split(b"\n")[:-1]:
            json.loads(line)
            size += len(line) + 1
    if size < len(data):
        write_atomically(journal.with_name(f"{journal.name}.damaged"), data)
        write_atomically(journal, data[:size])


@contextlib.contextmanager
def storage_errors() -> Iterator[None]:
    """Turn a failure of the storage into advice."""
    try:
        yield
    except Exception as error:
        kinds = (optuna.exceptions.StorageInternalError, ImportError, OSError)
        if not (isinstance(error, kinds) or type(error).__module__.startswith("sqlalchemy")):
            raise
        cause = redacted(str(error.__cause__ or error).partition("\n")[0])
        raise HeadlightError(
            f"Optuna's storage cannot be used: {cause}. Check --storage, which takes a database's "
            "URL or a file's path, and run the same command again."
        ) from None
