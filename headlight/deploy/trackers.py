"""The environment variables that trackers read. docker-compose.yml passes on the same ones."""

import os
import re
from collections.abc import Iterable

TRACKER_VARIABLES = {
    "wandb": (
        "WANDB_API_KEY WANDB_BASE_URL WANDB_ENTITY WANDB_JOB_TYPE WANDB_MODE WANDB_NAME "
        "WANDB_NOTES WANDB_PROJECT WANDB_RUN_GROUP WANDB_TAGS"
    ),
    "mlflow": (
        "DATABRICKS_HOST DATABRICKS_TOKEN MLFLOW_EXPERIMENT_ID MLFLOW_EXPERIMENT_NAME "
        "MLFLOW_TRACKING_INSECURE_TLS MLFLOW_TRACKING_PASSWORD MLFLOW_TRACKING_TOKEN "
        "MLFLOW_TRACKING_URI MLFLOW_TRACKING_USERNAME"
    ),
}
# A store on this machine's disk or loopback, which another machine cannot reach.
_LOCAL_ADDRESS = re.compile(r"[./~]|file:|sqlite:|\w+://([^/]*@)?(localhost|127\.)")


def variables_for(loggers: Iterable[str]) -> list[str]:
    """Return the names of the variables that are set here and that these loggers read."""
    names = (name for logger in loggers for name in TRACKER_VARIABLES.get(logger, "").split())
    return [
        name
        for name in names
        if name in os.environ
        and not (name.endswith(("URI", "URL")) and _LOCAL_ADDRESS.match(os.environ[name]))
    ]
