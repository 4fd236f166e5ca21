"""Films an evaluation: an agent's camera, what the environment renders, or the player's window."""

from collections.abc import Callable

import numpy as np

from headlight_trainer.envs.arrays import to_numpy
from headlight_trainer.envs.steps import Actions, Steps
from headlight_trainer.metrics.video import Video
from headlight_trainer.runners.evaluation.referee import Episode


class Film:
    """Follows one episode after another of one behavior, and adds a frame at each step."""

    def __init__(self, video: Video, window: Callable[[], np.ndarray | None] | None) -> None:
        self._video, self._window = video, window
        self._episode: Episode | None = None

    def add(self, steps: Steps, actions: Actions | None, episodes: list[Episode | None]) -> None:
        cameras = [values for values in steps.obs if values.ndim == 4]
        last = self._episode
        if not (cameras or self._window) or (last and last.behavior != steps.spec.name):
            return
        if not (last and last.is_open):
            self._episode = next((each for each in episodes if each and each.is_open), last)
        if self._episode and self._episode in episodes:
            entry = episodes.index(self._episode)
            frame = self._window() if self._window else to_numpy(cameras[0][entry])
            if frame is not None:
                self._video.add(frame)
