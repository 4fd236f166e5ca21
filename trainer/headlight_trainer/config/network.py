"""The shape of a network."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    TypeAdapter,
    WrapValidator,
    model_validator,
)

from headlight_trainer.config.fields import AnyCase, Count, Natural, Section, doc
from headlight_trainer.config.plugins import Arguments
from headlight_trainer.utils.plugins import is_plugin_name

Encoder = Literal[
    "simple", "nature_cnn", "resnet", "match3", "fully_connected", "small", "normalized", "centered"
]
NORMALIZED_ENCODERS = {"normalized", "centered"}


def _one_or_several(value: Any, _: Any) -> Any:
    """Validates as the form that was written, so that a mistake gets one message and not two."""
    if not isinstance(value, list | tuple):
        return TypeAdapter(Count).validate_python(value)
    if not value:
        raise ValueError("must list at least one width")
    return TypeAdapter(list[Count]).validate_python(value)


def _names_a_class(name: str) -> str:
    if not is_plugin_name(name):
        raise ValueError("must be written as module:Class; vis_encode_type chooses a built-in one")
    return name


Widths = Annotated[int | list[int], WrapValidator(_one_or_several)]
Activation = Annotated[
    Literal["swish", "relu", "leaky_relu", "elu", "gelu", "tanh"],
    BeforeValidator(lambda name: "swish" if name == "silu" else name),  # torch's name for it
    AnyCase,
]
Names = Annotated[
    tuple[Annotated[str, Field(coerce_numbers_to_str=True)], ...],  # a Tuple's keys are numbers
    BeforeValidator(lambda names: [names] if isinstance(names, str | int) else names),
]
ClassName = Annotated[str, AfterValidator(_names_a_class)]


class MemorySettings(Section):
    """The size of an LSTM, and how far back it learns."""

    sequence_length: Count = doc(64, "Steps that gradients flow back through.")
    memory_size: Annotated[Count, Field(multiple_of=2)] = doc(
        128, "The size of the memory, which is twice the LSTM's width."
    )


class CriticSettings(Section):
    """Where the critic differs from the policy. A key that is left out follows the policy's."""

    hidden_units: Widths | None = doc(None, "Width of each layer, or a list of widths.")
    num_layers: Natural | None = doc(None, "Dense layers after the encoders.")
    activation: Activation | None = doc(None, "What follows each dense layer.")
    layer_norm: bool | None = doc(None, "Normalize each dense layer's output.")
    encoder: ClassName | None = doc(None, "Your own encoder, as module:Class.")
    encoder_kwargs: Arguments | None = doc(None, "Its arguments.")


class NetworkSettings(Section):
    """The layers between the observations and the heads."""

    normalize: bool = doc(False, "Standardize vector observations by their running moments.")
    hidden_units: Widths = doc(
        128, "Width of each layer, or a list of widths. Images are encoded to the first."
    )
    num_layers: Natural = doc(2, "Dense layers, unless hidden_units lists them; 0 counts as 1.")
    activation: Activation = doc("swish", "What follows each dense layer.")
    layer_norm: bool = doc(False, "Normalize each dense layer's output before its activation.")
    vis_encode_type: Annotated[Encoder, AnyCase] = doc("simple", "The image encoder.")
    encoder: ClassName | None = doc(None, "Your own encoder of all sensors, as module:Class.")
    encoder_kwargs: Arguments = doc({}, "Its arguments.")
    memory: MemorySettings | None = doc(None, "Adds an LSTM.")
    goal_conditioning_type: Annotated[Literal["hyper", "none"], AnyCase] = doc(
        "hyper",
        "With hyper, goal sensors generate the last layer's weights. With none, they are "
        "ordinary inputs.",
    )
    deterministic: bool = doc(False, "Take the likeliest action instead of sampling.")
    critic: CriticSettings | None = doc(None, "Where the critic differs from the policy.")
    critic_only: Names | None = doc(
        None,
        "Sensors or Dict keys that only critics read. If unset, it is the key critic of a Dict "
        "that also has the key policy, as in Isaac Lab.",
    )
    critic_layout: Annotated[Literal["headlight", "mlagents"], AnyCase] = doc(
        "headlight", "How SAC's and POCA's critics are wired. A loaded checkpoint sets it."
    )

    @model_validator(mode="after")
    def _arguments_have_an_encoder(self) -> Self:
        if any(each.encoder_kwargs and not each.encoder for each in (self, self.of_critic)):
            raise ValueError("has encoder_kwargs but no encoder; add encoder: module:Class")
        return self

    @property
    def widths(self) -> list[int]:
        """The width of each dense layer."""
        if isinstance(self.hidden_units, list):
            return self.hidden_units
        return [self.hidden_units] * max(self.num_layers, 1)

    @property
    def of_critic(self) -> "NetworkSettings":
        """The settings that a critic with layers of its own is built from."""
        if self.critic is None:
            return self
        own = {key: value for key, value in self.critic if value is not None}
        if "num_layers" in own:
            own.setdefault("hidden_units", self.widths[0])
        elif "hidden_units" in own:
            own["num_layers"] = len(self.widths)
        if own.get("encoder", self.encoder) != self.encoder:
            own.setdefault("encoder_kwargs", {})
        return self.model_copy(update=own | {"critic": None})
