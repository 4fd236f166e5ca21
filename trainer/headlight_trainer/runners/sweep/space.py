"""The settings that a sweep tries: lists of values, and ranges."""

import copy
import itertools
import json
import math
import random
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from headlight_trainer.config.document import Document, parse_value
from headlight_trainer.config.overrides import key_path, split_assignment
from headlight_trainer.config.resolve import Request
from headlight_trainer.config.run import RunConfig
from headlight_trainer.runners.report.runs import flat_config
from headlight_trainer.runners.report.scores import Measure
from headlight_xorg.errors import HeadlightError

Settings = dict[str, str]  # by dotted key, each value as it is written after --set

_NUMBER = r"[-+]?(?:\d[\d_]*(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
_RANGE = re.compile(rf"\s*({_NUMBER})\s*\.\.\s*({_NUMBER})\s*(?::(.*))?")
_MAX_GRID_SIZE = 10_000
_MAX_CHECKED = 200
_SET_BY_THE_SWEEP = {
    "env_settings.seed": "Give --seeds N, and --seed for the first.",
    "checkpoint_settings.run_id": "Each run gets a folder inside the sweep's.",
    "checkpoint_settings.results_dir": "Each run gets a folder inside the sweep's.",
}


@dataclass(frozen=True)
class Axis:
    """A key that varies: over a list of `values`, or with a `scale` over the range between two."""

    key: str
    values: tuple[str, ...]
    scale: Literal["linear", "log"] | None = None
    is_whole: bool = False

    def __str__(self) -> str:
        """The values as they are written after --set."""
        suffix = ":log" if self.scale == "log" else ""
        return (".." if self.scale else ",").join(self.values) + suffix


def parse_axes(assignments: Sequence[str]) -> tuple[list[str], list[Axis]]:
    """Sort the arguments of --set into those with one value and those that vary."""
    fixed = []
    axes: dict[str, Axis] = {}
    for assignment in assignments:
        key, text = split_assignment(assignment)
        axes.pop(key, None)  # the last one wins, as in train
        if match := _RANGE.fullmatch(text):
            axes[key] = _range(key, *match.groups())
        elif len(values := _split_at_commas(text)) > 1:
            axes[key] = Axis(key, tuple(dict.fromkeys(filter(None, values))))
        else:
            fixed.append(assignment)
    for key, axis in axes.items():
        if key in _SET_BY_THE_SWEEP:
            raise HeadlightError(f"--set {key} cannot vary. {_SET_BY_THE_SWEEP[key]}")
        if not axis.values:
            raise HeadlightError(f"--set {key} has no values. Write them as A,B,C.")
    return fixed, list(axes.values())


def _range(key: str, low: str, high: str, scale: str | None) -> Axis:
    if scale not in (None, "log"):
        raise HeadlightError(f"--set {key}: write a range as LOW..HIGH or LOW..HIGH:log.")
    if not -math.inf < float(low) < float(high) < math.inf:
        raise HeadlightError(f"--set {key}: a range goes from its lower end to its higher one.")
    if scale and float(low) <= 0:
        raise HeadlightError(f"--set {key}: a range on a log scale must lie above 0.")
    return Axis(key, (low, high), "log" if scale else "linear")


