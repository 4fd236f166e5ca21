"""A replay as an .npz file, which is written and read a few rows at a time.

So a replay that lies on a GPU, or is compressed, never needs room on the host at its full size.
"""

import math
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from numpy.lib import format as npy

from headlight_trainer.envs.arrays import to_numpy

_CHUNK_BYTES = 32 * 2**20
_FORMAT_1_COLUMNS = {"action_mask": "allowed", "episode_step": "tick"}


def write_columns(
    file: BinaryIO, columns: Mapping[str, Any], size: int, written: int, deflates: bool
) -> None:
    """Write the first `size` rows of each column, and how many rows were ever `written`."""
    method = zipfile.ZIP_DEFLATED if deflates else zipfile.ZIP_STORED
    with zipfile.ZipFile(file, "w", method, compresslevel=1) as archive:
        with archive.open("written.npy", "w") as member:
            np.save(member, written)
        for name, column in columns.items():
            row = to_numpy(column[:1])
            header = npy.header_data_from_array_1_0(row) | {"shape": (size, *row.shape[1:])}
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array_header_1_0(member, header)
                for rows in _chunks(size, row.nbytes):
                    member.write(to_numpy(column[rows]).tobytes())


def read_columns(path: Path, columns: Mapping[str, Any], count: int) -> tuple[torch.Tensor, int]:
    """Fill the columns with the newest `count` rows, oldest first.

    Returns the new number of each of the file's rows, which is -1 for those left out and for the
    index -1, and how many were kept.
    """
    with np.load(path, allow_pickle=False) as saved, zipfile.ZipFile(path) as archive:
        size = len(saved["next"])
        kept = ((np.arange(size) + saved["written"]) % max(size, 1))[-count:]
        new_row = np.full(size + 1, -1)
        new_row[kept] = np.arange(len(kept))
        for name, column in columns.items():
            key = name if name in saved else _FORMAT_1_COLUMNS.get(name, name)
            if not (own := to_numpy(column[:1])).size:
                continue  # older files lack some empty columns
            with archive.open(f"{key}.npy") as member:
                npy.read_magic(member)
                shape, _, dtype = npy.read_array_header_1_0(member)
                if shape != (size, *own.shape[1:]) or dtype != own.dtype:
                    raise ValueError(f"its column {name} is of another shape or type")
                for rows in _chunks(size, own.nbytes):
                    data = member.read((rows.stop - rows.start) * own.nbytes)
                    chunk = np.frombuffer(data, dtype).reshape(rows.stop - rows.start, *shape[1:])
                    is_kept = new_row[rows] >= 0
                    places, values = (
                        torch.from_numpy(each[is_kept]).to(column.device)
                        for each in (new_row[rows], chunk)
                    )
                    column.index_copy_(0, places, values)
    return torch.from_numpy(new_row), len(kept)


def _chunks(size: int, row_bytes: int) -> Iterator[slice]:
    step = math.ceil(_CHUNK_BYTES / max(1, row_bytes))
    return (slice(start, min(size, start + step)) for start in range(0, size, step))
