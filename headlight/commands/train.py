"""Train agents in a Unity build, the Unity Editor, a Gymnasium environment or the demo."""

import traceback
from collections.abc import Sequence

from headlight.flags import parse_run, run_parser
from trainer.stage import DisplayChoice
from trainer.stopping import StopRequest
from trainer.training import train
from xorg.errors import HeadlightError


def main(argv: Sequence[str]) -> int:
    request, options = parse_run(run_parser("train", __doc__), argv)
    display = DisplayChoice(options.display, options.gpus, options.require_gpu)
    with StopRequest() as stop:
        try:
            train(request, display, stop)
        except HeadlightError:
            if request.resolve().debug:
                traceback.print_exc()
            raise
    return stop.exit_code
