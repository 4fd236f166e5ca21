"""Gives a behavior that has just been set up what it learns from besides its own steps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from headlight_trainer.algorithms.off_policy import OffPolicyAlgorithm
from headlight_trainer.checkpoints.first_weights import FirstWeights
from headlight_trainer.learning.cloning import Cloning
from headlight_trainer.training.behavior_trainer import BehaviorTrainer
from headlight_trainer.training.curriculum import Curriculum

if TYPE_CHECKING:
    from headlight_trainer.envs.python.goals import GoalTask


@dataclass
class HeadStart:
    """Turns on hindsight, puts recordings in the replay, and clones them before the first step."""

    goal_task: "GoalTask | None"
    curriculum: Curriculum
    first_weights: FirstWeights | None
    clips_rewards: bool
    say: Callable[[str], None]
    is_stopped: Callable[[], bool]

    def __call__(self, trainer: BehaviorTrainer) -> None:
        algorithm, cloning, name = trainer.algorithm, trainer.schedule.cloning, trainer.spec.name
        if self.goal_task:
            self._use_hindsight(trainer, self.goal_task)
        if not cloning:
            return
        is_empty = not algorithm.buffer.size
        if isinstance(algorithm, OffPolicyAlgorithm) and cloning.settings.fill_replay and is_empty:
            steps = algorithm.fill_replay(cloning.demonstrations, self.clips_rewards)
            self.say(f"{name} starts with {steps:,} recorded steps in its replay.")
        self._pretrain(trainer, cloning)

    def _use_hindsight(self, trainer: BehaviorTrainer, task: "GoalTask") -> None:
        def follow_lessons(_: object = None) -> None:
            task.parameters.samplers = self.curriculum.command().parameters

        follow_lessons()
        trainer.update_listeners.append(follow_lessons)
        trainer.use_hindsight(task)
        self.say(f"{trainer.spec.name} has goals, and learns with hindsight.")

    def _pretrain(self, trainer: BehaviorTrainer, cloning: Cloning) -> None:
        name, first = trainer.spec.name, self.first_weights
        steps = cloning.pretrain_steps(has_weights=bool(first and first.of(name)))
        if not steps:
            return
        if cloning.steps_taken < steps:
            recorded = cloning.demonstrations.transitions
            self.say(f"{name} first clones {recorded:,} recorded steps, in {steps:,} minibatches.")
            for _ in trainer.pretrain(cloning, steps):
                if self.is_stopped():
                    return
        trainer.algorithm.start_from_clone()
