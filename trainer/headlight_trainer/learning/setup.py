"""Puts an algorithm together with the schedule of its kind."""

import torch

from headlight_trainer.algorithms.base import AlgorithmContext
from headlight_trainer.algorithms.off_policy import OffPolicyAlgorithm
from headlight_trainer.algorithms.on_policy import OnPolicyAlgorithm
from headlight_trainer.algorithms.registry import algorithm_class, make_policy
from headlight_trainer.compute.group import LocalGroup
from headlight_trainer.config.behavior import BehaviorSettings
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.learning.replay_schedule import ReplaySchedule
from headlight_trainer.learning.rollout_schedule import RolloutSchedule
from headlight_trainer.learning.schedule import Schedule


def make_schedule(
    spec: BehaviorSpec,
    settings: BehaviorSettings,
    device: torch.device,
    seed: int,
    group: LocalGroup,
) -> Schedule:
    """Make a new policy, its algorithm, and last the schedule that holds the optimizers."""
    context = AlgorithmContext(make_policy(spec, settings, device), settings, seed, group)
    algorithm = algorithm_class(settings)(context)
    if isinstance(algorithm, OnPolicyAlgorithm):
        return RolloutSchedule(algorithm)
    if isinstance(algorithm, OffPolicyAlgorithm):
        return ReplaySchedule(algorithm)
    return Schedule(algorithm)
