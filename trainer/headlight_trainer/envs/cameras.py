"""The one guess at which image sensors are cameras. No protocol tells them from grids."""

import re

import numpy as np

from headlight_trainer.envs.spec import Sensor

MIN_CAMERA_SIDE = 16
MAX_LABEL = 31  # bytes that are all this small are labels, and not light

_BOARD_NAME = re.compile(r"\((cells|special)\)")  # how the names of Unity's Match3 sensors end
_CAMERA_NAME = re.compile("camera|render", re.IGNORECASE)
_GRID_NAME = re.compile(r"grid|match.?3|board", re.IGNORECASE)
_PICTURE_NAME = re.compile("pixel|visual|rgb", re.IGNORECASE)


def is_flat(frames: np.ndarray) -> bool:
    """Tell whether each of the [N, H, W, C] frames is one color all over."""
    return bool((frames == frames[:, :1, :1]).all())


def is_camera(sensor: Sensor, frames: np.ndarray | None = None) -> bool:
    """Tell whether a sensor shows a drawn picture, and not a grid of flags or labels.

    Without some [N, H, W, C] `frames` of it, tell whether it may.
    """
    if not sensor.is_image or _BOARD_NAME.search(sensor.name):
        return False
    if _CAMERA_NAME.search(sensor.name):
        return True
    if _GRID_NAME.search(sensor.name) or min(sensor.shape[:2]) < MIN_CAMERA_SIDE:
        return False
    if frames is None or (_PICTURE_NAME.search(sensor.name) and is_flat(frames)):
        return True
    return frames.dtype == np.uint8 and bool(((frames > MAX_LABEL) & (frames < 255)).any())
