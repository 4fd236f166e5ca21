"""Learning from a batch of tensors, which reads nothing back from its device."""

from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from headlight_trainer.envs.spec import BehaviorSpec, Sensor
from headlight_trainer.envs.steps import Steps
from tests.support import first_sensor, transition_rows
from tests.trainer.algorithms.test_algorithms import behavior_of
from tests.trainer.compute.stand_in_gpu import stand_in_gpu

SPEC = BehaviorSpec("Agent", (Sensor("age", (1,)),), 2, (2,), stack=2)


def steps_at(time, copies, device="cpu"):
    """Copy i sees 100 i plus its age, earns its age, and ends at 2 + i: the odd ones really."""
    number = torch.arange(copies, device=device)
    age = (time - 1) % (2 + number) + 1.0
    is_done = (age == 2 + number) | (time == 0)
    starts = torch.cat([~is_done | (time == 0), is_done])
    seen = torch.cat([age, age * ~is_done]) + 100 * number.repeat(2)
    nobody = np.zeros(2 * copies, bool)
    return Steps(
        SPEC,
        SPEC.name,
        copies,
        (seen[:, None],),
        nobody.astype(int),
        number.repeat(2),
        age.repeat(2) * ~starts,
        torch.cat([is_done & (number % 2 == 1), is_done & False]),
        torch.ones(2 * copies, 2, dtype=torch.bool, device=device),
        nobody,
        starts,
        np.zeros(0),
        np.zeros(0, int),
    )


def behavior_for(trainer, copies, device="cpu"):
    hyper = {"batch_size": 2 * copies, "buffer_size": 5 * copies}
    if trainer == "sac":
        hyper |= {"buffer_size": 12 * copies, "steps_per_update": 2 * copies, "n_step": 2}
    network = {"normalize": True}
    return behavior_of(SPEC, network, hyper, device, trainer_type=trainer, normalize_reward=True)


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.counts[operator] += 1
        if operator.overloadpacket is torch.ops.aten._fused_adam_:
            return None  # it has no meta kernel
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize("trainer", ["ppo", "sac"])
def test_rollouts_and_updates_run_on_meta_tensors_with_as_many_calls_for_any_copies(trainer):
    """Meta tensors hold no values, so any read raises. The logged numbers are an update's one."""

    def operators(copies):
        behavior = behavior_for(trainer, copies, "meta")
        behavior.schedule.logged.take = dict
        with Operators() as seen:
            for time in range(16):
                if time == 8:  # the buffer has grown to its size
                    seen.counts.clear()
                ((_, actions),) = behavior.decide([steps_at(time, copies, "meta")])
                assert actions.continuous.is_meta and actions.discrete.shape == (copies, 1)
                if behavior.algorithm.is_due():
                    behavior._refresh_reward_scale()
                    list(behavior.algorithm.update(behavior.step))
        assert behavior.algorithm.gradient_steps >= 2
        return seen.counts

    assert operators(256) == operators(4096)


@pytest.mark.parametrize("trainer", ["ppo", "sac"])
def test_every_step_is_stored_once_and_replayed_in_graphs(trainer, monkeypatch):
    with stand_in_gpu(monkeypatch):
        behavior = behavior_for(trainer, 3)
        for time in range(23):
            behavior.decide([steps_at(time, 3)])
            list(behavior.learn())
    assert behavior.schedule.graphed_steps == behavior.algorithm.gradient_steps > 5
    buffer = behavior.buffer
    if trainer == "ppo":
        rows = transition_rows(buffer)
        assert len(rows) == buffer.transitions == 4 * 3
    else:
        rows = buffer.sample(999).unique()
        assert 20 < len(rows) < buffer.capacity
    following = buffer.columns["next"][rows]
    (earlier, before), (_, after) = (first_sensor(buffer, at).T for at in (rows, following))
    copy, age = np.divmod(after, 100)
    assert (after == before + 1).all() and (earlier == before - (age > 1)).all()
    assert buffer.columns["reward"][rows].tolist() == age.tolist()
    assert buffer.columns["terminal"][following].tolist() == ((copy == 1) & (age == 3)).tolist()
