"""Each algorithm's settings. PPO's, POCA's and SAC's have the names and meanings of ML-Agents."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, TypeAdapter, ValidationError, WrapValidator, model_validator

from headlight_trainer.config.fields import (
    AnyCase,
    Count,
    Fraction,
    Natural,
    NonNegative,
    Positive,
    Real,
    Section,
    doc,
    fold_case,
)

Schedule = Annotated[Literal["linear", "constant"], AnyCase]
_SCHEDULE = "With linear, the rate falls to 1e-10 at max_steps."
_N_STEP = "Rewards summed before bootstrapping."


def _number_or_auto(value: Any, _: Any) -> Any:
    """Validates as the form that was written, so that a mistake gets one message and not two."""
    if fold_case(value) == "auto":
        return "auto"
    try:
        return TypeAdapter(Positive).validate_python(value)
    except ValidationError:
        raise ValueError("must be a number above 0, or auto") from None


Ratio = Annotated[float | Literal["auto"], WrapValidator(_number_or_auto)]


class Hyperparameters(Section):
    """The settings that every algorithm has."""

    batch_size: Count = doc(1024, "Steps in one gradient step.")
    buffer_size: Count = doc(10240, "Steps collected for each update.")
    learning_rate: NonNegative = doc(3e-4, "Adam's step size.")
    learning_rate_schedule: Schedule = doc("linear", _SCHEDULE)
    adam_epsilon: Positive = doc(1e-8, "Added to the denominator of Adam's step.")


class OnPolicySettings(Hyperparameters):
    """The settings of an algorithm that takes passes over its latest steps."""

    lambd: Fraction = doc(0.95, "Lambda of generalized advantage estimation.")
    num_epoch: Count = doc(3, "Passes over the buffer in each update.")
    shared_critic: bool = doc(
        False, "The critic shares the policy's encoder and layers. POCA refuses this."
    )
    max_grad_norm: Positive | None = doc(None, "Gradients are scaled down to this norm.")


class PpoSettings(OnPolicySettings):
    """The settings of PPO."""

    beta: NonNegative = doc(5e-3, "Weight of the entropy bonus.")
    epsilon: Positive = doc(0.2, "Clip range of the probability ratio.")
    beta_schedule: Schedule | None = doc(
        None,
        "With linear, beta falls to 1e-5 at max_steps. If unset, it is learning_rate_schedule.",
    )
    epsilon_schedule: Schedule | None = doc(
        None,
        "With linear, epsilon moves to 0.1 at max_steps. If unset, it is learning_rate_schedule.",
    )
    value_weight: NonNegative = doc(0.5, "Weight of the critic's mean squared error.")
    target_kl: Positive | None = doc(
        None, "An update ends once a batch's approximate KL is over 1.5 times this."
    )
    init_std: Positive = doc(
        1.0, "The first standard deviation of continuous actions, whose range is -3 to 3."
    )
    joint_ratio: bool = doc(
        False, "Clip the whole action's probability ratio, and not each dimension's."
    )


class PocaSettings(PpoSettings):
    """The settings of MA-POCA, which are PPO's."""

    @model_validator(mode="after")
    def _the_critic_is_its_own(self) -> Self:
        if self.shared_critic:
            raise ValueError("has shared_critic, but poca's critic sees the whole group; remove it")
        return self


