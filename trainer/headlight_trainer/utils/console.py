"""What the user sees: messages, and on a terminal a live display below them."""

import contextlib
import io
import json
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

from headlight_trainer.utils.output import DetachedStream

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

# In a notebook, the live display goes to the kernel as lines that start with the mark.
NOTEBOOK_VARIABLE = "HEADLIGHT_IN_NOTEBOOK"
FRAME_MARK = "\x1eheadlight-frame "
_FINAL_FLUSH_S = 0.5


def printable(text: str) -> str:
    """`text` without control characters, so that a name or a log cannot drive the terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else "?" for c in text)


class Console:
    """Prints messages and warnings. A closed terminal or pipe is no error."""

    def __init__(self, *, quiet_stdout: bool = False, quiet: bool = False) -> None:
        """`quiet_stdout` sends everything to stderr. `quiet` drops everything but warnings."""
        self._err: Any = sys.stderr or io.StringIO()
        self._out: Any = self._err if quiet_stdout else sys.stdout or io.StringIO()
        self._quiet = quiet
        self._warned: set[str] = set()
        self.in_notebook = False
        self.is_live = self._out.isatty() and not quiet
        self._live: Live | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end_live()

    def say(self, text: str) -> None:
        if not self._quiet:
            self._print(text, self._out)

    def report(self, text: str) -> None:
        """Print a line about the machine. One that is marked WARNING is shown even when quiet."""
        if self._quiet and "WARNING" in text:
            self._print(text, self._err)
        self.say(text)

    def warn(self, text: str) -> None:
        self._print(f"Warning: {text}", self._err)

    def warn_once(self, text: str, topic: str = "") -> None:
        """Warn unless this text, or anything under the same `topic`, was already shown."""
        if (topic or text) not in self._warned:
            self._warned.add(topic or text)
            self.warn(text)

    def show_live(self, content: "RenderableType") -> None:
        """Update the live display below the messages."""
        import rich.console
        from rich.live import Live

        with contextlib.suppress(OSError):
            if self.in_notebook:
                frame = io.StringIO()
                rich.console.Console(
                    file=frame, width=80, force_terminal=True, color_system="256"
                ).print(content)
                self._out.write(f"{FRAME_MARK}{json.dumps(frame.getvalue().rstrip())}\n")
                return
            if self._live is None:
                screen = rich.console.Console(file=self._out)
                self._live = Live(console=screen, auto_refresh=False, transient=True)
                self._live.start()
            self._live.update(content, refresh=True)

    def end_live(self) -> None:
        live, self._live = self._live, None
        if live:
            with contextlib.suppress(OSError):
                live.stop()

    def _print(self, text: str, stream: Any) -> None:
        with contextlib.suppress(OSError):
            if self._live and stream.isatty():
                self._live.console.out(printable(text), highlight=False)
            else:
                stream.write(f"{printable(text)}\n")
                stream.flush()


class RunConsole(Console):
    """A training run's console, which never blocks the run and outlives a closed `sys.stdout`."""

    def __init__(
        self, is_stopping: Callable[[], bool], rank: int = 0, *, quiet: bool = False
    ) -> None:
        """Ranks other than 0 print only warnings."""
        super().__init__(quiet=quiet or rank > 0)
        # Popped, so that a run that this one starts does not draw a second bar.
        self.in_notebook = bool(os.environ.pop(NOTEBOOK_VARIABLE, "")) and not self._quiet
        self.is_live |= self.in_notebook
        if quiet:
            os.environ.setdefault("WANDB_SILENT", "true")  # it prints by itself
        self._is_stopping = is_stopping
        self._rank = rank
        self._detached: list[DetachedStream] = []
        with contextlib.suppress(io.UnsupportedOperation):  # a notebook's, or one in memory
            is_one_file = os.path.sameopenfile(self._out.fileno(), self._err.fileno())
            self._out = DetachedStream(self._out)
            self._err = self._out if is_one_file else DetachedStream(self._err)
            self._detached = [self._out, self._err]

    def __exit__(self, *_: object) -> None:
        self.end_live()
        for stream in self._detached:
            stream.finish(_FINAL_FLUSH_S if self._is_stopping() else None)

    def warn(self, text: str) -> None:
        super().warn(f"rank {self._rank}: {text}" if self._rank else text)


@contextlib.contextmanager
def warnings_to(console: Console) -> Iterator[None]:
    """Show our own Python warnings as the console's. Those of other code keep their usual form."""
    usual = warnings.showwarning

    def show(message: Any, category: type[Warning], filename: str, *more: Any) -> None:
        if "headlight_trainer" in filename:
            console.warn_once(str(message))
        else:
            usual(message, category, filename, *more)

    warnings.showwarning = show  # type: ignore[assignment]
    try:
        yield
    finally:
        warnings.showwarning = usual
