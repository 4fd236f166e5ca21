"""Start an environment, look at its behaviors, and write a short config that fits them."""

import argparse
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from headlight.flags import add_setting_arguments, environment_parser, parse_run
from headlight_trainer.envs.manager import DisplayChoice
from headlight_trainer.runners.init import first_config
from headlight_trainer.utils.console import Console
from headlight_trainer.utils.files import writing
from headlight_trainer.utils.run_names import expand_home
from headlight_trainer.utils.stopping import StopRequest
from headlight_xorg.errors import HeadlightError


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of `headlight init`."""
    parser = environment_parser("init", __doc__, takes_config=False)
    parser.usage = "%(prog)s --env ENV [--out FILE] [flags] [--env-args ...]"
    parser.epilog = "The flags that you give are written into the config."
    parser.add_argument(
        "--out",
        type=expand_home,
        default=Path("config.yaml"),
        metavar="FILE",
        help="the config to write, or - to print it (default: config.yaml)",
    )
    parser.add_argument(
        "--force", dest="replaces", action="store_true", help="replace FILE if it exists"
    )
    add_setting_arguments(parser)
    return parser


def main(argv: Sequence[str]) -> int:
    """Write the config, and say how to train with it."""
    parser = make_parser()
    request, options = parse_run(parser, argv)
    if request.is_implicit_demo:
        parser.error("give --env: a Unity build, editor, demo or a Gymnasium id")
    out, prints = options.out, options.out == Path("-")
    if not (prints or options.replaces) and os.path.lexists(out):
        raise HeadlightError(f"{out} exists. Choose another --out, or replace it with --force.")

    console = Console(quiet_stdout=prints)
    display = DisplayChoice(options.display, options.gpus, options.require_gpu)
    with StopRequest() as stop:
        text = first_config(request, display, console, stop)
    if text is None:
        return stop.exit_code
    if prints:
        print(text, end="")
        return 0
    with writing(out, "--out"):
        out.parent.mkdir(parents=True, exist_ok=True)
        with out.open("w" if options.replaces else "x", encoding="utf-8") as file:
            file.write(text)
    console.say(f"Wrote {out}. Next: headlight train {shlex.quote(str(out))} --run-id first")
    return 0
