"""Decodes one observation, which can be several PNGs back to back, into a given array."""

import struct
from collections.abc import Iterator, Sequence

import numpy as np
from imagecodecs import PngError, png_decode

from headlight_xorg.errors import HeadlightError

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER = struct.Struct(">8s4x4sIIBB")
_CHUNK = struct.Struct(">I4s")
_CHUNK_OVERHEAD = 12
_COLOR_TYPE_RGB = 2
# More than a stack of 50 frames of a grid with 60 channels needs.
_MAX_IMAGES = 1024


def _header(data: bytes) -> tuple[int, int, int]:
    """Return the height, width and color type."""
    if len(data) >= _HEADER.size:
        signature, kind, width, height, depth, color_type = _HEADER.unpack_from(data)
        if signature == _SIGNATURE and kind == b"IHDR" and depth == 8:
            return height, width, color_type
    raise HeadlightError("its data is not an 8-bit PNG")


def png_size(data: bytes) -> tuple[int, int]:
    """Read the height and width in a PNG's header."""
    return _header(data)[:2]


def _split(data: bytes) -> Iterator[bytes]:
    """Yield each PNG. This follows chunk lengths, since pixels can hold the signature too."""
    start = 0
    while data.startswith(_SIGNATURE, start):
        end, kind = start + len(_SIGNATURE), b""
        while kind != b"IEND":
            if end + _CHUNK_OVERHEAD > len(data):
                raise HeadlightError("its PNG is cut off")
            length, kind = _CHUNK.unpack_from(data, end)
            end += length + _CHUNK_OVERHEAD
        yield data[start:end]
        start = end


def _decode_rgb(data: bytes, out: np.ndarray) -> np.ndarray:
    height, width, color_type = _header(data)
    # Checked first, so a small file cannot ask for a huge image.
    if (height, width) != out.shape[:2]:
        raise HeadlightError(
            f"its PNG is {height}x{width}, but its shape says {out.shape[0]}x{out.shape[1]}"
        )
    try:
        if color_type == _COLOR_TYPE_RGB:
            png_decode(data, out=out)
        else:
            pixels = np.atleast_3d(png_decode(data))
            out[:] = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1]
    except (PngError, ValueError) as error:
        raise HeadlightError(f"its PNG is damaged ({error})") from None
    return out


def _mean(planes: np.ndarray, channels: Sequence[int]) -> np.ndarray:
    if len(channels) == 1:
        return planes[..., channels[0]]
    total = planes[..., channels[0]].astype(np.uint32)
    for channel in channels[1:]:
        total += planes[..., channel]
    return (total + len(channels) // 2) // len(channels)


class PngDecoder:
    """Decodes one sensor's PNGs. `mapping` gives each channel's place, or -1 to drop it."""

    def __init__(self, shape: tuple[int, ...], mapping: Sequence[int]) -> None:
        height, width, channels = shape
        self._pads_short_stacks = bool(mapping)
        if not mapping:
            mapping = [0, 0, 0] if channels == 1 else range(min(channels, 3 * _MAX_IMAGES))
        self._images = -(-len(mapping) // 3)
        places = {place for place in mapping if place >= 0}
        if self._images > _MAX_IMAGES or len(places) != channels or max(places) != channels - 1:
            raise HeadlightError(f"its channel mapping does not give its {channels} channels")
        self._sources: list[list[int]] = [[] for _ in range(channels)]
        for source, place in enumerate(mapping):
            if place >= 0:
                self._sources[place].append(source)
        self._is_plain_rgb = list(mapping) == [0, 1, 2]
        self._rgb = np.empty((height, width, 3), np.uint8)

    def decode(self, data: bytes, out: np.ndarray) -> None:
        if self._is_plain_rgb:
            _decode_rgb(data, out)
            return
        images = list(_split(data))
        missing = self._images - len(images)
        if not images or missing < 0 or (missing and not self._pads_short_stacks):
            raise HeadlightError(f"it holds {len(images)} PNGs where {self._images} are needed")
        # Before package 4.1, a stack's blank oldest slots are one black PNG each, however many
        # channels they stand for.
        planes = np.zeros((*self._rgb.shape[:2], 3 * self._images), np.uint8)
        for position, image in enumerate(images, start=missing):
            planes[..., 3 * position : 3 * position + 3] = _decode_rgb(image, self._rgb)
        for channel, sources in enumerate(self._sources):
            out[..., channel] = _mean(planes, sources)
