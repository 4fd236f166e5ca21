"""A Unity-protocol scene: steer along a winding road, seen through a camera on the car.

The two continuous actions are the steering and the throttle. The reward is the distance gained,
and leaving the road ends the episode. A return of 1 would be full speed straight ahead throughout.
"""

import contextlib

import numpy as np

from headlight_trainer.envs.unity import client
from headlight_trainer.envs.unity.messages import COMMAND_RESET

BEHAVIOR_ID = "Car?team=0"
SIDE = 32
MAX_STEPS = 100
HALF_ROAD = 1.0
TOP_SPEED = 0.6
TURN = 0.25  # radians a step
HORIZON = 8  # rows of sky
SKY, GRASS, ROAD = np.array([(120, 170, 230), (50, 130, 60), (95, 95, 100)])

# Where on the ground each pixel below the horizon looks, from the car.
AHEAD = 16 / (np.arange(SIDE - HORIZON)[:, None] + 2.0) * np.ones(SIDE)
RIGHT = AHEAD * np.linspace(-1.2, 1.2, SIDE)


class Cars:
    """Each car has a road of its own, which runs along y and winds in x."""

    def __init__(self, count, seed):
        self.random = np.random.default_rng(seed)
        self.x, self.y, self.heading = np.zeros((3, count))
        self.phases = np.zeros((count, 2))
        self.age = np.zeros(count, int)
        self.reset(np.arange(count))

    def middle(self, cars, y):
        """The x of the middle of the road. The first axis of `y` is the cars'."""
        slow, fast = (phase.reshape(-1, *[1] * (y.ndim - 1)) for phase in self.phases[cars].T)
        return 2.0 * np.sin(0.2 * y + slow) + 0.9 * np.sin(0.53 * y + fast)

    def reset(self, cars):
        self.phases[cars] = self.random.uniform(0, 2 * np.pi, (len(cars), 2))
        self.y[cars], self.age[cars] = 0, 0
        middle, ahead = (self.middle(cars, self.y[cars] + gap) for gap in (0, 1))
        self.x[cars] = middle + self.random.uniform(-0.4, 0.4, len(cars))
        self.heading[cars] = np.arctan(ahead - middle) + self.random.uniform(-0.2, 0.2, len(cars))

    def step(self, actions):
        """Each car's reward, whether it left the road, and whether its time is up."""
        steering, throttle = actions.clip(-1, 1).T
        self.heading += TURN * steering
        speed = TOP_SPEED * (0.6 + 0.4 * throttle)
        self.x += speed * np.sin(self.heading)
        self.y += (gained := speed * np.cos(self.heading))
        self.age += 1
        is_off = np.abs(self.x - self.middle(slice(None), self.y)) > HALF_ROAD
        return gained / (TOP_SPEED * MAX_STEPS), is_off, ~is_off & (self.age >= MAX_STEPS)

    def draw(self, cars):
        """[len(cars), SIDE, SIDE, 3] bytes. The ground is striped, so frames seldom repeat."""
        x, y, heading = (each[cars, None, None] for each in (self.x, self.y, self.heading))
        x = x + AHEAD * np.sin(heading) + RIGHT * np.cos(heading)
        y = y + AHEAD * np.cos(heading) - RIGHT * np.sin(heading)
        is_road = np.abs(x - self.middle(cars, y)) < HALF_ROAD
        light = 1 + 0.12 * np.sin(3 * y) * np.sin(2 * x)
        frames = np.empty((len(cars), SIDE, SIDE, 3), np.uint8)
        frames[:, :HORIZON] = SKY
        frames[:, HORIZON:] = np.where(is_road[..., None], ROAD, GRASS) * light[..., None]
        return frames


def play(connection, count):
    """Step the cars with the trainer's actions, until the trainer says goodbye."""
    cars, everyone = Cars(count, connection.handshake.seed % 2**32), np.arange(count)
    reward = np.zeros(count)
    connection.announce(BEHAVIOR_ID, continuous=2)

    def send(which, **ending):
        for car, frame in zip(which.tolist(), cars.draw(which), strict=True):
            seen = [client.camera_observation(frame)]
            connection.agents(BEHAVIOR_ID).add(
                id=car, reward=reward[car], observations=seen, **ending
            )

    while True:
        send(everyone)
        reply = connection.exchange()
        if reply.command == COMMAND_RESET:
            cars.reset(everyone)
            reward[:] = 0
            continue
        actions = [each.continuous_actions[:] for each in reply.agent_actions[BEHAVIOR_ID].value]
        reward[:], is_off, is_late = cars.step(np.array(actions or [[0, 0]] * count))
        for has_ended in (is_off, is_late):
            if len(ended := np.flatnonzero(has_ended)):
                send(ended, done=True, max_step_reached=has_ended is is_late)
                cars.reset(ended)
                reward[ended] = 0


def main():
    """Run as a player."""
    parser = client.player_parser(__doc__)
    parser.add_argument("--agents", type=int, default=8)
    options = parser.parse_args()
    with contextlib.suppress(client.TrainerGone):
        play(client.Client(options.mlagents_port), options.agents)


if __name__ == "__main__":
    main()
