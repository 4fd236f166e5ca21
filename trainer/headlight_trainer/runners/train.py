"""One run, from its config to its results. It launches the players before torch is imported."""

import functools
import random
import zlib
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from headlight_trainer.autotune.choices import best_num_envs
from headlight_trainer.autotune.env_count import Interrupted
from headlight_trainer.checkpoints.run_folder import RunFolder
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
    why_finished,
)
from headlight_trainer.training.curriculum import Curriculum
from headlight_trainer.utils.console import Console, RunConsole, warnings_to
from headlight_trainer.utils.cores import choose_spinning
from headlight_trainer.utils.imports import garbage_collection_paused
from headlight_trainer.utils.stopping import StopRequest
from headlight_xorg.preflight import quick_check

if TYPE_CHECKING:
    from headlight_trainer.checkpoints.checkpoint import Checkpoint
    from headlight_trainer.checkpoints.first_weights import FirstWeights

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
        # This checks the request. Its behaviors' defaults hold only until the environment is seen.
        asked = request.resolve(warn=console.warn if not (rank and rank.number) else lambda _: None)
        if rank:
            from headlight_trainer.distributed.process_group import ProcessGroup

            rank.refuse_what_cannot_be_shared(asked)
            display = rank.own_display(display)
            group = stack.enter_context(ProcessGroup(rank, stop))
            group.warn = console.warn

        def agreed(value: _T) -> _T:
            """Return the first rank's value, for what chance or a measurement decides."""
            return group.broadcast(value) if group else value

        seed = asked.env_settings.seed
        seed = agreed(random.randrange(10_000) if seed == -1 else seed)
        request.set("env_settings.seed", seed, "--seed")
        asked = asked.updated("env_settings", seed=seed)
        asked = rank.own_config(asked) if rank else asked
        backend = backend_for(asked)
        folder = stack.enter_context(RunFolder(asked.checkpoint_settings))
        if request.is_implicit_demo:
            refuse_demo_over_another_run(folder)
            console.say(DEMO_NOTE)
        lockstep, envs = asked.env_settings.lockstep, asked.env_settings.num_envs
        if not (lockstep or isinstance(envs, Unmeasured)):
            choose_spinning(envs)  # reading a resumed run's checkpoints loads torch
        saved = agreed(_checkpoints_in(folder, console) if folder.resumes else {})
        if reason := agreed(why_finished(folder, saved, asked)):
            console.say(reason)
            return folder.given
        first = _first_weights(asked, folder, console)
        policies = list(saved.values()) or (first.read_all() if first else [])
        backend = backend.for_policies(agreed([each.spec for each in policies]))
        seed = _seed_after(asked.env_settings.seed, saved)
        asked = asked.updated("env_settings", seed=seed)
        quick_check(require_gpu=display.require_gpu, gpus=display.gpus, report=console.report)
        env_manager = stack.enter_context(
            EnvManager(backend, asked, display, folder.logs, console, stop)
        )
        # Ranks must agree on the placement, and --num-envs auto makes it several times anyway.
        is_kept = not (rank or isinstance(envs, Unmeasured))
        load_torch = functools.partial(_load_torch, asked, env_manager) if is_kept else None
        env_info = agreed(env_manager.probe(load_torch))
        if stop:
            return folder.given
        curriculum = Curriculum(asked, saved.values(), console.say)
        with suppress(Interrupted):
            if isinstance(envs, Unmeasured):
                count = agreed(best_num_envs(env_manager, asked, curriculum.command(), console))
                request.set("env_settings.num_envs", count, "--num-envs")
            config = request.resolve(env_info)
            console.say(request.describe_defaults(config))
            config = rank.own_config(config) if rank else config
            for checkpoint in saved.values():
                config = config.fitted_to(checkpoint.spec)
            if folder.resumes and (changes := list(changed_keys(folder, saved, config))):
                console.say("\n  ".join(["Changed since the run was saved:", *changes]))
            curriculum.announce()
            goal_task = env_manager.backend.goal_task(config, console)
            envs, placement = config.env_settings.num_envs, config.gym_settings.placement
            env_manager.start(envs, placement, curriculum.command())
            if not lockstep:  # where no timing may take threads away again
                in_process = env_manager.backend.traits.in_process
                choose_spinning(0 if in_process else env_manager.pool.settings.workers)
            # torch takes seconds to import, so that is done while the players start.
            with garbage_collection_paused():
                from headlight_trainer.runners.training_session import TrainingSession

            session = TrainingSession(config, folder, env_manager, console, stop, group, seed)
            session.train(saved, first, curriculum, display, goal_task)
        return folder.given


def _load_torch(config: RunConfig, env_manager: EnvManager) -> None:
    """Make the training device the current one, so that a simulator's "cuda" is that GPU."""
    if not config.env_settings.lockstep:
        choose_spinning(0)  # a simulator has no workers
    with garbage_collection_paused():
        from headlight_trainer.compute.devices import choose_device

    settings, gpu = config.torch_settings, env_manager.displays[0].gpu
    asked = None if settings.is_auto else settings.device
    choose_device(asked, gpu.uuid if gpu else None, False, lambda _: None)


def _seed_after(seed: int, saved: dict[str, "Checkpoint"]) -> int:
    """Derive a resumed run's seed from its steps, so that it plays new episodes, repeatably."""
    steps = sum(checkpoint.step for checkpoint in saved.values())
    return zlib.crc32(f"{seed} {steps}".encode()) % 2**31 if steps else seed


def _first_weights(config: RunConfig, folder: RunFolder, console: Console) -> "FirstWeights | None":
    has_path = any(settings.init_path for settings in config.all_settings.values())
    if not (has_path or config.checkpoint_settings.initialize_from):
        return None
    with garbage_collection_paused():
        from headlight_trainer.checkpoints.first_weights import FirstWeights

    return FirstWeights(config, folder.path, console.warn)


def _checkpoints_in(folder: RunFolder, console: Console) -> dict[str, "Checkpoint"]:
    with garbage_collection_paused():
        from headlight_trainer.checkpoints.checkpoint import newest_whole_checkpoint

    names = folder.saved_behaviors()
    return {name: newest_whole_checkpoint(folder.path / name, console.warn) for name in names}
