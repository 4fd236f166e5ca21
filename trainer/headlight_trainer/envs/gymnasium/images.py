"""Images in any arrangement as [H, W, C] sensors."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from PIL import Image

from headlight_trainer.envs.arrays import cast, is_tensor, library_of
from headlight_trainer.envs.cameras import MIN_CAMERA_SIDE

_GREY_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)


def looks_like_image(space: spaces.Box) -> bool:
    """Guess from its shape whether a Box is an image or a stack of them."""
    shape = space.shape
    if len(shape) == 2:
        return space.dtype == np.uint8 and min(shape) >= MIN_CAMERA_SIDE
    if len(shape) not in (3, 4):
        return False
    return min(shape[-2:] if shape[-3] < shape[-1] else shape[-3:-1]) >= MIN_CAMERA_SIDE


class ImageConverter:
    """Converts batches of a Box of rank 2 to 4 to [N, H, W, C]. A stack joins along C.

    Where the channels come as whole planes, the result is a view and nothing is transposed.
    """

    def __init__(
        self, space: spaces.Box, resize: Sequence[int] | None, grey: bool, keeps_values: bool
    ) -> None:
        self._frame = (*space.shape, 1) if len(space.shape) == 2 else space.shape[-3:]
        first, second, last = self._frame
        # A small square grid with many channels, such as 7x7x20, has them last.
        is_grid = first == second and not looks_like_image(space)
        self._channels_first = first < last and not is_grid
        self._resize = resize
        self._grey = grey and (first if self._channels_first else last) == 3
        self.is_planar = (self._channels_first or last == 1) and not (resize or self._grey)
        # Pixels of 0..255 are bytes whatever their type; others keep their values.
        is_bytes = space.dtype == np.uint8 or (space.low.min() == 0 and space.high.max() == 255)
        self.dtype = "uint8" if is_bytes and not keeps_values else "float32"

    def __call__(self, batch: Any) -> Any:
        library = library_of(batch)
        if self.dtype == "uint8" and batch.dtype != library.uint8:
            batch = library.nan_to_num(cast(batch, "float32")).clip(0, 255)
        frames = cast(batch, self.dtype).reshape(-1, *self._frame)
        if self.is_planar:
            size = self._frame[1:] if self._channels_first else self._frame[:2]
            return frames.reshape(len(batch), -1, *size).swapaxes(1, 2).swapaxes(2, 3)
        if self._channels_first:
            frames = library.moveaxis(frames, 1, -1)
        if self._resize:
            frames = _resized(frames, self._resize, self.dtype)
        if self._grey:
            weights = library.asarray(_GREY_WEIGHTS, device=frames.device)
            rounding = 0.5 if self.dtype == "uint8" else 0.0
            frames = cast(cast(frames, "float32") @ weights + rounding, self.dtype)[..., None]
        return join_stacks(frames, len(batch))


def join_stacks(values: Any, count: int) -> Any:
    """Join [count * stack, ..., C] into [count, ..., stack * C], with the oldest first."""
    if len(values) == count:
        return values
    stacks = library_of(values).moveaxis(values.reshape(count, -1, *values.shape[1:]), 1, -2)
    return stacks.reshape(*stacks.shape[:-2], -1)


def _resized(frames: Any, size: Sequence[int], dtype: str) -> Any:
    height, width = size
    if is_tensor(frames):
        interpolate = sys.modules["torch"].nn.functional.interpolate
        small = interpolate(frames.permute(0, 3, 1, 2).float(), (height, width), mode="area")
        return cast((small.round() if dtype == "uint8" else small).permute(0, 2, 3, 1), dtype)

    def shrink(part: np.ndarray) -> np.ndarray:
        image = Image.fromarray(np.ascontiguousarray(part))
        return np.asarray(image.resize((width, height), Image.Resampling.BOX))

    if frames.shape[3] == 3 and dtype == "uint8":
        return np.stack([shrink(frame) for frame in frames])
    planes = [[shrink(plane) for plane in frame] for frame in frames.transpose(0, 3, 1, 2)]
    return np.array(planes).transpose(0, 2, 3, 1)
