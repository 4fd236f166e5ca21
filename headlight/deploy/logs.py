"""Shows a run's log as it grows."""

import time
from collections.abc import Callable

from headlight.deploy.runs import FAILED, FINISHED, Run
from headlight_xorg.errors import HeadlightError

_POLL_S = 0.5
# A behavior is announced just before its networks, checkpoint and recordings are loaded.
_SETTLE_S = 3.0


def show_log(run: Run, say: Callable[[str], None], *, tail: int | None, follow: bool) -> None:
    """Print a run's log. Following goes on across restarts, and ends when training does."""
    seen = next((line.time for line in run.log(tail=1)), None)
    for line in run.log(tail):
        seen = line.time
        say(line.text)
    while follow:
        follow = run.is_active()
        for line in run.follow(seen) if follow else run.log(after=seen):
            seen = line.time
            say(line.text)
            if follow and line.text.startswith("keeper:") and not run.is_active():
                break
        if follow:
            time.sleep(_POLL_S)


def start_and_follow(run: Run, say: Callable[[str], None], patience_s: float) -> None:
    """Start a run and print its log until it trains, so that a failed start is not repeated."""
    seen, deadline = run.start(), time.monotonic() + patience_s
    while time.monotonic() < deadline:
        time.sleep(_POLL_S)
        has_stopped = run.state() == "stopped"
        for line in run.log(after=seen):
            seen = line.time
            if line.text.startswith(FAILED):
                run.stop()
                raise HeadlightError(
                    "Training failed to start. Fix the above, and deploy again. If the host "
                    "lacks a Python package, add --pip NAME; if it lacks a file, add --send PATH."
                )
            if line.text == FINISHED:
                return
            if " observes " in line.text:
                deadline = min(deadline, time.monotonic() + _SETTLE_S)
            if not line.text.startswith("keeper:"):
                say(line.text)
        if has_stopped:
            raise HeadlightError("The container stopped while starting. Its log is above.")
