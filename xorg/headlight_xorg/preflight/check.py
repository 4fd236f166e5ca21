"""One row of the preflight's table."""

from dataclasses import dataclass, replace
from typing import Literal

from headlight_xorg.diagnosis.signatures import explain

Status = Literal["passed", "warned", "failed"]


@dataclass(frozen=True)
class Check:
    """The result of one check: what it saw and, if something is wrong, the fix."""

    name: str
    status: Status  # failed means that training cannot start
    saw: str
    fix: str = ""

    def unless(self, is_harmless: object, why: str) -> "Check":
        """Return a warning as passed, with `why`, if fixing it would change nothing here."""
        if self.status != "warned" or not is_harmless:
            return self
        return replace(self, status="passed", saw=f"{self.saw} ({why})", fix="")

    def __str__(self) -> str:
        return f"{self.name}: {self.saw}" + (f"\n{self.fix}" if self.fix else "")


def passed(name: str, saw: str) -> Check:
    """Return a check that found nothing wrong."""
    return Check(name, "passed", saw)


def fault(
    name: str, saw: str, *, fatal: bool, log: str = "", fix: str = "", driver: str = ""
) -> Check:
    """Return a warning or a failure. The signatures supply its fix; failing that, `fix` does."""
    known = "\n".join(map(str, explain(f"{saw}\n{log}", driver)))
    return Check(name, "failed" if fatal else "warned", saw, known or (fix and f"Fix: {fix}"))
