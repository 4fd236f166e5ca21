"""The runs on a host. All that is known of one is its container's labels, state and log."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from docker import APIClient

from headlight.deploy.blobs import fingerprint
from headlight.deploy.containers import STOP_GRACE_S, create_container
from headlight.deploy.job import Job
from headlight_xorg.errors import HeadlightError

_RUN, _TREE, _JOB = "headlight.run", "headlight.tree", "headlight.job"

# What docker/keeper.sh says.
FINISHED = "keeper: the run is finished."
FAILED = "keeper: training failed"
GAVE_UP = "keeper: giving up"


class Line(NamedTuple):
    """A line of a run's log, with the host's time in seconds."""

    time: float
    text: str


@dataclass(frozen=True)
class Run:
    """A deployed run, which is one container on the host."""

    engine: APIClient
    container: str
    labels: dict[str, str]

    @property
    def id(self) -> str:
        return self.labels[_RUN]

    @property
    def tree(self) -> str:
        return self.labels[_TREE]

    def does(self, job: Job, image: str) -> bool:
        return self.labels[_JOB] == _fingerprint(self.engine, job, image)

    def state(self) -> str:
        last = "".join(line.text for line in self.log(tail=1))
        if last.startswith((FINISHED, GAVE_UP)):
            return "finished" if last == FINISHED else "failed"
        state = self._inspect()
        if state["Restarting"]:
            return "restarting"
        if not state["Running"]:
            # An error here is Docker's own, as when the driver did not load after a reboot.
            return "failed" if state["Error"] or last.startswith(FAILED) else "stopped"
        return "unhealthy" if state.get("Health", {}).get("Status") == "unhealthy" else "training"

    def is_active(self) -> bool:
        return self.state() in ("training", "restarting", "unhealthy")

    def latest(self) -> str:
        lines = [line.text for line in self.log(tail=50) if not line.text.startswith("keeper:")]
        if self.state() != "failed":
            lines = [line for line in lines if " steps/s" in line] or lines
        return self._inspect()["Error"] or (lines or [""])[-1]

    def log(self, tail: int | None = None, after: float | None = None) -> list[Line]:
        text = self.engine.logs(
            self.container, timestamps=True, tail="all" if tail is None else tail, since=after
        )
        return list(_lines(text, after))

    def follow(self, after: float | None) -> Iterator[Line]:
        """Yield the log's new lines until the container next exits."""
        for part in self.engine.logs(self.container, timestamps=True, stream=True, since=after):
            yield from _lines(part, after)

    def start(self) -> float:
        """Start the container, and return the host's time at the start."""
        self.engine.restart(self.container, timeout=STOP_GRACE_S)
        return _seconds(self._inspect()["StartedAt"])

    def stop(self) -> bool:
        """Stop the container. Return False if training had to be killed before it saved."""
        self.engine.stop(self.container, timeout=STOP_GRACE_S)
        return bool(self._inspect()["ExitCode"] != 137)

    def remove(self) -> None:
        """Remove the container. Its results stay, in a named volume."""
        self.engine.stop(self.container, timeout=STOP_GRACE_S)
        self.engine.remove_container(self.container)

    def _inspect(self) -> dict[str, Any]:
        return dict(self.engine.inspect_container(self.container)["State"])


def create_run(engine: APIClient, job: Job, image: str) -> Run:
    """Create the job's container, without starting it."""
    labels = {_RUN: job.run_id, _TREE: job.tree, _JOB: _fingerprint(engine, job, image)}
    on_host = {
        # The only policy that is promised to outlast a reboot and to honor a stop.
        "restart_policy": {"Name": "unless-stopped"},
        "log_config": {"type": "json-file", "config": {"max-size": "20m", "max-file": "5"}},
    }
    # Names are unique, so two deploys at once cannot both train the run.
    readable = re.sub(r"[^A-Za-z0-9_.]", "-", job.run_id)[:40]
    name = f"headlight-{readable}-{fingerprint(job.run_id)[:6]}"
    container = create_container(
        engine,
        image,
        ["headlight-keeper", *job.command],
        job.hardware,
        on_host,
        variables=job.variables,
        name=name,
        labels=labels,
        working_dir=job.folder,
        detach=True,
    )
    return Run(engine, container, labels)


def all_runs(engine: APIClient) -> dict[str, Run]:
    """Return the host's runs, by id."""
    found = engine.containers(all=True, filters={"label": _RUN})
    runs = (Run(engine, each["Id"], each["Labels"]) for each in found)
    return {run.id: run for run in sorted(runs, key=lambda run: run.id)}


def find_run(engine: APIClient, run_id: str | None) -> Run:
    """Return the run of that id. With none, it is the only run, or the only one in training."""
    runs = all_runs(engine)
    if not runs:
        raise HeadlightError("The host has no runs. Start one with `headlight deploy HOST ...`.")
    if run_id is not None:
        chosen = [run for run in runs.values() if run.id == run_id.rstrip("/")]
    else:
        chosen = [run for run in runs.values() if len(runs) == 1 or run.is_active()]
    if len(chosen) != 1:
        problem = "Name a run" if run_id is None else f"There is no run '{run_id}'"
        raise HeadlightError(f"{problem}. The host has: {', '.join(runs)}.")
    return chosen[0]


def _fingerprint(engine: APIClient, job: Job, image: str) -> str:
    hardware = job.variables | job.hardware.environment, job.hardware.shm_size
    return fingerprint(engine.inspect_image(image)["Id"], job.command, job.tree, hardware)


def _seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def _lines(data: bytes, after: float | None) -> Iterator[Line]:
    time = 0.0
    for line in filter(None, data.decode(errors="replace").split("\n")):
        timestamp, _, text = line.partition(" ")
        try:
            time = _seconds(timestamp)
        except ValueError:
            text = line  # Docker's own complaint, as about a log that a power cut damaged
        if after is None or time > after:
            yield Line(time, text)
