"""Finds the user's Python code that a config names, without running any of it."""

import ast
import importlib.util
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from headlight.deploy.blobs import files_in
from headlight_trainer.config.run import RunConfig

_PLUGIN_NAME = re.compile(r"([\w./-]+):[^\s:]+")
_IN_THE_IMAGE = {"headlight", "headlight_trainer", "headlight_xorg", *sys.stdlib_module_names}


def users_code(config: RunConfig) -> list[Path]:
    """Return the top-level modules and packages that the config names, and those they import.

    What pip installed is left out, since the image has to provide it.
    """
    found: set[Path] = set()
    pending = set(_modules_named_in(config.model_dump(fallback=repr)))
    seen: set[str] = set()
    while pending:
        seen.add(name := pending.pop())
        if (top := _locate(name)) and top not in found:
            found.add(top)
            for source in files_in(top):
                if source.suffix == ".py":
                    pending |= set(_imports_of(source)) - seen
    return sorted(found)


def _modules_named_in(value: Any, key: str = "") -> Iterator[str]:
    """Yield the module of every module:Name in a config, so that any kind of plugin is found."""
    if isinstance(value, dict):
        if key == "wrappers":  # which may also be written module.Class
            yield value.get("name", "").rpartition(".")[0]
        for name, item in value.items():
            yield from _modules_named_in(item, name)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _modules_named_in(item, key)
    elif isinstance(value, str) and (match := _PLUGIN_NAME.fullmatch(value)):
        yield match[1].removesuffix(".py").replace("/", ".").lstrip(".")


def _imports_of(source: Path) -> Iterator[str]:
    try:
        tree = ast.parse(source.read_bytes())
    except (SyntaxError, ValueError):
        return  # the run reports it, if it imports this file at all
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant):  # such as the entry point of a Gymnasium id
            yield from _modules_named_in(node.value)


def _locate(module: str) -> Path | None:
    """The top-level file or folder that holds `module`, if it is the user's own."""
    top = module.partition(".")[0]
    if not top or top in _IN_THE_IMAGE:
        return None
    for folder in (Path.cwd(), *_folder_on_the_path(top)):
        # A folder counts only if it holds the module: wandb/, say, is usually one of logs.
        inner = folder.joinpath(*module.split("."))
        if any(p.is_file() for p in (folder / top / "__init__.py", inner / "__init__.py")):
            return folder / top
        if (folder / f"{top}.py").is_file():
            return folder / f"{top}.py"
        if inner.with_suffix(".py").is_file():
            return folder / top
    return None


def _folder_on_the_path(top: str) -> list[Path]:
    """Return the folder from which PYTHONPATH or an editable install provides `top`."""
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return []
    if not (spec and spec.has_location and spec.origin):
        return []
    origin = Path(spec.origin)
    if {"site-packages", "dist-packages"} & set(origin.parts):
        return []
    return [origin.parents[1] if spec.submodule_search_locations else origin.parent]
