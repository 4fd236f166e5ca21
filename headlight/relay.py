"""Shows a child's output in a process whose `sys.stdout` is not the real one, as in a notebook."""

import json
import sys
from collections.abc import Iterable
from typing import Any

from headlight_trainer.utils.console import FRAME_MARK, NOTEBOOK_VARIABLE


def notebook_variables() -> dict[str, str]:
    """Return the variables that make a child send its progress bar as frames, in a notebook."""
    ipython = sys.modules.get("IPython")
    in_kernel = ipython and hasattr(ipython.get_ipython(), "kernel")
    return {NOTEBOOK_VARIABLE: "1"} if in_kernel else {}


class Relay:
    """Prints a child's lines, and draws all its frames in one output of the notebook's cell."""

    def __init__(self) -> None:
        self._bar: Any = None

    def show(self, lines: Iterable[str]) -> None:
        for line in lines:
            text, _, frame = line.partition(FRAME_MARK)
            print(text, end="")
            if frame:
                self._draw(json.loads(frame))

    def _draw(self, ansi: str) -> None:
        from IPython.display import display
        from rich.text import Text

        if self._bar is None:
            self._bar = display(Text.from_ansi(ansi), display_id=True)
        else:
            self._bar.update(Text.from_ansi(ansi))
