"""Players' log files: where they go, how large they get, and what they say of a failure."""

import contextlib
import itertools
import os
import time
from collections.abc import Callable
from pathlib import Path

from headlight_trainer.utils import limits
from headlight_xorg.diagnosis.error_lines import likeliest_error_lines
from headlight_xorg.diagnosis.signatures import explain

_READ_BYTES = 64 * 1024
_LINES_SHOWN = 12
_KEPT_BYTES = limits.LOG_BYTES // 4  # of each end
_CUT_MARK = b"\n[headlight cut the middle of this log, to bound its size]\n"
_WATCH_S, _WATCH_FLOOD_S = 0.1, 0.01


def log_files(log: Path) -> tuple[Path, Path]:
    """Unity's own log, and the file beside it that takes what the process prints."""
    return log, log.with_suffix(".out")


def unused_log(folder: Path, worker: int, after: Path | None = None) -> Path:
    """Player-0.log, then Player-0.1.log and so on: the log of a crash is never overwritten."""
    first = int(after.stem.partition(".")[2] or 0) + 1 if after else 0
    suffixes = (f".{number}" if number else "" for number in itertools.count(first))
    logs = (folder / f"Player-{worker}{suffix}.log" for suffix in suffixes)
    return next(log for log in logs if not any(path.exists() for path in log_files(log)))


def remove_logs(log: Path) -> None:
    """Delete both files of one launch."""
    for path in log_files(log):
        with contextlib.suppress(OSError):
            path.unlink()


def trim_log(path: Path, *, is_closed: bool = False) -> bool:
    """Cut the middle out of a log that is over the limit, and say whether it was.

    A writer that does not append goes on at its old offset. That leaves a hole, which takes no
    room on disk, and is cut out once the file `is_closed`.
    """
    try:
        status = path.stat()
        size = status.st_size if is_closed else min(status.st_size, 512 * status.st_blocks)
        if size <= limits.LOG_BYTES:
            return False
        with path.open("r+b") as file:
            file.seek(-_KEPT_BYTES, os.SEEK_END)
            tail = file.read(_KEPT_BYTES).lstrip(b"\0")
            # Where the end is mostly hole, the lines before it are those that the last cut kept.
            file.seek(_KEPT_BYTES)
            earlier = file.read(len(_CUT_MARK) + _KEPT_BYTES).removeprefix(_CUT_MARK).rstrip(b"\0")
            file.seek(_KEPT_BYTES)
            file.write(_CUT_MARK + (earlier + tail)[-_KEPT_BYTES:])
            file.truncate()
    except OSError:
        return False
    return True


def keep_trimmed(log: Path, warn: Callable[[str], None]) -> None:
    """Bound both files of one launch for as long as this process lives. Run it in a thread."""
    files, calm_at = log_files(log), 0.0
    while True:
        if list(filter(trim_log, files)):
            calm_at = time.monotonic() + 1
            warn(
                f"it has logged over {limits.LOG_BYTES // limits.MIB} MiB, which slows it down. "
                f"The Player-* files in {log.parent} keep only their start and end. Look there "
                "for a line that repeats."
            )
        time.sleep(_WATCH_FLOOD_S if time.monotonic() < calm_at else _WATCH_S)


def read_ends(path: Path) -> str:
    """Read the start and the end of a log, which hold its devices and its last words."""
    try:
        with path.open("rb") as file:
            head = file.read(_READ_BYTES)
            file.seek(max(len(head), os.fstat(file.fileno()).st_size - _READ_BYTES))
            return (head + file.read(_READ_BYTES).lstrip(b"\0")).decode(errors="replace")
    except OSError:
        return ""


def explain_logs(log: Path) -> str:
    """Quote the last lines of both files of a launch, with each known cause and its fix."""
    sections, texts, shown = [], [], []
    for path in log_files(log):
        if text := read_ends(path).strip():
            last_lines = text.splitlines()[-_LINES_SHOWN:]
            sections.append(f"The end of {path}:\n{_quoted(last_lines)}")
            texts.append(text)
            shown += last_lines
    whole = "\n".join(texts)
    # A CPU renderer is slow, and was announced as such, but it accounts for no failure.
    if findings := [each for each in explain(whole) if each.signature.verdict != "software"]:
        sections += map(str, findings)
    elif unseen := [e for e in likeliest_error_lines(whole) if not any(e in s for s in shown)]:
        sections.append(f"Earlier lines that look like errors:\n{_quoted(unseen)}")
    return "\n".join(sections)


def _quoted(lines: list[str]) -> str:
    return "\n".join(f"  | {line[:300]}" for line in lines)
