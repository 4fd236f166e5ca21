"""One run, from its config to its results."""

import random
import signal
from pathlib import Path
from typing import TYPE_CHECKING

from trainer.config.resolve import Request
from trainer.config.run import RunConfig
from trainer.hosts import Factory, host_for
from trainer.results.console import Console
from trainer.results.folder import RunFolder
from trainer.stage import DisplayChoice, Stage
from trainer.stopping import StopRequest
from xorg.errors import HeadlightError
from xorg.preflight import quick_check

if TYPE_CHECKING:
    from trainer.results.checkpoint import Checkpoint


def train(
    request: Request,
    display: DisplayChoice,
    stop: StopRequest,
    factory: Factory = Factory(),  # noqa: B008
) -> Path:
    config = request.resolve()
    if config.env_settings.seed == -1:
        request.run["env_settings", "seed"] = (random.randrange(10_000), "--seed")
        config = request.resolve()
    host = host_for(config, factory)
    with Console() as console, RunFolder(config.checkpoint_settings) as folder:
        saved = _checkpoints_in(folder, console) if folder.resumes else {}
        if saved and config.is_done_at({name: each.step for name, each in saved.items()}):
            console.say(f"{folder.path} is finished. To train it further, raise --max-steps.")
            return folder.path
        quick_check(require_gpu=display.require_gpu, gpus=display.gpus, report=console.say)
        with Stage(host, config, display, folder.logs, console, stop) as stage:
            config = request.resolve(stage.size_up())
            if not stop:
                stage.start(config.env_settings.num_envs, config.gym_settings.placement)
                _train_on(stage, config, folder, saved, display, console, stop)
        return folder.path


def _checkpoints_in(folder: RunFolder, console: Console) -> dict[str, "Checkpoint"]:
    from trainer.results.checkpoint import newest_whole_checkpoint

    names = folder.saved_behaviours()
    return {name: newest_whole_checkpoint(folder.path / name, console.warn) for name in names}


def _train_on(
    stage: Stage,
    config: RunConfig,
    folder: RunFolder,
    saved: dict[str, "Checkpoint"],
    display: DisplayChoice,
    console: Console,
    stop: StopRequest,
) -> None:
    # torch takes seconds to import, so that is done while the players start.
    import torch

    from trainer.cast import Cast
    from trainer.devices import choose_device, prepare_cpu
    from trainer.loop import run_loop
    from trainer.results.reporter import Reporter

    prepare_cpu()
    torch.manual_seed(config.env_settings.seed)
    gpu = stage.displays[0].gpu
    device = choose_device(
        config.torch_settings.device, gpu.uuid if gpu else None, display.require_gpu, console.warn
    )
    cast = Cast(config, folder, saved, device, console)
    console.say(f"Training on {device} with seed {config.env_settings.seed}, into {folder.path}")
    reporter = Reporter(config, folder, cast, stage, console)
    try:
        run_loop(stage, cast, reporter, stop)
    except BaseException as cause:
        try:
            reporter.save_all()
        except HeadlightError as error:
            if type(error) is not type(cause):
                console.warn(str(error))
        raise
    reporter.save_all()
    stage.pool.close()
    # A scheduler's SIGKILL follows its SIGTERM within seconds, so nothing optional is done then.
    reporter.conclude(with_pictures=stop.signal in (None, signal.SIGINT))
    if stop and cast.records:
        console.say("Stopped. Continue with --resume.")
