"""Turns camera observations into pictures and clips."""

import io
import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from headlight_trainer.envs.arrays import is_tensor, library_of, to_numpy
from headlight_trainer.envs.cameras import is_camera
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.envs.steps import Steps
from headlight_trainer.envs.worker.camera_check import as_uint8

_CLIP_FRAMES = 150
_FRAME_MS = 80
_MAX_CAMERAS = 4
_MAX_SIDE = 320  # of the frames that a clip keeps
_GIF_SIDE = 256
_PALETTE_FRAMES = 12
# An agent that is in none of so many of its worker's messages has left without ending its episode.
_MAX_ABSENCES = 200


def viewable(frame: np.ndarray) -> np.ndarray:
    """Return an [H, W, C] observation as RGB bytes: of a stack, the newest frame."""
    frame = to_numpy(frame)
    return as_uint8(frame[..., -3:] if frame.shape[2] % 3 == 0 else frame[..., [-1] * 3])


def shrunk(frame: np.ndarray, max_side: int) -> np.ndarray:
    """Return a view of every n-th row and column, so that no side is over `max_side`."""
    stride = math.ceil(max(frame.shape[:2]) / max_side)
    return frame[::stride, ::stride]


class Clip:
    """Keeps the latest frames of one agent at a time, followed through whole episodes."""

    def __init__(self, spec: BehaviorSpec) -> None:
        self._cameras = {i: s.name for i, s in enumerate(spec.sensors) if is_camera(s)}
        self._frames: deque[list[np.ndarray]] = deque(maxlen=_CLIP_FRAMES)
        self._newest: list[np.ndarray] = []
        self._agent: int | None = None
        self._worker = self._absences = 0

    def watch(self, steps: Steps) -> None:
        if not self._cameras:
            return
        entry = steps.ended
        if is_tensor(steps.agent):  # a batch whose first copy always waits at that entry
            self._keep(steps, entry)
            return
        if self._agent is not None:
            if len(found := (steps.agent == self._agent).nonzero()[0]):
                entry = int(found[0])
            elif self._absences < _MAX_ABSENCES:
                self._absences += self._worker in steps.worker
                return
        if entry < len(steps.agent):
            self._keep(steps, entry)
        # When the episode ends, go on with the first agent that decides.
        entry = max(entry, steps.ended)
        self._agent, self._absences = None, 0
        if entry < len(steps.agent):
            self._agent, self._worker = int(steps.agent[entry]), int(steps.worker[entry])

    def forget_worker(self, worker: int) -> None:
        if worker == self._worker:
            self._agent = None

    def newest(self) -> list[tuple[str, np.ndarray]]:
        """Each camera's name and its latest frame, [H, W, 3]. Any thread may call this."""
        return list(zip(self._cameras.values(), map(viewable, self._newest), strict=False))

    def to_gif(self) -> bytes | None:
        """The first four cameras side by side, at their own size."""
        frames = [_side_by_side(list(map(viewable, views))) for views in self._frames]
        return gif_of(frames, enlarged=False) if frames else None

    def _keep(self, steps: Steps, entry: int) -> None:
        """Copy an entry's frames on their own device, unconverted, since few are ever shown."""
        frames = (shrunk(steps.obs[i][entry], _MAX_SIDE) for i in self._cameras)
        self._newest = [library_of(frame).asarray(frame, copy=True) for frame in frames]
        self._frames.append(self._newest[:_MAX_CAMERAS])


def _side_by_side(views: Sequence[np.ndarray]) -> np.ndarray:
    if len(views) == 1:
        return views[0]
    height = max(map(len, views))
    return np.hstack([np.pad(view, [(0, height - len(view)), (0, 0), (0, 0)]) for view in views])


def gif_of(
    frames: Sequence[np.ndarray], frame_ms: float = _FRAME_MS, *, enlarged: bool = True
) -> bytes:
    """Encode [H, W, 3] frames of one size as a GIF that loops."""
    from PIL import Image

    height, width, _ = frames[0].shape
    zoom = max(1, _GIF_SIDE // max(height, width)) if enlarged else 1
    # One palette for all, since choosing it is most of the cost.
    sample = np.vstack(frames[:: math.ceil(len(frames) / _PALETTE_FRAMES)])
    palette = Image.fromarray(sample).quantize(method=Image.Quantize.FASTOCTREE)
    strip = Image.fromarray(np.vstack(frames)).quantize(palette=palette, dither=Image.Dither.NONE)
    first, *rest = (
        strip.crop((0, top, width, top + height)).resize((width * zoom, height * zoom))
        for top in range(0, strip.height, height)
    )
    gif = io.BytesIO()
    first.save(
        gif, "GIF", save_all=True, append_images=rest, duration=frame_ms, loop=0, optimize=False
    )
    return gif.getvalue()
