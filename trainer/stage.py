"""The pool together with the displays that its workers draw on."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from trainer.config.run import RunConfig
from trainer.envs.gym_host import GymHost
from trainer.envs.logs import read_ends
from trainer.envs.pool import Pool, PoolSettings
from trainer.envs.restarts import RestartQuota
from trainer.envs.steps import Steps
from trainer.results.console import Console
from trainer.unity.host import EDITOR_PORT, UnityHost
from xorg.displays import Display, Displays, open_displays
from xorg.errors import HeadlightError
from xorg.renderer import player_renderer

_DISPLAY_CHECK_S = 0.5


@dataclass(frozen=True)
class DisplayChoice:
    mode: str = "auto"
    gpus: Sequence[str] | None = None
    require_gpu: bool = False


class Stage:
    def __init__(
        self,
        host: UnityHost | GymHost,
        config: RunConfig,
        choice: DisplayChoice,
        log_dir: Path,
        console: Console,
    ) -> None:
        self._host = host
        self._console = console
        self._checked_at = 0.0
        self._judged: set[tuple[int, str]] = set()
        env = config.env_settings
        quota = RestartQuota(
            env.max_lifetime_restarts, env.restarts_rate_limit_n, env.restarts_rate_limit_period_s
        )
        settings = PoolSettings(log_dir, env.num_envs, env.seed, env.timeout_wait, quota)
        with ExitStack() as stack:
            self.displays = stack.enter_context(self._open(choice, config)).displays
            self.renderer = self.displays[0].renderer
            self.pool = stack.enter_context(Pool(host, settings, self._live_display, console.warn))
            self.pool.start_due()
            self._cleanup = stack.pop_all()
        if not host.restartable:
            console.say(f"Listening on {env.listen}:{EDITOR_PORT}. Press Play in the Unity Editor.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def revive_displays(self) -> None:
        """Restart any X server that has died, and the workers that drew on it."""
        if (now := time.monotonic()) - self._checked_at > _DISPLAY_CHECK_S:
            self._checked_at = now
            for position in range(len(self.displays)):
                self._live_display(position)

    def judge_renderer(self, arrived: Sequence[Steps]) -> None:
        """A good display does not prove that the player uses it, but the player's log does."""
        for steps in arrived:
            if (steps.worker, steps.group) not in self._judged:
                self._judged.add((steps.worker, steps.group))
                self._judge(steps)

    def _judge(self, steps: Steps) -> None:
        log, display = self.pool.log_of(steps.worker), self._display_of(steps.worker)
        if (renderer := player_renderer(read_ends(log))) is None:
            return
        self.renderer = renderer.name
        has_cameras = any(sensor.is_image for sensor in steps.spec.sensors)
        if has_cameras and renderer.verdict == "software" and display.gpu and not display.software:
            raise HeadlightError(
                f"{self._host.title(steps.worker)} renders on the CPU ({renderer.name}), although "
                f"its display has {display.renderer}. See {log}. If it chose Vulkan, try "
                "--env-args -force-glcore; to accept the CPU, pass --display software."
            )

    def _display_of(self, worker: int) -> Display:
        return self.displays[worker % len(self.displays)]

    def _live_display(self, worker: int) -> Display:
        display = self._display_of(worker)
        if not display.alive():
            self._console.warn("The X server died. Restarting it and its players.")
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
                needs_x=isinstance(self._host, UnityHost),
                report=self._console.say,
            )

        draws_here = self._host.restartable and not config.engine_settings.no_graphics
        if choice.mode != "auto" or draws_here:
            try:
                return attempt(choice.mode)
            except HeadlightError as error:
                # Many Gymnasium environments draw nothing, and one that does will say so.
                if choice.mode != "auto" or choice.require_gpu or isinstance(self._host, UnityHost):
                    raise
                self._console.warn(f"Going on without a display. {error}")
        return attempt("none")
