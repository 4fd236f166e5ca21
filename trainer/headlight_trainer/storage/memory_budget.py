"""Checks at the start that a behavior will fit in memory, so that a run is not killed hours in."""

from typing import NamedTuple

import numpy as np
import psutil
import torch

from headlight_trainer.config.behavior import BehaviorSettings
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.storage.rollout_buffer import RolloutBuffer
from headlight_xorg.errors import HeadlightError
from headlight_xorg.system.capacity import usable_memory_bytes

_HEADROOM = 0.9
# The rest is for the networks' updates, and for the players, which draw there.
_MAX_SHARE_OF_A_GPU = 0.6
# CUDA's context, its libraries' workspaces and our graphs, as measured on an H100.
_CUDA_BYTES, _CUDNN_BYTES = 1400 * 2**20, 450 * 2**20
_SMALLER = "Lower hidden_units, or shrink the observations"


def size_text(count: float) -> str:
    """A number of bytes as people read it."""
    power, unit = (30, "GiB") if count >= 2**30 else (20, "MiB") if count >= 2**20 else (10, "KiB")
    return f"{count / 2**power:,.1f} {unit}"


class Footprint(NamedTuple):
    """What a behavior's networks were measured to take, in bytes."""

    trained: int  # the weights that an optimizer changes
    frozen: int  # the others, such as a target network's
    activations: int  # what autograd keeps of one minibatch, or of its micro-batch
    max_rows: int  # that fit in one backward pass
    rows_per_pass: int  # of a forward pass over a whole buffer
    gpu_free: int | None  # None where the networks are on the CPU

    @property
    def held(self) -> int:
        """Allocated from the start: the weights, their gradient and Adam's two moments."""
        return 4 * self.trained + self.frozen

    @property
    def updating(self) -> int:
        """Allocated during an update: autograd's gradient, and both passes' values."""
        return self.trained + 2 * self.activations

    @property
    def saving(self) -> int:
        """Allocated on the host while saving: weights and moments, and the export's copies."""
        return 5 * self.trained + self.frozen


def buffer_capacity(settings: BehaviorSettings) -> int:
    """The rows to allocate. A rollout also holds episodes' last rows, and grows if it must."""
    rows = settings.hyperparameters.buffer_size
    return rows + rows // 4 + 1024 if settings.traits.on_policy else rows


def compresses_frames(spec: BehaviorSpec, settings: BehaviorSettings) -> bool:
    """Whether the behavior has a replay of camera frames, and asks to compress it."""
    has_frames = any(sensor.dtype == "uint8" for sensor in spec.sensors)
    return has_frames and getattr(settings.hyperparameters, "compress_replay", False)


def holds_observations(
    device: torch.device, spec: BehaviorSpec, settings: BehaviorSettings
) -> bool:
    """Whether the device is to keep the buffer's observations. Otherwise the host does."""
    if compresses_frames(spec, settings):
        return False
    if device.type != "cuda":
        return True
    return _gpu_bytes(spec, settings) <= _MAX_SHARE_OF_A_GPU * torch.cuda.mem_get_info(device)[0]


def is_memory_full() -> bool:
    """Whether the run has taken all of the host's memory that it safely may."""
    return _resident_bytes() > _HEADROOM * usable_memory_bytes()


