"""Measures where a run's time goes: for the console, for TensorBoard and for the report."""

import contextlib
import functools
import time
from dataclasses import replace

import torch

from headlight_trainer.compute.devices import uuid_of
from headlight_trainer.config.presets import EFFICIENT
from headlight_trainer.envs.unity.backend import UnityBackend
from headlight_trainer.metrics.tensorboard import EventFile
from headlight_trainer.profiling.bottleneck import Setup, find_bottleneck
from headlight_trainer.profiling.learning import lack_of_progress
from headlight_trainer.profiling.machine import describe_machine
from headlight_trainer.profiling.meter import Meter
from headlight_trainer.profiling.profile import PROFILE, SpeedProfile
from headlight_trainer.profiling.unity_timers import data_folder, player_shares
from headlight_trainer.profiling.usage import Usage
from headlight_trainer.training.behavior_trainer import BehaviorTrainer
from headlight_trainer.training.callbacks import Callback, SummaryEvent
from headlight_trainer.training.run import Run
from headlight_trainer.utils.cores import own_cores
from headlight_trainer.utils.files import write_atomically
from headlight_xorg.errors import HeadlightError
from headlight_xorg.gpu.gpus import Gpu, find_gpus

_SAVE_EVERY_S = 30.0


class Profiler(Callback):
    """Counts from a run's first tick, so that starting is left out, and ends with a verdict."""

    def __init__(self) -> None:
        self._cores = own_cores()
        self._summarized = Usage()
        self._save_at_s = 0.0
        self._began_at = time.time()

    def on_start(self, run: Run) -> None:
        self._run = run
        self._gpus = _gpus_in_use(run)
        self._meter = Meter(run.timers, self._gpus)
        self._events = EventFile(run.folder.logs, sum(run.steps.values()))
        self._setup = self._find_setup()

    def on_tick(self, run: Run) -> None:
        if self._meter.is_due:
            self._read()
            run.status_lines = self._lines(self._meter.recent())
            if (wall_s := self._meter.whole().wall_s) > self._save_at_s:
                self._save_at_s = min(2 * wall_s, wall_s + _SAVE_EVERY_S)
                with contextlib.suppress(HeadlightError):  # a checkpoint reports a full disk
                    self._save()

    def on_summary(self, run: Run, event: SummaryEvent) -> None:
        if (device := run.controller.trainers[event.behavior].policy.device).type == "cuda":
            peak = torch.cuda.max_memory_reserved(device) / 2**20
            run.log(event.behavior, "Speed/GPU Memory Peak MiB", peak)
        self._summarize()

    def on_end(self, run: Run) -> None:
        """Take the last reading, which has to come before the players end."""
        run.timers.lap("saving")
        self._read()
        self._meter.close()
        if run.has_failed:
            return
        self._summarize()
        self._read_player_timers()
        self._save()
        usage = self._meter.whole()
        verdict = f"Verdict: {find_bottleneck(usage, self._setup)}"
        for line in [*_unimproved(run), *self._lines(usage), verdict]:
            run.console.say(line)

    def recent_profile(self) -> SpeedProfile:
        """Return the profile of the last two minutes. Any thread may call this."""
        return self._profile(self._meter.recent())

    def _read(self) -> None:
        schedules = [trainer.schedule for trainer in self._run.controller]
        counts = Usage(
            steps=sum(self._run.steps.values()),
            decoding_s=self._run.env_manager.pool.decoding_s,
            gradient_steps=sum(each.algorithm.gradient_steps for each in schedules),
            graphed_steps=sum(each.graphed_steps for each in schedules),
        )
        self._meter.read(counts)
        self._setup = self._find_setup()

    def _read_player_timers(self) -> None:
        env_manager = self._run.env_manager
        player = (
            env_manager.backend.command if isinstance(env_manager.backend, UnityBackend) else ()
        )
        if player and data_folder(player[0]).is_dir() and not self._run.is_cut_short:
            env_manager.pool.close()  # a player writes its timers as it quits
            shares = player_shares(player[0], self._began_at)
            self._setup = replace(self._setup, player_shares=shares)

    def _lines(self, usage: Usage) -> list[str]:
        return usage.lines(self._cores, trains_on_gpu=self._setup.on_gpu) if usage.wall_s else []

    def _summarize(self) -> None:
        """Logs the stretch since the last call, unless it holds no reading yet."""
        whole = self._meter.whole()
        stretch = whole - self._summarized
        if stretch.wall_s and not self._run.config.checkpoint_settings.inference:
            self._summarized = whole
            self._events.write(sum(self._run.steps.values()), stretch.scalars(), {})

    def _save(self) -> None:
        if not self._run.config.checkpoint_settings.inference:
            text = self._profile(self._meter.whole()).model_dump_json(indent=4)
            write_atomically(self._run.folder.logs / PROFILE, text.encode())

    def _profile(self, usage: Usage) -> SpeedProfile:
        verdict, env_manager = find_bottleneck(usage, self._setup), self._run.env_manager
        rendering = {"Display": env_manager.displays[0].backend, "Renderer": env_manager.renderer}
        return SpeedProfile(
            limit=verdict.limit,
            verdict=str(verdict),
            usage=usage,
            processes=self._meter.processes(),
            setup=self._setup,
            machine=self._machine | rendering | {"Trains on": self._setup.device},
        )

    @functools.cached_property
    def _machine(self) -> dict[str, str]:
        return describe_machine(self._gpus)

    def _find_setup(self) -> Setup:
        config, env_manager = self._run.config, self._run.env_manager
        trainers = list(self._run.controller)
        draws = env_manager.renderer != "none" and not config.engine_settings.no_graphics
        max_steps_per_update = [
            trainer.algorithm.hyper.auto_steps_per_update[1]
            for trainer in trainers
            if trainer.has_auto_ratio
        ]
        return Setup(
            environment=env_manager.kind,
            cores=self._cores,
            num_envs=config.env_settings.num_envs,
            device=str(trainers[0].policy.device),
            has_gpu=bool(self._gpus),
            has_cameras=any(s.is_image for trainer in trainers for s in trainer.spec.sensors),
            is_discrete=not any(trainer.spec.continuous for trainer in trainers),
            draws=draws,
            draws_in_software=draws and env_manager.displays[0].software,
            time_scale=config.engine_settings.time_scale,
            batch_products=max(map(_batch_products, trainers)),
            replays=not all(trainer.settings.traits.on_policy for trainer in trainers),
            overlaps=any(trainer.schedule.overlaps for trainer in trainers),
            lockstep=config.env_settings.lockstep,
            is_efficient=config.preset == EFFICIENT
            and not any(trainer.settings.traits.on_policy for trainer in trainers),
            auto_steps_per_update=max(max_steps_per_update, default=None),
            is_batched=env_manager.backend.env_info.is_batched,
        )


