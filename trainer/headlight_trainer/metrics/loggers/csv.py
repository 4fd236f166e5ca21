"""The logger behind `loggers: [csv]`."""

import csv
import io
import itertools
import re
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from headlight_trainer.metrics.loggers.base import RunInfo
from headlight_trainer.utils.files import append_to, write_atomically

# Where a spreadsheet may start a cell, whichever delimiter it expects, and find a formula.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=\s*[=+\-@])")
_HEADER = re.compile(r'(?im)^(?:.*?([,;\t|]))?? *"?step"? *(?:([,;\t|])|\r?$)')
_WHOLE_NUMBER = re.compile(r"\d{1,3}(?:[,.'\s]\d{3})+")


class CsvLogger:
    """Keeps a progress.csv for each behavior: a row for each write, a column for each tag."""

    def __init__(self) -> None:
        self._written: dict[str, tuple[list[str], int]] = {}  # each file's columns and size

    def start(self, run: RunInfo) -> None:
        self._run = run

    def write(self, step: int, scalars: Mapping[str, float], behavior: str) -> None:
        path = self._run.path / behavior / "progress.csv"
        row = {"step": step} | {_as_text(tag): value for tag, value in scalars.items()}
        columns, size = self._written.get(behavior, ([], 0))
        if row.keys() <= set(columns) and path.exists() and path.stat().st_size == size:
            append_to(path, _lines(columns, [row]))
        else:
            rows = _read_rows(path) if path.exists() else []
            if not columns:
                # What a killed run logged after its last checkpoint is about to happen again.
                resumed = self._run.resumed_steps.get(behavior, -1)
                rows = [old for old in rows if old["step"] <= resumed]
            columns = list({tag: None for each in [{"step": 0}, *rows, row] for tag in each})
            write_atomically(path, _lines(columns, [{tag: tag for tag in columns}, *rows, row]))
        self._written[behavior] = columns, path.stat().st_size


def _as_text(tag: str) -> str:
    return _FORMULA.sub(r"\1'", tag)


def _read_rows(path: Path) -> list[dict[str, Any]]:
    """Read the file as we wrote it or a spreadsheet saved it. If any is left out, keep a copy."""
    data = path.read_bytes()
    text = data.decode("utf-8-sig", errors="replace")
    start, delimiter = len(text), ","
    if header := _HEADER.search(text):
        start, delimiter = header.start(), header[1] or header[2] or delimiter
    is_whole = "\N{REPLACEMENT CHARACTER}" not in text and not text[:start].strip()
    table = csv.reader(io.StringIO(text[start:], newline=""), delimiter=delimiter)
    columns = [_as_text(name.strip()) for name in next(table, [])]
    columns = ["step" if name.lower() == "step" else name for name in columns]
    rows = []
    for cells in table:
        filled = [(k, v.strip()) for k, v in itertools.zip_longest(columns, cells) if v]
        row: dict[str, Any] = {name: _plain(cell, delimiter) for name, cell in filled if name}
        is_whole &= len(row) == len(filled)
        step = dict(filled).get("step", "")
        try:
            step = re.sub(r"\D", "", step) if _WHOLE_NUMBER.fullmatch(step) else row["step"]
            rows.append(row | {"step": round(float(step))})
        except (LookupError, ValueError, OverflowError):
            is_whole &= not any(row.values())
    if not is_whole:
        names = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(1))
        write_atomically(copy := next(name for name in names if not name.exists()), data)
        message = f"Not all of {path} is rows of steps in UTF-8. It is kept whole as {copy.name}."
        warnings.warn(message, stacklevel=1)
    return rows


def _plain(cell: str, delimiter: str) -> str:
    """Return a number with a decimal point and no grouping, and any other cell as it is."""
    cell = re.sub(r"(?<=\d)['\s](?=\d{3})", "", cell)
    if re.fullmatch(r"-?\d{1,3}(,\d{3})+\.\d+", cell):
        return cell.replace(",", "")
    has_comma = re.fullmatch(r"-?[\d.]*\d,\d+([eE][-+]?\d+)?", cell)
    if has_comma and not (delimiter == "," and _WHOLE_NUMBER.fullmatch(cell.lstrip("-"))):
        return cell.replace(".", "").replace(",", ".")
    return cell


def _lines(columns: list[str], rows: Iterable[Mapping[str, Any]]) -> bytes:
    text = io.StringIO()
    csv.DictWriter(text, columns, lineterminator="\n").writerows(rows)
    return text.getvalue().encode(errors="replace")
