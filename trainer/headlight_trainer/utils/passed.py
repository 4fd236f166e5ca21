"""The classes, functions and objects that a call of the Python API passed, by their names.

They travel to a run's processes as a table of pickles, which the run also stores for later
commands. Reading a table unpickles nothing; an entry is loaded only when its name is needed.
"""

import base64
import functools
import json
import os
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from headlight_xorg.errors import HeadlightError

# Each variable names a table's file, so that workers inherit it. The first has precedence.
PASSED_VARIABLE, STORED_VARIABLE = "HEADLIGHT_PASSED_OBJECTS", "HEADLIGHT_STORED_OBJECTS"
OBJECTS = "run_logs/objects.json"
# An object that no import gives, such as a partial, is named __passed__.KEY:Name.
PASSED_MODULE = "__passed__"

_PYTHON = "{}.{}".format(*sys.version_info)
_PASS_AGAIN = "Pass it to headlight.train or headlight.evaluate again"


def table_of(pickles: Mapping[str, bytes]) -> bytes:
    """Return the file of a table that holds these pickles, and this process's import paths."""
    objects = {
        name: {"python": _PYTHON, "pickle": base64.b64encode(data).decode()}
        for name, data in pickles.items()
    }
    paths = [str(Path(entry).absolute()) for entry in sys.path]
    return json.dumps({"import_paths": paths, "objects": objects}).encode()


def table_for(config: str) -> bytes | None:
    """Return the file of a table with the objects that a config's text names, if it names any."""
    objects = {name: entry for name, entry in _entries().items() if name in config}
    paths = [path for path in import_paths() if not path.startswith((sys.prefix, sys.base_prefix))]
    return json.dumps({"import_paths": paths, "objects": objects}).encode() if objects else None


def use_objects_of(run: Path) -> None:
    """Let this process and its children find what that run stored, and no other run's."""
    os.environ.pop(STORED_VARIABLE, None)
    with suppress(OSError):
        copy = _unnamed_file((run / OBJECTS).read_bytes())  # the run's folder may move
        os.environ[STORED_VARIABLE] = f"/proc/{os.getpid()}/fd/{copy.fileno()}"


def import_paths() -> list[str]:
    """Return the folders that the scripts which passed the objects imported from."""
    return list(dict.fromkeys(path for table in _tables() for path in table["import_paths"]))


def pickle_of(name: str) -> bytes | None:
    """Return the pickle of the object that has this name, if there is one."""
    if (entry := _entries().get(name)) is None:
        if name.startswith(f"{PASSED_MODULE}."):
            raise not_stored(name)
        return None
    data = base64.b64decode(entry["pickle"])
    if entry["python"] != _PYTHON and b"cloudpickle" in data:  # which holds bytecode
        raise HeadlightError(
            f"{name} was stored by Python {entry['python']}, and this is {_PYTHON}. "
            f"{_PASS_AGAIN}, or use that version."
        )
    return data


def not_stored(name: str) -> HeadlightError:
    """Return the error for a name that only the script which made a run could give."""
    return HeadlightError(
        f"{name} was passed from Python, and is not in the run's {OBJECTS}. {_PASS_AGAIN}, or "
        "put it in a module and name it as module:Name."
    )


def _entries() -> dict[str, dict[str, str]]:
    return {name: entry for table in _tables()[::-1] for name, entry in table["objects"].items()}


def _tables() -> list[dict[str, Any]]:
    return list(map(_read, filter(None, map(os.environ.get, (PASSED_VARIABLE, STORED_VARIABLE)))))


@functools.cache
def _read(path: str) -> dict[str, Any]:
    with suppress(OSError, ValueError, LookupError, TypeError):
        table = json.loads(Path(path).read_bytes())
        return {"import_paths": list(table["import_paths"]), "objects": dict(table["objects"])}
    return {"import_paths": [], "objects": {}}


@functools.cache
def _unnamed_file(data: bytes) -> IO[bytes]:
    file = tempfile.TemporaryFile()  # noqa: SIM115
    file.write(data)
    file.flush()
    return file
