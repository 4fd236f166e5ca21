import warnings
from collections import Counter

import numpy as np
import pytest
import torch

from headlight_trainer.envs.gymnasium.codec import SpaceCodec
from headlight_trainer.envs.gymnasium.factory import EnvFactory
from headlight_trainer.envs.python.goals import GoalTask
from headlight_trainer.envs.python.making import make_env
from headlight_trainer.envs.python.placement import Measurement
from headlight_trainer.storage.futures import Futures
from tests.scenes.goals import PIT
from tests.support import make_steps, transition_rows
from tests.trainer.algorithms.test_algorithms import batch_at, behavior_of
from tests.trainer.compute.stand_in_gpu import stand_in_gpu

GAMMA = 0.99


def played(name, *, stack=1, hyper=None, kwargs=None, steps=150, **settings):
    """A behavior with hindsight, whose replay has wrapped around with two copies' random steps."""
    factory = EnvFactory(f"tests.scenes.goals:{name}", {"kwargs": kwargs or {}})
    envs = [make_env(factory) for _ in range(2)]
    codec = SpaceCodec(envs[0].observation_space, envs[0].action_space, stack=stack)
    spec, hyper = codec.behavior_spec("Line"), {"buffer_size": 256, "n_step": 3} | (hyper or {})
    behavior = behavior_of(spec, {"normalize": True}, hyper, trainer_type="dqn", **settings)
    behavior.use_hindsight(GoalTask(factory, Measurement((spec,), 0, False)))

    def send(agent, obs, **more):
        is_start = not more
        message = make_steps(spec, [agent], obs=obs.values(), **more)
        message.episode_start[:] = is_start
        behavior.decide([message])

    for agent, env in enumerate(envs):
        env.unwrapped._episode = 500 * agent
        send(agent, env.reset(seed=agent)[0])
    for at, action in enumerate(np.random.default_rng(0).integers(2, size=2 * steps)):
        obs, reward, terminated, truncated, _ = envs[at % 2].step(action)
        ended = int(terminated or truncated)
        send(at % 2, obs, reward=reward, ended=ended, terminated=[terminated])
        if ended:
            send(at % 2, envs[at % 2].reset()[0])
    behavior.buffer.publish()
    return behavior


def later_rows(buffer, row):
    while (row := int(buffer["next"][row])) >= 0:
        yield row


def all_steps(behavior):
    return batch_at(behavior, torch.as_tensor(transition_rows(behavior.buffer)).repeat(4))


@pytest.mark.parametrize("ends_at_goal", [True, False])
@pytest.mark.parametrize("name", ["Line", "TellingLine"])
def test_a_step_is_paid_and_ended_as_it_would_have_been_for_a_later_place(name, ends_at_goal):
    behavior = played(name, stack=2, hyper={"hindsight": 1}, kwargs={"ends_at_goal": ends_at_goal})
    batch, buffer = all_steps(behavior), behavior.buffer
    goal, place = batch.obs[1][:, 0], batch.next.obs[0][:, -1]
    assert (torch.cat([batch.obs[1], batch.next.obs[1]], dim=1) == goal[:, None]).all()
    for row, each in zip(batch.rows, goal, strict=True):
        assert each in buffer["obs_0"][list(later_rows(buffer, row))]
    assert (batch.next.obs[2][:, -1] == batch.obs[2][:, -1] + 1).all()
    assert batch.reward[0].equal((place == goal).float())
    ends = (place == PIT) | ((place == goal) & ends_at_goal)  # and no time limit does
    torch.testing.assert_close(batch.discount[0], GAMMA * ~ends)


def test_the_other_steps_keep_their_goal_and_their_return_over_n_steps():
    behavior = played("Line", kwargs={"goal": 8})
    batch = all_steps(behavior)
    is_real = batch.obs[1][:, 0] == 8
    assert is_real.float().mean() == pytest.approx(0.2, abs=0.05)
    spans = batch.next.obs[2][:, -1] - batch.obs[2][:, -1]
    assert spans[is_real].max() == 3 and not batch.reward[0, is_real].any()


