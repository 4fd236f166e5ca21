import struct
import uuid

import pytest

from headlight_trainer.envs.unity.side_channels import SideChannel, SideChannels
from headlight_xorg.errors import HeadlightError
from tests.support import ROOT

LEVELS = uuid.UUID("7d1f6c0e-52b3-4a8e-9c41-3e0b5a9d2f68")
RAW = "mlagents_envs.side_channel.raw_bytes_channel:RawBytesChannel"


def record(payload):
    return LEVELS.bytes_le + struct.pack("<i", len(payload)) + payload


class Nameless(SideChannel):
    def __init__(self):
        pass

    def on_message_received(self, msg):
        pass


class Clumsy(SideChannel):
    def __init__(self):
        super().__init__(LEVELS)

    def on_message_received(self, msg):
        return 1 / 0


def test_the_example_talks_with_a_player_both_ways(play, monkeypatch):
    monkeypatch.chdir(ROOT / "examples")
    settings = {"side_channels": [("side_channel:LevelChannel", {"levels": 3})]}
    results = [record(b"\1"), b"", record(b"\1") + record(b"\1"), record(b"\0")]
    played = play([{"rl_output": {"side_channel": data}} for data in results], **settings)
    assert [reply.side_channel for reply in played.replies] == [
        b"".join(record(struct.pack("<i", level)) for level in levels)
        for levels in ([0], [1], [], [2, 2], [1])
    ]


@pytest.mark.parametrize(
    ("plugins", "expected"),
    [
        ([("builtins:dict", {})], "must be a subclass of headlight.SideChannel"),
        ([(f"{__name__}:Nameless", {})], "has no id"),
        ([(RAW, {"channel_id": "twelve"})], "badly formed"),
        ([(RAW, {"channel_id": str(LEVELS)}), (f"{__name__}:Clumsy", {})], "like an earlier"),
        ([(f"{__name__}:Clumsy", {})], "(?s)Clumsy.on_message_received raised.*ZeroDivisionError"),
    ],
)
def test_a_faulty_channel_is_named(plugins, expected):
    with pytest.raises(HeadlightError, match=expected):
        SideChannels(plugins, print).receive(record(b""))
