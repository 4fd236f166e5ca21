"""Side channels: engine settings, environment parameters, statistics and the user's own."""

import struct
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from headlight_trainer.envs.steps import Aggregation, Stat
from headlight_trainer.envs.unity import compat
from headlight_trainer.utils.plugins import blaming, make_plugin
from headlight_xorg.errors import HeadlightError

compat.install()

from mlagents_envs.side_channel import IncomingMessage, OutgoingMessage, SideChannel  # noqa: E402
from mlagents_envs.side_channel import engine_configuration_channel as engine  # noqa: E402
from mlagents_envs.side_channel import environment_parameters_channel as environment  # noqa: E402
from mlagents_envs.side_channel.side_channel_manager import SideChannelManager  # noqa: E402
from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel  # noqa: E402

__all__ = ["IncomingMessage", "OutgoingMessage", "SideChannel", "SideChannels"]

_RECORD_HEADER = struct.Struct("<16sI")  # the channel's id, and the length of its message
_UNITY_CHANNELS = frozenset(
    uuid.UUID(text).bytes_le
    for text in (
        "e951342c-4f7e-11ea-b238-784f4387d1f7",  # engine configuration
        "534c891e-810f-11ea-a9d0-822485860400",  # environment parameters
        "a1d8f7b7-cec8-50f9-b78b-d3e165a78520",  # statistics
        "60ccf7d0-4f7e-11ea-b238-784f4387d1f7",  # float properties
        "b664a4a9-d86f-5a5f-95cb-e8353a7e8356",  # training analytics
    )
)
_MAX_UNKNOWN_CHANNEL_WARNINGS = 8


class SideChannels:
    """Holds one player's side channels: those that ML-Agents has built in, and the user's."""

    def __init__(self, plugins: Sequence[tuple[str, Any]], warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._engine = engine.EngineConfigurationChannel()
        self._parameters = environment.EnvironmentParametersChannel()
        self._stats = StatsSideChannel()
        self._stats_id = self._stats.channel_id.bytes_le
        self._unknown: set[bytes] = set()
        self._users: dict[bytes, SideChannel] = {}
        for name, kwargs in plugins:
            channel = _make_channel(name, dict(kwargs))
            if self._users.setdefault(channel.channel_id.bytes_le, channel) is not channel:
                raise HeadlightError(
                    f"side_channels: {name} has the id {channel.channel_id}, like an "
                    "earlier channel. Give each its own."
                )
        # The user's come last, so that their settings override ours.
        self._senders = [self._engine, self._parameters, *self._users.values()]

    def set_engine(self, settings: Mapping[str, float]) -> None:
        self._engine.set_configuration_parameters(**settings)

    def set_parameters(self, samplers: Mapping[str, Mapping[str, Any]], player_seed: int) -> None:
        for name, sampler in samplers.items():
            kind, settings = sampler["sampler_type"], dict(sampler["sampler_parameters"])
            if settings["seed"] == -1:
                settings["seed"] = (player_seed + zlib.crc32(name.encode())) % 2**31
            if kind == "constant":
                self._parameters.set_float_parameter(name, settings["value"])
            else:
                getattr(self._parameters, f"set_{kind}_sampler_parameters")(name, **settings)

    def outgoing(self) -> bytes:
        """Return the messages that were queued since the last call, serialized."""
        return b"".join(
            SideChannelManager([channel]).generate_side_channel_messages()
            for channel in self._senders
            if channel.message_queue
        )

    def receive(self, data: bytes) -> list[Stat]:
        """Hand each of the player's messages to its channel, and return the statistics."""
        if not data:
            return []
        for channel_id, message in _records(data):
            if channel_id == self._stats_id:
                try:
                    self._stats.on_message_received(IncomingMessage(message))
                except (struct.error, ValueError) as error:
                    raise _damaged(str(error)) from None
            if (channel := self._users.get(channel_id)) is not None:
                with blaming(f"side_channels: {type(channel).__name__}.on_message_received"):
                    channel.on_message_received(IncomingMessage(message))
            elif channel_id not in _UNITY_CHANNELS:
                self._note_unknown(channel_id)
        return [
            Stat(tag, value, Aggregation(method.value))
            for tag, values in self._stats.get_and_reset_stats().items()
            for value, method in values
        ]

    def _note_unknown(self, channel_id: bytes) -> None:
        if channel_id not in self._unknown and len(self._unknown) < _MAX_UNKNOWN_CHANNEL_WARNINGS:
            self._unknown.add(channel_id)
            self._warn(
                f"it sends data on the unknown side channel {uuid.UUID(bytes_le=channel_id)}, "
                "which is ignored. To read it, name a SideChannel class under side_channels."
            )


def _make_channel(name: str, kwargs: dict[str, Any]) -> SideChannel:
    if isinstance(kwargs.get("channel_id"), str):  # YAML has no type for a UUID
        with blaming(f"side_channels: reading the channel_id of {name}"):
            kwargs["channel_id"] = uuid.UUID(kwargs["channel_id"])
    channel = make_plugin(name, kwargs, "side_channels")
    if not isinstance(channel, SideChannel):
        raise HeadlightError(
            f"side_channels: {name} gives a {type(channel).__name__}. It must be a subclass "
            "of headlight.SideChannel, which is that of mlagents_envs."
        )
    if not isinstance(getattr(channel, "channel_id", None), uuid.UUID):
        raise HeadlightError(
            f"side_channels: {name} has no id. Its __init__ must call "
            'super().__init__(uuid.UUID("...")) with the ChannelId of its C# half.'
        )
    return channel


def _records(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield channel ids and messages. ML-Agents' reader would log each unknown one."""
    at = 0
    while at < len(data):
        if at + _RECORD_HEADER.size > len(data):
            raise _damaged("a record's header is cut off")
        channel_id, length = _RECORD_HEADER.unpack_from(data, at)
        at += _RECORD_HEADER.size
        if at + length > len(data):
            raise _damaged("a record is cut off")
        yield channel_id, data[at : at + length]
        at += length


def _damaged(detail: str) -> HeadlightError:
    return HeadlightError(
        f"Its side channel data is damaged ({detail}). Check the build's own side channels."
    )
