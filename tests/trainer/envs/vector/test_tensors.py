"""A batch of tensors that is driven with no read from its device."""

import functools
from unittest import mock

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from torch.utils._python_dispatch import TorchDispatchMode

from headlight_trainer.envs.arrays import STEPS_PER_DEVICE_READ
from headlight_trainer.envs.gymnasium.factory import EnvFactory
from headlight_trainer.envs.python.making import open_batch
from headlight_trainer.envs.steps import Actions
from headlight_trainer.envs.worker.shared_buffer import SharedBuffer
from headlight_trainer.envs.worker.step_writer import StepWriter
from headlight_trainer.metrics.pictures import Clip
from headlight_xorg.errors import HeadlightError
from tests.scenes import gyms

MODES = ["next_step", "same_step", "disabled"]


class Walkers(VectorEnv):
    """Copy i sees its age, earns it, and ends at 3 + 20 i: the even ones by truncation."""

    single_observation_space = spaces.Dict(
        age=spaces.Box(0, 999, (1,)), camera=spaces.Box(0, 255, (3, 32, 32), np.uint8)
    )
    single_action_space = spaces.Dict(move=spaces.Box(-2, 2, (2,)), jump=spaces.Discrete(2))

    def __init__(self, num_envs, mode, device="cpu", nan_at=()):
        self.num_envs, self.metadata, self._nan_at = num_envs, {"autoreset_mode": mode}, nan_at
        self._number, self._mode = torch.arange(num_envs, device=device), mode
        self._age = torch.zeros(num_envs, device=device)  # which is written over, as is all else
        self._camera = torch.zeros(num_envs, 3, 32, 32, dtype=torch.uint8, device=device)
        self._is_over, self._steps = self._age > 0, 0

    def reset(self, *, seed=None, options=None):
        self._age[options["reset_mask"] if options else slice(None)] = 0
        return self._observe(self._age)

    def step(self, actions):
        assert actions["move"].device == actions["jump"].device == self._age.device
        self._steps += 1
        self._age += 1
        if self._mode == "next_step":
            self._age *= ~self._is_over
        reward, self._is_over = self._age.clone(), self._age >= 3 + 20 * self._number
        final = self._observe(self._age.clone())
        if self._mode == "same_step":
            self._age *= ~self._is_over
        obs, info = self._observe(self._age)
        if self._steps in self._nan_at:
            obs["age"] = obs["age"] / (self._number[:, None] != 0)
        if self._mode == "same_step":
            info |= {"final_obs": final[0], "final_info": final[1]}
        is_even = self._number % 2 == 0
        return obs, reward, self._is_over & ~is_even, self._is_over & is_even, info

    def _observe(self, age):
        mask = torch.stack([age % 2 == 0, age % 2 == 1], 1)
        info = {"action_mask": mask, "age": age, "log": {"speed": age.sum() * 0 + 7, "gear": 2}}
        return {"age": age[:, None], "camera": self._camera}, info


class Driven:
    """Links the entries of each step as a buffer would."""

    def __init__(self, copies, **arguments):
        with mock.patch.object(gyms, "given", functools.partial(Walkers, **arguments), create=True):
            factory = EnvFactory(
                "tests.scenes.gyms:given", {"observations": {"camera": "image"}}, in_process=True
            )
            self.batch = open_batch(factory, range(copies), stays_on_device=True)
        self.writer = StepWriter(SharedBuffer.create(), 0, 1, check_cameras=False)
        zeros = functools.partial(torch.zeros, device=self.batch.device)
        self.actions = {"given": Actions(zeros(copies, 2), zeros(copies, 1, dtype=torch.int64))}
        self.links, self.scores, self.stats, self.warnings = set(), [], [], []
        self._ages = [None] * copies

    def turn(self):
        (steps,) = self.batch.write(self.writer)
        message = self.writer.seal()
        assert self.writer.sealed == [steps]
        self.stats += message.stats
        self.warnings += message.warnings
        self.batch.step(self.actions)
        return steps

    def play(self, turns):
        for _ in range(turns):
            steps = self.turn()
            self.scores += zip(steps.episode_return, steps.episode_length, strict=True)
            ages = steps.obs[0][:, 0].tolist()
            for entry in (~steps.episode_start).nonzero()[:, 0].tolist():
                copy, age = int(steps.agent[entry]), ages[entry]
                assert steps.reward[entry] == age == self._ages[copy] + 1
                assert steps.action_mask[entry].tolist() == [age % 2 == 0, age % 2 == 1]
                self.links.add((copy, age, entry < steps.ended, bool(steps.terminated[entry])))
            assert not steps.reward[steps.episode_start].any() and np.isfinite(ages).all()
            self._ages = ages[steps.ended :]
        return self


@pytest.mark.parametrize("mode", MODES)
def test_links_rewards_masks_and_totals_are_those_of_the_environment(mode):
    game = Driven(3, mode=mode).play(3 * STEPS_PER_DEVICE_READ + 1)
    lengths = [3, 23, 43]
    assert game.links == {
        (copy, age, age == length, age == length and copy == 1)
        for copy, length in enumerate(lengths)
        for age in range(1, length + 1)
    }
    counts = [(96 + (mode == "next_step")) // (n + (mode == "next_step")) for n in lengths]
    expected = np.repeat([(n * (n + 1) / 2, n) for n in lengths], counts, axis=0)
    assert np.array_equal(sorted(game.scores), expected) and not game.warnings

    def total(tag):
        return sum(stat.value * stat.samples for stat in game.stats if stat.tag == tag)

    assert total("Info/age") == pytest.approx(np.dot(counts, lengths))
    assert (total("Info/log/speed"), total("Info/log/gear")) == (7 * sum(counts), 2 * sum(counts))


def test_a_reset_cuts_every_episode_and_loses_no_finished_one():
    game = Driven(2, mode="same_step").play(7)
    game.batch.reset()
    assert game.play(STEPS_PER_DEVICE_READ + 1).scores.count((6, 3)) == 2 + 10
    assert game.scores.count((276, 23)) == 1 and len(game.scores) == 13


def test_nan_is_cut_out_with_its_episodes_return_and_stops_a_run_if_it_persists():
    game = Driven(1, mode="same_step", nan_at=[4]).play(STEPS_PER_DEVICE_READ + 1)
    returns = np.array(game.scores)[:, 0]
    assert np.isnan(returns).nonzero()[0].tolist() == [1] and "NaN" in game.warnings[0]
    with pytest.raises(HeadlightError, match="keeps sending NaN"):
        Driven(1, mode="same_step", nan_at=range(999)).play(300)


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
def test_a_step_reads_nothing_and_takes_the_same_operations_for_any_number_of_copies(mode):
    class Count(TorchDispatchMode):
        operations = 0

        def __torch_dispatch__(self, function, _, arguments=(), keywords=None):
            self.operations += 1
            return function(*arguments, **keywords or {})

    def operations(copies):
        game = Driven(copies, mode=mode, device="meta")  # where any read raises
        clip = Clip(game.turn().spec)
        with Count() as count:
            for _ in range(3):
                clip.watch(game.turn())
        return count.operations

    assert operations(4) == operations(4096)
