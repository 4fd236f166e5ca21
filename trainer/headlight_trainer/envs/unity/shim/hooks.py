"""The import hooks that let a user's own mlagents_envs script run on today's libraries."""

import io
import struct
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from headlight_trainer.envs.unity import compat

_DECODER = "mlagents_envs.rpc_utils"


class PngStream(io.RawIOBase):
    """Joined PNGs as a file that starts at `offset`.

    Pillow 13.1 asks a file for its length, which the decoder's `OffsetBytesIO` cannot tell. This
    replaces that class, so it has the same `offset` and `original_tell`.
    """

    def __init__(self, data: bytes) -> None:
        self._data, self.offset = io.BytesIO(data), 0
        self.original_tell = self._data.tell

    def readinto(self, buffer: Any) -> int:
        return self._data.readinto(buffer)

    def seek(self, position: int, whence: int = io.SEEK_SET) -> int:
        start = self.offset if whence == io.SEEK_SET else 0
        return self._data.seek(start + position, whence) - self.offset


class _DecoderLoader(SourceFileLoader):
    """Loads the decoder of mlagents-envs 0.28.0, with `PngStream` and with channels-first frames.

    Unity's package 3.0 announces frames as [C, H, W], which the decoder would reject.
    """

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        channels_last = module._observation_to_np_array

        def as_announced(obs: Any, expected_shape: Sequence[int] | None = None) -> Any:
            shape = tuple(obs.shape)
            if obs.compression_type and shape == tuple(expected_shape or shape):
                width, height = struct.unpack_from(">II", obs.compressed_data, 16)
                if shape[1:] == (height, width) != shape[:2]:
                    mapping = list(obs.compressed_channel_mapping)
                    frame = module.process_pixels(obs.compressed_data, shape[0], mapping)
                    return frame.transpose(2, 0, 1)
            return channels_last(obs, expected_shape)

        vars(module).update(_observation_to_np_array=as_announced, OffsetBytesIO=PngStream)


class _DecoderFinder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _DECODER else None
        if spec and spec.origin:
            spec.loader = _DecoderLoader(name, spec.origin)
        return spec


def install() -> None:
    """Add the hooks, which do nothing until mlagents_envs is imported."""
    compat.install()
    if not any(isinstance(finder, _DecoderFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _DecoderFinder())
