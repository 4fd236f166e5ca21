"""Write each behavior's policy as an ONNX model."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

from headlight_trainer.utils.console import Console
from headlight_trainer.utils.imports import garbage_collection_paused


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of `headlight export`."""
    parser = argparse.ArgumentParser(prog="headlight export", description=__doc__)
    parser.add_argument(
        "run", metavar="RUN", help="a run's folder or id, a behavior's folder, or a checkpoint"
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="a folder or a .onnx file (default: in the run)"
    )
    parser.add_argument(
        "--unity-package",
        type=_version,
        metavar="VERSION",
        help="the version of com.unity.ml-agents to export for (default: the player's)",
    )
    return parser


def main(argv: Sequence[str]) -> int:
    """Run `headlight export`."""
    options = make_parser().parse_args(argv)

    with garbage_collection_paused():  # after --help, since this imports torch
        from headlight_trainer.runners.export import export

    export(options.run, options.out, options.unity_package, Console())
    return 0


def _version(text: str) -> str:
    match = re.fullmatch(r"v?((\d+)(\.[\w.+-]+)?)", text.strip())
    if not match or not 2 <= int(match[2]) < 10:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a version from 2.0 on. Give the one that Unity's Package Manager "
            "shows for ML Agents, such as 2.0.1 or 3.0.0, and not the number of a release."
        )
    return match[1]
