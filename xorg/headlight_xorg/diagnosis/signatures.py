"""Match logs against the known faults in faults/*.toml.

The preflight, `headlight explain` and training's errors all read those tables, and
`make troubleshooting` turns them into docs/troubleshooting.md.
"""

import functools
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files

from headlight_xorg.diagnosis.error_lines import error_naming
from headlight_xorg.system.logs import one_line

# From the bottom of the stack up, which is the order in which findings are reported.
_TABLES = "containers driver cuda x_server libraries unity graphics simulators processes"
_WILDCARD = re.compile(r"(\.\.\.|<cannot>|\{\w+\})")
_FIXED_WILDCARDS = {
    "...": ".{0,120}?",
    "<cannot>": r"\b(?:failed to|unable to|could ?n[o']t|can ?not|can't)(?: [a-z]{1,20}){1,5}?",
}
_DRIVER = re.compile(
    r"(?:Driver Version:|NVIDIA-SMI|NVIDIA dlloader X Driver|NVIDIA GLX Module) (\d{3})\.\d"
)


@dataclass(frozen=True)
class Signature:
    """One known fault: the messages that show it, its cause and its fix.

    A message matches anywhere in a log, in any letter case and across wrapped lines. In it, `...`
    stands for up to 120 characters, and `{name}` for a word that the cause and fix may repeat.
    Two names stand for different words. `<cannot>` stands for the start of a complaint, such as
    "failed to create an" or "could not find", since every program words those in its own way.
    """

    id: str
    area: str
    cause: str
    fix: str
    messages: Sequence[str] = ()
    fatal: Sequence[str] = ()  # more messages, after which a starting player never connects
    components: Sequence[str] = ()  # any error that names one of these shows it, however worded
    verdict: str = "fail"
    distance: int = 0  # how far from a root cause; of a log's failures, the nearest are reported
    needs: Sequence[str] = ()  # the log must also hold one of these
    unless: Sequence[str] = ()  # text that shows that the program got past it
    harmless: Sequence[str] = ()  # words that a `{name}` does not stand for

    @property
    def advice(self) -> str:
        return f"Cause: {self.cause}\nFix: {self.fix}"

    @property
    def is_failure(self) -> bool:
        """False for what is worth saying but does not account for a crash."""
        return self.verdict in ("fail", "retry")


@dataclass(frozen=True)
class Finding:
    """A known fault, the text that showed it, and the words that its advice names."""

    signature: Signature
    seen: str
    words: Mapping[str, str] = field(default_factory=dict)

    def fill(self, text: str) -> str:
        """Put the words into `text`. One that is not known is left as a capitalized name."""
        return re.sub(r"\{(\w+)\}", lambda name: self.words.get(name[1], name[1].upper()), text)

    def __str__(self) -> str:
        return self.fill(self.signature.advice)


@functools.cache
def signatures() -> dict[str, Signature]:
    """Return every known fault by its id."""
    known: dict[str, Signature] = {}
    for name in _TABLES.split():
        path = files(__package__).joinpath("faults", f"{name}.toml")
        table = tomllib.loads(path.read_text(encoding="utf-8"))
        area = table.pop("area")
        known |= {key: Signature(key, area, **entry) for key, entry in table.items()}
    return known


def explain(text: str, driver: str = "") -> list[Finding]:
    """Return the known faults in a log, without those that only follow from another.

    The advice names the branch of `driver`, or else of the driver version that the log shows.
    """
    log = _Log(text, driver)
    found = [
        log.find(known, [*known.messages, *known.fatal]) or log.find_component(known)
        for known in signatures().values()
    ]
    findings = list(filter(None, found))
    nearest = min((f.signature.distance for f in findings if f.signature.is_failure), default=0)
    return [finding for finding in findings if finding.signature.distance <= nearest]


def fatal_cause(text: str) -> Finding | None:
    """Return the fault after which a starting player will never connect, if its log shows one.

    The log may still be growing: nothing that a player can get past counts.
    """
    log = _Log(text)
    found = filter(None, (log.find(known, known.fatal) for known in signatures().values()))
    return min(found, key=lambda finding: finding.signature.distance, default=None)


def with_advice(problem: str, log: str = "", driver: str = "") -> str:
    """Return `problem`, then the cause and fix of every known fault in it or in `log`."""
    return "\n".join([problem, *map(str, explain(f"{problem}\n{log}", driver))])


class _Log:
    def __init__(self, text: str, driver: str = "") -> None:
        self._text = text
        self._line = one_line(text)
        self._lowered = self._line.lower()
        version = _DRIVER.search(f"Driver Version: {driver} {self._line}")
        self._words = {"branch": version[1]} if version else {}

    def find(self, known: Signature, messages: Sequence[str]) -> Finding | None:
        for message in messages:
            # Substring tests are a hundred times quicker than the pattern, and rule out most.
            if not all(part in self._lowered for part in _WILDCARD.split(message.lower())[::2]):
                continue
            if any(text in self._line for text in known.unless):
                return None
            if known.needs and not any(text in self._line for text in known.needs):
                return None
            for match in _pattern(message).finditer(self._line):
                words = match.groupdict()
                if len(set(words.values()) - set(known.harmless)) == len(words):
                    return Finding(known, match[0], self._words | words)
        return None

    def find_component(self, known: Signature) -> Finding | None:
        named = [name for name in known.components if name in self._line]
        if not named or any(text in self._line for text in known.unless):
            return None
        seen = error_naming(self._text, named)
        return Finding(known, seen, self._words) if seen else None


def _pattern(message: str) -> re.Pattern[str]:
    def translate(part: str) -> str:
        if part in _FIXED_WILDCARDS:
            return _FIXED_WILDCARDS[part]
        if _WILDCARD.fullmatch(part):
            return rf"(?P<{part[1:-1]}>[\w./+-]{{1,200}})"
        return re.escape(part)

    return re.compile("".join(map(translate, _WILDCARD.split(message))), re.IGNORECASE)
