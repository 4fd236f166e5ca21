"""Plays a Python environment into a buffer, in the test's own process."""

from unittest import mock

import numpy as np

from headlight_trainer.envs.gymnasium.factory import EnvFactory
from headlight_trainer.envs.python.backend import PythonBackend
from headlight_trainer.envs.python.making import open_batch
from headlight_trainer.envs.steps import random_actions
from headlight_trainer.envs.worker.shared_buffer import SharedBuffer
from headlight_trainer.envs.worker.step_writer import StepWriter
from headlight_trainer.metrics.episode_stats import EpisodeStats
from headlight_trainer.storage.group_buffer import GroupBuffer
from tests.scenes import gyms
from tests.support import first_sensor, transition_rows


class Played:
    """`env` is a name or a factory. The other keywords are gym_settings."""

    def __init__(self, env, steps, *, copies=1, samplers=None, rules=None, trained=(), **options):
        name = "tests.scenes.gyms:given" if callable(env) else env
        self._given = mock.patch.object(gyms, "given", env, create=True)
        with self._given:
            backend = PythonBackend(EnvFactory(name, options, in_process=True))
            factory = backend.for_policies(trained).factory
            self.batch = open_batch(factory, range(copies), samplers, rules)
        self.writer = StepWriter(SharedBuffer.create(), 0, 1, check_cameras=False)
        self.buffers, self.episodes = {}, {}  # by behavior id
        self.stats, self.warnings, self.failures, self.wrapper_state = [], [], [], None
        self._random, self.actions = np.random.default_rng(0), None
        self.play(steps + 1)

    def play(self, messages):
        for _ in range(messages):
            if self.actions is not None:
                with self._given:
                    self.batch.step(self.actions)
            self.batch.report(self.writer)
            self.latest = self.batch.write(self.writer)
            message = self.writer.seal()
            self.stats += message.stats
            self.warnings += message.warnings
            self.failures += message.failures
            self.wrapper_state = message.wrapper_state or self.wrapper_state
            for steps in self.latest:
                key = steps.behavior_id
                if key not in self.buffers:
                    self.buffers[key], self.episodes[key] = (
                        GroupBuffer(steps.spec, 8),
                        EpisodeStats(),
                    )
                self.buffers[key].append(steps)
                self.episodes[key].add(steps)
            self.actions = {
                s.behavior_id: random_actions(s, self._random) for s in self.latest if s.deciding
            }

    @property
    def buffer(self):
        (buffer,) = self.buffers.values()
        return buffer

    @property
    def scores(self):
        (episodes,) = self.episodes.values()
        return list(zip(episodes.returns, episodes.lengths, strict=True))

    def transitions(self, key=None):
        """Each as (first value observed, reward, next first value, is terminal)."""
        buffer = self.buffers[key] if key else self.buffer
        rows = transition_rows(buffer)
        following = buffer["next"][rows]
        before, after = (
            first_sensor(buffer, at).reshape(len(rows), -1)[:, 0] for at in (rows, following)
        )
        columns = before, buffer["reward"][rows], after, buffer["terminal"][following]
        return list(zip(*(column.tolist() for column in columns), strict=True))

    def logged(self, tag):
        return [stat.value for stat in self.stats if stat.tag == tag for _ in range(stat.samples)]
