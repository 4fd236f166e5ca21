"""The pool together with the displays that its workers draw on."""

import functools
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from headlight_trainer.config.defaults import EnvInfo
from headlight_trainer.config.run import RunConfig
from headlight_trainer.envs.backend import EnvBackend, EnvironmentKind
from headlight_trainer.envs.logs import read_ends
from headlight_trainer.envs.pool import PollResult, PoolSettings, WorkerPool
from headlight_trainer.envs.restarts import RestartQuota
from headlight_trainer.envs.steps import EnvCommand
from headlight_trainer.utils.console import Console
from headlight_trainer.utils.cores import own_cores
from headlight_trainer.utils.stopping import StopRequest
from headlight_xorg.diagnosis.renderer import player_renderer
from headlight_xorg.diagnosis.signatures import explain
from headlight_xorg.display.select import Display, Displays, open_displays
from headlight_xorg.errors import HeadlightError

_DISPLAY_CHECK_S = 0.5
_WAIT_S = 0.2


@dataclass(frozen=True)
class DisplayChoice:
    """The values of --display, --gpus and --require-gpu."""

    mode: str = "auto"
    gpus: Sequence[str] | None = None
    require_gpu: bool = False


class EnvManager:
    """Opens the displays. `probe` then looks at the environment, and `start` launches it."""

    pool: WorkerPool

    def __init__(
        self,
        backend: EnvBackend,
        config: RunConfig,
        choice: DisplayChoice,
        log_dir: Path,
        console: Console,
        stop: StopRequest,
    ) -> None:
        self.backend = backend
        self._console = console
        self._checked_at = 0.0
        self._display_news: list[str] = []
        self._settings = PoolSettings.from_config(config.env_settings, log_dir, stop.__bool__)
        self._cleanup = ExitStack()
        self.displays = self._cleanup.enter_context(self._open(choice, config)).displays
        self.renderer = self.displays[0].renderer
        self._first_look = self._cleanup.enter_context(ExitStack())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: Any) -> None:
        self._cleanup.__exit__(*details)

    def probe(self, load_torch: Callable[[], None] | None = None) -> EnvInfo:
        """Take the first look that some kinds of environment need before they are started.

        Given `load_torch`, an environment that is slow to make is kept open for `start`. That is
        called before a simulator is made in this process, and must choose the GPU.
        """
        try:
            run_once = functools.partial(self._run_once, load_torch)
            self.backend = self.backend.probed(run_once, keep=load_torch is not None)
        except HeadlightError as error:
            # The display has no bearing on most failures, such as a mistyped id.
            if self.renderer == "none" or explain(str(error)):
                self._report_display()
            raise
        if not self.backend.traits.is_kept:
            self._first_look.close()
        self._report_display()
        for hint in self.backend.traits.hints:
            self._console.say(hint)
        return self.backend.env_info

    def start(
        self,
        envs: int,
        placement: str = "auto",
        command: EnvCommand | None = None,
        *,
        on_demand: bool = False,
    ) -> None:
        self.backend, workers, announcement, adopts = self.backend.place(
            envs, own_cores(), placement
        )
        if not adopts:
            self._first_look.close()
            settings = replace(self._settings, workers=workers, on_demand=on_demand)
            self._open_pool(
                self._cleanup, self.backend, settings, self._live_display, self._console.warn
            )
        if command:
            self.pool.set_command(command)
        if adopts:
            self.pool.adopt(self.backend, self._live_display, self._console.warn)
        self.pool.start_due()
        if announcement:
            self._console.say(announcement)

    @property
    def kind(self) -> EnvironmentKind:
        return self.backend.traits.kind

    @contextmanager
    def temporary_pool(
        self, envs: int, placement: str, warn: Callable[[str], None] = lambda _: None
    ) -> Iterator[WorkerPool]:
        """A pool for a measurement before `start`. It keeps no logs and restarts nothing."""
        backend, workers, *_ = self.backend.place(envs, own_cores(), placement)
        with tempfile.TemporaryDirectory(prefix="headlight-trial-") as logs, ExitStack() as stack:
            settings = replace(
                self._settings, log_dir=Path(logs), workers=workers, quota=RestartQuota(0)
            )
            self._open_pool(stack, backend, settings, self._display_of, warn)
            yield self.pool

    def restart_dead_displays(self) -> None:
        """Restart any X server that has died, and the workers that drew on it."""
        if (now := time.monotonic()) - self._checked_at > _DISPLAY_CHECK_S:
            self._checked_at = now
            for position in range(len(self.displays)):
                self._live_display(position, must_answer=False)

    def check_renderer(self, polled: PollResult) -> None:
        """Raise if a new player's log shows that it renders on the CPU despite a GPU display."""
        for worker, spec in polled.announced:
            log, display = self.pool.log_of(worker), self._display_of(worker)
            if (renderer := player_renderer(read_ends(log))) is None:
                continue
            self.renderer = renderer.name
            ignores_gpu = renderer.verdict == "software" and display.gpu and not display.software
            if ignores_gpu and any(sensor.is_image for sensor in spec.sensors):
                raise HeadlightError(
                    f"{self.backend.title(worker)} renders on the CPU ({renderer.name}), "
                    f"although its display has {display.renderer}. See {log}. If it chose Vulkan, "
                    "try --env-args -force-glcore; to accept the CPU, pass --display software."
                )

    def _report_display(self) -> None:
        if self.backend.traits.draws:
            for line in self._display_news:
                self._console.report(line)
        else:
            self.renderer = "none"

    def _run_once(self, load_torch: Callable[[], None] | None, backend: EnvBackend) -> bool:
        """The pool stays open until `_first_look` is closed."""
        self._first_look.close()
        if load_torch and backend.traits.in_process:
            load_torch()
        self._open_pool(self._first_look, backend, self._settings, self._display_of, lambda _: None)
        while not self._settings.is_stopping():
            if (polled := self.pool.recv(_WAIT_S)).steps or polled.stats:
                return True
        return False

    def _open_pool(
        self,
        stack: ExitStack,
        backend: EnvBackend,
        settings: PoolSettings,
        display_of: Callable[[int], Display],
        warn: Callable[[str], None],
    ) -> None:
        if backend.traits.in_process and backend.traits.draws:
            stack.enter_context(_environ_with(self.displays[0].environ()))
        self.pool = stack.enter_context(WorkerPool(backend, settings, display_of, warn))

    def _display_of(self, worker: int) -> Display:
        return self.displays[worker % len(self.displays)]

    def _live_display(self, worker: int, must_answer: bool = True) -> Display:
        """Return the worker's display, restarted first if it has died or does not answer."""
        display = self._display_of(worker)
        died = not display.alive()
        if died or (must_answer and not display.answers()):
            fate = "died" if died else "stopped answering"
            self._console.warn(f"The X server {fate}. Restarting it and its players.")
            display.restart()
            for other in range(self.pool.settings.workers):
                if self._display_of(other) is display:
                    self.pool.replace_worker(other)
        return display

    def _open(self, choice: DisplayChoice, config: RunConfig) -> Displays:
        def attempt(mode: str) -> Displays:
            return open_displays(
                mode,
                gpus=choice.gpus,
                require_gpu=choice.require_gpu,
                needs_x=self.backend.traits.needs_x,
                report=self._display_news.append,
            )

        draws_here = self.backend.traits.restartable and not config.engine_settings.no_graphics
        if choice.mode != "auto" or draws_here:
            try:
                return attempt(choice.mode)
            except HeadlightError as error:
                # Many Gymnasium environments draw nothing, and one that does will say so.
                if choice.mode != "auto" or choice.require_gpu or self.backend.traits.needs_x:
                    raise
                self._display_news.append(f"Going on without a display. {error}")
        return attempt("none")


@contextmanager
def _environ_with(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in dict(variables.items() - os.environ.items())}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