def _unimproved(run: Run) -> list[str]:
    """Return a line for each behavior whose return should have risen and has not."""
    start, lines = run.config.checkpoint_settings, []
    for trainer in run.controller:
        settings, sensors = trainer.settings, trainer.spec.sensors
        # A trained start, a stronger opponent or a harder lesson can each keep the return level.
        is_pretrained = start.initialize_from or settings.init_path or settings.behavioral_cloning
        gets_harder = settings.self_play or any(trainer.summary.lesson_numbers.values())
        if start.inference or is_pretrained or gets_harder:
            continue
        has_vectors = not all(sensor.is_image for sensor in sensors)
        if problem := lack_of_progress(trainer.summary.curve, settings, has_vectors=has_vectors):
            lines.append(f"{trainer.spec.name} has not improved: {problem}")
    return lines


def _batch_products(trainer: BehaviorTrainer) -> int:
    weights = sum(tensor.numel() for tensor in trainer.policy.parameters())
    return weights * trainer.settings.hyperparameters.batch_size


def _gpus_in_use(run: Run) -> list[Gpu]:
    """Return the GPUs that render, and the one that trains."""
    gpus = [display.gpu for display in run.env_manager.displays if display.gpu]
    device = next(iter(run.controller)).policy.device
    if device.type == "cuda" and (uuid := uuid_of(device.index)) not in [g.uuid for g in gpus]:
        gpus += filter(None, [find_gpus().find(uuid)])
    return gpus
