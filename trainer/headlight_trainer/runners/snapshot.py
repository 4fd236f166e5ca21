"""Starts one environment and saves what each of its cameras sees."""

import re
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from imagecodecs import png_encode

from headlight_trainer.autotune.env_count import RandomPlay
from headlight_trainer.config.env import EnvSettings
from headlight_trainer.config.run import RunConfig
from headlight_trainer.envs.cameras import is_camera, is_flat
from headlight_trainer.envs.logs import read_ends
from headlight_trainer.envs.pool import PollResult, PoolSettings, WorkerPool
from headlight_trainer.envs.restarts import RestartQuota
from headlight_trainer.envs.select import backend_for
from headlight_trainer.metrics.pictures import viewable
from headlight_trainer.utils.files import write_atomically
from headlight_xorg.display.select import Display

# Some scenes draw nothing in their very first frames.
_MESSAGES = 10
_MAX_WATCH_S = 3.0


@dataclass
class Snapshot:
    """Holds the saved pictures, the names of the blank cameras, and the player's log."""

    images: list[Path] = field(default_factory=list)
    flat: list[str] = field(default_factory=list)
    player_log: str = ""


def snapshot_cameras(
    env: str,
    display: Display,
    out_dir: Path,
    *,
    env_args: Sequence[str] = (),
    timeout_s: float = 60,
) -> Snapshot:
    """Play `env` at random for a few steps, and save each camera's last frame in `out_dir`."""
    backend = backend_for(
        RunConfig(env_settings=EnvSettings(env_path=env, env_args=tuple(env_args)))
    )
    snapshot, frames, not_flat = Snapshot(), dict[str, np.ndarray](), set[str]()

    def look(polled: PollResult) -> None:
        for steps in polled.steps:
            for sensor, values in zip(steps.spec.sensors, steps.obs, strict=True):
                if sensor.is_image:
                    name = f"{steps.spec.name}-{sensor.name}"
                    frames[name] = viewable(values[-1]).copy()
                    if not (is_flat(values) and is_camera(sensor, values)):
                        not_flat.add(name)

    with tempfile.TemporaryDirectory() as logs:
        settings = PoolSettings(Path(logs), timeout_s=timeout_s, quota=RestartQuota(0))
        with WorkerPool(backend, settings, lambda _: display, lambda _: None) as pool:
            play = RandomPlay(pool, look)
            play.until_all_have_started()
            messages, until = 1, time.monotonic() + _MAX_WATCH_S
            while messages < _MESSAGES and time.monotonic() < until:
                messages += play.turn()
            snapshot.player_log = read_ends(pool.log_of(0))
    for name, frame in frames.items():
        path = out_dir / (re.sub(r"[^\w-]", "_", name)[:200] + ".png")
        write_atomically(path, bytes(png_encode(frame)))
        snapshot.images.append(path)
    snapshot.flat = sorted(set(frames) - not_flat)
    return snapshot
