"""The stages of a deploy. Each can be repeated, so deploying again recovers from any break."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path

from docker import APIClient

from headlight.deploy.engine import connect, describe_host
from headlight.deploy.helper import helper, remove_stale_helpers
from headlight.deploy.host import Host
from headlight.deploy.image import build, pull
from headlight.deploy.inputs import files_of_run
from headlight.deploy.job import Job
from headlight.deploy.logs import start_and_follow
from headlight.deploy.runs import Run, all_runs, create_run
from headlight.deploy.sync_client import FileSyncClient, open_file_sync
from headlight_trainer.checkpoints.layout import behaviors_saved_in, run_path
from headlight_trainer.utils.console import Console
from headlight_xorg.diagnosis.signatures import with_advice
from headlight_xorg.errors import HeadlightError
from headlight_xorg.preflight import report
from headlight_xorg.preflight.check import Check

Say = Callable[[str], None]

# The preflight's fixes name settings of Compose, for which deploy has flags.
_DEPLOY_EQUIVALENTS = {
    "HEADLIGHT_CUDA": "In place of HEADLIGHT_CUDA, pass --build-arg CUDA=cu126 or cu130.",
    "HEADLIGHT_SHM_SIZE": "In place of HEADLIGHT_SHM_SIZE, pass --shm-size.",
    "--timeout": "In place of --timeout, pass a longer --timeout-wait.",
}


def launch(
    host: Host, job: Job, image: str | None, args: dict[str, str], console: Console, *, check: bool
) -> str:
    """Take the job through every stage, and return the run's state.

    With no `image` to pull, one is built with the build arguments `args`.
    """

    def detail(text: str) -> None:
        console.say(f"      {text}")

    console.say(f"[1/5] Host {host}")
    with connect(host) as engine:
        detail(
            describe_host(engine, host, needs_gpu=job.hardware.needs_gpu, needs_x86=job.needs_x86)
        )
        remove_stale_helpers(engine)

        console.say("[2/5] Image")
        image = pull(engine, image, detail) if image else build(engine, args, job.hardware, detail)
        runs = all_runs(engine)
        earlier = runs.get(job.run_id)
        if earlier and job.resumes_on_host:
            job = _with_files_of(earlier, job)
        if earlier and earlier.is_active():
            if earlier.does(job, image):
                console.say("The host is already training this, so nothing was changed.")
                return earlier.state()
            raise HeadlightError(
                f"The run '{job.run_id}' is training on the host with other arguments, files or "
                "image. End it with `headlight deploy stop` to go on with these, or choose "
                "another --run-id."
            )

        console.say("[3/5] Files")
        with open_file_sync(engine, image) as sync:
            _send_earlier_runs(sync, job, detail)
            detail(sync.send(list(job.files.values())))
            sync.make_tree(job.tree, job.files, [run.tree for run in runs.values()])

        console.say("[4/5] Preflight" if check else "[4/5] Preflight: skipped")
        if check:
            _preflight(engine, image, job)

        console.say("[5/5] Start")
        if job.variables:
            detail(f"with this machine's {', '.join(job.variables)}")
        if earlier:
            earlier.remove()
        run = create_run(engine, job, image)
        start_and_follow(run, detail, job.patience_s)
        return run.state()


def _with_files_of(earlier: Run, job: Job) -> Job:
    if job.files:
        raise HeadlightError(
            f"With no config, '{job.run_id}' resumes with the files that it has on the host. "
            "To send others, give its config and --env too."
        )
    return dataclasses.replace(job, tree=earlier.tree)


def _send_earlier_runs(sync: FileSyncClient, job: Job, say: Say) -> None:
    """A run to resume or to start from is sent from here, unless the host has its own."""

    def is_on_host(run_id: str) -> bool:
        return any(Path(name).match("*/*.pt") for name in sync.listing(run_id))

    def send(run_id: str, flag: str) -> None:
        if not behaviors_saved_in(folder := run_path(start.results_dir, run_id)):
            raise HeadlightError(
                f"{flag}: the run '{run_id}' has no checkpoint, on the host or in {folder}. "
                "Check its name and --results-dir."
            )
        files = files_of_run(folder)
        say(f"{folder}: {sync.send(list(files.values()))}")
        sync.copy_run(run_id, files)

    start = job.start
    if is_on_host(job.run_id):
        return
    is_here = behaviors_saved_in(here := run_path(start.results_dir, job.run_id))
    if start.resume or (is_here and start.resume_if_exists):
        send(job.run_id, "--resume")
        return
    if is_here:
        say(f"This starts afresh. To continue {here} from this machine, pass --resume.")
    if start.initialize_from and not is_on_host(start.initialize_from):
        send(start.initialize_from, "--initialize-from")


def _preflight(engine: APIClient, image: str, job: Job) -> None:
    with helper(engine, image, job.preflight, job.hardware, working_dir=job.folder) as (_, pipes):
        output = pipes.readall()
    try:
        found = json.loads(output)
    except ValueError:
        if not pipes.errors:
            raise ConnectionError from None
        raise HeadlightError(with_advice(f"The preflight failed: {pipes.errors.strip()}")) from None
    report.print_table([Check(**row) for row in found["checks"]], found["seconds"])
    if not found["ok"]:
        fixes = " ".join(row["fix"] for row in found["checks"] if row["status"] == "failed")
        notes = [note for setting, note in _DEPLOY_EQUIVALENTS.items() if setting in fixes]
        raise HeadlightError(" ".join(["Nothing was started. Fix that, and deploy again.", *notes]))
