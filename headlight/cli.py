"""The `headlight` command."""

import atexit
import difflib
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from types import ModuleType

from headlight.examples import example_lines
from headlight_trainer.utils.console import Console
from headlight_xorg.errors import HeadlightError

# Each is imported only when it runs, so the light commands never wait for torch.
COMMANDS = {
    "train": "train agents in a Unity build, the Editor, Gymnasium or the demo",
    "init": "look at an environment, and write a short config that fits it",
    "sweep": "train with several seeds or settings, and find the best",
    "watch": "see a run live in a browser: cameras, curves and speed",
    "status": "list the runs that are training on this machine",
    "eval": "score a run over seeded episodes, and film them",
    "export": "write a run's policies as ONNX",
    "report": "write one HTML page on one or more runs",
    "bench": "time an environment on each display, with more and more workers",
    "inspect": "describe a recording, a model or a run",
    "deploy": "train on another machine, over ssh",
    "check": "print the resolved config without starting anything",
    "preflight": "prove that rendering and CUDA work, or say how to fix them",
    "exec": "run any program on a headless display",
    "explain": "find the cause and the fix in a log",
    "xorg-conf": "print an xorg.conf for running X on the host",
    "completion": "print a script that completes commands and flags in your shell",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    _prepare_streams()
    atexit.register(gc.freeze)  # or Python scans all of torch's objects as it ends
    try:
        return _run(list(sys.argv[1:] if argv is None else argv) or ["--help"])
    except HeadlightError as error:
        _complain(str(error))
        return 1
    except BrokenPipeError:  # as after `| head`
        return 141
    except KeyboardInterrupt:
        return 130
    finally:
        _flush_streams()


def load_command(name: str) -> ModuleType:
    """Import a command's module, which has `make_parser()` and `main(argv)`."""
    return importlib.import_module(f"headlight.commands.{name.replace('-', '_')}")


def _run(argv: list[str]) -> int:
    name, *arguments = argv
    if name in ("-h", "--help"):
        print(_usage())
        return 0
    if name == "--version":
        print(f"headlight {version('headlight-rl')}")
        return 0
    if name not in COMMANDS:
        nearest = difflib.get_close_matches(name, COMMANDS, n=1)
        hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
        _complain(f"no command '{name}'.{hint}\n\n{_usage()}")
        return 2
    try:
        return int(load_command(name).main(arguments))
    except SystemExit as stop:
        if not stop.code and {"-h", "--help"} & set(arguments):  # argparse has printed the help
            print("\nexamples:", *example_lines(name), sep="\n  ")
        raise


def _usage() -> str:
    rows = "\n".join(f"  {name:<12}{summary}" for name, summary in COMMANDS.items())
    return (
        f"usage: headlight COMMAND [--help] ...\n\n{rows}\n\n"
        "To begin, run `headlight train --env demo`. Each command's --help ends with examples."
    )


def _complain(text: str) -> None:
    Console(quiet_stdout=True).say(f"headlight: {text}")


def _prepare_streams() -> None:
    # A closed one, as after `>&-`, would give its number to the next file that we open.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode))
    # UTF-8 whatever the locale, since what we print is often saved as a config or a report.
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding.lower() != "utf-8":
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


def _flush_streams() -> None:
    """Drop what a reader that has gone did not take, or Python would fail on it at exit."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        except (OSError, ValueError):
            pass  # a full disk is reported at exit, and a closed stream holds nothing