class ReplaySettings(Hyperparameters):
    """The settings of an algorithm that learns from a replay buffer."""

    batch_size: Count = doc(128, "Steps in one gradient step.")
    buffer_size: Count = doc(50_000, "Observations that the replay holds.")
    learning_rate_schedule: Schedule = doc("constant", _SCHEDULE)
    buffer_init_steps: Natural = doc(0, "Steps collected before the first update.")
    steps_per_update: Ratio = doc(
        1.0,
        "Steps per gradient step, over all agents and players. With auto, as many gradient steps "
        "are taken as fit into the waits for players.",
    )
    auto_steps_per_update: tuple[Positive, Positive] = doc(
        (1, 8), "The fewest and the most steps per gradient step that auto may use."
    )
    reward_signal_steps_per_update: Positive | None = doc(
        None, "Steps per gradient step of learned reward signals; steps_per_update if unset."
    )
    hindsight: Fraction = doc(
        0.8,
        "In an environment with goals, the share of a minibatch that gets a goal which its episode "
        "went on to achieve.",
    )
    compress_replay: bool = doc(False, "Keep camera frames in the replay compressed, without loss.")
    save_replay_buffer: bool = doc(False, "Save the replay with checkpoints, for --resume.")

    @model_validator(mode="after")
    def _a_batch_fits(self) -> Self:
        if 2 * self.batch_size > self.buffer_size:
            raise ValueError("needs a buffer_size of at least twice its batch_size")
        return self

    @model_validator(mode="after")
    def _the_range_is_in_order(self) -> Self:
        fewest, most = self.auto_steps_per_update
        if fewest > most:
            raise ValueError(f"needs auto_steps_per_update in rising order: [{most:g}, {fewest:g}]")
        return self


class ValueLearningSettings(ReplaySettings):
    """The settings that SAC and DQN share."""

    n_step: Count = doc(1, _N_STEP)
    initial_gamma: Fraction | None = doc(
        None, "The extrinsic discount starts here, and rises to its own gamma over gamma_steps."
    )
    gamma_steps: Count = doc(20_000, "The steps over which the discount rises.")
    random_shift: Annotated[NonNegative, Field(le=0.25)] = doc(
        0.0,
        "Shift camera frames at random by up to this share of their side, such as 0.05. Grids are "
        "never shifted.",
    )
    value_bins: Annotated[Count, Field(ge=21, le=1024)] | None = doc(
        None,
        "Learn values as distributions over this many bins, such as 65. They cover values within "
        "±50, and rewards are scaled down as far as their returns need.",
    )


class SacSettings(ValueLearningSettings):
    """The settings of SAC."""

    tau: Fraction = doc(0.005, "How far the target critics move at each update.")
    init_entcoef: Positive = doc(1.0, "The entropy coefficients' first value.")
    target_entropy: Annotated[Real, Field(lt=0.69)] = doc(
        -1.0,
        "The entropy that is kept in each continuous action. In actions of -1 to 1, the noise is "
        "about 0.09 at -1, and 0.03 at -2.",
    )
    cross_entropy_weight: NonNegative = doc(
        0.0,
        "Also fit discrete choices to the softmax of their values, with this weight, such as 1. It "
        "lets the policy return to a choice that it had given up.",
    )
    shared_encoder: bool = doc(
        False, "The critics train the policy's encoders, and have none of their own."
    )
    policy_delay: Count = doc(1, "Gradient steps of the critics for each one of the policy.")


class DqnSettings(ValueLearningSettings):
    """The settings of DQN."""

    target_sync_updates: Count = doc(250, "Gradient steps between copies to the target network.")
    n_step: Count = doc(3, _N_STEP)
    double: bool = doc(
        True,
        "Use double Q-learning: the online network picks the next action, and the target "
        "network values it.",
    )
    duelling: bool = doc(True, "Learn a state value and each action's advantage in separate heads.")
    max_grad_norm: Positive = doc(10.0, "Gradients are scaled down to this norm.")
    exploration_initial: Fraction = doc(1.0, "The first chance of a random action.")
    exploration_final: Fraction = doc(0.05, "The last chance of a random action.")
    exploration_fraction: Fraction = doc(
        0.2, "The share of max_steps over which that chance falls."
    )
    exploration_steps: Count | None = doc(
        None, "The steps over which that chance falls, instead of exploration_fraction."
    )
    exploration_temperature: NonNegative = doc(
        0.0,
        "Draw actions from the softmax of their values over this, such as 0.02, in training and "
        "in the exported model. It is lowered where all values are close. With 0, the best is "
        "taken.",
    )
    prioritised: bool = doc(False, "Replay steps with large errors more often.")
    priority_alpha: Fraction = doc(0.6, "A step's priority is its TD error to this power.")
    priority_beta: Fraction = doc(
        0.4, "The first exponent of the importance weights. It rises to 1 at max_steps."
    )
