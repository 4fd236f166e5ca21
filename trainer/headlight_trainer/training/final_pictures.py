"""Draws each behavior's learning curve and clip when a run ends."""

import signal
import time

from headlight_trainer.checkpoints.layout import CLIP, CURVE
from headlight_trainer.metrics.chart import Series, chart_png
from headlight_trainer.training.callbacks import Callback
from headlight_trainer.training.run import Run
from headlight_trainer.utils.files import write_atomically

_AFTER_CTRL_C_S = 1.0


class FinalPictures(Callback):
    """Draws at a normal end, and for about a second after Ctrl-C."""

    def on_end(self, run: Run) -> None:
        # A scheduler's SIGKILL follows its SIGTERM within seconds, so nothing is drawn then.
        if run.has_failed or run.stop_request.signal not in (None, signal.SIGINT):
            return
        began = time.monotonic()
        for name, trainer in run.controller.trainers.items():
            folder = run.checkpointers[name].folder
            if trainer.summary.curve:
                # The font has only ASCII.
                title = f"{name}: return by step" if name.isascii() else "Return by step"
                png = chart_png([Series([trainer.summary.curve])], 660, 374, title)
                write_atomically(folder / CURVE, png)
            if gif := trainer.clip.to_gif():
                write_atomically(folder / CLIP, gif)
            if run.stop_request and time.monotonic() - began > _AFTER_CTRL_C_S:
                return
