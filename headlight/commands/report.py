"""Write one self-contained HTML page of one or more runs, with seeds grouped and ranked."""

import argparse
from collections.abc import Sequence

from headlight_trainer.utils.console import Console
from headlight_trainer.utils.files import writing
from headlight_trainer.utils.run_names import expand_home


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of `headlight report`."""
    parser = argparse.ArgumentParser(prog="headlight report", description=__doc__)
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="a run's folder or id, or a folder of runs")
    add(
        "--out",
        type=expand_home,
        default="report.html",
        metavar="FILE",
        help="the page to write (default: %(default)s)",
    )
    return parser


def main(argv: Sequence[str]) -> int:
    """Run `headlight report`."""
    options = make_parser().parse_args(argv)

    # After --help, since these import numpy and TensorBoard.
    from headlight_trainer.runners.report.page import report_html
    from headlight_trainer.runners.report.runs import read_runs

    page = report_html(read_runs(options.runs, Console().warn))
    with writing(options.out, "--out"):
        options.out.parent.mkdir(parents=True, exist_ok=True)
        options.out.write_bytes(page)
    print(options.out)
    return 0
