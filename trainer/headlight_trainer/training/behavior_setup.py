"""Sets up a behavior when its first agent appears: settings, memory, networks and weights."""

from dataclasses import dataclass, field
from pathlib import Path

import torch

from headlight_trainer.checkpoints.checkpoint import (
    Checkpoint,
    newest_whole_checkpoint,
    read_checkpoint,
)
from headlight_trainer.checkpoints.layout import run_path
from headlight_trainer.checkpoints.run_folder import RunFolder
from headlight_trainer.compute.group import ALONE, LocalGroup
from headlight_trainer.config.behavior import BehaviorSettings
from headlight_trainer.config.presets import EFFICIENT
from headlight_trainer.config.run import RunConfig
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.models.precision import has_bfloat16, reduce_precision
from headlight_trainer.storage.memory_budget import MemoryBudget
from headlight_trainer.training.behavior_trainer import BehaviorTrainer
from headlight_trainer.training.curriculum import PART as LESSONS
from headlight_trainer.training.curriculum import Curriculum
from headlight_trainer.training.opponent_pool import OpponentPool
from headlight_trainer.training.restore import restore, settings_for
from headlight_trainer.utils.console import Console
from headlight_xorg.errors import HeadlightError


@dataclass
class BehaviorSetup:
    """Makes each behavior's trainer. `config` gains the settings that presets choose for it."""

    config: RunConfig
    folder: RunFolder
    awaited: dict[str, Checkpoint]  # of a resumed run's behaviors that have not appeared yet
    curriculum: Curriculum
    device: torch.device
    console: Console
    group: LocalGroup = ALONE
    budget: MemoryBudget = field(default_factory=MemoryBudget)

    def create(self, spec: BehaviorSpec) -> BehaviorTrainer:
        """Return the behavior's trainer, with the weights that it resumes or starts from."""
        self.config = self.config.fitted_to(spec)
        folder, settings = self.folder.of_behavior(spec.name), self.config.settings_of(spec.name)
        inference, seed = self.config.checkpoint_settings.inference, self.config.env_settings.seed
        self.console.say(f"{spec.name} {spec.describe()}")
        if self.config.preset == EFFICIENT:
            self.console.say(f"{spec.name} trains with {settings.trainer_type}.")
        checkpoint = self.awaited.get(spec.name) or self._first_weights(spec.name, settings)
        settings = settings_for(checkpoint, settings)
        self.budget.reserve(spec, settings, self.device)
        lockstep = self.config.env_settings.lockstep
        trainer = BehaviorTrainer(
            spec, settings, self.device, seed, inference, self.group, self.console.warn, lockstep
        )
        self.console.say(self.budget.reserve_networks(spec, settings, trainer.algorithm.footprint))
        # On a CPU the choice rests on a timing, which a repeatable run cannot.
        is_timed = self.device.type == "cpu" and lockstep
        if has_bfloat16(self.device) and not is_timed:
            reduce_precision(trainer.algorithm.networks(), self.device)
        for name in trainer.algorithm.signals:
            if settings.reward_signals.named[name].network_settings.memory:
                self.console.warn(f"The {name} signal has no memory; that key does nothing.")
        self._give_lessons(trainer)
        if settings.self_play and not inference:
            trainer.other_parts["self_play"] = OpponentPool(trainer, seed)
        self._load_weights(trainer, folder, checkpoint)
        return trainer

    def _load_weights(
        self, trainer: BehaviorTrainer, folder: Path, checkpoint: Checkpoint | None
    ) -> None:
        name, say, afresh = trainer.spec.name, self.console.say, []
        if saved := self.awaited.pop(name, None):
            afresh = restore(trainer, saved, weights_only=False, warn=self.console.warn)
            say(f"{name} resumes from step {saved.step:,}.")
            for line in saved.notes:
                say(line)
            if note := trainer.algorithm.load_experience(folder):
                say(note)
        elif checkpoint:
            afresh = restore(trainer, checkpoint, weights_only=True, warn=self.console.warn)
            say(f"{name} starts from weights of step {checkpoint.step:,}.")
        elif self.config.checkpoint_settings.inference:
            self.console.warn(f"{name} is untrained. Add --resume or --initialize-from.")
        if afresh:
            self.console.warn(
                f"These saved parts of '{name}' do not fit, and start afresh where they "
                f"differ: {', '.join(afresh)}."
            )

    def _give_lessons(self, trainer: BehaviorTrainer) -> None:
        name, curriculum = trainer.spec.name, self.curriculum
        if curriculum.numbers:
            trainer.other_parts[LESSONS] = curriculum
            trainer.summary.lesson_numbers = curriculum.numbers
        if name in curriculum.returns:
            goal = trainer.settings.max_steps
            trainer.listeners.append(
                lambda episodes: curriculum.observe(name, episodes.returns, trainer.step / goal)
            )

    def _first_weights(self, name: str, settings: BehaviorSettings) -> Checkpoint | None:
        start = self.config.checkpoint_settings
        source = self.folder.path / name
        if start.initialize_from:
            source = run_path(start.results_dir, start.initialize_from) / name
        if settings.init_path:
            # As in ML-Agents, a bare file name is one of that behavior's checkpoints.
            path = Path(settings.init_path).expanduser()
            path = source / path if path.name == settings.init_path else path
            return read_checkpoint(self.folder.as_before_start(path))
        if not start.initialize_from:
            return None
        source = self.folder.as_before_start(source)
        if not any(source.glob("*.pt")):
            raise HeadlightError(
                f"--initialize-from: there is no checkpoint in {source}. Name a run in the same "
                f"results folder that trained '{name}'."
            )
        return newest_whole_checkpoint(source, self.console.warn)
