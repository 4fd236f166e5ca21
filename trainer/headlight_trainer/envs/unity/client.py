"""The player's half of the protocol, for the demo and for scripted scenes."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import grpc
import numpy as np
from imagecodecs import png_encode

from headlight_trainer.envs.unity import messages
from headlight_trainer.envs.unity.messages import Proto

Observation = messages.message_type("observation", "ObservationProto")

_IMAGE_DIMENSIONS = (messages.DIMENSION_PLAIN, *[messages.DIMENSION_SPATIAL] * 2)


class TrainerGone(Exception):
    """The trainer closed the connection or died, and the player should exit."""


def player_parser(description: str | None = None) -> argparse.ArgumentParser:
    """Make a parser for the arguments that trainers pass to every player."""
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    parser.add_argument("--mlagents-port", type=int, required=True)
    parser.add_argument("-logFile", "-logfile", dest="log_file", type=Path)
    parser.add_argument("-nographics", action="store_true")
    parser.add_argument("-batchmode", action="store_true")
    return parser


def camera_observation(frame: np.ndarray, name: str = "CameraSensor") -> Proto:
    """Encode an [H, W, 3] uint8 frame, as package 3.0 sends it."""
    height, width, channels = frame.shape
    return Observation(
        name=name,
        shape=(channels, height, width),
        dimension_properties=_IMAGE_DIMENSIONS,
        compression_type=messages.COMPRESSION_PNG,
        compressed_data=bytes(png_encode(np.ascontiguousarray(frame), level=1, filter=16)),
    )


def vector_observation(values: Sequence[float], name: str = "VectorSensor") -> Proto:
    """Encode a vector sensor's values, as a player sends them."""
    return Observation(
        name=name,
        shape=(len(values),),
        dimension_properties=(messages.DIMENSION_PLAIN,),
        float_data={"data": values},
    )


class Client:
    """Connects to a trainer. Call `announce` and `agents` to fill a message, then `exchange`."""

    def __init__(self, port: int, package_version: str = "3.0.0", *, hybrid: bool = True) -> None:
        channel = grpc.insecure_channel(f"localhost:{port}", messages.GRPC_OPTIONS)
        self._call = channel.unary_unary(f"/{messages.SERVICE}/{messages.METHOD}")
        self.outgoing = messages.UnityMessage()
        hello = self.outgoing.unity_output.rl_initialization_output
        hello.name = "AcademySingleton"
        hello.communication_version = messages.API_VERSION
        hello.package_version = package_version
        for capability in messages.CAPABILITIES:
            setattr(hello.capabilities, capability, hybrid or capability != "hybridActions")
        self.handshake = self._send().rl_initialization_input
        self.first_reset = self.exchange()

    def announce(self, behavior_id: str, continuous: int = 0, branches: Sequence[int] = ()) -> None:
        self.outgoing.unity_output.rl_initialization_output.brain_parameters.add(
            brain_name=behavior_id,
            is_training=True,
            action_spec={
                "num_continuous_actions": continuous,
                "num_discrete_actions": len(branches),
                "discrete_branch_sizes": branches,
            },
        )

    def agents(self, behavior_id: str) -> Proto:
        return self.outgoing.unity_output.rl_output.agentInfos[behavior_id].value

    def exchange(self) -> Proto:
        reply = self._send()
        if not reply.HasField("rl_input") or reply.rl_input.command == messages.COMMAND_QUIT:
            raise TrainerGone
        return reply.rl_input

    def _send(self) -> Proto:
        request, self.outgoing = self.outgoing, messages.UnityMessage()
        request.header.status = request.header.status or messages.STATUS_OK
        try:
            reply = messages.UnityMessage.FromString(self._call(request.SerializeToString()))
        except grpc.RpcError as error:
            raise TrainerGone from error
        if reply.header.status != messages.STATUS_OK:
            raise TrainerGone
        return reply.unity_input
