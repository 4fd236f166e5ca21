"""A run's use of time, cores and the GPU."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

ACTIVITIES = ("waiting", "acting", "updating", "saving")  # in the order of the loop
GIB = 2**30
_MIN_SHOWN_CORES = 0.01
# The kernel counts in ticks, and its own work for us belongs to no process.
_MIN_OTHERS_CORES = 0.15
_COLUMNS = 80


@dataclass(frozen=True)
class Usage:
    """Running totals. Subtracting an earlier reading gives the usage in between."""

    steps: int = 0
    seconds: Mapping[str, float] = field(default_factory=dict)  # the loop's, by activity
    decoding_s: float = 0.0  # summed over workers, which decode while the loop does anything
    cpu_s: Mapping[str, float] = field(default_factory=dict)  # by kind of process
    gpu_samples: int = 0
    gpu_load_sum: float = 0.0
    gpu_memory_bytes: int | None = None  # the latest, not a total
    taken_cpu_s: float = 0.0  # of the cores that the run may use, by any program
    gradient_steps: int = 0
    graphed_steps: int = 0  # those of them that replayed a CUDA graph

    def __sub__(self, earlier: "Usage") -> "Usage":
        totals = {name: total for name, total in vars(self).items() if name != "gpu_memory_bytes"}
        return replace(self, **{k: _less(now, getattr(earlier, k)) for k, now in totals.items()})

    @property
    def wall_s(self) -> float:
        return sum(self.seconds.values())

    def per_s(self, amount: float) -> float:
        return amount / self.wall_s if self.wall_s else 0.0

    def share(self, activity: str) -> float:
        return self.per_s(self.seconds.get(activity, 0.0))

    @property
    def cores(self) -> dict[str, float]:
        cores = {kind: self.per_s(seconds) for kind, seconds in self.cpu_s.items()}
        return {kind: n for kind, n in cores.items() if kind != "other" or n >= _MIN_SHOWN_CORES}

    @property
    def busy_cores(self) -> float:
        return sum(self.cores.values())

    @property
    def others_cores(self) -> float:
        """What other programs take of the cores that the run may use."""
        others = self.per_s(self.taken_cpu_s) - self.busy_cores
        return others if others >= _MIN_OTHERS_CORES else 0.0

    @property
    def graph_share(self) -> float | None:
        """The share of gradient steps that replayed a CUDA graph."""
        return self.graphed_steps / self.gradient_steps if self.gradient_steps else None

    @property
    def gpu_load(self) -> float | None:
        """The mean share of the time for which the GPU was busy, from 0 to 1."""
        return self.gpu_load_sum / self.gpu_samples if self.gpu_samples else None

    def scalars(self) -> dict[str, float]:
        """Return the figures by their TensorBoard tags."""
        scalars = {f"Time/{name.title()} (%)": 100 * self.share(name) for name in ACTIVITIES}
        scalars["Time/Steps per Second"] = self.per_s(self.steps)
        scalars |= {f"CPU/{kind.title()} (cores)": cores for kind, cores in self.cores.items()}
        scalars["CPU/Decoding (cores)"] = self.per_s(self.decoding_s)
        scalars["CPU/Other Programs (cores)"] = self.others_cores
        if self.gpu_load is not None:
            scalars["GPU/Load (%)"] = 100 * self.gpu_load
        if self.gpu_memory_bytes is not None:
            scalars["GPU/Memory (GiB)"] = self.gpu_memory_bytes / GIB
        return scalars

    def lines(self, usable_cores: float, *, trains_on_gpu: bool = False) -> list[str]:
        """Return the figures as lines of at most 80 columns."""
        split = ", ".join(f"{name} {self.share(name):.0%}" for name in ACTIVITIES)
        by_kind = ", ".join(f"{kind} {cores:.2f}" for kind, cores in self.cores.items())
        cpu = f"CPU: {self.busy_cores:.1f} of {usable_cores:g} cores ({by_kind})"
        if self.decoding_s:
            cpu += f"; decoding takes {self.per_s(self.decoding_s):.2f}"
        if self.others_cores:
            cpu += f"; other programs take {self.others_cores:.1f}"
        gpu = [] if self.gpu_load is None else [f"{self.gpu_load:.0%} busy"]
        if self.gpu_memory_bytes is not None:
            gpu.append(f"{self.gpu_memory_bytes / GIB:.1f} GiB in use")
        if trains_on_gpu and self.graph_share is not None:
            gpu.append(f"{self.graph_share:.0%} of gradient steps in CUDA graphs")
        lines = [f"Time: {split}", *textwrap.wrap(cpu, _COLUMNS, subsequent_indent=" " * 5)]
        if gpu:
            lines.append(f"GPU: {', '.join(gpu)}")
        return lines


def _less(now: Any, then: Any) -> Any:
    if isinstance(now, Mapping):
        return {name: total - then.get(name, 0.0) for name, total in now.items()}
    return now - then
