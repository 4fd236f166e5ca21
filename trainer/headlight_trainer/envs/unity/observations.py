"""Decodes a sensor's observations, in any of the three image layouts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from headlight_trainer.envs.spec import Sensor
from headlight_trainer.envs.unity import messages
from headlight_trainer.envs.unity.messages import Proto
from headlight_trainer.envs.unity.png import PngDecoder, png_size
from headlight_xorg.errors import HeadlightError


@dataclass(frozen=True)
class Layout:
    """Describes the layout of images and actions in one version of the Unity package."""

    package: str = ""  # empty if it is not known
    float_image_order: str = "auto"  # "hwc" or "chw" overrides what the version implies
    hybrid_actions: bool = True

    @property
    def version(self) -> tuple[int, ...]:
        return tuple(int(number) for number in re.findall(r"\d{1,9}", self.package)[:3])

    def floats_are_chw(self, shape_is_chw: bool) -> bool:
        if self.float_image_order != "auto":
            return self.float_image_order == "chw"
        # 3.0.0 to 4.0.0 announce [C, H, W] but still send floats in [H, W, C] order.
        return shape_is_chw and self.version >= (4, 0, 1)


def _shape_is_chw(first: Proto, by_default: bool) -> bool:
    """Whether an image's shape is announced as [C, H, W]."""
    spatial = [p == messages.DIMENSION_SPATIAL for p in first.dimension_properties]
    if spatial in ([False, True, True], [True, True, False]):
        return spatial[-1]
    if first.compression_type == messages.COMPRESSION_PNG:
        size, shape = png_size(first.compressed_data), tuple(first.shape)
        if (shape[:2] == size) != (shape[1:] == size):
            return shape[1:] == size
    return by_default


class SensorReader:
    """Decodes one sensor's observations. It is made from the first that the sensor sends."""

    def __init__(self, first: Proto, position: int, layout: Layout, *, is_recorded: bool) -> None:
        shape = tuple(first.shape)
        # Such a recording has [H, W, C] shapes, whatever the player's package is now.
        predates_chw = is_recorded and not first.dimension_properties
        by_default = layout.version >= (3,) and not predates_chw
        shape_is_chw = len(shape) == 3 and _shape_is_chw(first, by_default)
        if shape_is_chw:
            shape = (*shape[1:], shape[0])
        is_png = first.compression_type == messages.COMPRESSION_PNG
        if is_png and len(shape) != 3:
            raise HeadlightError(f"it sends PNGs, but its shape {shape} is not an image's")
        self.sensor = Sensor(
            first.name or f"obs_{position}",
            shape,
            "uint8" if is_png else "float32",
            is_goal=first.observation_type == messages.OBSERVATION_GOAL,
            is_entities=len(shape) == 2
            and messages.DIMENSION_VARIABLE in first.dimension_properties,
        )
        self._png = PngDecoder(shape, list(first.compressed_channel_mapping)) if is_png else None
        self._floats_are_chw = self.sensor.is_image and layout.floats_are_chw(shape_is_chw)
        self.order_depends_on_package = shape_is_chw and not is_png and shape[-1] > 1
        # A packed field is a tag, a length, and then the floats just as they lie in memory.
        self._payload_bytes = payload = self.sensor.nbytes
        self._packed_bytes = 1 + -(-payload.bit_length() // 7) + payload

    def read(self, observations: Sequence[Proto], out: np.ndarray) -> None:
        if self._png:
            for observation, frame in zip(observations, out, strict=True):
                self._png.decode(observation.compressed_data, frame)
        elif out.size:
            self._read_floats(observations, out)

    def _read_floats(self, observations: Sequence[Proto], out: np.ndarray) -> None:
        packed = [observation.float_data.SerializeToString() for observation in observations]
        if set(map(len, packed)) != {self._packed_bytes}:
            sizes = sorted({len(observation.float_data.data) for observation in observations})
            raise HeadlightError(f"it sent {sizes} values where its shape needs {self.sensor.size}")
        values = np.ndarray(
            (len(packed), self._payload_bytes // 4),
            "<f4",
            b"".join(packed),
            offset=self._packed_bytes - self._payload_bytes,
            strides=(self._packed_bytes, 4),
        )
        target = out.transpose(0, 3, 1, 2) if self._floats_are_chw else out
        target[:] = values.reshape(target.shape)
