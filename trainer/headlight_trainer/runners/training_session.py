"""Trains in environments that have been launched: puts a run together, runs it and ends it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from headlight_trainer.autotune.choices import faster_device
from headlight_trainer.checkpoints.checkpoint import Checkpoint
from headlight_trainer.checkpoints.first_weights import FirstWeights
from headlight_trainer.checkpoints.run_folder import RunFolder
from headlight_trainer.compute import fast_paths
from headlight_trainer.compute.devices import choose_device, prepare_cpu
from headlight_trainer.compute.group import ALONE
from headlight_trainer.config.run import RunConfig
from headlight_trainer.distributed.coordinator import DistributedCoordinator
from headlight_trainer.distributed.process_group import ProcessGroup
from headlight_trainer.envs.manager import DisplayChoice, EnvManager
from headlight_trainer.envs.worker.channel import EnvironmentEnded
from headlight_trainer.training.behavior_setup import BehaviorSetup
from headlight_trainer.training.best_model import BestModels
from headlight_trainer.training.controller import TrainerController
from headlight_trainer.training.curriculum import Curriculum
from headlight_trainer.training.final_pictures import FinalPictures
from headlight_trainer.training.head_start import HeadStart
from headlight_trainer.training.live_server import LiveServer
from headlight_trainer.training.logger_callback import Loggers
from headlight_trainer.training.loop import run_loop
from headlight_trainer.training.overlap import Overlap
from headlight_trainer.training.profiler_callback import Profiler
from headlight_trainer.training.progress import ProgressDisplay
from headlight_trainer.training.run import Run
from headlight_trainer.training.run_logger import RunLogger
from headlight_trainer.utils.console import Console
from headlight_trainer.utils.plugins import make_plugin
from headlight_trainer.utils.stopping import StopRequest
from headlight_xorg.errors import HeadlightError

if TYPE_CHECKING:
    from headlight_trainer.envs.python.goals import GoalTask

_STOPPED = "Stopped. Continue with --resume."


@dataclass
class TrainingSession:
    """Runs the part of `headlight train` that needs torch."""

    config: RunConfig
    folder: RunFolder
    env_manager: EnvManager
    console: Console
    stop: StopRequest
    group: ProcessGroup | None
    seed: int  # of this stretch of the run, which after a resume is not the config's

    def train(
        self,
        saved: Mapping[str, Checkpoint],
        first: FirstWeights | None,
        curriculum: Curriculum,
        display: DisplayChoice,
        goal_task: "GoalTask | None",
    ) -> None:
        prepare_cpu()
        fast_paths.configure(self.config.torch_settings)
        device = self._choose_device(display)
        config, folder, console, group = self.config, self.folder, self.console, self.group
        setup = BehaviorSetup(
            config,
            folder,
            dict(saved),
            first,
            self.seed,
            curriculum,
            device,
            console,
            group or ALONE,
        )
        controller = TrainerController(setup)
        if not config.checkpoint_settings.inference:
            clips, is_stopped = config.gym_settings.clip_rewards, self.stop.__bool__
            head_start = HeadStart(goal_task, curriculum, first, clips, console.say, is_stopped)
            controller.admission_listeners.append(head_start)
        run = Run(config, folder, controller, self.env_manager, console, self.stop)
        if is_first_rank := not (group and group.rank.number):
            _add_callbacks(run)
        logger = RunLogger(run, writes=is_first_rank)
        seed, ranks = config.env_settings.seed, ""
        if group:
            ranks = f" on each of {group.rank.size} ranks"
        console.say(f"Training on {device}{ranks} with seed {seed}, into {folder.given}")
        torch.manual_seed(self.seed)
        self.stop.rescue = lambda: self._rescue(logger)
        try:
            has_env_ended = self._run_loop(run, logger)
            logger.finish()
        except BaseException as cause:
            self._end_after_failure(run, logger, cause)
            raise
        errors = logger.end_callbacks()
        if logger.has_begun and (self.stop or has_env_ended):
            console.say(_STOPPED)
        self.stop.rescue = lambda: None
        self.env_manager.pool.close()
        if errors:
            raise errors[0]

    def _run_loop(self, run: Run, logger: RunLogger) -> bool:
        """Returns whether the environment ended the run, as stopping Play in the Editor does."""
        controller, workers = run.controller, self.env_manager.pool.settings.workers
        lockstep, say = self.config.env_settings.lockstep, self.console.say
        overlap = Overlap(controller, workers, not (self.group or lockstep), say)
        parts = (self.env_manager, controller, overlap, logger, self.stop)
        try:
            if self.group:
                with DistributedCoordinator(self.group, controller, self.stop, say) as ranks:
                    run_loop(*parts, ranks.poll, ranks.wait_s)
            else:
                run_loop(*parts)
        except EnvironmentEnded as end:
            self.console.say(str(end))
            return True
        return False

    def _end_after_failure(self, run: Run, logger: RunLogger, cause: BaseException) -> None:
        run.has_failed = True
        is_undone = logger.is_failed_start(cause)
        errors = []
        if not is_undone:
            try:
                logger.finish()
            except HeadlightError as error:
                errors.append(error)
        with suppress(Exception):  # a callback that never started may fail to end
            errors += logger.end_callbacks()
        for problem in errors:
            if type(problem) is not type(cause):
                self.console.warn(str(problem))
        if is_undone:
            self.stop.rescue = lambda: None
            with self.stop.saving():
                self.folder.files.undo()

    def _rescue(self, logger: RunLogger) -> None:
        """Save from the watchdog's thread, when the loop is stuck and cannot honor a stop."""
        try:
            logger.save_all()
            self.folder.files.commit()
        except HeadlightError as error:
            self.console.warn(str(error))
        with suppress(Exception):
            self.console.end_live()
        if logger.has_begun:
            self.console.say(_STOPPED)

    def _choose_device(self, display: DisplayChoice) -> torch.device:
        settings, gpu = self.config.torch_settings, self.env_manager.displays[0].gpu
        uuid = gpu.uuid if gpu else None
        if self.group and display.gpus:
            uuid = display.gpus[0]  # a rank's own, even where it draws on another
        asked, warn = settings.device, self.console.warn
        if settings.is_auto:
            usual = choose_device(None, uuid, display.require_gpu, warn)
            asked = faster_device(usual, self.env_manager.pool, self.config, self.console.say).type
            asked = self.group.broadcast(asked) if self.group else asked
            self.config = self.config.updated("torch_settings", device=asked)
        return choose_device(asked, uuid, display.require_gpu, warn)


def _add_callbacks(run: Run) -> None:
    """Add the profiler, then what writes files, then what reports, and last the user's own."""
    config, add = run.config, run.callbacks.add
    profiler, progress = Profiler(), ProgressDisplay()
    add(profiler)
    if not config.checkpoint_settings.inference:
        best = BestModels()
        if config.eval_settings:
            from headlight_trainer.runners.evaluation.periodic import PeriodicEvaluation

            add(PeriodicEvaluation(config, best))
        add(best)
        add(FinalPictures())
    add(progress)
    add(LiveServer(profiler, progress.progress))
    add(Loggers(config.loggers))
    for each in config.callbacks:
        run.callbacks.add_plugin(make_plugin(each.name, each.kwargs, "callbacks"), each.name)
