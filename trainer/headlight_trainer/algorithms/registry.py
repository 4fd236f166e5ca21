"""Finds the algorithm that a behavior's settings name."""

import pkgutil

import torch

from headlight_trainer.algorithms.base import Algorithm
from headlight_trainer.config.behavior import BehaviorSettings
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.models.policy import Policy


def algorithm_class(settings: BehaviorSettings) -> type[Algorithm]:
    """Return the class that `trainer_type` names. A user's class is its own traits."""
    traits = settings.traits
    return traits if issubclass(traits, Algorithm) else pkgutil.resolve_name(traits.implementation)


def make_policy(spec: BehaviorSpec, settings: BehaviorSettings, device: torch.device) -> Policy:
    """Make a policy with the head that the behavior's algorithm trains."""
    kind, hyper = algorithm_class(settings), settings.hyperparameters
    network = settings.network_settings
    return Policy(spec, network, device, lambda inputs: kind.make_head(inputs, spec, hyper))
