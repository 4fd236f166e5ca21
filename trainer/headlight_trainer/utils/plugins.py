"""Imports the user's own classes and functions, which a config names as `module:Name`."""

import functools
import importlib
import inspect
import pickle
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from headlight_trainer.utils.passed import import_paths, not_stored, pickle_of
from headlight_xorg.errors import HeadlightError

PASSED_NAMES: dict[int, str] = {}  # by the id of each object that has been loaded
_OUR_PACKAGES = ("headlight", "headlight_trainer", "headlight_xorg", "importlib", "contextlib")


def is_plugin_name(name: str) -> bool:
    """Whether `name` points at the user's code, and not at something built in."""
    return ":" in name


def load_plugin(name: str, key: str) -> Any:
    """The object that `name`, written as `module:Name`, stands for. `key` is where it was set."""
    if (passed := passed_object(name)) is not None:
        return passed
    module_name, _, attribute = name.rpartition(":")
    if not (module_name and attribute):
        raise HeadlightError(f"{key} is '{name}'. Write it as module:Name, as in my_file:MyClass.")
    found: Any = import_user_module(module_name, key)
    for part in attribute.split("."):
        if not hasattr(found, part):
            if module_name == "__main__":
                raise not_stored(name)
            raise HeadlightError(f"{key} is '{name}', but {module_name} has no '{attribute}'.")
        found = getattr(found, part)
    return found


def make_plugin(name: str, kwargs: Mapping[str, Any], key: str) -> Any:
    """An instance of the class that `name` stands for, or the instance that Python passed."""
    found = load_plugin(name, key)
    if not (isinstance(found, type | functools.partial) or inspect.isfunction(found)):
        return found
    with blaming(f"{key}: making {name}"):
        return found(**kwargs)


def passed_object(name: str) -> Any | None:
    """What Python passed under this name, to this call or to the one that made the run."""
    return _unpickled(name, data) if (data := pickle_of(name)) else None


@functools.cache
def _unpickled(name: str, data: bytes) -> Any:
    add_import_paths()
    with blaming(f"Loading {name}, which was passed from Python,"):
        found = pickle.loads(data)
    PASSED_NAMES[id(found)] = name
    return found


def add_import_paths() -> None:
    """Let Python find what the caller of the API can import, and what is in the working folder."""
    # Last, so that the user's files cannot shadow installed packages.
    sys.path += [path for path in [*import_paths(), str(Path.cwd())] if path not in sys.path]


def import_user_module(name: str, key: str) -> ModuleType:
    """Import an installed module, or one in the working folder."""
    add_import_paths()
    name = name.removesuffix(".py").replace("/", ".").lstrip(".")
    with blaming(f"{key}: importing {name}"):
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise  # the module is there, and lacks something of its own
    raise HeadlightError(
        f"{key}: Python has no module '{name}'. Install it, or run from the folder that holds it."
    )


@contextmanager
def blaming(subject: str) -> Iterator[None]:
    """Turn an exception of the user's code into an error that shows only the user's frames."""
    try:
        yield
    except HeadlightError:
        raise
    except (Exception, SystemExit) as error:
        raise HeadlightError(f"{subject} raised:\n{user_traceback(error)}") from None


def user_traceback(error: BaseException) -> str:
    """The error's traceback, without the frames of ours that lead to the user's code."""
    trace = error.__traceback__
    while trace and _is_ours(trace.tb_frame):
        trace = trace.tb_next
    return "".join(traceback.format_exception(type(error), error, trace)).rstrip()


def _is_ours(frame: FrameType) -> bool:
    module = frame.f_globals.get("__package__") or frame.f_globals.get("__name__")
    return str(module).partition(".")[0] in _OUR_PACKAGES
