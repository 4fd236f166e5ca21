"""How a Python environment is made and where it runs."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, TypeAdapter, WrapValidator

from headlight_trainer.config.fields import AnyCase, Count, Natural, Positive, Section, doc
from headlight_trainer.config.plugins import Arguments, PluginSettings


def _height_and_width(value: Any) -> Any:
    sides = re.split(r"\s*[xX,]\s*", value) if isinstance(value, str) else value
    sides = [sides] if isinstance(sides, int) else sides
    return sides * 2 if isinstance(sides, list) and len(sides) == 1 else sides


ObservationKind = Annotated[
    Literal["image", "grid", "vector", "entities", "mask", "ignore"], AnyCase
]
_KIND_OF_ALL = TypeAdapter[Any](ObservationKind)
_KINDS_BY_NAME = TypeAdapter[Any](dict[Annotated[str, BeforeValidator(str)], ObservationKind])


def _one_kind_or_several(value: Any, _: Any) -> Any:
    """Validate one kind or a dict of them. A union would report each mistake twice."""
    return (_KINDS_BY_NAME if isinstance(value, dict) else _KIND_OF_ALL).validate_python(value)


class AgentSettings(Section):
    """Places the agents of a PettingZoo environment whose names match one pattern."""

    behavior: str | None = doc(
        None, "The policy that these agents share. If unset, it is their name without its number."
    )
    team: Natural | None = doc(None, "Their side in self-play.")
    group: Annotated[str, BeforeValidator(str)] | None = doc(
        None,
        "Agents of one behavior and team cooperate if they have the same group. With poca, all do "
        "by default.",
    )


class GymSettings(Section):
    """Says how a Gymnasium, batched or PettingZoo environment is made, read and placed."""

    kwargs: Arguments = doc({}, "Arguments for the environment; they may be nested.")
    wrappers: tuple[PluginSettings, ...] = doc(
        (), "module:Class or names in gymnasium.wrappers, innermost first."
    )
    atari: bool = doc(
        False,
        "Give an Atari game the standard preprocessing: 84x84 gray frames, and four frames for "
        "each action.",
    )
    time_limit: Count | None = doc(None, "Truncate episodes after this many environment steps.")
    action_repeat: Count = doc(1, "Environment steps per decision; their rewards add up.")
    action_limit: Positive | None = doc(
        None, "A bound for continuous actions whose space has none, which sac needs."
    )
    pixels: bool = doc(False, "Observe what render() draws instead of the state.")
    observations: Annotated[
        ObservationKind | dict[str, ObservationKind], WrapValidator(_one_kind_or_several)
    ] = doc({}, "The kind of each observation: one for all parts, or one for each by name.")
    resize: Annotated[tuple[Count, Count], BeforeValidator(_height_and_width)] | None = doc(
        None, "Scale images to HEIGHTxWIDTH, or to a square."
    )
    grey: bool = doc(False, "Turn color images gray.")
    frame_stack: Count = doc(1, "Show the policy this many of the latest observations.")
    clip_rewards: bool = doc(
        False, "Learn from rewards clipped to -1..1. Reported returns stay unclipped."
    )
    end_on_life_loss: bool = doc(
        False,
        "Learn as if a drop in info['lives'] ended the episode. Reported returns stay those of "
        "whole games.",
    )
    agents: dict[str, AgentSettings] = doc(
        {}, "The behavior, team and group of PettingZoo's agents, by a name or a pattern."
    )
    vectorize: bool | None = doc(
        None,
        "Whether to use the id's vector_entry_point. If unset, it is used when its spaces are the "
        "same.",
    )
    autoreset: Annotated[Literal["auto", "next_step", "same_step", "disabled"], AnyCase] = doc(
        "auto", "A batched environment's autoreset mode, if its metadata does not say."
    )
    placement: Annotated[Literal["auto", "trainer", "workers"], AnyCase] = doc(
        "auto",
        "Whether copies run in the trainer's process or in workers. With auto, a short timing "
        "decides.",
    )
