"""A backend with no player behind it, whose agents observe who they are and what they last did."""

import itertools
from dataclasses import dataclass

import numpy as np

from headlight_trainer.envs.backend import BackendTraits, EnvBackend
from headlight_trainer.envs.spec import BehaviorSpec, Sensor

SENSORS = Sensor("echo", (4,)), Sensor("camera", (21, 23, 3), "uint8"), Sensor("empty", (0,))
SPECS = {
    "Walker": BehaviorSpec("Walker", SENSORS, 1, (50,)),
    "Odd": BehaviorSpec("Odd", SENSORS, 1),
}


@dataclass(frozen=True)
class EchoBackend(EnvBackend):
    """An agent sees its worker, its id, and its last continuous and discrete action.

    Each worker has its own number of agents, which grows at first, and agent 0 ends an episode at
    every step. Only workers with odd numbers have the behavior Odd, whose agents are in a group.
    """

    traits = BackendTraits("build")

    def title(self, worker):
        return f"Echo {worker}"

    def run(self, channel, launch):
        worker, actions = launch.worker, {}
        names = ["Walker", "Odd"] if worker % 2 else ["Walker"]
        for message in itertools.count():
            agents = 1 + worker + 4 * min(message, 2)
            for name in names:
                ended = int(message > 0)
                ids = [0] * ended + list(range(agents))
                steps = channel.reserve(SPECS[name], name, ids, ended, in_groups=name == "Odd")
                steps.obs[0][:] = [(worker, agent, 0, 0) for agent in ids]
                steps.obs[1][:] = np.reshape(ids, (-1, 1, 1, 1)) + worker
                steps.reward[:] = worker
                if steps.groups:
                    steps.groups.id[:], steps.groups.reward[:] = 1, 0
                if name in actions:
                    echo = np.hstack(actions[name])
                    steps.obs[0][1 : 1 + len(echo), 2 : 2 + echo.shape[1]] = echo
            if (actions := channel.exchange()) is None:
                return
