"""Describe a recording (.demo, .npz), a model (.onnx), a checkpoint (.pt) or a run's folder."""

import argparse
from collections.abc import Sequence


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of `headlight inspect`."""
    parser = argparse.ArgumentParser(prog="headlight inspect", description=__doc__)
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a file, a folder or a run id")
    return parser


def main(argv: Sequence[str]) -> int:
    """Run `headlight inspect`. A path that cannot be read does not hide the others."""
    options = make_parser().parse_args(argv)

    from headlight_trainer.runners.inspect import describe
    from headlight_trainer.utils.console import Console
    from headlight_xorg.errors import HeadlightError

    console, problems = Console(), []
    for path in options.paths:
        try:
            for line in describe(path, console.warn):
                console.say(line)
        except HeadlightError as error:
            problems.append(str(error))
    if problems:
        raise HeadlightError("\n".join(problems))
    return 0
