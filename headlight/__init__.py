"""Train reinforcement-learning agents on machines with a GPU and no screen.

What this module exports is the public API. Each name is imported when it is first used, so that
`import headlight` does not wait for torch.
"""

# ruff: noqa: F401  # The imports for type checkers are exported through _MODULE_OF

import importlib
from typing import TYPE_CHECKING, Any

from headlight.api import evaluate, train
from headlight_trainer.envs.unity import compat
from headlight_xorg.errors import HeadlightError

if TYPE_CHECKING:
    from headlight_trainer.algorithms.base import Algorithm, Objective
    from headlight_trainer.algorithms.dqn import DQN
    from headlight_trainer.algorithms.off_policy import OffPolicyAlgorithm
    from headlight_trainer.algorithms.on_policy import OnPolicyAlgorithm
    from headlight_trainer.algorithms.poca import POCA
    from headlight_trainer.algorithms.ppo import PPO
    from headlight_trainer.algorithms.sac import SAC
    from headlight_trainer.envs.adapters.make import make_parallel, make_vec
    from headlight_trainer.envs.unity.side_channels import (
        IncomingMessage,
        OutgoingMessage,
        SideChannel,
    )
    from headlight_trainer.metrics.loggers.base import Logger
    from headlight_trainer.models.backbone import Backbone
    from headlight_trainer.models.batch import Batch
    from headlight_trainer.models.heads import PolicyHead, QHead, SquashedGaussianHead
    from headlight_trainer.runners.evaluation.trained_policy import TrainedPolicy, load
    from headlight_trainer.training.callbacks import Callback
    from headlight_trainer.training.run import Run

compat.install()  # so that the user's side channels can import mlagents_envs

_MODULE_OF = {
    "load": "runners.evaluation.trained_policy",
    "TrainedPolicy": "runners.evaluation.trained_policy",
    "make_vec": "envs.adapters.make",
    "make_parallel": "envs.adapters.make",
    "SideChannel": "envs.unity.side_channels",
    "IncomingMessage": "envs.unity.side_channels",
    "OutgoingMessage": "envs.unity.side_channels",
    "Callback": "training.callbacks",
    "Run": "training.run",
    "Logger": "metrics.loggers.base",
    "Algorithm": "algorithms.base",
    "OnPolicyAlgorithm": "algorithms.on_policy",
    "OffPolicyAlgorithm": "algorithms.off_policy",
    "PPO": "algorithms.ppo",
    "POCA": "algorithms.poca",
    "SAC": "algorithms.sac",
    "DQN": "algorithms.dqn",
    "Objective": "algorithms.base",
    "Batch": "models.batch",
    "Backbone": "models.backbone",
    "PolicyHead": "models.heads",
    "SquashedGaussianHead": "models.heads",
    "QHead": "models.heads",
}
__all__ = ["HeadlightError", "evaluate", "train", *_MODULE_OF]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'headlight' has no attribute '{name}'")
    return getattr(importlib.import_module(f"headlight_trainer.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
