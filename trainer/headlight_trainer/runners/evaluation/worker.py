"""The process that scores a run's policies while it trains."""

import contextlib
import pickle
import sys
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path

from headlight_trainer.checkpoints.checkpoint import read_checkpoint
from headlight_trainer.checkpoints.saved_run import SavedRun
from headlight_trainer.compute.devices import prepare_cpu
from headlight_trainer.config.run import RunConfig
from headlight_trainer.envs.manager import DisplayChoice, EnvManager
from headlight_trainer.envs.select import backend_for
from headlight_trainer.envs.steps import EnvCommand
from headlight_trainer.runners.evaluation.evaluator import Evaluator
from headlight_trainer.runners.evaluation.scores import Scores
from headlight_trainer.runners.evaluation.sources import CheckpointSource
from headlight_trainer.utils.console import Console
from headlight_trainer.utils.plugins import add_import_paths
from headlight_trainer.utils.stopping import StopRequest
from headlight_xorg.errors import HeadlightError

_SHARE_OF_CORES = 0.25  # the rest stays with training


@dataclass(frozen=True)
class EvalJob:
    """Asks for one evaluation."""

    policies: dict[str, Path]  # a checkpoint file for each behavior
    command: EnvCommand
    device: str  # training's


@dataclass
class EvalReport:
    """Answers an `EvalJob`."""

    scores: dict[str, Scores] = field(default_factory=dict)  # by the run's names of behaviors
    warnings: list[str] = field(default_factory=list)
    error: str | None = None


class _Warnings(Console):
    """Keeps warnings for the trainer to show, and drops the rest."""

    def __init__(self) -> None:
        super().__init__(quiet=True)
        self.kept: list[str] = []

    def warn(self, text: str) -> None:
        self.kept.append(text)

    def report(self, text: str) -> None:
        pass


def _serve(connection: Connection, config: RunConfig, display: str, logs: Path) -> None:
    prepare_cpu()
    console, probed, backend = _Warnings(), False, backend_for(config).for_evaluation()
    with EnvManager(backend, config, DisplayChoice(display), logs, console, StopRequest()) as envs:
        while True:
            job: EvalJob = connection.recv()
            logs.mkdir(0o700, parents=True, exist_ok=True)  # it is a temporary folder
            checkpoints = {name: read_checkpoint(path) for name, path in job.policies.items()}
            source = CheckpointSource(SavedRun(logs, checkpoints))
            source.device = job.device if source.is_faster_on_gpu else "cpu"
            envs.backend = envs.backend.for_policies(source.specs.values())
            if not probed:
                probed = bool(envs.probe())
            evaluator = Evaluator(source, config, envs, console.warn)
            scores = evaluator.run(job.command, share_of_cores=_SHARE_OF_CORES)
            named = {evaluator.policy_names[name]: each for name, each in scores.items()}
            connection.send(EvalReport(named, console.kept))
            console.kept.clear()


def main() -> None:
    """Answer jobs until the trainer hangs up. After an error it starts another process."""
    add_import_paths()
    connection = Connection(int(sys.argv[1]))
    with contextlib.suppress(EOFError, ConnectionError):
        try:
            config, display = pickle.loads(connection.recv_bytes())
            _serve(connection, config, display, Path(sys.argv[2]))
        except HeadlightError as error:
            connection.send(EvalReport(error=str(error)))
            while True:  # closing with unread data would reset the socket, and lose the error
                connection.recv_bytes()


if __name__ == "__main__":
    # Under its own name, since the trainer unpickles what this module defines.
    from headlight_trainer.runners.evaluation import worker

    worker.main()
