"""What each algorithm declares about itself. Reading it needs no torch."""

from typing import Any, ClassVar

from headlight_trainer.config.hyperparameters import (
    DqnSettings,
    Hyperparameters,
    OnPolicySettings,
    PocaSettings,
    PpoSettings,
    ReplaySettings,
    SacSettings,
)
from headlight_trainer.utils.plugins import is_plugin_name, load_plugin
from headlight_xorg.errors import HeadlightError


class AlgorithmTraits:
    """The declarations of an algorithm. Every `Algorithm` inherits them, and may override any."""

    Settings: ClassVar[type[Hyperparameters]] = Hyperparameters
    # A built-in algorithm's class, as module:Class. It is imported only to train.
    implementation = ""
    # Whether experience is used for one update and dropped, and not kept in a replay.
    on_policy = True
    # Whether several ranks can train it together.
    multi_rank = False
    # Whether it has a critic besides the policy's own layers.
    has_critic = True
    # Whether it credits agents for their part in a group's reward.
    credits_groups = False
    # Whether it learns from curiosity, RND and GAIL, and can be joined by behavioral cloning.
    takes_extras = False
    # The buffer's columns for the states of LSTMs other than the policy's.
    recurrent_states: tuple[str, ...] = ()

    @classmethod
    def defaults(cls, has_images: bool) -> dict[str, Any]:
        """A behavior's keys for a Gymnasium environment that is given no config."""
        return {}


class OnPolicyTraits(AlgorithmTraits):
    """The declarations that `OnPolicyAlgorithm` starts from."""

    Settings: ClassVar[type[Hyperparameters]] = OnPolicySettings
    multi_rank = True
    takes_extras = True
    recurrent_states: tuple[str, ...] = ("critic_memory",)


class OffPolicyTraits(AlgorithmTraits):
    """The declarations that `OffPolicyAlgorithm` starts from."""

    Settings: ClassVar[type[Hyperparameters]] = ReplaySettings
    on_policy = False


class PpoTraits(OnPolicyTraits):
    """The declarations of PPO."""

    implementation = "headlight_trainer.algorithms.ppo:PPO"
    Settings = PpoSettings

    @classmethod
    def defaults(cls, has_images: bool) -> dict[str, Any]:
        hyperparameters = {
            "batch_size": 256 if has_images else 128,
            "buffer_size": 2048 if has_images else 1024,
            "learning_rate": 5e-4 if has_images else 1e-3,
            "num_epoch": 4 if has_images else 10,
            "epsilon_schedule": "constant",
            "max_grad_norm": 0.5,
        }
        return {"hyperparameters": hyperparameters}


class PocaTraits(PpoTraits):
    """The declarations of MA-POCA."""

    implementation = "headlight_trainer.algorithms.poca:POCA"
    Settings = PocaSettings
    credits_groups = True
    recurrent_states = ("critic_memory", "baseline_memory")


class SacTraits(OffPolicyTraits):
    """The declarations of SAC."""

    implementation = "headlight_trainer.algorithms.sac:SAC"
    Settings = SacSettings
    takes_extras = True
    recurrent_states = ("critic_memory",)

    @classmethod
    def defaults(cls, has_images: bool) -> dict[str, Any]:
        hyperparameters = {
            "batch_size": 64 if has_images else 256,
            "buffer_size": 100_000 if has_images else 1_000_000,
            "buffer_init_steps": 1000 if has_images else 256,
            "steps_per_update": 4 if has_images else 1,
            "learning_rate": 3e-4 if has_images else 1e-3,
            "init_entcoef": 0.1 if has_images else 1.0,
        }
        return {"hyperparameters": hyperparameters}


class DqnTraits(OffPolicyTraits):
    """The declarations of DQN."""

    implementation = "headlight_trainer.algorithms.dqn:DQN"
    Settings = DqnSettings
    has_critic = False
    takes_extras = True

    @classmethod
    def defaults(cls, has_images: bool) -> dict[str, Any]:
        hyperparameters = {
            "batch_size": 32 if has_images else 128,
            "buffer_size": 100_000,
            "buffer_init_steps": 1000,
            "steps_per_update": 4 if has_images else 2,
            "learning_rate": 2.5e-4 if has_images else 1e-3,
            "learning_rate_schedule": "linear",
        }
        return {"hyperparameters": hyperparameters}


BUILT_IN: dict[str, type[AlgorithmTraits]] = {
    "ppo": PpoTraits,
    "poca": PocaTraits,
    "sac": SacTraits,
    "dqn": DqnTraits,
}


def trainer_name(written: object) -> str:
    """A trainer_type as it is looked up: the built-in names are taken in any case."""
    name = str(written).strip()
    return name if is_plugin_name(name) else name.lower()


def traits_of(trainer_type: str) -> type[AlgorithmTraits]:
    """What that algorithm declares. A user's `module:Class` is imported.

    A name that is neither gets the bare declarations; validation is what reports it.
    """
    name = trainer_name(trainer_type)
    if not is_plugin_name(name):
        return BUILT_IN.get(name, AlgorithmTraits)
    found = load_plugin(name, "trainer_type")
    if not (isinstance(found, type) and issubclass(found, AlgorithmTraits)):
        raise HeadlightError(
            f"trainer_type is '{name}', which is no algorithm. Name a subclass of "
            "headlight.OnPolicyAlgorithm, OffPolicyAlgorithm or Algorithm."
        )
    if not (isinstance(found.Settings, type) and issubclass(found.Settings, Hyperparameters)):
        raise HeadlightError(
            f"The Settings of '{name}' must extend those of its base class, as in "
            f"`class Settings({found.__bases__[0].__name__}.Settings)`."
        )
    return found
