import copy
import pickle
import warnings
from typing import NamedTuple

import numpy as np
import pytest

from headlight_trainer.envs.pool import PoolSettings, WorkerPool
from headlight_trainer.envs.steps import Actions
from headlight_trainer.envs.unity import messages
from headlight_trainer.envs.unity.backend import UnityBackend
from headlight_trainer.envs.unity.shim.hooks import PngStream
from tests.scenes.pools import NoDisplay
from tests.support import scene_command, wait_until

Output = messages.message_type("unity_output", "UnityOutputProto")
Input = messages.message_type("unity_rl_input", "UnityRLInputProto")
Handshake = messages.message_type(
    "unity_rl_initialization_input", "UnityRLInitializationInputProto"
)


class Played(NamedTuple):
    polled: list
    handshake: object
    replies: list  # the reset, then one for each message
    argv: list


def numbered_actions(steps):
    numbers = np.arange(steps.deciding)[:, None]
    continuous = numbers / 4 + np.zeros(steps.spec.continuous)
    return Actions(continuous, numbers + np.zeros(len(steps.spec.branches), int))


@pytest.fixture
def official_decoder(monkeypatch):
    """The decoder of mlagents_envs, with the stream that it needs to run on today's Pillow."""
    from mlagents_envs import rpc_utils

    monkeypatch.setattr(rpc_utils, "OffsetBytesIO", PngStream)
    return rpc_utils


@pytest.fixture
def play(tmp_path):
    """A real player process sends the given messages over gRPC to a real worker."""

    def play(outputs, version="3.0.0", hybrid=True, **backend):
        tape = tmp_path / "tape"
        serialized = [Output(**output).SerializeToString() for output in outputs]
        tape.write_bytes(pickle.dumps((version, hybrid, serialized)))
        backend = UnityBackend(tuple(scene_command("tape", "--tape", tape)), **backend)
        polled = []
        with WorkerPool(
            backend, PoolSettings(tmp_path, seed=7), lambda _: NoDisplay(), warnings.warn
        ) as pool:
            for _ in outputs:
                polled.append(copy.deepcopy(arrived := pool.recv(60)))
                pool.send((s, numbered_actions(s)) for s in arrived.steps if s.deciding)
            wait_until(tape.with_suffix(".heard").exists)
        heard = pickle.loads(tape.with_suffix(".heard").read_bytes())
        handshake, *replies = heard["replies"]
        replies = [Input.FromString(reply) for reply in replies]
        return Played(polled, Handshake.FromString(handshake), replies, heard["argv"])

    return play
