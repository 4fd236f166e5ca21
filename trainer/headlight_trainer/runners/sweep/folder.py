"""A sweep's folder, and the record that says which sweep it holds."""

import contextlib
import itertools
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from headlight_trainer.runners.report.runs import RunReader
from headlight_trainer.runners.sweep.trials import Trial, record_score
from headlight_trainer.utils.files import lock_folder, write_atomically, writing
from headlight_trainer.utils.mappings import describe_changes
from headlight_xorg.errors import HeadlightError

_RECORD = "sweep.json"
_FORMAT = 3
_MAX_KEYS_NAMED = 5


@contextlib.contextmanager
def taking_turns(path: Path) -> Iterator[None]:
    """Hold the folder's lock for a moment. Processes that share a sweep write the same files."""
    lock = lock_folder(path, wait=True)
    assert lock is not None
    try:
        yield
    finally:
        os.close(lock)


def read_record(path: Path) -> dict[str, Any] | None:
    """Return the `definition` and `arguments` of the sweep in a folder, or None if it has none."""
    try:
        record = json.loads((path / _RECORD).read_bytes())
        return dict(record) | {key: dict(record[key]) for key in ("definition", "arguments")}
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, LookupError, TypeError):
        raise HeadlightError(
            f"{path / _RECORD} cannot be read. Choose another --run-id, or move the folder away."
        ) from None


def check_folder(path: Path, definition: Mapping[str, str], *, force: bool) -> Path | None:
    """Make sure that the folder is new or holds this sweep. Return where another was moved."""
    record = read_record(path)
    if record is None:
        if any(not each.name.startswith(".") for each in path.glob("*")):
            raise HeadlightError(f"{path} exists and holds no sweep. Choose another --run-id.")
        return None
    # One that never trained, as after a misspelled --env, does not stand in the way.
    has_results = any(path.glob("*/*.score")) or any(path.glob("*/*/*/*.pt"))
    if not force and (has_results or record["definition"] == definition):
        advice = "Choose another --run-id, or set that one aside with --force."
        refuse_another(record["definition"], definition, str(path), advice)
        return None
    for trial in (Trial(each) for each in path.iterdir() if each.is_dir()):
        if not trial.claim():
            raise HeadlightError(f"{trial.path} is training. Stop its sweep first.")
        trial.release()
    names = (path.with_name(f"{path.name}.replaced-{n}") for n in itertools.count(1))
    with writing(path):
        return path.rename(next(name for name in names if not name.exists()))


def write_record(path: Path, definition: Mapping[str, str], arguments: Mapping[str, Any]) -> None:
    """Record what must stay the same, and the arguments that --resume repeats."""
    record = {"format": _FORMAT, "definition": definition, "arguments": arguments}
    if (before := read_record(path)) and "format" not in before:
        # Format 2 scored runs otherwise, and its scores would not compare with new ones.
        for folder in (file.with_suffix("") for file in path.glob("*/seed-*.score")):
            run = RunReader(folder).read("")
            if (score := run.measure.score(run.curves.values())) is not None:
                record_score(folder, score)
    if before != record:
        write_atomically(path / _RECORD, json.dumps(record, indent=2).encode())


def refuse_another(
    recorded: Mapping[str, str], wanted: Mapping[str, str], place: str, advice: str
) -> None:
    """Raise if a folder or a study holds another sweep, whose scores would not compare."""
    if changes := describe_changes(recorded, wanted):
        listed = "; ".join(changes[:_MAX_KEYS_NAMED])
        raise HeadlightError(f"{place} holds another sweep: {listed}. {advice}")
