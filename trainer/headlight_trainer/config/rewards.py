"""What a behavior maximizes, and whom it imitates."""

from typing import Any

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from headlight_trainer.config.fields import Count, Fraction, Natural, NonNegative, Section, doc
from headlight_trainer.config.network import NetworkSettings

_DEMO_PATH = "A .demo or .npz file, a folder of them, or a Minari dataset's id or folder."


class RewardSettings(Section):
    """What every reward signal has."""

    gamma: Fraction = doc(0.99, "Discount per step.")
    strength: NonNegative = doc(1.0, "Factor on this reward.")
    network_settings: NetworkSettings = doc(
        NetworkSettings(), "The signal's own network, without memory. The extrinsic one has none."
    )


class LearnedRewardSettings(RewardSettings):
    """A reward signal that trains a network of its own."""

    learning_rate: NonNegative = doc(3e-4, "Adam's step size for the signal's network.")
    encoding_size: Count | None = doc(None, "Old name of network_settings.hidden_units.")

    @model_validator(mode="before")
    @classmethod
    def _take_the_old_name(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("encoding_size") and "network_settings" not in data:
            return data | {"network_settings": {"hidden_units": data["encoding_size"]}}
        return data


class RndSettings(LearnedRewardSettings):
    """The settings of random network distillation."""

    learning_rate: NonNegative = doc(1e-4, "Adam's step size for the signal's network.")


class GailSettings(LearnedRewardSettings):
    """The settings of generative adversarial imitation learning."""

    demo_path: str = Field(description=_DEMO_PATH)
    use_actions: bool = doc(False, "The discriminator sees actions too.")
    use_vail: bool = doc(False, "Put a variational bottleneck in the discriminator.")


class RewardSignals(Section):
    """The signals whose sum a behavior maximizes."""

    extrinsic: RewardSettings | None = doc(None, "The environment's own reward.")
    curiosity: LearnedRewardSettings | None = doc(
        None, "Rewards steps whose outcome a learned model predicts badly."
    )
    rnd: RndSettings | None = doc(
        None, "Rewards observations that are new, by random network distillation."
    )
    gail: GailSettings | None = doc(None, "Rewards behavior that resembles recordings.")

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, data: Any) -> Any:
        """A signal counts by being named, even with nothing under it."""
        if not data:
            return {"extrinsic": {}}
        if not isinstance(data, dict):
            return data
        return {name: {} if settings is None else settings for name, settings in data.items()}

    @model_serializer(mode="wrap")
    def _only_the_named(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: settings for name, settings in dump(self).items() if settings is not None}

    @property
    def named(self) -> dict[str, RewardSettings]:
        return {name: settings for name, settings in self if settings is not None}


class CloningSettings(Section):
    """The settings of behavioral cloning."""

    demo_path: str = Field(description=_DEMO_PATH)
    steps: Natural = doc(0, "Steps over which cloning fades out; 0 keeps it on.")
    strength: NonNegative = doc(1.0, "Cloning's learning rate, as a multiple of the trainer's.")
    samples_per_update: Natural = doc(0, "Recorded steps in each pass; 0 takes them all.")
    num_epoch: Count | None = doc(
        None,
        "Passes after each update. If unset, 3, and in a Python environment no more gradient steps "
        "than the update took.",
    )
    batch_size: Count | None = doc(None, "Steps in one gradient step; the trainer's if unset.")
    pretrain_steps: Natural | None = doc(
        None,
        "Gradient steps of cloning before the first step. If unset, a new policy in a Python "
        "environment gets 30 passes, within 2,000 to 50,000 gradient steps, and others get none.",
    )
    fill_replay: bool = doc(False, "Start the replay of SAC or DQN with the recorded steps.")
