"""Finds the algorithm that a behavior's settings name."""

import torch

from headlight_trainer.algorithms.base import Algorithm, AlgorithmContext
from headlight_trainer.algorithms.dqn import DQN
from headlight_trainer.algorithms.poca import POCA
from headlight_trainer.algorithms.ppo import PPO
from headlight_trainer.algorithms.sac import SAC
from headlight_trainer.compute.group import ALONE, LocalGroup
from headlight_trainer.config.behavior import BehaviorSettings
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.models.policy import Policy

_BUILT_IN: dict[str, type[Algorithm]] = {"ppo": PPO, "poca": POCA, "sac": SAC, "dqn": DQN}


def algorithm_class(settings: BehaviorSettings) -> type[Algorithm]:
    """The class that `trainer_type` names. A user's class is its own traits."""
    traits = settings.traits
    return traits if issubclass(traits, Algorithm) else _BUILT_IN[settings.trainer_type]


def make_policy(
    spec: BehaviorSpec, settings: BehaviorSettings, device: torch.device, group: LocalGroup = ALONE
) -> Policy:
    """A new policy, with the head that the behavior's algorithm trains."""
    kind, hyper = algorithm_class(settings), settings.hyperparameters
    return Policy(
        spec,
        settings.network_settings,
        device,
        lambda inputs: kind.make_head(inputs, spec, hyper),
        group,
    )


def make_algorithm(
    spec: BehaviorSpec,
    settings: BehaviorSettings,
    device: torch.device,
    seed: int,
    group: LocalGroup = ALONE,
) -> Algorithm:
    """A new algorithm with a new policy, ready to learn."""
    policy = make_policy(spec, settings, device, group)
    algorithm = algorithm_class(settings)(AlgorithmContext(policy, settings, seed, group))
    algorithm.finish_setup()
    return algorithm