def _split_at_commas(text: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes."""
    values, depth = [""], 0
    for token in re.findall(r"""(?<![\w'"])(?:'[^']*'|"(?:\\.|[^"\\])*")|.""", text, re.DOTALL):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and depth <= 0:
            values.append("")
        else:
            values[-1] += token
    return [value.strip() for value in values]


class Space:
    """A request, and the keys of it that vary."""

    def __init__(self, request: Request, axes: Sequence[Axis]) -> None:
        self.request = request
        self.axes = list(axes)
        request.document()  # reads the file once, so that a later edit changes no trial
        valid = self._check()
        self.example, self.example_config = valid[0]
        measures = {Measure.of(flat_config(_plain(config))) for _, config in valid}
        if len(measures) > 1:
            raise HeadlightError(
                f"These scores do not compare: {'; '.join(sorted(map(str, measures)))}. Do not "
                "vary whether there are eval_settings, self_play or a curriculum, nor the metric."
            )
        self.measure = measures.pop()
        self.axes = [self._typed(axis) if axis.scale else axis for axis in axes]

    def request_for(self, settings: Settings) -> Request:
        """Return the request with these settings on top."""
        request = copy.deepcopy(self.request)
        for key, text in settings.items():
            request.set(key, parse_value(text, f"--set {key}"))
        return request

    def settings_in(self, config_file: Path) -> Settings:
        """Return the settings that a trial's config was written with."""
        config = Request(config_file).resolve()
        values = {axis.key: _resolved_value(config, axis.key) for axis in self.axes}
        return {key: json.dumps(value) for key, value in values.items()}

    def grid(self, warn: Callable[[str], None]) -> list[Settings]:
        """Return every combination that makes a valid config, and warn of the others."""
        if (size := self._size) > _MAX_GRID_SIZE:
            raise HeadlightError(
                f"The grid has {size:,} combinations, over the limit of {_MAX_GRID_SIZE:,}. "
                "Add --trials N to search it instead."
            )
        valid = []
        for settings in self._combinations():
            try:
                self.request_for(settings).resolve()
                valid.append(settings)
            except HeadlightError as error:
                warn(f"Leaving out {describe(settings)}: {error}")
        return valid

    @property
    def _size(self) -> int:
        return math.prod(len(axis.values) for axis in self.axes)

    def _combinations(self) -> Iterator[Settings]:
        keys = [axis.key for axis in self.axes]
        for values in itertools.product(*(axis.values for axis in self.axes)):
            yield dict(zip(keys, values, strict=True))

    def _check(self) -> list[tuple[Settings, RunConfig]]:
        """Return valid combinations that cover every value, and refuse a value that is in none."""
        draw = random.Random(0)
        valid: list[tuple[Settings, RunConfig]] = []
        for axis in self.axes:
            for value in axis.values:
                if any(settings[axis.key] == value for settings, _ in valid):
                    continue
                others = (
                    {each.key: draw.choice(each.values) for each in self.axes}
                    for _ in range(min(_MAX_CHECKED, 10 * self._size))
                )
                valid.append(self._first_valid(each | {axis.key: value} for each in others))
        return valid or [self._first_valid([{}])]

    def _first_valid(self, candidates: Iterable[Settings]) -> tuple[Settings, RunConfig]:
        problems = []
        for settings in candidates:
            try:
                return settings, self.request_for(settings).resolve()
            except HeadlightError as error:
                problems.append(error)
        raise min(problems, key=lambda problem: len(str(problem).splitlines()))

    def _typed(self, axis: Axis) -> Axis:
        """Mark a range as whole if its key is an int, or in kwargs if both ends are ints."""
        if "kwargs" in axis.key:
            is_whole = all(re.fullmatch(r"[-+]?[\d_]+", end) for end in axis.values)
        else:
            is_whole = isinstance(_resolved_value(self.example_config, axis.key), int)
        return replace(axis, is_whole=is_whole)


def _plain(config: RunConfig) -> dict[str, Any]:
    return config.model_dump(mode="json", fallback=repr)


def _resolved_value(config: RunConfig, key: str) -> Any:
    path = key_path(key)
    if path[0] not in RunConfig.model_fields:
        config_values = next(iter(config.all_settings.values())).plain()
    else:
        config_values = _plain(config)
    return Document(config_values).get(tuple(int(p) if p.isdecimal() else p for p in path))


def describe(settings: Settings) -> str:
    """Return settings as KEY=VALUE words, each key cut to its last part where that is unique."""
    last_parts = [key.rpartition(".")[2] for key in settings]
    return " ".join(
        f"{last if last_parts.count(last) == 1 else key}={value}"
        for last, (key, value) in zip(last_parts, settings.items(), strict=True)
    )
