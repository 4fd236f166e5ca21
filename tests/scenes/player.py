"""A scripted player: a toy task, a crowd of behaviors, given sensors, or recorded messages."""

import contextlib
import json
import os
import pickle
import random
import sys
import time
from pathlib import Path

import numpy as np
from toys import TOYS

from headlight_trainer.envs.unity import client, messages


class Agent:
    def __init__(self, behavior_id, toy, number, period=1, first_tick=0):
        self.behavior_id, self.number, self.period, self.first_tick = (
            behavior_id,
            number,
            period,
            first_tick,
        )
        self.begin, self.continuous, self.branches = TOYS[toy]
        self.episode = self.action = None

    def entries(self):
        """What it sends on one of its ticks: perhaps an ending, then a decision."""
        if self.episode:
            try:
                yield self.decision(*self.episode.send(self.action))
                return
            except StopIteration as end:
                obs, reward, truncated = end.value
                yield self.decision(obs, reward) | {"done": True, "max_step_reached": truncated}
        self.episode = self.begin()
        yield self.decision(*next(self.episode))

    def decision(self, obs, reward, forbidden=None):
        seen = [client.vector_observation(obs)]
        return {"id": self.number, "reward": reward, "action_mask": forbidden, "observations": seen}


def agents_of(options):
    behavior_id = f"{options.name}?team=0"
    if options.scene == "paces":
        return [Agent(behavior_id, "count", n, period=1 + n) for n in range(options.agents)]
    if options.scene == "sleeper":
        return [Agent(behavior_id, "count", n, period) for n, period in enumerate([1, 10**9])]
    if options.scene != "crowd":
        return [Agent(behavior_id, options.scene, n) for n in range(options.agents)]
    return [
        *(Agent("Quick?team=0", "masks", n) for n in range(6)),
        *(Agent(f"Slow?team={n % 2}", "hybrid", n, 2 + n % 2, n % 3) for n in range(6, 18)),
        *(Agent("Late?team=0", "aim", n, first_tick=30) for n in range(18, 24)),
    ]


def is_faulty(options, tick):
    """With --once, only the first player to get there fails."""
    if not options.fault or tick < options.at:
        return False
    try:
        return not options.once or os.open(options.once, os.O_CREAT | os.O_EXCL) >= 0
    except FileExistsError:
        return False


def spoil(entry, fault):
    if fault == "nan-reward":
        entry["reward"] = float("nan")
    elif fault == "nan-obs":
        entry["observations"][0].float_data.data[0] = float("inf")


def flood(options):
    """Writes 1 MB to each log: to one by appending, and to the other at its own offset."""
    lines = b"NullReferenceException: again\n" * 35_000
    options.open_log = getattr(options, "open_log", None) or options.log_file.open("wb", 0)
    options.open_log.write(lines)
    os.write(1, lines)


def play_toys(connection, options):
    random.seed(connection.handshake.seed)
    agents, announced, tick = agents_of(options), set(), 0
    while True:
        fault = options.fault if is_faulty(options, tick) else None
        if fault == "crash":
            os._exit(3)
        if fault == "quit":
            connection.outgoing.header.status = messages.STATUS_CLOSING
            connection.exchange()
        if fault == "flood":
            flood(options)
        time.sleep(1e6 if fault == "hang" else options.wait_s)
        due = [a for a in agents if tick >= a.first_tick and (tick - a.first_tick) % a.period == 0]
        for agent in due:
            if agent.behavior_id not in announced:
                announced.add(agent.behavior_id)
                connection.announce(agent.behavior_id, agent.continuous, agent.branches)
            for entry in agent.entries():
                spoil(entry, fault)
                connection.agents(agent.behavior_id).add(**entry)
        reply = connection.exchange()
        if reply.command == messages.COMMAND_RESET:
            for agent in agents:
                agent.episode = None
            tick += 1
            continue
        actions = {
            behavior_id: list(each.value) for behavior_id, each in reply.agent_actions.items()
        }
        for agent in due:
            action = actions[agent.behavior_id].pop(0)
            agent.action = action.continuous_actions[:], action.discrete_actions[:]
        assert not any(actions.values()), "too many actions"
        tick += 1


def play_shapes(connection, options):
    """Noise from the sensors of a real scene."""
    sensors, continuous, branches = json.loads(options.shapes)
    noise = np.random.default_rng(0)
    behavior_id = f"{options.name}?team=0"
    connection.announce(behavior_id, continuous, branches)
    while True:
        if "--stalls-in-batch-mode" in sys.argv and "-batchmode" in sys.argv:
            noise = np.random.default_rng(0)
        seen = [
            client.camera_observation(noise.integers(256, size=shape, dtype=np.uint8))
            if len(shape) == 3
            else client.vector_observation(noise.normal(size=shape).tolist())
            for shape in sensors
        ]
        for number in range(options.agents):
            connection.agents(behavior_id).add(id=number, reward=noise.random(), observations=seen)
        connection.exchange()


def play_back(options):
    """Sends the given outputs, writes down every reply, and then waits."""
    version, hybrid, outputs = pickle.loads(options.tape.read_bytes())
    connection = client.Client(options.mlagents_port, version, hybrid=hybrid)
    replies = [connection.handshake, connection.first_reset]
    for output in outputs:
        connection.outgoing.unity_output.ParseFromString(output)
        replies.append(connection.exchange())
    heard = {"argv": sys.argv, "replies": [reply.SerializeToString() for reply in replies]}
    options.tape.with_suffix(".tmp").write_bytes(pickle.dumps(heard))
    options.tape.with_suffix(".tmp").rename(options.tape.with_suffix(".heard"))
    while True:
        connection.exchange()


def main():
    parser = client.player_parser()
    parser.add_argument("scene")
    parser.add_argument("--name", default="Toy")
    parser.add_argument("--agents", type=int, default=16)
    parser.add_argument("--wait-s", type=float, default=0)
    parser.add_argument("--fault")
    parser.add_argument("--at", type=int, default=0)
    parser.add_argument("--once")
    parser.add_argument("--shapes")
    parser.add_argument("--tape", type=Path)
    parser.add_argument("--log", default="")
    parser.add_argument("--quit-s", type=float, default=0, help="how long its quit code takes")
    parser.add_argument("--quit-file", type=Path, help="written when it has quit in order")
    options, _ = parser.parse_known_args()
    if options.log_file:
        options.log_file.write_text(options.log)
    if options.scene == "mute":
        time.sleep(1e6)
    with contextlib.suppress(client.TrainerGone):
        if options.scene == "tape":
            play_back(options)
        connection = client.Client(options.mlagents_port)
        if options.scene == "quitter":
            connection.outgoing.header.status = messages.STATUS_CLOSING
            connection.exchange()
        (play_shapes if options.scene == "shapes" else play_toys)(connection, options)
    time.sleep(options.quit_s)
    if options.quit_file:
        options.quit_file.touch()


if __name__ == "__main__":
    main()
