"""Train agents in a Unity build, the Unity Editor, a Python environment or the demo."""

import argparse
import traceback
from collections.abc import Sequence

from headlight.flags import parse_run, run_parser
from headlight_trainer.envs.manager import DisplayChoice
from headlight_trainer.runners.train import train
from headlight_trainer.utils.stopping import StopRequest
from headlight_xorg.errors import HeadlightError


def make_parser() -> argparse.ArgumentParser:
    """Return the command's parser."""
    return run_parser("train", __doc__)


def main(argv: Sequence[str]) -> int:
    """Run the command, and return its exit code."""
    request, options = parse_run(make_parser(), argv)
    display = DisplayChoice(options.display, options.gpus, options.require_gpu)
    with StopRequest() as stop:
        try:
            train(request, display, stop, quiet=bool(options.quiet))
        except HeadlightError:
            if request.resolve().debug:
                traceback.print_exc()
            raise
    return stop.exit_code
