"""The logger behind `loggers: [mlflow]`."""

import os
import re
import time
from collections.abc import Mapping

from headlight_trainer.metrics.loggers.base import Outcome, RunInfo, Tracker
from headlight_trainer.utils.mappings import flattened

_MAX_KEY_LENGTH, _MAX_VALUE_LENGTH = 250, 500
_STATUSES = {"finished": "FINISHED", "interrupted": "KILLED", "failed": "FAILED"}


class MlflowLogger(Tracker):
    """Logs to MLflow, at `tracking_uri` or else wherever MLflow's own settings say."""

    def __init__(self, tracking_uri: str | None = None, experiment: str | None = None) -> None:
        super().__init__("mlflow")
        self._tracking_uri = tracking_uri
        self._experiment = experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME", "headlight")

    def start(self, run: RunInfo) -> None:
        self._client = self.library.MlflowClient(self._tracking_uri)
        self._id = self._reopen(self.resumed_id(run)) or self._create(run)
        self.remember_id(run, self._id)

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        metric, now_ms = self.library.entities.Metric, int(1000 * time.time())
        metrics = [metric(_key(tag), value, now_ms, step) for tag, value in scalars.items()]
        self._client.log_batch(self._id, metrics, synchronous=False)

    def close(self, outcome: Outcome) -> None:
        self._client.set_terminated(self._id, _STATUSES[outcome])  # which waits for what is queued

    def _reopen(self, run_id: str | None) -> str | None:
        """Mark the run as running again, or return None if this store does not have it."""
        if run_id is None:
            return None
        try:
            self._client.update_run(run_id, "RUNNING")
        except self.library.exceptions.MlflowException:
            return None
        return run_id

    def _create(self, run: RunInfo) -> str:
        client, param = self._client, self.library.entities.Param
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
