"""The settings of one behavior, with the names, defaults and meanings of ML-Agents."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_serializer, field_validator, model_validator
from pydantic_core import PydanticKnownError

from headlight_trainer.config.algorithms import BUILT_IN, AlgorithmTraits, trainer_name, traits_of
from headlight_trainer.config.fields import AnyCase, Count, Fraction, Real, Section, doc
from headlight_trainer.config.hyperparameters import DqnSettings, PpoSettings, SacSettings
from headlight_trainer.config.network import NetworkSettings
from headlight_trainer.config.rewards import CloningSettings, RewardSignals
from headlight_trainer.utils.plugins import is_plugin_name


class SelfPlaySettings(Section):
    """How a behavior plays against its own earlier policies."""

    save_steps: Count = doc(20_000, "Steps between snapshots of the policy.")
    team_change: Count | None = doc(
        None, "Steps that one team learns for; 5 x save_steps if unset."
    )
    swap_steps: Count = doc(2000, "The opponent's steps between changes of opponent.")
    window: Count = doc(10, "Snapshots kept to play against.")
    play_against_latest_model_ratio: Fraction = doc(0.5, "The chance of facing the latest policy.")
    initial_elo: Real = doc(1200.0, "The first rating.")


class BehaviorSettings(Section):
    """Everything that decides how one behavior learns."""

    trainer_type: str = doc("ppo", "The algorithm: ppo, poca, sac, dqn or your own module:Class.")
    preset_size: Annotated[Literal["small", "large"], AnyCase] | None = doc(
        None, "The size of the preset efficient. If unset, it is large on a GPU."
    )
    hyperparameters: PpoSettings | SacSettings | DqnSettings = Field(
        {}, validate_default=True, description="The algorithm's settings."
    )
    network_settings: NetworkSettings = doc(NetworkSettings(), "The policy's and critic's shape.")
    reward_signals: RewardSignals = doc(
        RewardSignals(), "What is maximized. Naming any signal replaces the default, extrinsic."
    )
    behavioral_cloning: CloningSettings | None = doc(None, "Fit the policy to recordings.")
    self_play: SelfPlaySettings | None = doc(None, "One team learns, against earlier policies.")
    normalize_reward: bool = doc(
        False,
        "Divide rewards by the running standard deviation of the discounted return, "
        "or by more if a reward would then be over 10.",
    )
    max_steps: Count = doc(500_000, "Steps to train for, summed over all agents and players.")
    time_horizon: Count = doc(64, "Steps after which a return is cut off and bootstrapped.")
    summary_freq: Count = doc(
        50_000, "Steps between summaries, which are the points of the logged curves."
    )
    checkpoint_interval: Count = doc(500_000, "Steps between numbered checkpoints.")
    keep_checkpoints: Count = doc(5, "Numbered checkpoints kept.")
    even_checkpoints: bool = doc(False, "Spread keep_checkpoints evenly over max_steps.")
    threaded: bool | None = doc(
        None, "Let players step during updates. If unset, it is switched on where that is faster."
    )
    init_path: str | None = doc(None, "A checkpoint whose weights start the run.")

    @field_validator("trainer_type", mode="before")
    @classmethod
    def _names_an_algorithm(cls, value: Any) -> str:
        name = trainer_name(value)
        if name not in BUILT_IN and not is_plugin_name(name):
            choices = ", ".join(map(repr, BUILT_IN))
            raise PydanticKnownError("literal_error", {"expected": f"{choices} or module:Class"})
        return name

    @field_validator("hyperparameters", mode="wrap")
    @classmethod
    def _of_the_trainer_type(cls, value: Any, _: Any, info: ValidationInfo) -> Any:
        if "trainer_type" not in info.data:
            return PpoSettings()  # the wrong type is the error to report
        return traits_of(info.data["trainer_type"]).Settings.model_validate(value)

    @field_serializer("hyperparameters")
    def _with_the_keys_of_its_own_class(self, value: Section) -> Any:
        return value.model_dump(mode="json")

    @model_validator(mode="after")
    def _sequences_fit_in_a_batch(self) -> Self:
        memory, batch_size = self.network_settings.memory, self.hyperparameters.batch_size
        if memory and memory.sequence_length > batch_size:
            raise ValueError(
                f"has a memory.sequence_length ({memory.sequence_length}) above its batch_size "
                f"({batch_size}); shorten the first or raise the second"
            )
        return self

    @model_validator(mode="after")
    def _the_trainer_can_do_it(self) -> Self:
        if self.extras and not self.traits.takes_extras:
            able = " or ".join(name for name, traits in BUILT_IN.items() if traits.takes_extras)
            raise ValueError(
                f"has {self.extras[0]}, which needs {able} instead of {self.trainer_type}"
            )
        cloning = self.behavioral_cloning
        if cloning and cloning.fill_replay and self.traits.on_policy:
            raise ValueError(f"has fill_replay, but {self.trainer_type} has no replay; remove it")
        return self

    @model_validator(mode="after")
    def _a_critic_has_layers_to_set(self) -> Self:
        is_shared = getattr(self.hyperparameters, "shared_critic", False)
        network = self.network_settings
        key = "critic_only" if network.critic_only else "critic"
        if getattr(network, key) and (is_shared or not self.traits.has_critic):
            cause = "shared_critic uses the policy's layers" if is_shared else "it has no critic"
            raise ValueError(f"has network_settings.{key}, but {cause}; remove it")
        has_own_encoder = network.critic_only or network.of_critic.encoder != network.encoder
        if has_own_encoder and getattr(self.hyperparameters, "shared_encoder", False):
            own = key if network.critic_only else "an encoder for the critic"
            raise ValueError(f"has shared_encoder and {own}; remove one")
        return self

    @property
    def traits(self) -> type[AlgorithmTraits]:
        """What the behavior's algorithm declares about itself."""
        return traits_of(self.trainer_type)

    @property
    def extras(self) -> list[str]:
        """The keys that train something besides the policy and its critic."""
        learned = [name for name in self.reward_signals.named if name != "extrinsic"]
        return [*learned, "behavioral_cloning"] if self.behavioral_cloning else learned

    @property
    def steps_between_checkpoints(self) -> int:
        if self.even_checkpoints:
            return max(1, self.max_steps // self.keep_checkpoints)
        return self.checkpoint_interval

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json")
