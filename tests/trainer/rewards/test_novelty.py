"""What makes curiosity and RND explore: the familiar pays less, and the policy follows the pay."""

import numpy as np
import pytest
import torch

from headlight_trainer.envs.spec import BehaviorSpec, Sensor
from headlight_trainer.models.batch import Batch
from tests.support import make_steps
from tests.trainer.algorithms.test_algorithms import behavior_of

ROOMS = 8
SPEC = BehaviorSpec("Agent", (Sensor("room", (ROOMS,)),), 0, (2,))


def walk(behavior, rooms, laps=8):
    """Returns the rows of one agent's steps around these rooms."""
    first = behavior.buffer.size
    for at, room in enumerate([*rooms * laps, rooms[0]]):
        steps = make_steps(SPEC, [0], obs=[np.eye(ROOMS)[room]], ended=int(at == laps * len(rooms)))
        behavior.decide([steps])
    return torch.arange(first, behavior.buffer.size - 1)


@pytest.mark.parametrize("name", ["curiosity", "rnd"])
def test_new_rooms_pay_more_than_familiar_ones_and_get_the_advantage(name):
    own = {"learning_rate": 3e-3, "gamma": 0.5, "network_settings": {"hidden_units": 16}}
    behavior = behavior_of(SPEC, reward_signals={"extrinsic": {}, name: own})
    signal, buffer = behavior.algorithm.signals[name], behavior.buffer
    familiar, new = walk(behavior, [0, 1, 2, 3]), walk(behavior, [4, 5, 6, 7])
    for _ in range(150):
        behavior.schedule.signal_learners[name].step(buffer, familiar, 3e-3)
    batches = (
        Batch(signal.gather(buffer, rows, False), behavior.policy) for rows in (new, familiar)
    )
    paid_new, paid_familiar = (signal.rewards(batch).mean() for batch in batches)
    assert paid_new > 10 * paid_familiar
    behavior.algorithm.compute_returns()
    advantage = buffer["advantage"]
    assert advantage[new].mean() > 0.5 and advantage[familiar].mean() < -0.5
