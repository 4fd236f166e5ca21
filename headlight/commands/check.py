"""Print the config that `headlight train` would use, without starting anything."""

import argparse
from collections.abc import Sequence

from headlight.flags import parse_run, run_parser
from headlight_trainer.config.writing import to_yaml
from headlight_trainer.utils.console import Console


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of `headlight check`."""
    return run_parser("check", __doc__)


def main(argv: Sequence[str]) -> int:
    """Print the config to stdout, and its warnings and the defaults in force to stderr."""
    request, options = parse_run(make_parser(), argv)
    console = Console(quiet_stdout=True, quiet=bool(options.quiet))
    for warning in request.warnings():
        console.warn(warning)
    for note in request.notes():
        console.say(note)
    print(to_yaml(request.resolve()), end="")
    return 0
