"""The settings of a session with a player. The trainer imports this without protobuf."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

ChannelPlugin = tuple[str, Mapping[str, Any]]  # module:Class, and its arguments


@dataclass(frozen=True)
class SessionSettings:
    """Holds the settings that are sent to the player, and those for decoding its messages."""

    engine: Mapping[str, float] = field(default_factory=dict)
    num_areas: int = 1
    float_image_order: str = "auto"
    side_channels: Sequence[ChannelPlugin] = ()
