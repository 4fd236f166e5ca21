"""Runs one Unity player, or waits for the Editor."""

import os
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from headlight_trainer.config.defaults import EnvInfo
from headlight_trainer.config.env_names import DEMO
from headlight_trainer.envs.backend import BackendTraits, EnvBackend, Launch, Placement
from headlight_trainer.envs.logs import log_files, read_ends
from headlight_trainer.envs.python.placement import affordable_cores
from headlight_trainer.envs.steps import EnvironmentLost
from headlight_trainer.envs.unity.player_process import PORT_FLAG, PlayerProcess, PlayerQuit
from headlight_trainer.envs.worker.channel import EnvironmentEnded, WorkerChannel
from headlight_trainer.envs.worker.process import describe_exit
from headlight_trainer.utils import limits
from headlight_trainer.utils.imports import garbage_collection_paused
from headlight_xorg.diagnosis.signatures import fatal_cause
from headlight_xorg.display.vulkan import unity_device_arguments
from headlight_xorg.errors import HeadlightError

if TYPE_CHECKING:
    from headlight_trainer.config.run import RunConfig
    from headlight_trainer.envs.unity.server import Server
    from headlight_trainer.envs.unity.session import UnitySession

EDITOR_PORT = 5004
DEMO_COMMAND = (sys.executable, "-P", "-m", "headlight_trainer.envs.demo.player")
_DEMO_BYTES = 128 * limits.MIB  # for its worker, and again for its player
_POLL_S = 0.1
_LOG_POLL_S = 0.5
_QUIT_TIMEOUT_S = 3.0
# A player that has logged this keeps running, and never connects.
_GAVE_UP = "Couldn't connect to trainer"


@dataclass(frozen=True)
class UnityBackend(EnvBackend):
    """Runs a Unity player in each worker, or waits in one worker for the Editor."""

    command: tuple[str, ...]  # empty for the Editor
    arguments: tuple[str, ...] = ()
    engine: Mapping[str, float] = field(default_factory=dict)  # as its side channel takes them
    num_areas: int = 1
    float_image_order: str = "auto"
    side_channels: Sequence[tuple[str, Mapping[str, Any]]] = ()  # module:Class, and its arguments
    address: str = "127.0.0.1"
    base_port: int = 5005
    first_without_graphics: int | None = None  # this worker and later ones get -nographics

    @classmethod
    def from_config(cls, config: "RunConfig") -> Self:
        """Make the backend for the Editor, the demo, a name in the registry or a build on disk."""
        # Imported here, since each worker loads this module and would start a third slower.
        from headlight_trainer.config.env import Unmeasured
        from headlight_trainer.envs.unity.build import find_player
        from headlight_trainer.envs.unity.registry import fetch_build, is_registry_name

        env, engine = config.env_settings, config.engine_settings
        command: tuple[str, ...]
        arguments = env.env_args
        if env.env_path is None:
            if env.num_envs > 1 or isinstance(env.num_envs, Unmeasured) or env.env_args:
                raise HeadlightError(
                    "The Unity Editor is one environment and takes no arguments. "
                    "--num-envs and --env-args need a build: add --env BUILD."
                )
            command = ()
        elif env.env_path == DEMO:
            command = DEMO_COMMAND
        elif is_registry_name(env.env_path):
            build = fetch_build(env.env_path)
            command, arguments = (build.player,), (*arguments, *build.arguments)
        else:
            command = (str(find_player(env.env_path)),)
        return cls(
            command,
            arguments,
            engine.model_dump(exclude={"no_graphics", "no_graphics_monitor"}),
            env.num_areas,
            env.float_image_order,
            [(plugin.name, plugin.kwargs) for plugin in config.side_channels],
            env.listen,
            env.base_port,
            0 if engine.no_graphics else 1 if engine.no_graphics_monitor else None,
        )

    @property
    def traits(self) -> BackendTraits:
        return BackendTraits("build" if self.command else "editor", restartable=bool(self.command))

    @property
    def env_info(self) -> EnvInfo:
        if self.command != DEMO_COMMAND:
            return EnvInfo()
        return EnvInfo(cores=affordable_cores(_DEMO_BYTES))

    def title(self, worker: int) -> str:
        return f"Player {worker}" if self.command else "The Unity Editor"

    def place(self, envs: int, cores: float, asked: str) -> Placement:
        if envs > limits.PLAYERS:
            raise HeadlightError(
                f"--num-envs is {envs:,}, and the limit is {limits.PLAYERS:,} players. "
                "Put more agents in each player, or use --num-areas."
            )
        waiting = f"Listening on {self.address}:{EDITOR_PORT}. Press Play in the Unity Editor."
        return Placement(self, envs, "" if self.command else waiting)

    def run(self, channel: WorkerChannel, launch: Launch) -> None:
        # Imported here, so that the trainer's process does not pay for gRPC and protobuf.
        with garbage_collection_paused():
            from headlight_trainer.envs.unity.server import Server
            from headlight_trainer.envs.unity.session import UnitySession

        session = UnitySession(channel, self, launch)
        server = Server(session)
        if self.command:
            self._serve_player(server, session, launch)
        else:
            server.listen(self.address, EDITOR_PORT, or_any_port=False)
            server.finished.wait()
        server.stop()
        if isinstance(server.error, PlayerQuit) and not self.command:
            raise EnvironmentEnded("Play was stopped in the Unity Editor.")
        if server.error:
            raise server.error

    def _serve_player(self, server: "Server", session: "UnitySession", launch: Launch) -> None:
        wanted = self.base_port + launch.worker if self.base_port else 0
        port = server.listen(self.address, wanted, or_any_port=True)
        player = PlayerProcess(self._command_line(port, launch))
        log_read_at = 0.0
        while not server.finished.wait(_POLL_S):
            if (code := player.poll()) is not None and not server.finished.is_set():
                raise EnvironmentLost(_early_exit(code, session.has_connected))
            if not session.has_connected and time.monotonic() - log_read_at > _LOG_POLL_S:
                _check_start_log(launch)
                log_read_at = time.monotonic()
        # Players write their recordings, and run the user's own code, as they quit.
        if server.error is None:
            player.wait()  # the pool enforces the timeout
        elif isinstance(server.error, PlayerQuit):
            player.wait(_QUIT_TIMEOUT_S)

    def _command_line(self, port: int, launch: Launch) -> list[str]:
        command = list(self.command)
        if self.first_without_graphics is not None and launch.worker >= self.first_without_graphics:
            command += ["-nographics", "-batchmode"]
        else:
            command += unity_device_arguments(os.environ, self.arguments)
        command += [PORT_FLAG, str(port)]
        if "-logfile" not in map(str.lower, self.arguments):
            command += ["-logFile", str(launch.log.absolute())]
        return [*command, *self.arguments]


def _early_exit(code: int, has_connected: bool) -> str:
    if code or has_connected:
        return f"It {describe_exit(code)}."
    return (
        "It exited with code 0 before it connected. If --env is a launcher script, it must pass "
        'its arguments on to the player ("$@"). If it is the player, look for Application.Quit in '
        "the first scene."
    )


def _check_start_log(launch: Launch) -> None:
    """Raise if the log shows a fault after which the player lives on but never connects."""
    text = "\n".join(map(read_ends, log_files(launch.log)))
    if finding := fatal_cause(text):
        raise EnvironmentLost(f'It logged "{finding.seen}", and will never connect.')
    if _GAVE_UP in text:
        raise EnvironmentLost("It gave up connecting to the trainer.")
