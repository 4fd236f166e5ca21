"""Runs `headlight train` several times at once, each on its share of the machine."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace

from headlight_trainer.config.env_names import is_gym_id
from headlight_trainer.config.run import RunConfig
from headlight_trainer.envs.logs import read_ends
from headlight_trainer.envs.manager import DisplayChoice
from headlight_trainer.metrics.curves import Curve
from headlight_trainer.runners.report.runs import RunReader
from headlight_trainer.runners.sweep.trials import Trial
from headlight_trainer.utils.cores import CORES_VARIABLE, own_cores
from headlight_trainer.utils.files import writing
from headlight_xorg.gpu.gpus import find_gpus
from headlight_xorg.system.capacity import usable_memory_bytes
from headlight_xorg.system.tether import Tethered

_MEMORY_PER_RUN = 2 * 2**30
_TENTHS = 10
_LOG_LINES_SHOWN = 12


@dataclass(frozen=True)
class Slot:
    """The share of the machine that one run at a time gets."""

    number: int
    cores: float
    display: DisplayChoice


def share_machine(
    config: RunConfig, display: DisplayChoice, jobs: int | None, runs: int
) -> list[Slot]:
    """Divide the cores evenly, and deal out the GPUs in turn."""
    gpus = _gpus(display.gpus)
    if jobs is None:
        env = config.env_settings
        # A Gymnasium run fits its workers to its cores. A Unity player wants a core of its own.
        cores_per_run = 1 if is_gym_id(env.env_path or "") else env.num_envs + 1
        fitting = min(own_cores() // cores_per_run, usable_memory_bytes() // _MEMORY_PER_RUN)
        jobs = max(1, int(fitting))
    jobs = min(jobs, runs)
    return [
        Slot(n, own_cores() / jobs, replace(display, gpus=[gpus[n % len(gpus)]] if gpus else None))
        for n in range(jobs)
    ]


def _gpus(named: Sequence[str] | None) -> list[str]:
    """Return the UUIDs of the named GPUs, or else of all that CUDA may use."""
    inventory = find_gpus()
    if named:
        return [gpu.uuid for gpu in inventory.select(named)]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return [gpu.uuid for gpu in inventory.gpus if not gpu.mig]
    return [gpu.uuid for name in visible.split(",") if (gpu := inventory.find(name.strip()))]


class Job:
    """One seed of one trial, as it trains in a process of its own."""

    def __init__(self, trial: Trial, seed: int, config: RunConfig, slot: Slot) -> None:
        self.trial, self.seed, self.slot = trial, seed, slot
        self._config = config
        self._reader = RunReader(trial.run_of(seed))
        self.log = trial.run_of(seed).with_suffix(".log")
        variables = os.environ | {CORES_VARIABLE: f"{slot.cores:g}"}
        if slot.display.gpus:
            variables["CUDA_VISIBLE_DEVICES"] = slot.display.gpus[0]
        with writing(self.log), self.log.open("wb") as output:
            self._child = Tethered(
                [sys.executable, "-P", "-m", "headlight", "train", *self._arguments()],
                pass_fds=[] if trial.lock is None else [trial.lock],
                death_signal=signal.SIGTERM,  # so that it saves first
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=variables,
            )

    @property
    def exit_code(self) -> int | None:
        return self._child.process.poll()

    def ask_to_stop(self) -> None:
        self._child.process.terminate()

    def close(self, grace_s: float = 0.0) -> None:
        self._child.stop(grace_s)

    def last_output(self) -> str:
        lines = read_ends(self.log).splitlines()[-_LOG_LINES_SHOWN:]
        return "\n".join(f"    {line}" for line in lines)

    def score(self) -> float | None:
        """The finished run's score, as the report ranks it."""
        run = self._reader.read("")
        return run.measure.score(run.curves.values())

    def scores_by_tenth(self) -> list[float | None]:
        """The score at each tenth of max_steps that every behavior has passed, but the last."""
        run, scores = self._reader.read(""), []
        for tenth in range(1, _TENTHS):
            steps = {
                b: self._config.settings_of(b).max_steps * tenth // _TENTHS for b in run.curves
            }
            if not steps or any(run.last_step(name) < step for name, step in steps.items()):
                break
            scores.append(run.measure.score(_up_to(at, run.curves[b]) for b, at in steps.items()))
        return scores

    def _arguments(self) -> list[str]:
        display, start = self.slot.display, self._config.checkpoint_settings
        arguments = [
            str(self.trial.config.absolute()),
            f"--results-dir={start.results_dir}",
            f"--run-id={start.run_id}/{self.trial.name}/seed-{self.seed}",
            f"--seed={self.seed}",
            "--resume-if-exists",
            f"--display={display.mode}",
            "--require-gpu" if display.require_gpu else "--no-require-gpu",
        ]
        return [*arguments, f"--gpus={display.gpus[0]}"] if display.gpus else arguments


def _up_to(last_step: int, curves: dict[str, Curve]) -> dict[str, Curve]:
    cut = {tag: [p for p in curve if p[0] <= last_step] for tag, curve in curves.items()}
    return {tag: curve for tag, curve in cut.items() if curve}
