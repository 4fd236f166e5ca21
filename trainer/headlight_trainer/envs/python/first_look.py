"""Chooses the process for the first look at a Python environment, and hands on what it made.

The look is taken in a worker, where a crash does no harm. A GPU simulator's tensors must be in the
trainer's process, and it is slow to make. So the worker gives up when it finds that it is about to
make one, and the trainer makes it in its place.
"""

import os
import pickle
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from headlight_trainer.envs.backend import (
    BackendTraits,
    EnvBackend,
    Game,
    Handover,
    Launch,
    RunOnce,
)
from headlight_trainer.envs.python.placement import EMULATOR_PACKAGES, Measurement
from headlight_trainer.envs.steps import Aggregation, Stat
from headlight_trainer.envs.worker.step_writer import StepWriter
from headlight_xorg.errors import HeadlightError

if TYPE_CHECKING:
    from headlight_trainer.envs.python.backend import PythonBackend

_SIMULATOR_PACKAGES = {"isaacgym", "isaaclab", "isaacsim"}
_DEVICE_PACKAGES = {"torch", "jax", "warp"}


def first_look(subject: "PythonBackend", run_once: RunOnce, keep: bool) -> Measurement | None:
    """Measure the environment, unless the user stops that. With `keep`, it may stay open."""
    with tempfile.TemporaryDirectory(prefix="headlight-probe-") as folder:
        in_worker = _Look(subject, Path(folder, "measurement"), keep)
        looks = [in_worker]
        if keep and subject.factory.options.get("placement") != "workers":
            in_trainer = replace(subject, factory=replace(subject.factory, in_process=True))
            looks[:0] = replace(in_worker, yields=True), replace(in_worker, subject=in_trainer)
        for look in looks:
            look.out.unlink(missing_ok=True)
            try:
                if not run_once(look):
                    break
            except HeadlightError:
                if not look.out.exists():
                    raise
            # An empty file means that the next look must be taken.
            if measured := look.out.read_bytes():
                return cast(Measurement, pickle.loads(measured))
    return None


@dataclass(frozen=True)
class _Look(EnvBackend):
    """Leaves a measurement in a file and sends one message. A `Handover` then starts the run."""

    subject: "PythonBackend"
    out: Path
    keep: bool
    yields: bool = False  # to the trainer's process, rather than make a simulator

    @property
    def traits(self) -> BackendTraits:
        return BackendTraits("gym", restartable=False, in_process=self.subject.factory.in_process)

    def title(self, worker: int) -> str:
        return f"The environment '{self.subject.factory.name}'"

    def play(self, writer: StepWriter, launch: Launch) -> Game:
        from headlight_trainer.envs.python.probe import probe

        watched = set(_SIMULATOR_PACKAGES)
        if self.yields:
            self._exit_before_simulator(watched, launch.seed)
        env = probe(self.subject, launch.seed, self.out, self.keep)
        watched.clear()
        writer.stats.append(Stat("probed", 1.0, Aggregation.AVERAGE))
        try:
            _, command = yield
        except GeneratorExit:
            if env is not None:
                env.close()
            raise
        backend, launch = cast(Handover, command)[:2]
        yield from cast("PythonBackend", backend).play(writer, launch, env)

    def _exit_before_simulator(self, watched: set[str], seed: int) -> None:
        """End this process at the import of a `watched` package, to which this may add some."""
        from headlight_trainer.envs.python.making import import_env, may_be_batch

        def exit_at_import(event: str, arguments: tuple[Any, ...]) -> None:
            if event == "import" and arguments[0].partition(".")[0] in watched:
                self.out.write_bytes(b"")
                os._exit(0)

        sys.addaudithook(exit_at_import)
        import_env(self.subject.factory, seed)
        if may_be_batch(self.subject.factory) and sys.modules.keys().isdisjoint(EMULATOR_PACKAGES):
            watched |= _DEVICE_PACKAGES
            for name in list(sys.modules):
                exit_at_import("import", (name,))
