"""One run, from its config to its results. It launches the players before torch is imported."""

import random
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from headlight_trainer.autotune.choices import best_num_envs
from headlight_trainer.autotune.env_count import Interrupted
from headlight_trainer.checkpoints.run_folder import RunFolder
from headlight_trainer.config.defaults import EnvInfo
from headlight_trainer.config.env import Unmeasured
from headlight_trainer.config.resolve import Request
from headlight_trainer.config.run import RunConfig
from headlight_trainer.distributed.rank import Rank
from headlight_trainer.envs.manager import DisplayChoice, EnvManager
from headlight_trainer.envs.select import backend_for
from headlight_trainer.runners.start_checks import (
    DEMO_NOTE,
    changed_keys,
    refuse_demo_over_another_run,
)
from headlight_trainer.training.curriculum import Curriculum
from headlight_trainer.utils.console import Console, RunConsole, warnings_to
from headlight_trainer.utils.cores import choose_spinning
from headlight_trainer.utils.imports import garbage_collection_paused
from headlight_trainer.utils.stopping import StopRequest
from headlight_xorg.preflight import quick_check

if TYPE_CHECKING:
    from headlight_trainer.checkpoints.checkpoint import Checkpoint

_T = TypeVar("_T")


def train(
    request: Request, display: DisplayChoice, stop: StopRequest, *, quiet: bool = False
) -> Path:
    """Train as `request` asks, until done or stopped, and return the run's folder."""
    # Only the last choice before torch loads counts, and a plugin or a rank may load it early.
    choose_spinning()
    with ExitStack() as stack:
        rank, group = Rank.from_environment(), None
        console = stack.enter_context(
            RunConsole(stop.__bool__, rank.number if rank else 0, quiet=quiet)
        )
        stack.enter_context(warnings_to(console))
        config = request.resolve()
        if not (rank and rank.number):
            for warning in request.warnings():
                console.warn(warning)
        if rank:
            from headlight_trainer.distributed.process_group import ProcessGroup

            rank.refuse_what_cannot_be_shared(config)
            display = rank.own_display(display)
            group = stack.enter_context(ProcessGroup(rank, stop))
            group.warn = console.warn

        def agreed(value: _T) -> _T:
            """What chance or a measurement decides must still be the same on every rank."""
            return group.broadcast(value) if group else value

        def resolved(env_info: EnvInfo) -> RunConfig:
            whole = request.resolve(env_info)
            return rank.own_config(whole) if rank else whole

        if config.env_settings.seed == -1:
            request.run["env_settings", "seed"] = (agreed(random.randrange(10_000)), "--seed")
        config = resolved(EnvInfo())
        backend = backend_for(config)
        folder = stack.enter_context(RunFolder(config.checkpoint_settings))
        if request.is_implicit_demo:
            refuse_demo_over_another_run(folder)
            console.say(DEMO_NOTE)
        lockstep, envs = config.env_settings.lockstep, config.env_settings.num_envs
        if not (lockstep or isinstance(envs, Unmeasured)):
            choose_spinning(envs)  # reading a resumed run's checkpoints loads torch
        saved = agreed(_checkpoints_in(folder, console) if folder.resumes else {})
        if saved and config.is_done_at({name: each.step for name, each in saved.items()}):
            console.say(f"{folder.given} is finished. To train it further, raise --max-steps.")
            return folder.given
        quick_check(require_gpu=display.require_gpu, gpus=display.gpus, report=console.report)
        env_manager = stack.enter_context(
            EnvManager(backend, config, display, folder.logs, console, stop)
        )
        env_info = agreed(env_manager.probe())
        config = resolved(env_info)
        if stop:
            return folder.given
        for note in request.notes(env_info):
            console.say(note)
        curriculum = Curriculum(config, saved.values(), console.say)
        with suppress(Interrupted):
            if isinstance(config.env_settings.num_envs, Unmeasured):
                count = agreed(best_num_envs(env_manager, config, curriculum.command(), console))
                request.run["env_settings", "num_envs"] = (count, "--num-envs")
                config = resolved(env_info)
            for checkpoint in saved.values():
                config = config.fitted_to(checkpoint.spec)
            if folder.resumes and (changes := list(changed_keys(folder, saved, config))):
                console.say("\n  ".join(["Changed since the run was saved:", *changes]))
            curriculum.announce()
            envs, placement = config.env_settings.num_envs, config.gym_settings.placement
            env_manager.start(envs, placement, curriculum.command())
            if not lockstep:  # where no timing may take threads away again
                in_process = env_manager.backend.in_process
                choose_spinning(0 if in_process else env_manager.pool.settings.workers)
            # torch takes seconds to import, so that is done while the players start.
            with garbage_collection_paused():
                from headlight_trainer.runners.training_session import TrainingSession

            session = TrainingSession(config, folder, env_manager, console, stop, group)
            session.train(saved, curriculum, display)
        return folder.given


def _checkpoints_in(folder: RunFolder, console: Console) -> dict[str, "Checkpoint"]:
    with garbage_collection_paused():
        from headlight_trainer.checkpoints.checkpoint import newest_whole_checkpoint

    names = folder.saved_behaviors()
    return {name: newest_whole_checkpoint(folder.path / name, console.warn) for name in names}
