"""The settings of one behaviour, with the names, defaults and meanings of ML-Agents."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from trainer.config.fields import (
    AnyCase,
    Count,
    Natural,
    NonNegative,
    Section,
    Share,
    doc,
)
from trainer.config.hyperparameters import HYPERPARAMETERS, DqnSettings, PpoSettings, SacSettings

Encoder = Literal["simple", "nature_cnn", "resnet", "match3", "fully_connected", "small"]


class MemorySettings(Section):
    sequence_length: Count = doc(64, "Steps that gradients flow back through.")
    memory_size: Annotated[Count, Field(multiple_of=2)] = doc(128, "Twice the LSTM's width.")


class NetworkSettings(Section):
    normalize: bool = doc(False, "Standardise vector observations by their running moments.")
    hidden_units: Count = doc(128, "Width of each layer, and of each image's encoding.")
    num_layers: Natural = doc(2, "Dense layers after the encoders; 0 counts as 1.")
    vis_encode_type: Annotated[Encoder, AnyCase] = doc("simple", "The image encoder.")
    memory: MemorySettings | None = doc(None, "Adds an LSTM.")
    goal_conditioning_type: Annotated[Literal["hyper", "none"], AnyCase] = doc(
        "hyper", "Whether goal sensors generate the last layer's weights."
    )
    deterministic: bool = doc(False, "Take the likeliest action instead of sampling.")


class RewardSettings(Section):
    gamma: Share = doc(0.99, "Discount per step.")
    strength: NonNegative = doc(1.0, "Factor on this reward.")
    network_settings: NetworkSettings = doc(
        NetworkSettings(), "The signal's own network. The extrinsic signal has none."
    )


class RewardSignals(Section):
    extrinsic: RewardSettings = doc(RewardSettings(), "The environment's own reward.")


class BehaviourSettings(Section):
    trainer_type: Annotated[Literal["ppo", "sac", "dqn"], AnyCase] = doc("ppo", "The algorithm.")
    hyperparameters: PpoSettings | SacSettings | DqnSettings = Field(
        {}, validate_default=True, description="The algorithm's settings."
    )
    network_settings: NetworkSettings = doc(NetworkSettings(), "The policy's and critic's shape.")
    reward_signals: RewardSignals = doc(RewardSignals(), "What is maximised.")
    normalize_reward: bool = doc(False, "Divide rewards by the spread of the discounted return.")
    max_steps: Count = doc(500_000, "Decisions to train on, summed over agents and players.")
    time_horizon: Count = doc(64, "Steps after which a return is cut off and bootstrapped.")
    summary_freq: Count = doc(50_000, "Steps between summaries.")
    checkpoint_interval: Count = doc(500_000, "Steps between numbered checkpoints.")
    keep_checkpoints: Count = doc(5, "Numbered checkpoints kept.")
    even_checkpoints: bool = doc(False, "Spread keep_checkpoints evenly over max_steps.")
    threaded: bool = doc(False, "Let players step during updates.")
    init_path: str | None = doc(None, "A checkpoint whose weights start the run.")

    @field_validator("hyperparameters", mode="wrap")
    @classmethod
    def _of_the_trainer_type(cls, value: Any, _: Any, info: ValidationInfo) -> Any:
        if "trainer_type" not in info.data:
            return PpoSettings()  # the wrong type is the error to report
        return HYPERPARAMETERS[info.data["trainer_type"]].model_validate(value)

    @model_validator(mode="after")
    def _sequences_fit_in_a_batch(self) -> Self:
        memory, batch_size = self.network_settings.memory, self.hyperparameters.batch_size
        if memory and memory.sequence_length > batch_size:
            raise ValueError(
                f"has a memory.sequence_length ({memory.sequence_length}) above its batch_size "
                f"({batch_size}); shorten the first or raise the second"
            )
        return self

    @property
    def steps_between_checkpoints(self) -> int:
        if self.even_checkpoints:
            return max(1, self.max_steps // self.keep_checkpoints)
        return self.checkpoint_interval

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json")
