"""Short-lived probes, each in its own process and under a deadline."""

import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headlight_xorg.system.tether import Tethered

MAX_OUTPUT_BYTES = 1 << 20
NOT_STARTED = 127
PATIENCE = 10  # deadlines that a probe gets while it is slow but not stuck


@dataclass(frozen=True)
class Outcome:
    """How a probe ended, and what it printed."""

    code: int | None  # None when the deadline passed
    output: str
    slow: bool = False  # it was still at work then

    @property
    def ok(self) -> bool:
        return self.code == 0

    def complaint(self) -> str:
        """What went wrong, in one line."""
        if self.code is None:
            return "still at work at the deadline" if self.slow else "no answer before the deadline"
        lines = [line.strip() for line in self.output.splitlines() if line.strip()]
        if self.code < 0:
            return " ".join([f"killed by signal {-self.code}", *lines[-1:]])[:300]
        return lines[-1][:300] if lines else f"exit code {self.code}"

    def answer(self) -> dict[str, Any]:
        """The JSON that one of our probes printed among the drivers' own output, or nothing."""
        lines = (line for line in self.output.splitlines() if line.startswith('{"'))
        return dict(json.loads(next(lines, "{}")))


def python_module(name: str, *arguments: str) -> list[str]:
    """Return the command that runs a module with this interpreter."""
    # -P keeps files in the user's working folder from shadowing our modules.
    return [sys.executable, "-P", "-m", name, *arguments]


def run_probe(
    command: Sequence[str],
    timeout_s: float,
    environ: Mapping[str, str] | None = None,
    *,
    patience: int = PATIENCE,
) -> Outcome:
    """Run `command`. A wedged driver can hang or crash it, but not us.

    A busy machine or a cold disk is no fault, so a probe that still computes or loads pages at
    `timeout_s` may go on, up to `patience` times as long.
    """
    with tempfile.TemporaryFile() as output:
        try:
            child = Tethered(
                command, env=environ, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        except OSError as error:
            return Outcome(NOT_STARTED, f"{command[0]}: {error.strerror}")
        try:
            slow = _wait(child.process, timeout_s, patience)
            code = child.process.poll()
        finally:
            child.stop()
        output.seek(0)
        return Outcome(code, output.read(MAX_OUTPUT_BYTES).decode(errors="replace"), slow)


def _wait(process: subprocess.Popen[bytes], timeout_s: float, patience: int) -> bool:
    """Wait until it ends or stalls for half a deadline. Return True if it does neither."""
    before = None
    for _ in range(2 * patience):
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(timeout_s / 2)
            return False
        # Its page faults and CPU time.
        work = Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b")")[2].split()[7:15]
        if work == before:
            return False
        before = work
    return True
