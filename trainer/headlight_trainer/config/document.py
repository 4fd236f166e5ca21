"""Reads a YAML file into dicts, lists and text, and remembers the line of every key.

Scalars stay text, for the schema to convert: YAML 1.1 would make 8 of 010 and False of a name "no".
"""

import copy
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from headlight_trainer.utils import limits
from headlight_xorg.errors import HeadlightError

KeyPath = tuple[str | int, ...]

# Web pages put no-break spaces where indentation was.
_PASTED_SPACES = re.compile(r"(?m)^[ \u00a0]+|(?<=:)\u00a0")
# Where null switches off what the layer beneath has on.
_OPTIONAL_SECTIONS = ("memory", "self_play", "behavioral_cloning", "eval_settings")


@dataclass
class Document:
    """A config as nested dicts, lists and text, with the place where each key was written."""

    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[KeyPath, str] = field(default_factory=dict)  # "file:line", or a flag
    warnings: list[str] = field(default_factory=list)

    def origin_of(self, path: KeyPath) -> str:
        """Where the key, or else the nearest section above it, was written."""
        prefixes = (path[:length] for length in range(len(path), -1, -1))
        return next((self.origins[p] for p in prefixes if self.origins.get(p)), "config")

    def get(self, path: KeyPath) -> Any:
        """The value at `path`, or None if there is none."""
        value: Any = self.values
        for key in path:
            if isinstance(value, list) and isinstance(key, int) and key < len(value):
                value = value[key]
            else:
                value = value.get(key) if isinstance(value, dict) else None
        return value

    def behavior_paths(self) -> list[tuple[str, ...]]:
        """The sections that hold a behavior's settings, default_settings first."""
        paths: list[tuple[str, ...]] = []
        if self.values.get("default_settings") is not None:
            paths.append(("default_settings",))
        if isinstance(behaviors := self.values.get("behaviors"), dict):
            paths += [("behaviors", name) for name in behaviors]
        return paths

    def override(self, path: tuple[str, ...], value: Any, origin: str) -> None:
        """Set a key, making the sections above it. In a list, the key is a number from 0."""
        section: Any = self.values
        at: KeyPath = ()
        for depth, name in enumerate(path, start=1):
            key = self._key_in(section, name, at, origin)
            at = (*at, key)
            if depth == len(path):
                self._forget(self.get(at), at)
                section[key] = value
                self.origins[at] = origin
            elif self.get(at) is None:
                section[key] = {}
                self.origins.setdefault(at, origin)
            section = section[key]

    def _forget(self, value: Any, at: KeyPath) -> None:
        self.origins.pop(at, None)
        if isinstance(value, dict | list):
            for key in value if isinstance(value, dict) else range(len(value)):
                self._forget(value[key], (*at, key))

    def _key_in(self, section: Any, name: str, at: KeyPath, origin: str) -> str | int:
        if isinstance(section, dict):
            return name
        if isinstance(section, list) and name.isdecimal() and int(name) < len(section):
            return int(name)
        holds = f"a list of {len(section)}, from 0" if isinstance(section, list) else "one value"
        raise HeadlightError(
            f"{self.origin_of(at)}: '{at[-1]}' is {holds}, so {origin or 'a default'} cannot set "
            f"'{name}' in it. Set the whole of '{at[-1]}'."
        )


def merged(base: Any, own: Any, *, null_wins: bool = False) -> Any:
    """Lay `own` over `base`, key by key. An empty section takes the base's.

    An empty value takes the base's too, unless `null_wins`.
    """
    if own is None and (isinstance(base, dict) or not null_wins):
        return copy.deepcopy(base)
    if not (isinstance(base, dict) and isinstance(own, dict)):
        return own
    result = copy.deepcopy(base)
    for key, value in own.items():
        switched_off = value is None and key in _OPTIONAL_SECTIONS
        result[key] = None if switched_off else merged(base.get(key), value, null_wins=null_wins)
    return result


def with_keys_of(shape: Any, values: Any) -> Any:
    """Return the part of nested `values` whose keys `shape` has too."""
    if not (isinstance(shape, dict) and isinstance(values, dict)):
        return values
    return {key: with_keys_of(shape[key], value) for key, value in values.items() if key in shape}


def parse_value(text: str, origin: str) -> Any:
    """Read a value on the command line as YAML. All but lists, sections and quotes stay text."""
    text = text.strip()
    if text in ("", "~", "null", "Null", "NULL"):
        return None
    if text[0] not in "[{'\"":
        return text
    try:
        return parse_document(f"value: {text}", origin).values["value"]
    except HeadlightError:
        raise HeadlightError(
            f"{origin}: {text} is not valid YAML. Write a list as [a, b], a section as "
            "{key: value}, and text that starts with a bracket in quotes."
        ) from None


def read_document(path: Path) -> Document:
    """Read a YAML file, in any encoding that an editor saves it in."""
    try:
        with path.open("rb") as file:
            data = file.read(limits.CONFIG_BYTES + 1)
    except OSError as error:
        raise HeadlightError(
            f"Cannot read the config {path}: {error.strerror}. The first argument is a YAML file; "
            "a build goes after --env."
        ) from None
    if len(data) > limits.CONFIG_BYTES:
        raise HeadlightError(
            f"{path} is over the limit of {limits.CONFIG_BYTES // limits.MIB} MiB for a config. "
            "The first argument is a YAML file; a build goes after --env."
        )
    return parse_document(_decode(data), str(path))


