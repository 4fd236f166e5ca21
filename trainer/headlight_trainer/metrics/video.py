"""Writes frames to a video file as they come."""

from collections.abc import Generator
from pathlib import Path

import imageio_ffmpeg
import numpy as np
from PIL import Image

from headlight_trainer.metrics.pictures import gif_of, viewable
from headlight_trainer.utils.files import write_atomically, writing
from headlight_xorg.errors import HeadlightError

_CODECS = {".mp4": "libx264", ".mkv": "libx264", ".webm": "libvpx", ".gif": None}
_MAX_GIF_FRAMES = 600
_MIN_SIDE = 256
_FPS = 30.0


class Video:
    """Writes a video file, whose kind its name gives. Set `fps` before the first frame."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in _CODECS:
            raise HeadlightError(f"--video {path}: the name must end in {', '.join(_CODECS)}.")
        with writing(path, "--video"):
            path.parent.mkdir(parents=True, exist_ok=True)
        self.frames = 0
        self.fps: float | None = None
        self._path = path.absolute()  # so that ffmpeg sees no option or URL
        self._codec = _CODECS[path.suffix.lower()]
        self._size: tuple[int, int] | None = None
        self._gif: list[np.ndarray] = []
        self._encoder: Generator[None, np.ndarray | None, None] | None = None

    def add(self, observation: np.ndarray) -> None:
        frame = viewable(observation)
        self.frames += 1
        self._size = self._size or (frame.shape[1], frame.shape[0])
        if frame.shape[1::-1] != self._size:  # a window can be resized
            frame = np.asarray(Image.fromarray(frame).resize(self._size))
        if self._codec is None:
            if self.frames <= _MAX_GIF_FRAMES:
                self._gif.append(frame.copy())
            return
        zoom = max(1, _MIN_SIDE // max(frame.shape[:2]))
        frame = frame.repeat(zoom, axis=0).repeat(zoom, axis=1)
        with writing(self._path, "--video"):
            if self._encoder is None:
                self._encoder = imageio_ffmpeg.write_frames(
                    str(self._path),
                    frame.shape[1::-1],
                    fps=self.fps or _FPS,
                    codec=self._codec,
                    macro_block_size=2,
                    ffmpeg_log_level="error",
                )
                next(self._encoder)
            self._encoder.send(frame)

    def close(self) -> None:
        if self._encoder:
            self._encoder.close()
        elif self._gif:
            gif = gif_of(self._gif, 1000 / self.fps) if self.fps else gif_of(self._gif)
            write_atomically(self._path, gif)
