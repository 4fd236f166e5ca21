"""Routes each behavior's steps to the policy that acts for it."""

from collections.abc import Callable, Iterator

from headlight_trainer.config.run import RunConfig
from headlight_trainer.envs.pool import PollResult
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.envs.steps import Actions, EnvCommand, Steps
from headlight_trainer.training.behavior_setup import BehaviorSetup
from headlight_trainer.training.behavior_trainer import BehaviorTrainer
from headlight_trainer.training.opponent_pool import OpponentPool
from headlight_trainer.training.self_play import SelfPlayController
from headlight_xorg.errors import HeadlightError


class BehaviorRefused(HeadlightError):
    """A behavior that has just appeared cannot be trained as the run asks."""


class TrainerController:
    """Routes each behavior's steps to its trainer, or to its opponent in self-play."""

    def __init__(self, setup: BehaviorSetup) -> None:
        self.trainers: dict[str, BehaviorTrainer] = {}
        self.saved_steps = {name: checkpoint.step for name, checkpoint in setup.awaited.items()}
        self.curriculum = setup.curriculum
        self.opponents: dict[str, OpponentPool] = {}
        self.budget = setup.budget
        self.device = setup.device
        self.admission_listeners: list[Callable[[BehaviorTrainer], None]] = []
        self.is_stopped = False
        self._setup = setup
        self._self_play = SelfPlayController()
        self._checked_specs: dict[str, BehaviorSpec] = {}  # by behavior id

    @property
    def config(self) -> RunConfig:
        """The run's config, with the final settings of each behavior that has appeared."""
        return self._setup.config

    def __iter__(self) -> Iterator[BehaviorTrainer]:
        return iter(self.trainers.values())

    @property
    def finished(self) -> bool:
        """Whether all behaviors are done, including saved ones that have not appeared yet."""
        if not self.trainers or not all(trainer.finished for trainer in self):
            return False
        awaited = {name: self.saved_steps[name] for name in self._setup.awaited}
        return self.is_stopped or self.config.is_done_at(awaited)

    @property
    def progress(self) -> float:
        """The smallest step / max_steps of any behavior."""
        return min((each.step / each.settings.max_steps for each in self), default=0.0)

    def stop(self) -> None:
        """Have every behavior finish now."""
        self.is_stopped = True
        for trainer in self:
            trainer.stop()

    def kept_waiting_by(self) -> list[str]:
        """Saved behaviors that have not come back, once nothing else is left to train."""
        is_idle = self._setup.awaited and all(trainer.finished for trainer in self)
        return list(self._setup.awaited) if is_idle and not self.finished else []

    def decide(self, polled: PollResult, workers: int) -> list[tuple[Steps, Actions]]:
        """Return the actions of all ready agents, with one batch for each policy."""
        if polled.steps and not self.trainers:
            self._setup.refuse_another_environment(steps.spec for steps in polled.steps)
        for steps in polled.steps:
            if self._checked_specs.get(steps.behavior_id) is not steps.spec:
                self._check(steps)
        if polled.wrapper_state:  # so that checkpoints and models carry it
            for trainer in self:
                if trainer.spec.spaces is not None:
                    trainer.spec.spaces["wrappers"] = polled.wrapper_state
        for worker in polled.lost_workers:
            for player in (*self, *self.opponents.values()):
                player.forget_worker(worker, workers)
        if polled.stats:
            for trainer in self:
                trainer.add_stats(polled.stats)
        batches: dict[BehaviorTrainer | OpponentPool, list[Steps]] = {}
        for steps in polled.steps:
            batches.setdefault(self._player_of(steps), []).append(steps)
        return [reply for player, batch in batches.items() for reply in player.decide(batch)]

    def new_command(self) -> EnvCommand | None:
        """Return a command for the players if a lesson or a team's turn has ended."""
        command = self.curriculum.take_command()
        return self.curriculum.command(reset=True) if self._self_play.advance() else command

    def unmatched_names(self) -> list[str]:
        """The behaviors that the config names and no agent has had so far."""
        named = dict.fromkeys([*self.config.behaviors, *self.curriculum.returns])
        return [name for name in named if name not in self.trainers]

    def admit(self, spec: BehaviorSpec) -> BehaviorTrainer:
        """The behavior's trainer, which is set up if this is its first agent."""
        if spec.name not in self.trainers:
            try:
                trainer = self.trainers[spec.name] = self._setup.create(spec)
            except HeadlightError as error:
                raise BehaviorRefused(str(error)) from error
            if opponents := trainer.other_parts.get("self_play"):
                self.opponents[spec.name] = opponents
            for listener in self.admission_listeners:
                listener(trainer)
            if self.is_stopped:
                trainer.stop()
        trainer = self.trainers[spec.name]
        if not trainer.spec.fits(spec):
            raise BehaviorRefused(
                f"Agents that share the Behavior Name '{spec.name}' differ. Give them different "
                f"names.\n  One {trainer.spec.describe()}\n  Another {spec.describe()}"
            )
        return trainer

    def _player_of(self, steps: Steps) -> BehaviorTrainer | OpponentPool:
        if opponents := self.opponents.get(steps.spec.name):
            if not self._self_play.learns(steps.team):
                return opponents
            self._self_play.score(opponents, steps)
        return self.trainers[steps.spec.name]

    def _check(self, steps: Steps) -> None:
        name, is_new = steps.spec.name, steps.spec.name not in self.trainers
        settings = self.admit(steps.spec).settings
        if is_new and steps.groups and not settings.traits.credits_groups:
            self._setup.console.warn(
                f"The agents of '{name}' are in groups. {settings.trainer_type} only adds the "
                "group's reward to each one's own; trainer_type: poca credits them for their part."
            )
        if opponents := self.opponents.get(name):
            self._self_play.register(opponents, steps.team)
        self._checked_specs[steps.behavior_id] = steps.spec