def parse_document(text: str, name: str) -> Document:
    """Parse YAML text. `name` stands for it in messages."""
    text = _PASTED_SPACES.sub(lambda spaces: " " * len(spaces[0]), text)
    text = "\n".join(line.rstrip(" \t\x1a") for line in re.split(r"\r\n?|\n", text))
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except RecursionError:
        raise _too_deep(name) from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, name) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise HeadlightError(f"{name}:{line}: this is not text. Give a YAML config.") from None
    reader = _Reader(name)
    values = reader.read(root, ()) if root else None
    if not isinstance(values, dict | None):
        raise HeadlightError(f"{name}:1: a config is keys with values, starting with 'behaviors:'.")
    return Document(values or {}, reader.origins, reader.warnings)


def _decode(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))  # YAML allows the encodings of JSON
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _too_deep(origin: str) -> HeadlightError:
    return HeadlightError(
        f"{origin}: nested deeper than the limit of {limits.CONFIG_DEPTH} levels. "
        "Look for an unclosed bracket, or an anchor that holds itself."
    )


def _syntax_error(error: yaml.MarkedYAMLError, text: str, name: str) -> HeadlightError:
    mark = error.problem_mark or error.context_mark
    line = mark.line if mark else 0
    if "\t" in "".join(text.split("\n")[line : line + 1]):
        return HeadlightError(f"{name}:{line + 1}: this line has a tab. YAML takes only spaces.")
    begun = error.context_mark.line if error.context_mark else line
    context = f" ({error.context}, from line {begun + 1})" if begun != line else ""
    return HeadlightError(
        f"{name}:{line + 1}: not valid YAML: {error.problem}{context}. "
        "Check the indentation, and that each key has a colon and a space after it."
    )


class _Reader:
    def __init__(self, name: str) -> None:
        self.origins: dict[KeyPath, str] = {(): name}
        self.warnings: list[str] = []
        self._name = name
        self._values_read = 0

    def read(self, node: yaml.Node, path: KeyPath, depth: int = 0) -> Any:
        self._values_read += 1
        if self._values_read > limits.CONFIG_VALUES:
            raise HeadlightError(
                f"{self._at(node)}: over the limit of {limits.CONFIG_VALUES:,} values, with "
                "anchors expanded. Use default_settings for what behaviors share."
            )
        if depth > limits.CONFIG_DEPTH:
            raise _too_deep(self._at(node))
        node = _without_python_tag(node)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            self.origins |= {(*path, i): self._at(item) for i, item in enumerate(node.value)}
            return [self.read(item, (*path, i), depth + 1) for i, item in enumerate(node.value)]
        if node.tag.endswith(":null"):
            return None
        return QuotedText(node.value) if getattr(node, "style", None) else node.value

    def _mapping(self, node: yaml.MappingNode, path: KeyPath, depth: int) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for key, source in node.value:
            if key.tag.endswith(":merge"):
                is_list = isinstance(source, yaml.SequenceNode)
                for part in reversed(source.value) if is_list else [source]:
                    if not isinstance(part, yaml.MappingNode):
                        raise HeadlightError(f"{self._at(key)}: '<<' needs an anchor of a section.")
                    values |= self.read(part, path, depth)
        for name, (key, value) in self._last_of_each_key(node).items():
            self.origins[(*path, name)] = self._at(key)
            values[name] = self.read(value, (*path, name), depth)
        return values

    def _last_of_each_key(self, node: yaml.MappingNode) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        entries: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for written, value in node.value:
            if not isinstance(key := _without_python_tag(written), yaml.ScalarNode):
                raise HeadlightError(f"{self._at(key)}: a key must be a plain name.")
            if key.tag.endswith(":merge"):
                continue
            if key.value in entries:
                self.warnings.append(
                    f"{self._at(key)}: '{key.value}' is already set on line "
                    f"{entries[key.value][0].start_mark.line + 1}. This later one replaces it "
                    "whole, as in mlagents-learn."
                )
            entries[key.value] = (key, value)
        return entries

    def _at(self, node: yaml.Node) -> str:
        return f"{self._name}:{node.start_mark.line + 1}"


def _without_python_tag(node: yaml.Node) -> yaml.Node:
    """Return the data of a Python object that some releases of ML-Agents dumped in YAML."""
    if "python/object/apply:" not in node.tag:
        return node
    if isinstance(node, yaml.MappingNode):  # a subclass of dict
        items = (value for key, value in node.value if key.value == "dictitems")
        return next(items, yaml.MappingNode("", [], node.start_mark))
    is_enum = isinstance(node, yaml.SequenceNode) and len(node.value) == 1
    return node.value[0] if is_enum else node


class QuotedText(str):
    """Text that the user quoted, for free-form sections where that decides a value's type."""


def quoted(value: Any) -> Any:
    """Mark all text in values from Python as quoted, so that it is never read as a number."""
    if isinstance(value, Mapping):
        return {key: quoted(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [quoted(item) for item in value]
    return QuotedText(value) if isinstance(value, str) else value
