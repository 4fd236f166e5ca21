"""The trainer's half of the protocol with one player."""

import time
from importlib.metadata import version

from headlight_trainer.envs.backend import Launch
from headlight_trainer.envs.steps import Aggregation, EnvCommand
from headlight_trainer.envs.unity import messages
from headlight_trainer.envs.unity.backend import UnityBackend
from headlight_trainer.envs.unity.codec import BehaviorCodec
from headlight_trainer.envs.unity.messages import Proto
from headlight_trainer.envs.unity.observations import Layout
from headlight_trainer.envs.unity.player_process import PlayerQuit
from headlight_trainer.envs.unity.side_channels import SideChannels
from headlight_trainer.envs.worker.channel import WorkerChannel
from headlight_xorg.errors import HeadlightError


class UnitySession:
    """Answers one player's calls: the handshake, the first reset, and then each step."""

    def __init__(self, channel: WorkerChannel, backend: UnityBackend, launch: Launch) -> None:
        self.has_connected = False
        self._channel = channel
        self._backend = backend
        self._launch = launch
        self._side_channels = SideChannels(backend.side_channels, channel.warn_once)
        self._has_reset = False
        self._layout = Layout()
        self._brains: dict[str, Proto] = {}
        self._codecs: dict[str, BehaviorCodec] = {}

    def answer(self, request: Proto) -> Proto | None:
        """Return the reply to one call, or None when the trainer is done."""
        if request.header.status != messages.STATUS_OK:
            raise PlayerQuit("It quit by itself.")
        reply = messages.UnityMessage()
        reply.header.status = messages.STATUS_OK
        output, answer = request.unity_output, reply.unity_input
        if not self.has_connected:
            self._handshake(output.rl_initialization_output, answer.rl_initialization_input)
        elif not self._has_reset:
            self._has_reset = True
            answer.rl_input.command = messages.COMMAND_RESET
            self._side_channels.set_engine(self._backend.engine)
            self._write_command(self._launch.command, answer.rl_input)
        elif not self._step(output, answer.rl_input):
            return None
        return reply

    def _handshake(self, hello: Proto, answer: Proto) -> None:
        theirs = hello.communication_version
        if theirs.partition(".")[0] != messages.API_VERSION.partition(".")[0]:
            raise HeadlightError(
                f"It speaks ML-Agents API '{theirs}', and headlight speaks {messages.API_VERSION}. "
                "Rebuild it with the Unity package com.unity.ml-agents 1.0 or later."
            )
        self.has_connected = True
        self._layout = Layout(
            hello.package_version,
            self._backend.float_image_order,
            hello.capabilities.hybridActions,
        )
        answer.seed = self._launch.seed
        answer.num_areas = self._backend.num_areas
        answer.communication_version = messages.API_VERSION
        answer.package_version = version("mlagents-envs")
        for capability in messages.CAPABILITIES:
            setattr(answer.capabilities, capability, True)

    def _step(self, output: Proto, answer: Proto) -> bool:
        began = time.perf_counter()
        if output.HasField("rl_initialization_output"):
            for brain in output.rl_initialization_output.brain_parameters:
                self._brains[brain.brain_name] = brain
        # Sorted, since a map's order changes from process to process and a run should repeat.
        for behavior_id in sorted(by_behavior_id := output.rl_output.agentInfos):
            if infos := by_behavior_id[behavior_id].value:
                self._codec(behavior_id, infos[0]).read(infos, self._channel)
        stats = self._side_channels.receive(output.rl_output.side_channel)
        command = self._launch.command
        if self._launch.worker and (command is None or command.seed is None):
            # In training, "most recent" has no meaning across players, so only the first counts.
            stats = [stat for stat in stats if stat.aggregation != Aggregation.MOST_RECENT]
        if (actions := self._channel.exchange(stats, time.perf_counter() - began)) is None:
            return False
        # Even an empty rl_input must be there, or the player mixes up its waiting agents.
        answer.SetInParent()
        self._write_command(self._channel.command, answer)
        if answer.command == messages.COMMAND_STEP:
            for behavior_id, chosen in actions.items():
                self._codecs[behavior_id].write(chosen, answer.agent_actions[behavior_id])
        return True

    def _write_command(self, command: EnvCommand | None, answer: Proto) -> None:
        if command:
            self._side_channels.set_parameters(command.parameters, self._launch.seed)
            if command.reset:
                answer.command = messages.COMMAND_RESET
        if queued := self._side_channels.outgoing():
            answer.side_channel = queued

    def _codec(self, behavior_id: str, first_agent: Proto) -> BehaviorCodec:
        if behavior_id not in self._codecs:
            if behavior_id not in self._brains:
                raise HeadlightError(f"It sent agents of '{behavior_id}' without announcing it.")
            self._codecs[behavior_id] = BehaviorCodec(
                self._brains[behavior_id], first_agent, self._layout
            )
        return self._codecs[behavior_id]
