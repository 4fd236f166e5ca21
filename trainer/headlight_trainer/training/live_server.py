"""Answers `headlight watch` and `headlight status` from inside a run."""

import os
import time
from collections.abc import Callable

from headlight_trainer.metrics.pictures import shrunk
from headlight_trainer.profiling.live import (
    PICTURES,
    PROFILE,
    STATE,
    BehaviorState,
    Picture,
    RunState,
    encode_pictures,
)
from headlight_trainer.training.behavior_trainer import BehaviorTrainer
from headlight_trainer.training.callbacks import Callback
from headlight_trainer.training.profiler_callback import Profiler
from headlight_trainer.training.run import Run
from headlight_trainer.utils.run_sockets import Listener
from headlight_xorg.display.window import grab_window
from headlight_xorg.system.redaction import redacted

_MAX_WINDOW_SIDE = 640


class LiveServer(Callback):
    """Answers watchers from other threads, so that a run that hangs can still be seen.

    The loop only notes its progress. Pictures are taken when someone asks for them.
    """

    def __init__(
        self, profiler: Profiler, progress_of: Callable[[Run, str], BehaviorState]
    ) -> None:
        self._profiler = profiler
        self._progress_of = progress_of
        self._listener: Listener | None = None
        self._trainers: list[BehaviorTrainer] = []
        self._behaviors: list[BehaviorState] = []

    def on_start(self, run: Run) -> None:
        self._run = run
        self._began_at = self._worked_at = time.monotonic()
        self._work = 0
        self.on_tick(run)
        answers = {STATE: self._state, PROFILE: self._profile, PICTURES: self._pictures}
        self._listener = Listener(run.path.resolve().parent, answers)

    def on_tick(self, run: Run) -> None:
        self._trainers = list(run.controller)
        self._behaviors = [self._progress_of(run, name) for name in run.steps]
        work = sum(each.step + each.algorithm.gradient_steps for each in self._trainers)
        if work != self._work:
            self._work, self._worked_at = work, time.monotonic()

    def on_end(self, run: Run) -> None:
        if self._listener:
            self._listener.close()

    def _state(self) -> bytes:
        run, now = self._run, time.monotonic()
        return RunState(
            run_id=run.config.checkpoint_settings.run_id,
            folder=str(run.path.resolve()),
            pid=os.getpid(),
            environment=redacted(run.config.env_settings.env_path or run.env_manager.kind),
            running_s=now - self._began_at,
            idle_s=now - self._worked_at,
            behaviors=self._behaviors,
        ).encoded()

    def _profile(self) -> bytes:
        return self._profiler.recent_profile().model_dump_json().encode()

    def _pictures(self) -> bytes:
        began = time.thread_time()
        pictures = [
            Picture(f"{trainer.spec.name}: {camera}", frame)
            for trainer in self._trainers
            for camera, frame in trainer.clip.newest()
        ]
        display = self._run.env_manager.displays[0]
        if display.has_x and (window := grab_window(display.environ())) is not None:
            pictures.append(Picture("The player's window", shrunk(window, _MAX_WINDOW_SIDE)))
        return encode_pictures(pictures, began)
