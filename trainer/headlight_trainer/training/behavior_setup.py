"""Sets up a behavior when its first agent appears: settings, memory, networks and weights."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import torch

from headlight_trainer.checkpoints.checkpoint import Checkpoint
from headlight_trainer.checkpoints.first_weights import FirstWeights
from headlight_trainer.checkpoints.run_folder import RunFolder
from headlight_trainer.compute.group import ALONE, LocalGroup
from headlight_trainer.config.defaults import Hardware
from headlight_trainer.config.presets import EFFICIENT
from headlight_trainer.config.run import RunConfig
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.storage.memory_budget import MemoryBudget
from headlight_trainer.training.behavior_trainer import BehaviorTrainer
from headlight_trainer.training.curriculum import PART as LESSONS
from headlight_trainer.training.curriculum import Curriculum
from headlight_trainer.training.opponent_pool import OpponentPool
from headlight_trainer.training.restore import restore
from headlight_trainer.utils.console import Console
from headlight_xorg.errors import HeadlightError


@dataclass
class BehaviorSetup:
    """Makes each behavior's trainer. `config` gains the settings that presets choose for it."""

    config: RunConfig
    folder: RunFolder
    awaited: dict[str, Checkpoint]  # of a resumed run's behaviors that have not appeared yet
    first_weights: FirstWeights | None
    seed: int
    curriculum: Curriculum
    device: torch.device
    console: Console
    group: LocalGroup = ALONE
    budget: MemoryBudget = field(default_factory=MemoryBudget)

    def refuse_another_environment(self, specs: Iterable[BehaviorSpec]) -> None:
        """Refuse to resume where the first agents have none of the saved behaviors."""
        names = list(dict.fromkeys(spec.name for spec in specs))
        if self.awaited and self.awaited.keys().isdisjoint(names):
            raise HeadlightError(
                f"{self.folder.given} trained {', '.join(map(repr, self.awaited))}, but this "
                f"environment has {', '.join(map(repr, names))}. Nothing was changed. To start "
                f"from its weights, give a new --run-id and --initialize-from {self.folder.given}."
            )

    def create(self, spec: BehaviorSpec) -> BehaviorTrainer:
        """Return the behavior's trainer, with the weights that it resumes or starts from."""
        checkpoint = self.awaited.get(spec.name)
        if not checkpoint and self.first_weights:
            checkpoint = self.first_weights.of(spec.name)
        self.config = self.config.fitted_to(spec, self._hardware(checkpoint))
        folder, settings = self.folder.of_behavior(spec.name), self.config.settings_of(spec.name)
        inference, seed = self.config.checkpoint_settings.inference, self.seed
        settings = checkpoint.fitting(settings) if checkpoint else settings
        seen = spec.with_critic_only(settings.network_settings.critic_only)
        self.console.say(f"{spec.name} {seen.describe()}")
        if self.config.preset == EFFICIENT:
            size = f", at preset_size {settings.preset_size}" if settings.preset_size else ""
            self.console.say(f"{spec.name} trains with {settings.trainer_type}{size}.")
        self.budget.reserve(spec, settings, self.device)
        lockstep = self.config.env_settings.lockstep
        trainer = BehaviorTrainer(
            spec,
            settings,
            self.device,
            seed,
            inference,
            self.group,
            self.console.warn,
            lockstep,
            self.console.say,
        )
        self.console.say(self.budget.reserve_networks(spec, settings, trainer.schedule.footprint))
        for name in trainer.algorithm.signals:
            if settings.reward_signals.named[name].network_settings.memory:
                self.console.warn(f"The {name} signal has no memory; that key does nothing.")
        self._give_lessons(trainer)
        if settings.self_play and not inference:
            trainer.other_parts["self_play"] = OpponentPool(trainer, seed)
        self._load_weights(trainer, folder, checkpoint)
        return trainer

    def _hardware(self, checkpoint: Checkpoint | None) -> Hardware:
        """Saved weights need the size that they were trained at, on any device."""
        gpu_bytes = torch.cuda.mem_get_info(self.device)[1] if self.device.type == "cuda" else 0
        size = checkpoint.settings.get("preset_size") if checkpoint else gpu_bytes and "large"
        return Hardware(size or "small", gpu_bytes)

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
            say(f"{name} starts from weights of step {checkpoint.step:,}, in {checkpoint.path}.")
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
