"""Print the config that `headlight train` would use, without starting anything."""

import argparse
from collections.abc import Sequence

from headlight.flags import parse_options, request_from, run_parser
from headlight_trainer.config.writing import to_yaml
from headlight_trainer.utils.console import Console


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of `headlight check`."""
    return run_parser("check", __doc__)


def main(argv: Sequence[str]) -> int:
    """Print the config to stdout, and its warnings and the defaults in force to stderr."""
    options = parse_options(make_parser(), argv)
    request, console = request_from(options), Console(quiet_stdout=True, quiet=bool(options.quiet))
    config = request.resolve(warn=console.warn)
    console.say(request.describe_defaults(config))
    print(to_yaml(config), end="")
    return 0
