"""One turn over many workers: what it gathers, where its actions go, and what it costs."""

import os
import signal
import sys
from dataclasses import replace

import numpy as np
import psutil
import pytest

from headlight_trainer.envs.pool import PoolSettings, WorkerPool
from headlight_trainer.envs.steps import Actions, random_actions
from tests.scenes.echo_backend import SPECS, EchoBackend
from tests.scenes.pools import NoDisplay
from tests.support import ROOT, wait_until
from tests.trainer.algorithms.test_algorithms import behavior_of

WORKERS = 6


class WithTests(NoDisplay):
    def environ(self):
        return os.environ | {"PYTHONPATH": f"{ROOT}:{os.environ.get('PYTHONPATH', '')}"}


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    settings = PoolSettings(tmp_path_factory.mktemp("logs"), WORKERS, check_cameras=False)
    with WorkerPool(EchoBackend(), settings, lambda _: WithTests(), lambda _: None) as pool:
        yield pool


def worker_processes():
    return [child for child in psutil.Process().children() if "worker.main" in str(child.cmdline())]


def wait_until_all_sleep(pool):
    """Each has then delivered, unless it is held."""
    for process in worker_processes():
        for _ in range(2):
            wait_until(lambda process=process: process.status() == psutil.STATUS_SLEEPING)


def everyone(pool):
    """The steps of one turn that all workers are in, by behavior."""
    pool.settings = replace(pool.settings, lockstep=True)
    polled = wait_until(lambda: (polled := pool.recv(1)).steps and polled)
    pool.settings = replace(pool.settings, lockstep=False)
    return {steps.behavior_id: steps for steps in polled.steps}


def own_actions(steps, turn):
    worker, agent = steps.obs[0][steps.ended :, :2].T
    discrete = (agent + turn).astype(int)[:, None][:, : len(steps.spec.branches)]
    return Actions((worker / 8 + agent / 256)[:, None], discrete)


def test_a_turn_has_one_steps_for_each_behavior_and_each_agent_gets_its_own_action(pool):
    for turn in range(5):  # the workers' blocks grow meanwhile
        arrived = everyone(pool)
        assert list(arrived) == ["Odd", "Walker"]
        for name, steps in arrived.items():
            senders = list(range(WORKERS)) if name == "Walker" else [1, 3, 5]
            expected = [(w, 0) for w in senders if turn]
            assert steps.ended == len(expected)
            expected += [(w, a) for w in senders for a in range(1 + w + 4 * min(turn, 2))]
            worker, agent, continuous, discrete = steps.obs[0].T
            assert list(zip(worker, agent, strict=True)) == expected
            assert (steps.worker == worker).all() and (steps.reward == worker).all()
            assert (worker + agent == steps.obs[1].T).all()
            assert (steps.agent % WORKERS == worker).all() and len(set(steps.agent)) == len(worker)
            assert steps.episode_return.tolist() == senders[: steps.ended]
            has_acted = (agent > 0) & (agent < 1 + worker + 4 * min(turn - 1, 2)) & (turn > 0)
            assert (continuous == worker / 8 + agent / 256)[has_acted].all()
            assert name == "Odd" or (discrete == agent + turn - 1)[has_acted].all()
        assert len(set(arrived["Odd"].group_keys())) == 3 and not arrived["Walker"].groups
        pool.send((steps, own_actions(steps, turn)) for steps in arrived.values())


def test_observations_are_gathered_into_two_slots_that_are_allocated_once(pool):
    slots, places = [], []
    pool.stage_in(lambda size: slots.append(np.empty(size, np.uint8)) or slots[-1])
    for turn in range(8):
        steps = everyone(pool)["Walker"]
        assert (steps.obs[0][:, :2].sum(axis=1) == steps.obs[1].T).all()
        places += [at for at, slot in enumerate(slots) if np.shares_memory(slot, steps.obs[1])]
        pool.send(())
        if turn == 5:  # the scene has stopped growing
            allocated = len(slots)
    pool.stage_in(None)
    assert len(slots) == allocated and places[-3] == places[-1] != places[-2]


def test_a_turn_takes_the_same_python_however_many_players_are_ready(pool):
    trainers = {
        name: behavior_of(spec, hyper={"buffer_size": 9999}, network={"vis_encode_type": "small"})
        for name, spec in SPECS.items()
    }
    events = []

    def trace(frame, event, _):
        if "headlight_trainer" not in (file := frame.f_code.co_filename):
            return None
        events[-1] += "/envs/" in file or event == "call"  # in the pool, each line counts too
        return trace

    def events_in_turn(players):
        pool.send((), hold=range(players, WORKERS))
        wait_until_all_sleep(pool)
        events.append(0)
        before = sys.gettrace()
        sys.settrace(trace)
        try:
            arrived = pool.recv(0).steps
            pool.send(
                [reply for s in arrived for reply in trainers[s.spec.name].decide([s])],
                hold=range(players, WORKERS),
            )
        finally:
            sys.settrace(before)
        assert set(arrived[-1].worker) == set(range(players))
        wait_until_all_sleep(pool)
        pool.recv(0)
        return events[-1]

    for _ in range(3):
        pool.send(())
        everyone(pool)
    few, many = (min(events_in_turn(players) for _ in range(3)) for players in (4, WORKERS))
    assert 0 < many <= few
    pool.send(())


def test_a_replay_that_is_too_small_for_a_whole_turn_takes_it_worker_by_worker(pool):
    steps, hyper = everyone(pool)["Walker"], {"batch_size": 8, "buffer_size": 40}
    trainer = behavior_of(steps.spec, {"vis_encode_type": "small"}, hyper, trainer_type="sac")
    replies = trainer.decide([steps])
    pool.send(replies)
    after = everyone(pool)["Walker"]
    pool.send(())
    assert len(replies) == WORKERS
    for worker, (_, actions) in enumerate(replies):
        echoed = after.obs[0][after.worker == worker][2 : 1 + len(actions.continuous), 2]
        assert (echoed == actions.continuous[1:, 0]).all()


def test_a_worker_that_dies_after_delivering_is_not_taken_for_its_successor(pool):
    everyone(pool)
    pool.send(())
    wait_until_all_sleep(pool)
    victim = worker_processes()[0]
    victim.send_signal(signal.SIGKILL)
    wait_until(lambda: victim.status() == psutil.STATUS_ZOMBIE and victim.num_threads() == 1)
    polled = pool.recv(1)
    (lost,) = polled.lost_workers
    assert set(polled.steps[-1].worker) == set(range(WORKERS)) - {lost}
    random = np.random.default_rng(0)
    pool.send((steps, random_actions(steps, random)) for steps in polled.steps)
    steps = everyone(pool)["Walker"]
    assert steps.episode_start[steps.worker == lost].all()
    pool.send(())
