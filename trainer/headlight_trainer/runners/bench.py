"""Times an environment on every display that works."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from headlight_trainer.autotune.env_count import (
    Interrupted,
    RandomPlay,
    Timing,
    best_of,
    time_env_counts,
    time_random_actions,
)
from headlight_trainer.config.fields import fold_case
from headlight_trainer.config.presets import EFFICIENT
from headlight_trainer.config.presets.efficient import PACE_OF_SMALL_ON_A_GPU, break_even
from headlight_trainer.config.run import RunConfig
from headlight_trainer.envs.backend import EnvBackend
from headlight_trainer.envs.manager import DisplayChoice, EnvManager
from headlight_trainer.envs.select import backend_for
from headlight_trainer.envs.unity.backend import DEMO_COMMAND, UnityBackend
from headlight_trainer.envs.worker.camera_check import MESSAGES_TO_JUDGE
from headlight_trainer.utils.console import Console
from headlight_trainer.utils.stopping import StopRequest
from headlight_xorg.display.select import MODES
from headlight_xorg.errors import HeadlightError
from headlight_xorg.gpu.gpus import find_gpus

SOFTWARE = "software"
BATCH_MODE = "-batchmode"
# The dummy Xorg draws as Xvfb does, and is there to test the server's life cycle.
_DISPLAYS = [mode for mode in MODES if mode not in ("auto", "xorg-dummy", "none")]


@dataclass
class DisplayResult:
    """The timings on one display backend, or the reason why there are none."""

    display: str
    renderer: str = ""
    timings: list[Timing] = field(default_factory=list)
    problem: str = ""

    @property
    def best(self) -> Timing:
        return best_of(self.timings)


@dataclass(frozen=True)
class Bench:
    """Times random actions on each display, for `seconds` at each number of environments."""

    config: RunConfig
    display: DisplayChoice
    seconds: float
    up_to: int | None
    console: Console
    stop: StopRequest
    show: Callable[[DisplayResult, Timing], None]

    def run(self) -> Iterator[DisplayResult]:
        backend = backend_for(self.config)
        if not backend.traits.restartable:
            raise HeadlightError("bench starts its own players. Add --env BUILD, or --env demo.")
        modes = [self.display.mode]
        if self.display.mode == "auto":
            modes = ["none"] if self.config.engine_settings.no_graphics else _DISPLAYS
            modes = [mode for mode in modes if mode != "egl" or not backend.traits.needs_x]
        has_opened = False
        for mode in modes:
            result = self._on(backend, mode)
            yield result
            has_opened |= bool(result.renderer)
            # What draws nothing is the same on every display.
            if self.stop or result.display == "none":
                return
        if not backend.traits.needs_x and self.display.mode == "auto" and not has_opened:
            yield self._on(backend, "none")

    def in_batch_mode(self, best: DisplayResult) -> DisplayResult | None:
        """Time a Unity build that has cameras with -batchmode, if they pass the camera check.

        That flag spares the main camera, but a sensor on a RenderTexture may then go blank.
        """
        backend = backend_for(self.config)
        if not isinstance(backend, UnityBackend) or self.config.env_settings.no_camera_check:
            return None
        if backend.command == DEMO_COMMAND or BATCH_MODE in backend.arguments or self.stop:
            return None
        backend = replace(backend, arguments=(*backend.arguments, BATCH_MODE))
        result, count = DisplayResult(best.display, best.renderer), best.best.num_envs
        try:
            with self._opened(backend, best.display) as env_manager:
                if not _has_working_cameras(env_manager):
                    return None
                with env_manager.temporary_pool(count, "auto") as pool:
                    check = env_manager.check_renderer
                    result.timings.append(time_random_actions(pool, count, self.seconds, check))
        except HeadlightError as error:
            result.problem = str(error)
        except Interrupted:
            return None
        return result

    @contextmanager
    def _opened(self, backend: EnvBackend, mode: str) -> Iterator[EnvManager]:
        choice = replace(self.display, mode=mode)
        with (
            tempfile.TemporaryDirectory(prefix="headlight-bench-") as logs,
            EnvManager(backend, self.config, choice, Path(logs), self.console, self.stop) as opened,
        ):
            yield opened

    def _on(self, backend: EnvBackend, mode: str) -> DisplayResult:
        result = DisplayResult(mode)
        try:
            with self._opened(backend, mode) as env_manager:
                result.renderer = env_manager.renderer
                env_manager.probe()
                if env_manager.renderer == "none":
                    result.display = "none"
                placement = self.config.gym_settings.placement
                for timing in time_env_counts(
                    env_manager, self.seconds, placement, self.console.warn, self.up_to
                ):
                    result.renderer = env_manager.renderer
                    result.timings.append(timing)
                    self.show(result, timing)
        except HeadlightError as error:
            result.problem = str(error)
        except Interrupted:
            pass
        return result


def _has_working_cameras(env_manager: EnvManager) -> bool:
    """Return False if there is no camera, and raise if one is blank or frozen."""
    warnings: list[str] = []
    with env_manager.temporary_pool(1, "auto", warnings.append) as pool:
        play = RandomPlay(pool, env_manager.check_renderer)
        play.until_all_have_started()
        if not any(sensor.is_image for spec in play.specs.values() for sensor in spec.sensors):
            return False
        for _ in range(MESSAGES_TO_JUDGE):
            play.for_at_least(0)
    if warnings:
        raise HeadlightError(warnings[0])
    return True


def fastest(results: list[DisplayResult]) -> DisplayResult:
    """Pick the display with the most steps a second."""
    return max(results, key=lambda result: result.best.steps_per_s)


def quicker_way(timing: Timing, config: RunConfig) -> tuple[dict[str, str], str]:
    """The config keys that should reach a score soonest here, which are none for PPO, and why."""
    has_gpu = fold_case(config.torch_settings.device) != "cpu" and bool(find_gpus().gpus)
    limit = break_even(has_gpu, timing.has_cameras, timing.is_discrete)
    is_slow = timing.steps_per_s <= limit
    reason = (
        f"{'The preset efficient' if is_slow else 'PPO'} should reach a score sooner: the "
        f"environment gives about {timing.steps_per_s:,.0f} steps/s, and on "
        f"{'a GPU' if has_gpu else 'a CPU'} the steps that "
        f"{'it' if is_slow else 'the preset efficient'} saves repay its updates up to {limit:,}."
    )
    is_dqn_with_images = timing.has_cameras and timing.is_discrete
    if has_gpu and is_dqn_with_images and timing.steps_per_s <= PACE_OF_SMALL_ON_A_GPU:
        reason += " At this speed `preset_size: small` keeps up, and it needs fewer frames."
        return {"preset": EFFICIENT, "preset_size": "small"}, reason
    return {"preset": EFFICIENT} if is_slow else {}, reason


def gain_over_software(results: list[DisplayResult]) -> float | None:
    """Divide the best hardware display's speed by software's, each at its best count."""
    software = [result for result in results if result.display == SOFTWARE]
    hardware = [result for result in results if result.display != SOFTWARE]
    if not (software and hardware):
        return None
    return fastest(hardware).best.steps_per_s / software[0].best.steps_per_s
