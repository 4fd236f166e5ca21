"""A player cheap enough not to hide the trainer: every observation is encoded ahead of time.

Agents walk on a grid to a target. The player traces its own steps, so every trainer is timed in
the same way.
"""

import contextlib
import os
import time

import numpy as np

from benchmarks.trace import Tracer
from headlight_trainer.envs.unity import client
from headlight_trainer.envs.unity.messages import COMMAND_RESET

BEHAVIOR_ID = "Walker?team=0"
REACH = 4
SIDE = 2 * REACH + 1
MOVES = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
MAX_STEPS = 40


def frame_at(offset, size):
    """Draw a shaded floor and the target, which compress like a rendered frame."""
    y, x = np.mgrid[0 : size - 1 : size * 1j, 0 : size - 1 : size * 1j] * SIDE / size
    tiles = (np.floor((x - offset[0]) / 2) + np.floor((y - offset[1]) / 2)) % 2
    frame = np.stack([40 + 20 * tiles + 3 * y, 50 + 20 * tiles + 2 * x, 70 + 3 * y], axis=2)
    frame[np.hypot(x - REACH - 0.5 - offset[0], y - REACH - 0.5 - offset[1]) < 0.9] = 255, 220, 40
    return frame.astype(np.uint8)


def observation_at(offset, camera):
    if camera:
        return client.camera_observation(frame_at(offset, camera))
    return client.vector_observation([*offset, *np.sin(offset), *np.cos(offset), *np.abs(offset)])


def play(options):
    offsets = [np.array(cell) - REACH for cell in np.ndindex(SIDE, SIDE)]
    seen = [[observation_at(offset, options.camera)] for offset in offsets]
    starts = np.array([offset for offset in offsets if np.abs(offset).sum() > 2])
    tracer = "BENCH_TRACE" in os.environ and Tracer()
    connection = client.Client(options.mlagents_port)
    random = np.random.default_rng(connection.handshake.seed)
    offset = random.choice(starts, options.agents)
    # The official trainer learns as episodes end, so ending together would make it do so in bursts.
    age, reward = random.integers(MAX_STEPS, size=options.agents), np.zeros(options.agents)
    connection.announce(BEHAVIOR_ID, *((0, [len(MOVES)]) if options.camera else (2, [])))

    def cells():
        return ((offset + REACH) @ (SIDE, 1)).tolist()

    while True:
        add = connection.agents(BEHAVIOR_ID).add
        for agent, (cell, earned) in enumerate(zip(cells(), reward.tolist(), strict=True)):
            add(id=agent, reward=earned, observations=seen[cell])
        reply = connection.exchange()
        if reply.command == COMMAND_RESET:
            continue
        actions = reply.agent_actions[BEHAVIOR_ID].value
        if options.camera:
            moves = MOVES[[action.discrete_actions[0] for action in actions]]
        else:
            pushes = np.array([action.continuous_actions[:] for action in actions])
            moves = (np.sign(pushes) * (np.abs(pushes) > 0.25)).astype(int)
        offset = (offset - moves).clip(-REACH, REACH)
        age += 1
        arrived = ~offset.any(axis=1)
        reward = np.where(arrived, 1.0, 0.0) - 1 / MAX_STEPS
        add, at = connection.agents(BEHAVIOR_ID).add, cells()
        for agent in np.flatnonzero(arrived | (age >= MAX_STEPS)).tolist():
            add(
                id=agent,
                reward=reward[agent],
                done=True,
                max_step_reached=not arrived[agent],
                observations=seen[at[agent]],
            )
            offset[agent], age[agent], reward[agent] = starts[random.integers(len(starts))], 0, 0
        if tracer:
            tracer.add(options.agents)
        if options.wait_ms:
            time.sleep(options.wait_ms / 1000)


def main():
    parser = client.player_parser(__doc__)
    parser.add_argument("--agents", type=int, default=16)
    parser.add_argument("--camera", type=int, default=0, help="frame side; 0 sends vectors")
    parser.add_argument("--wait-ms", type=float, default=0, help="sleep this long at each step")
    options = parser.parse_args()
    with contextlib.suppress(client.TrainerGone):
        play(options)


if __name__ == "__main__":
    main()
