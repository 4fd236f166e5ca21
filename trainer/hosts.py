"""Decides what `--env` means."""

import sys

from trainer.config.resolve import DEMO, is_gym_id
from trainer.config.run import EngineSettings, EnvSettings
from trainer.envs.gym_host import GymHost
from trainer.unity.build import find_player
from trainer.unity.conversation import Terms
from trainer.unity.host import UnityHost
from xorg.errors import HeadlightError

DEMO_COMMAND = (sys.executable, "-P", "-m", "trainer.demo.player")


def host_for(env: EnvSettings, engine: EngineSettings) -> UnityHost | GymHost:
    if env.env_path is None:
        if env.num_envs > 1 or env.env_args:
            raise HeadlightError(
                "The Unity Editor is one environment and takes no arguments. "
                "--num-envs and --env-args need a build: add --env BUILD."
            )
        command: tuple[str, ...] = ()
    elif env.env_path == DEMO:
        command = DEMO_COMMAND
    elif is_gym_id(env.env_path):
        if env.env_args or env.num_areas > 1:
            raise HeadlightError("--env-args and --num-areas are for Unity builds. Remove them.")
        return GymHost(env.env_path)
    else:
        command = (str(find_player(env.env_path)),)
    sent = engine.model_dump(exclude={"no_graphics", "no_graphics_monitor"})
    return UnityHost(
        command,
        env.env_args,
        Terms(sent, env.num_areas, env.float_image_order),
        env.listen,
        env.base_port,
        0 if engine.no_graphics else 1 if engine.no_graphics_monitor else None,
    )