def test_later_rows_are_equally_likely_and_stay_right_as_rows_are_overwritten():
    behavior = played("Line", kwargs={"goal": 8})
    buffer, futures = behavior.buffer, Futures(behavior.buffer)
    row = max(transition_rows(buffer), key=lambda row: len(list(later_rows(buffer, row))))
    counts = Counter(futures.draw(torch.full((6000,), int(row))).tolist())
    assert counts.keys() == set(later_rows(buffer, row)) and min(counts.values()) > 850
    for _ in range(9):
        behavior.decide([make_steps(behavior.spec, [0])])
        buffer.publish()
        rows = torch.as_tensor(transition_rows(buffer))
        for row, drawn in zip(rows, futures.draw(rows), strict=True):
            assert drawn in later_rows(buffer, row)


def test_a_resumed_replay_is_relabeled_within_its_episodes(tmp_path):
    hyper = {"hindsight": 1, "save_replay_buffer": True}
    played("Line", hyper=hyper).algorithm.save_experience(tmp_path)
    behavior = played("Line", hyper=hyper | {"buffer_size": 200}, steps=0)
    behavior.algorithm.load_experience(tmp_path)
    batch, buffer = all_steps(behavior), behavior.buffer
    assert (batch.obs[1] != buffer["obs_1"][batch.rows]).float().mean() > 0.5
    for row, goal in zip(batch.rows, batch.obs[1], strict=True):
        assert goal in buffer["obs_0"][list(later_rows(buffer, row))]


def test_normalizing_makes_room_for_goals_and_rewards_that_no_episode_had():
    kwargs = {"goal": 8, "ends_at_goal": False}
    behavior = played("TellingLine", hyper={"value_bins": 65}, kwargs=kwargs)
    batch = all_steps(behavior)
    assert batch.inputs[1].abs().max() < 3  # the moments of the one real goal would clip them
    assert batch.reward.max() / (1 - GAMMA) == pytest.approx(40)


def test_reward_wrappers_and_parameters_reach_the_new_rewards():
    behavior = played("tripled")
    assert set(all_steps(behavior).reward[0, :].round().tolist()) == {0, 3}
    task = behavior.algorithm._hindsight._task
    constant = {"sampler_type": "constant", "sampler_parameters": {"value": 1.5}}
    task.parameters.samplers = {"reach": constant}
    assert task.rewards(np.float32([[1], [2]]), np.zeros((2, 1))).tolist() == [3, 0]


@pytest.mark.parametrize(
    ("name", "kwargs", "cause"),
    [("Line", {"needs_info": True}, "KeyError: 'cost'"), ("repaid", {}, "for a step of")],
)
def test_rewards_that_the_goals_do_not_explain_are_never_replaced(name, kwargs, cause):
    behavior = played(name, kwargs=kwargs)
    with pytest.warns(UserWarning, match=f"without hindsight.*{cause}"):
        batch = all_steps(behavior)
    assert batch.obs[1].equal(behavior.buffer["obs_1"][batch.rows])


def test_relabeled_minibatches_are_learned_from_in_graphs(monkeypatch):
    with stand_in_gpu(monkeypatch), warnings.catch_warnings():
        warnings.filterwarnings("error", "No CUDA graph|.*without hindsight")
        behavior = played("Line", steps=20)
        behavior.algorithm.is_due()
        for _ in range(6):
            behavior.decide([make_steps(behavior.spec, [0], obs=[[0], [3], [0, 0, 0]])])
            list(behavior.learn())
    assert behavior.schedule.graphed_steps == behavior.algorithm.gradient_steps >= 5


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--trainer", "dqn", "--placement", "workers"], "learns with hindsight"),
        (["--trainer", "ppo"], "--trainer dqn would do better than ppo"),
    ],
)
def test_a_run_finds_the_goals_by_itself(runs, flags, words):
    flags += ["--num-envs", 1, "--max-steps", 1100]
    result = runs.train("--env", "tests.scenes.goals:Line", *flags)
    assert words in result.out and "hindsight" not in result.err


def test_a_run_says_that_nested_goals_get_no_hindsight(runs):
    result = runs.train("--env", "tests.scenes.goals:nested", "--trainer", "dqn", "--max-steps", 50)
    assert "gets no hindsight: its goals have several parts" in result.err
