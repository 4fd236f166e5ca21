"""The preflight's results, for people and for programs."""

import dataclasses
import json
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from headlight_xorg.preflight.check import Check

_COLORS = {"passed": "green", "warned": "yellow", "failed": "bold red"}


def can_train(checks: Sequence[Check]) -> bool:
    """Say whether no check has failed."""
    return all(check.status != "failed" for check in checks)


def as_json(checks: Sequence[Check], seconds: float) -> str:
    """Return the checks as the document that --json prints."""
    rows = [dataclasses.asdict(check) for check in checks]
    return json.dumps(
        {"ok": can_train(checks), "seconds": round(seconds, 1), "checks": rows}, indent=2
    )


def print_table(checks: Sequence[Check], seconds: float) -> None:
    """Print the checks as a table, with the fixes below it."""
    console = Console(highlight=False, markup=False, emoji=False)
    for check in checks:
        if check.name == "display":
            console.print(check.saw.partition("\n")[0], style="bold", end="\n\n")
    table = Table("check", "result", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("what it saw", overflow="fold")
    for check in checks:
        table.add_row(check.name, Text(check.status, _COLORS[check.status]), Text(check.saw))
    console.print(table)

    # Fixes go below the table and unwrapped, so that their commands can be copied. Each is shown
    # once, and failures come last, where the eye lands.
    shown: set[str] = set()
    blocks = []
    for check in sorted(checks, key=lambda check: check.status != "failed"):
        if lines := [line for line in check.fix.splitlines() if line not in shown]:
            shown.update(lines)
            blocks.append((check, "\n".join(lines)))
    for check, fix in sorted(blocks, key=lambda block: block[0].status == "failed"):
        console.print(f"\n{check.name} {check.status}", style=_COLORS[check.status])
        console.print(fix, soft_wrap=True)
    verdict = "Training can start." if can_train(checks) else "Training cannot start."
    console.print(f"\n{verdict} ({seconds:.1f} s)", style="bold")
