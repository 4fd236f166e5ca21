"""Which NVIDIA GPUs there are, and which of them to use."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from headlight_xorg.diagnosis.signatures import with_advice
from headlight_xorg.errors import HeadlightError
from headlight_xorg.system.pci import xorg_bus_id
from headlight_xorg.system.process import python_module, run_probe

# Generous, because a driver without persistence mode wakes every GPU in turn.
NVML_TIMEOUT_S = 30.0
WSL_DEVICE = Path("/dev/dxg")
WSL_LIBRARIES = Path("/usr/lib/wsl/lib")
KERNEL_GPUS = Path("/proc/driver/nvidia/gpus")
_NOISE = 64 << 20  # bytes by which idle GPUs may differ


@dataclass(frozen=True)
class Gpu:
    """One GPU as NVML describes it. Sizes are in bytes."""

    index: int
    name: str
    uuid: str
    bus_id: str
    capability: Sequence[int] | None = None
    display_active: bool = False
    mig: bool = False
    memory_bytes: int | None = None
    load_percent: int | None = field(default=None, compare=False)
    used_bytes: int = field(default=0, compare=False)
    graphics_users: Sequence[str] = field(default=(), compare=False)  # such as "Xorg (pid 812)"

    @property
    def renders_slowly(self) -> bool:
        """True for Hopper (H100, H200), of whose TPCs only two can run graphics shaders."""
        return tuple(self.capability or ()) == (9, 0)

    def has_address(self, address: str) -> bool:
        return xorg_bus_id(address) == xorg_bus_id(self.bus_id)

    def __str__(self) -> str:
        return f"GPU {self.index} ({self.name})"


@dataclass(frozen=True)
class Inventory:
    """The GPUs and the driver of this machine, or the reason that there are none."""

    gpus: Sequence[Gpu]
    driver: str = ""
    cuda: int | None = None  # 12060 for 12.6
    error: str = ""
    driver_absent: bool = False

    @property
    def gpu_present(self) -> bool:
        """Whether the machine has an NVIDIA GPU, even one that this container cannot reach."""
        if self.driver_absent:
            # The host's kernel driver shows even in a container that was given no GPU.
            return any(KERNEL_GPUS.glob("*"))
        return bool(self.gpus or self.error)

    def why_empty(self) -> str:
        return self.error or "NVML: No devices were found"

    def select(self, wanted: Sequence[str] | None) -> list[Gpu]:
        """Return the GPUs named by index, by UUID or as `all`; by default, one."""
        if not wanted:
            return self.candidates()[:1]
        if not self.gpus:
            problem = f"--gpus {','.join(wanted)}: no NVIDIA GPU is visible. {self.why_empty()}"
            raise HeadlightError(with_advice(problem))
        if list(wanted) == ["all"]:
            return list(self.gpus)
        chosen: list[Gpu] = []
        for name in wanted:
            gpu = self.find(name)
            if gpu is None:
                known = ", ".join(f"{gpu.index} ({gpu.name}, {gpu.uuid})" for gpu in self.gpus)
                raise HeadlightError(f"--gpus: '{name}' names no single GPU. Choose from {known}.")
            if gpu in chosen:
                raise HeadlightError(f"--gpus names {gpu} twice. Name each GPU once.")
            chosen.append(gpu)
        return chosen

    def find(self, name: str) -> Gpu | None:
        matches = [
            gpu
            for gpu in self.gpus
            if name == str(gpu.index) or (name.startswith("GPU-") and gpu.uuid.startswith(name))
        ]
        return matches[0] if len(matches) == 1 else None

    def candidates(self) -> list[Gpu]:
        """Return the GPUs that a run may take when none is named, the least used first.

        They are those of the first one's model, since a free GPU is no gain if it is a weak one.
        """
        # Someone who confined CUDA to one card does not want us to render on another.
        if preferred := self.find(os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[0].strip()):
            return [preferred]
        usable = [gpu for gpu in self.gpus if not gpu.mig] or self.gpus
        alike = [gpu for gpu in usable if gpu.name == usable[0].name]
        # A container may not see others' processes, but it sees the memory that they take.
        return sorted(alike, key=lambda gpu: (bool(gpu.graphics_users), gpu.used_bytes // _NOISE))


def find_gpus(timeout_s: float = NVML_TIMEOUT_S) -> Inventory:
    """Ask NVML, in a process of its own."""
    outcome = run_probe(python_module("headlight_xorg.gpu.probes.nvml"), timeout_s)
    if not (answer := outcome.answer()):
        return Inventory([], error=f"NVML did not answer: {outcome.complaint()}")
    return Inventory([Gpu(**gpu) for gpu in answer.pop("gpus")], **answer)


def on_wsl2() -> bool:
    """Say whether the GPU is reached through Windows."""
    return WSL_DEVICE.exists()
