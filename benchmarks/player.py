"""A player cheap enough not to hide the trainer: every observation is encoded ahead of time.

Agents walk on a grid to a target. The player keeps the clock and the score itself, so every
trainer is measured in the same way.
"""

import contextlib
import json
import time
from pathlib import Path

import numpy as np

from trainer.unity import client
from trainer.unity.messages import COMMAND_RESET

GROUP = "Walker?team=0"
REACH = 4
SIDE = 2 * REACH + 1
MOVES = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
MAX_STEPS = 40


def frame_at(offset, size):
    """A shaded floor that slides past, and the target; it compresses like a rendered frame."""
    y, x = np.mgrid[0 : size - 1 : size * 1j, 0 : size - 1 : size * 1j] * SIDE / size
    tiles = (np.floor((x - offset[0]) / 2) + np.floor((y - offset[1]) / 2)) % 2
    frame = np.stack([40 + 20 * tiles + 3 * y, 50 + 20 * tiles + 2 * x, 70 + 3 * y], axis=2)
    frame[np.hypot(x - REACH - 0.5 - offset[0], y - REACH - 0.5 - offset[1]) < 0.9] = 255, 220, 40
    return frame.astype(np.uint8)


def observation_at(offset, camera):
    if camera:
        return client.camera_observation(frame_at(offset, camera))
    return client.vector_observation([*offset, *np.sin(offset), *np.cos(offset), *np.abs(offset)])


def play(connection, options):
    random = np.random.default_rng(connection.terms.seed)
    offsets = [np.array(cell) - REACH for cell in np.ndindex(SIDE, SIDE)]
    seen = [[observation_at(offset, options.camera)] for offset in offsets]
    starts = np.array([offset for offset in offsets if np.abs(offset).sum() > 2])
    offset = random.choice(starts, options.agents)
    age, reward = np.zeros(options.agents, int), np.zeros(options.agents)
    connection.announce(GROUP, *((0, [len(MOVES)]) if options.camera else (2, [])))

    def cells():
        return ((offset + REACH) @ (SIDE, 1)).tolist()

    steps, episodes, began, began_cpu = 0, [], None, 0.0
    while True:
        add = connection.agents(GROUP).add
        for agent, (cell, earned) in enumerate(zip(cells(), reward.tolist(), strict=True)):
            add(id=agent, reward=earned, observations=seen[cell])
        reply = connection.exchange()
        if reply.command == COMMAND_RESET:
            continue
        if began is None:
            began, began_cpu = time.monotonic(), time.process_time()
        actions = reply.agent_actions[GROUP].value
        if options.camera:
            moves = MOVES[[action.discrete_actions[0] for action in actions]]
        else:
            pushes = np.array([action.continuous_actions[:] for action in actions])
            moves = (np.sign(pushes) * (np.abs(pushes) > 0.25)).astype(int)
        offset = (offset - moves).clip(-REACH, REACH)
        age += 1
        steps += options.agents
        arrived = ~offset.any(axis=1)
        reward = np.where(arrived, 1.0, 0.0) - 1 / MAX_STEPS
        add, at = connection.agents(GROUP).add, cells()
        for agent in np.flatnonzero(arrived | (age >= MAX_STEPS)).tolist():
            add(
                id=agent,
                reward=reward[agent],
                done=True,
                max_step_reached=not arrived[agent],
                observations=seen[at[agent]],
            )
            episodes.append((steps, float(arrived[agent] - age[agent] / MAX_STEPS)))
            offset[agent], age[agent], reward[agent] = starts[random.integers(len(starts))], 0, 0
        if options.wait_ms:
            time.sleep(options.wait_ms / 1000)
        if options.score and steps >= options.steps:
            score = {
                "steps_per_s": steps / (time.monotonic() - began),
                "player_share": (time.process_time() - began_cpu) / (time.monotonic() - began),
                "mean_return": np.mean([total for _, total in episodes]),
                "final_return": np.mean([total for at, total in episodes if at > 0.8 * steps]),
            }
            options.score.write_text(json.dumps(score))
            options.score = None


def main():
    parser = client.player_parser(__doc__)
    parser.add_argument("--agents", type=int, default=16)
    parser.add_argument("--camera", type=int, default=0, help="frame side; 0 sends vectors")
    parser.add_argument("--wait-ms", type=float, default=0, help="sleep this long at each step")
    parser.add_argument("--score", type=Path, help="written once --steps have been taken")
    parser.add_argument("--steps", type=int, default=0)
    options = parser.parse_args()
    with contextlib.suppress(client.TrainerGone):
        play(client.Client(options.mlagents_port), options)


if __name__ == "__main__":
    main()
