"""The demo as a player. Trainers launch it as they would a Unity build."""

import contextlib
import sys
from collections.abc import Callable

import numpy as np

from headlight_trainer.envs.demo.render import Renderer
from headlight_trainer.envs.demo.world import BRANCHES, World
from headlight_trainer.envs.unity.client import (
    Client,
    TrainerGone,
    camera_observation,
    player_parser,
)
from headlight_trainer.envs.unity.messages import COMMAND_RESET

BEHAVIOR_ID = "Beacon?team=0"

Draw = Callable[[World, np.ndarray], np.ndarray]


def play(client: Client, draw: Draw, agents: int) -> None:
    """Step the world with the trainer's actions, until the trainer disconnects."""
    world = World(agents, client.handshake.seed % 2**32)
    everyone = np.arange(agents)
    client.announce(BEHAVIOR_ID, branches=BRANCHES)
    while True:
        for agent, frame in enumerate(draw(world, everyone)):
            client.agents(BEHAVIOR_ID).add(id=agent, observations=[camera_observation(frame)])
        reply = client.exchange()
        if reply.command == COMMAND_RESET:
            world.reset(everyone)
            continue
        actions = [action.discrete_actions[:] for action in reply.agent_actions[BEHAVIOR_ID].value]
        reward, terminated, truncated = world.step(np.array(actions or [[0, 0]] * agents))
        if len(ended := np.flatnonzero(terminated | truncated)):
            for agent, frame in zip(ended.tolist(), draw(world, ended), strict=True):
                client.agents(BEHAVIOR_ID).add(
                    id=agent,
                    reward=reward[agent],
                    done=True,
                    max_step_reached=bool(truncated[agent]),
                    observations=[camera_observation(frame)],
                )
            world.reset(ended)


def main() -> int:
    """Run the `headlight-demo` command, and return its exit code."""
    parser = player_parser(__doc__)
    parser.add_argument("--agents", type=int, default=16, choices=range(1, 65), metavar="1..64")
    parser.add_argument("--size", type=int, default=64, choices=range(20, 257), metavar="20..256")
    options = parser.parse_args()

    def draw_nothing(_: World, agents: np.ndarray) -> np.ndarray:
        """Return gray frames, as a Unity player with no graphics device does."""
        return np.full((len(agents), options.size, options.size, 3), 205, np.uint8)

    draw: Draw = draw_nothing
    device = "Renderer: Null Device\n"
    if not options.nographics:
        try:
            renderer = Renderer(options.agents, options.size)
        except Exception as error:  # moderngl raises nothing narrower
            print(f"The demo cannot draw: {error}. Run it with `headlight exec`.", file=sys.stderr)
            return 1
        draw, device = renderer.draw, renderer.describe()
    if options.log_file:
        options.log_file.write_text(device)
    with contextlib.suppress(TrainerGone):
        play(Client(options.mlagents_port), draw, options.agents)
    return 0


if __name__ == "__main__":
    sys.exit(main())
