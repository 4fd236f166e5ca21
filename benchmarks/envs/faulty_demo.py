"""The demo's player with one more sensor, which misbehaves when the soak tells it to.

The soak writes a fault's name to the file `fault`, and the first player to take that file acts.
"""

import os
import random
import subprocess
import sys
from pathlib import Path

from headlight_trainer.envs.demo import player
from headlight_trainer.envs.unity.client import Client, vector_observation

ESCAPED_CHILD = ["sleep", "86399"]
_BAD_VALUES = {"outlier": 1e6, "nan": float("nan")}


def take_fault():
    taken = Path(f"fault-{os.getpid()}")
    try:
        Path("fault").rename(taken)
    except FileNotFoundError:
        return None
    fault = taken.read_text()
    taken.unlink()
    return fault


class FaultyClient(Client):
    first_id = 0

    def exchange(self):
        if not self.outgoing.HasField("unity_output"):  # the handshake
            return super().exchange()
        fault, entries = take_fault(), self.agents(player.BEHAVIOR_ID)
        if fault == "vanish":  # no agent ends its episode, and new ones take their places
            self.first_id += 1000
        elif fault == "flood":
            sys.stdout.write("NullReferenceException: again\n" * 1_000_000)
        elif fault == "escape":
            subprocess.run(["setsid", "--fork", *ESCAPED_CHILD], check=True)
        for entry in entries:
            entry.id += self.first_id
            entry.observations.append(vector_observation([random.gauss(0, 1)], "Noise"))
        if fault in _BAD_VALUES:
            entries[-1].observations[-1].float_data.data[0] = _BAD_VALUES[fault]
        if fault != "repeat":
            return super().exchange()
        entries.append(entries[-1])
        reply = super().exchange()
        actions = reply.agent_actions[player.BEHAVIOR_ID].value
        assert actions.pop() == actions[-1], "an id that repeats must get one action twice"
        return reply


if __name__ == "__main__":
    player.Client = FaultyClient
    sys.exit(player.main())
