"""Pick the lines of a log that most likely say what went wrong, for faults that we do not know."""

import re
from collections.abc import Sequence

from headlight_xorg.system.logs import plain

MAX_LINE_CHARS = 300

# A line scores the weight of the first pattern that it matches.
_WEIGHTS = (
    (
        3,
        r"\(EE\)|\b(?i:fatal|panic|segmentation fault|core dumped|abort(ed|ing))\b",
    ),
    (3, r"\w(Error|Exception)\b ?[:(]|^\W{0,4}(?i:error)\b|\bError[A-Z]|\bCrash!!!|^Killed\b"),
    (3, r"\bSIG(SEGV|ABRT|BUS|ILL|FPE|KILL)\b"),
    (2, r"(?i)\b(error|exception|failed|failure|denied|refused|out of memory)\b"),
    (1, r"(?i)\b(cannot|can't|could ?n[o']t|unable to|no such|not (found|supported)|timed out)\b"),
)
# What healthy programs print too, and the frames of stack traces.
_NOISE = re.compile(
    r"\((WW|II)\)|\(EE\)\s*(\d+: /|Backtrace:|$)"
    r"|Please (consult|also check)"
    r"|\(EE\)\s+(at http|for help)|Server terminated with error|Fatal server error:\s*$"
    r'|Failed to load module "(nouveau|nv|fbdev|vesa|mouse|kbd)"|dbus-core: error|xf86EnableIO'
    r"|Fallback handler could not load|ALSA lib|FMOD failed|XDG_RUNTIME_DIR|Vulkan PSO"
    r"|Unable to (load player prefs|preload the following)|Player data archive not found"
    r"|^\s*(at |File \"|raise |except\b|#\d+ |Traceback \()|^UnityEngine\.\w+:|^\(Filename:"
    r"|Unable to register cu\w+ factory|(?i:\b(0|no) errors?\b)"
)
# Lines that may name a library although the library did not fail.
_NOT_THE_LIBRARY = re.compile(
    r"(?i:warn|falling back)|(Attribute|FileNotFound|Key|ModuleNotFound|Name|Type|Value)Error"
)


def likeliest_error_lines(log: str, limit: int = 8) -> list[str]:
    """Return up to `limit` distinct lines that read as errors, in the log's order.

    Where there are too many, the strongest wording wins, and then the lines nearest to either end:
    a log's first error tends to be the cause, and its last the reason that it stopped.
    """
    lines = dict.fromkeys(line.strip()[:MAX_LINE_CHARS] for line in plain(log).splitlines())
    scored = [(weight, line) for line in lines if (weight := _weight(line))]
    ranked = sorted(
        range(len(scored)), key=lambda at: (-scored[at][0], min(at, len(scored) - 1 - at))
    )
    return [scored[at][1] for at in sorted(ranked[:limit])]


def error_naming(log: str, names: Sequence[str]) -> str | None:
    """Return the first line in which one sentence both reads as an error and holds a name."""
    name = re.compile(rf"(?<![A-Z/])({'|'.join(map(re.escape, names))})(?!/|_VISIBLE)")
    for line in dict.fromkeys(line.strip()[:MAX_LINE_CHARS] for line in plain(log).splitlines()):
        is_error = any(name.search(part) and _weight(part) for part in line.split(". "))
        if is_error and not (_NOISE.search(line) or _NOT_THE_LIBRARY.search(line)):
            return line
    return None


def xorg_error_lines(log: str) -> list[str]:
    """Return the (EE) lines of an X server's log, without the legend and the boilerplate."""
    lines = (line.strip()[:MAX_LINE_CHARS] for line in plain(log).splitlines() if "(EE)" in line)
    return list(dict.fromkeys(line for line in lines if not _NOISE.search(line)))


def _weight(line: str) -> int:
    if _NOISE.search(line):
        return 0
    return next((weight for weight, pattern in _WEIGHTS if re.search(pattern, line)), 0)
