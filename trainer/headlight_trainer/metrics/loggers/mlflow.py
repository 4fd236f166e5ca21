"""The logger behind `loggers: [mlflow]`."""

import os
import re
import time
from collections.abc import Mapping

from headlight_trainer.metrics.loggers.base import (
    Outcome,
    RunInfo,
    import_tracker,
    remember_id,
    resumed_id,
)
from headlight_trainer.utils.mappings import flattened

_MAX_KEY_LENGTH, _MAX_VALUE_LENGTH = 250, 500
_STATUSES = {"finished": "FINISHED", "interrupted": "KILLED", "failed": "FAILED"}


class MlflowLogger:
    """Logs to MLflow, at `tracking_uri` or else wherever MLflow's own settings say."""

    def __init__(self, tracking_uri: str | None = None, experiment: str | None = None) -> None:
        self._mlflow = import_tracker("mlflow")
        self._tracking_uri = tracking_uri
        self._experiment = experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME", "headlight")

    def start(self, run: RunInfo) -> None:
        self._client = self._mlflow.MlflowClient(self._tracking_uri)
        self._id = self._reopen(resumed_id(run, "mlflow")) or self._create(run)
        remember_id(run, "mlflow", self._id)

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        metric, now_ms = self._mlflow.entities.Metric, int(1000 * time.time())
        metrics = [metric(_key(tag), value, now_ms, step) for tag, value in scalars.items()]
        self._client.log_batch(self._id, metrics, synchronous=False)

    def close(self, outcome: Outcome) -> None:
        self._client.set_terminated(self._id, _STATUSES[outcome])  # which waits for what is queued

    def _reopen(self, run_id: str | None) -> str | None:
        """A run that was deleted, or is in another machine's store, is not continued."""
        if run_id is None:
            return None
        try:
            self._client.update_run(run_id, "RUNNING")
        except self._mlflow.exceptions.MlflowException:
            return None
        return run_id

    def _create(self, run: RunInfo) -> str:
        client, param = self._client, self._mlflow.entities.Param
        known = client.get_experiment_by_name(self._experiment)
        experiment = known.experiment_id if known else client.create_experiment(self._experiment)
        run_id = client.create_run(experiment, run_name=run.name).info.run_id
        settings = {_key(key): str(value) for key, value in flattened(run.config).items()}
        client.log_batch(
            run_id, params=[param(k, v[:_MAX_VALUE_LENGTH]) for k, v in settings.items()]
        )
        return str(run_id)


def _key(tag: str) -> str:
    """MLflow takes few characters in a name, and nothing that reads as another path."""
    parts = re.sub(r"[^\w./ :-]", "_", tag).split("/")
    return "/".join(part.strip(".") or "_" for part in parts)[:_MAX_KEY_LENGTH]
