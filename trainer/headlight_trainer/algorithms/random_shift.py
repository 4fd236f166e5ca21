"""Shifts camera frames at random, so that a network cannot learn a small replay by heart."""

import torch
from torch import Tensor

from headlight_trainer.compute.transfer import Tensors
from headlight_trainer.envs.arrays import to_numpy
from headlight_trainer.envs.cameras import is_camera
from headlight_trainer.storage.minibatches import NEXT
from headlight_trainer.storage.replay_buffer import ReplayBuffer

_MIN_SIDE = 24
_FRAMES_LOOKED_AT = 64


class RandomShift:
    """The augmentation of DrQ-v2 (Yarats et al. 2021, arXiv:2107.09645), for cameras only.

    In a grid, each cell has a meaning of its own, which a shift would destroy. Nothing in the
    protocol tells the two apart, so this is judged once, from each sensor and its first frames.
    """

    def __init__(self, share: float, buffer: ReplayBuffer) -> None:
        """`share` is the longest shift, as a share of the frame's shorter side."""
        self._share, self._buffer = share, buffer
        self.reaches: dict[int, int] | None = None  # in pixels, by the position of each camera

    def find_cameras(self) -> None:
        """Look at the replay's frames, unless that has been done."""
        if self.reaches is not None:
            return
        self.reaches, buffer = {}, self._buffer
        rows = torch.linspace(0, buffer.size - 1, _FRAMES_LOOKED_AT, device=buffer.device).long()
        for at, sensor in enumerate(buffer.spec.sensors):
            side, name = min(sensor.shape[:2]), f"obs_{at}"
            may_shift = self._share and side >= _MIN_SIDE and is_camera(sensor)
            if may_shift and is_camera(sensor, to_numpy(buffer.take(rows, name)[name])):
                self.reaches[at] = max(1, round(self._share * side))

    def __call__(self, tensors: Tensors) -> Tensors:
        """A batch's tensors, with the frames of its steps and of what followed shifted."""
        return tensors | {
            name: shifted(tensors[name], reach)
            for at, reach in (self.reaches or {}).items()
            for name in (f"obs_{at}", f"{NEXT}obs_{at}")
        }


def shifted(frames: Tensor, reach: int) -> Tensor:
    """[N, H, W, C] frames, each moved by up to `reach` pixels. Their edges fill the gaps."""
    count, height, width, channels = frames.shape
    left, right = (edge.expand(-1, -1, reach, -1) for edge in (frames[:, :, :1], frames[:, :, -1:]))
    lines = torch.cat([left, frames, right], dim=2).flatten(2)
    down, across = torch.randint(2 * reach + 1, (2, count, 1), device=frames.device)
    rows = (torch.arange(-reach, height - reach, device=frames.device) + down).clamp(0, height - 1)
    # Whole lines are copied at once, which is several times faster than picking each pixel.
    windows = lines.unfold(2, width * channels, channels)
    each = torch.arange(count, device=frames.device)[:, None]
    return windows[each, rows, across].view(frames.shape)
