"""The run's behaviours, each set up when its first agent appears."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import torch

from trainer.behaviour import Behaviour
from trainer.budget import MemoryBudget
from trainer.config.behaviour import BehaviourSettings
from trainer.config.run import RunConfig
from trainer.envs.spec import BehaviourSpec
from trainer.envs.steps import Steps
from trainer.results.checkpoint import Checkpoint, newest_whole_checkpoint, read_checkpoint
from trainer.results.console import Console
from trainer.results.folder import RunFolder, run_path
from trainer.results.record import Record
from xorg.errors import HeadlightError


class Cast:
    def __init__(
        self,
        config: RunConfig,
        folder: RunFolder,
        saved: Mapping[str, Checkpoint],
        device: torch.device,
        console: Console,
    ) -> None:
        self.records: dict[str, Record] = {}
        self._config = config
        self._folder = folder
        self._device = device
        self._console = console
        self._budget = MemoryBudget()
        self._checked_specs: dict[tuple[int, str], BehaviourSpec] = {}
        self._awaited = dict(saved)

    def __iter__(self) -> Iterator[Behaviour]:
        return (record.behaviour for record in self.records.values())

    @property
    def finished(self) -> bool:
        """Behaviours that were met before a resume count, even if they have not come back yet."""
        if not self.records or not all(behaviour.finished for behaviour in self):
            return False
        return self._config.is_done_at({name: each.step for name, each in self._awaited.items()})

    def sort(self, arrived: Sequence[Steps]) -> dict[Behaviour, list[Steps]]:
        batches: dict[Behaviour, list[Steps]] = {}
        for steps in arrived:
            if self._checked_specs.get((steps.worker, steps.group)) is not steps.spec:
                self._admit(steps)
            batches.setdefault(self.records[steps.spec.name].behaviour, []).append(steps)
        return batches

    def unmatched_names(self) -> list[str]:
        return [name for name in self._config.behaviors if name not in self.records]

    def _admit(self, steps: Steps) -> None:
        spec = steps.spec
        if spec.name not in self.records:
            self.records[spec.name] = self._create(spec)
        known = self.records[spec.name].behaviour.spec
        if not known.fits(spec):
            raise HeadlightError(
                f"Agents that share the Behavior Name '{spec.name}' differ. Give them different "
                f"names.\n  One {known.describe()}\n  Another {spec.describe()}"
            )
        self._checked_specs[steps.worker, steps.group] = spec

    def _create(self, spec: BehaviourSpec) -> Record:
        folder, settings = self._folder.of_behaviour(spec.name), self._config.settings_of(spec.name)
        inference, seed = self._config.checkpoint_settings.inference, self._config.env_settings.seed
        self._console.say(f"{spec.name} {spec.describe()}")
        self._console.say(self._budget.reserve(spec, settings))
        behaviour = Behaviour(spec, settings, self._device, seed, inference)
        if saved := self._awaited.pop(spec.name, None):
            behaviour.restore(saved, weights_only=False)
            self._console.say(f"{spec.name} resumes from step {saved.step:,}.")
            if note := behaviour.learner.load_experience(folder):
                self._console.say(note)
        elif first_weights := self._first_weights(spec.name, settings):
            behaviour.restore(first_weights, weights_only=True)
            self._console.say(f"{spec.name} starts from weights of step {first_weights.step:,}.")
        elif inference:
            self._console.warn(f"{spec.name} is untrained. Add --resume or --initialize-from.")
        return Record(behaviour, folder, is_saved=saved is not None, saves=not inference)

    def _first_weights(self, name: str, settings: BehaviourSettings) -> Checkpoint | None:
        start = self._config.checkpoint_settings
        source = self._folder.path / name
        if start.initialize_from:
            source = run_path(start.results_dir, start.initialize_from) / name
        if settings.init_path:
            # As in ML-Agents, a bare file name is one of that behaviour's checkpoints.
            path = Path(settings.init_path).expanduser()
            return read_checkpoint(source / path if path.name == settings.init_path else path)
        if not start.initialize_from:
            return None
        if not any(source.glob("*.pt")):
            raise HeadlightError(
                f"--initialize-from: there is no checkpoint in {source}. Name a run in the same "
                f"results folder that trained '{name}'."
            )
        return newest_whole_checkpoint(source, self._console.warn)