class MemoryBudget:
    """Adds up what a run's behaviors will take once their buffers are full."""

    def __init__(self) -> None:
        self._reserved = 0  # promised, and not yet resident
        self._passing = 0  # the most that any behavior takes for a while; they take turns
        self._on_gpu = _CUDA_BYTES
        self._has_cudnn = False
        self._buffers: dict[str, tuple[int, str]] = {}  # by behavior: the host's bytes, and a line

    def reserve(
        self, spec: BehaviorSpec, settings: BehaviorSettings, device: torch.device | None = None
    ) -> None:
        """Reserve the host's part of the buffer, before it is made for training on `device`."""
        rows, row_bytes = settings.hyperparameters.buffer_size, _row_bytes(spec, settings)
        kind = "buffer" if settings.traits.on_policy else "replay"
        line = f"{spec.name}'s {kind} of {rows:,} steps takes {size_text(rows * row_bytes)}"
        frame_bytes = _observation_bytes(spec, "uint8")
        if compresses_frames(spec, settings):
            line += " before its frames are compressed"
            row_bytes, frame_bytes = row_bytes - frame_bytes, 0
        elif device is not None and device.type == "cuda":
            if holds_observations(device, spec, settings):
                line += " on the GPU"
                self._on_gpu += _gpu_bytes(spec, settings)
                row_bytes = frame_bytes = 0
            else:
                line += ", too much for the GPU, so the host holds it and training is slower"
        if row_bytes and rows * row_bytes > (room := self._room()):
            fitting = float(f"{max(0.0, 0.9 * room / row_bytes):.2g}")
            may_compress = frame_bytes and not settings.traits.on_policy
            other = "set compress_replay: true, " if may_compress else ""
            raise HeadlightError(
                f"{line}, but there is room for {size_text(max(0, room))}. Set buffer_size to "
                f"{fitting:.0f} or less, {other}shrink the observations, or allow more memory."
            )
        self._reserved += rows * row_bytes
        self._buffers[spec.name] = rows * row_bytes, line

    def reserve_networks(
        self, spec: BehaviorSpec, settings: BehaviorSettings, footprint: Footprint
    ) -> str:
        """Reserve what updates take, once the networks exist. Returns a line with the total."""
        passing, on_gpu, buffer = footprint.saving, "", self._buffers[spec.name][1]
        if footprint.gpu_free is None:
            passing += footprint.updating  # the allocator keeps what an update has freed
        elif footprint.updating > _HEADROOM * footprint.gpu_free:
            raise HeadlightError(
                f"Updating {spec.name} takes {size_text(footprint.updating)} of GPU memory, but "
                f"{size_text(footprint.gpu_free)} is free. {_SMALLER}, lower batch_size, run fewer "
                "players on this GPU, or pass --torch-device cpu."
            )
        else:
            self._on_gpu += footprint.held + footprint.updating
            self._has_cudnn |= any(sensor.is_image for sensor in spec.sensors)
            self._has_cudnn |= settings.network_settings.memory is not None
            total = self._on_gpu + _CUDNN_BYTES * self._has_cudnn
            on_gpu = f", and {size_text(total)} of GPU memory, with CUDA's own"
        if passing - self._passing > (room := self._room()):
            raise HeadlightError(
                f"{buffer} and its updates {size_text(passing)}, but "
                f"there is room for updates of {size_text(max(0, room + self._passing))}. "
                f"{_SMALLER} or buffer_size, or allow more memory."
            )
        self._passing = max(self._passing, passing)
        peak = psutil.Process().memory_info().rss + self._reserved + self._passing
        return f"{buffer}. At its peak the trainer takes about {size_text(peak)} of RAM{on_gpu}."

    def reserve_second_buffer(self, spec: BehaviorSpec, settings: BehaviorSettings) -> bool:
        """For collecting while an update reads the first. A replay needs none."""
        if not settings.traits.on_policy:
            return True
        needed = self._buffers[spec.name][0]
        if fits := needed <= self._room():
            self._reserved += needed
        return fits

    def _room(self) -> float:
        taken = _resident_bytes() + self._reserved + self._passing
        return _HEADROOM * usable_memory_bytes() - taken


def _observation_bytes(spec: BehaviorSpec, dtype: str) -> int:
    sizes = (sensor.size for sensor in spec.sensors if sensor.dtype == dtype)
    return sum(sizes) * np.dtype(dtype).itemsize


def _gpu_bytes(spec: BehaviorSpec, settings: BehaviorSettings) -> int:
    buffers = 2 if settings.traits.on_policy else 1  # one fills while an update reads the other
    return buffers * buffer_capacity(settings) * _row_bytes(spec, settings)


def _row_bytes(spec: BehaviorSpec, settings: BehaviorSettings) -> int:
    memory, traits = settings.network_settings.memory, settings.traits
    size = memory.memory_size if memory else 0
    other_states = len(traits.recurrent_states)
    return RolloutBuffer(spec, 1, memory_size=size).row_bytes + 4 * size * other_states


def _resident_bytes() -> int:
    """Ours and the players'. Pages shared between them count once."""
    total, us = 0, psutil.Process()
    for process in (us, *us.children(recursive=True)):
        try:
            memory = process.memory_info()
        except psutil.Error:
            continue
        total += memory.rss - (0 if process is us else memory.shared)
    return total
