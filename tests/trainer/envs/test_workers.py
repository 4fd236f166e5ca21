import logging
import os
import signal
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from headlight_trainer.config.resolve import Request
from headlight_trainer.envs.backend import Launch
from headlight_trainer.envs.manager import DisplayChoice, EnvManager
from headlight_trainer.envs.select import backend_for
from headlight_trainer.envs.steps import EnvCommand, Failure, random_actions
from headlight_trainer.envs.worker.inline import InlineTransport
from headlight_trainer.envs.worker.shared_buffer import SharedBuffer
from headlight_trainer.envs.worker.step_writer import StepWriter
from headlight_trainer.storage.rollout_buffer import RolloutBuffer
from headlight_trainer.utils import limits
from headlight_trainer.utils.console import Console
from headlight_trainer.utils.stopping import StopRequest
from tests.support import VECTOR_SPEC, first_sensor, transition_rows


def config_of(name, **gym_settings):
    env = {"env_path": f"tests.scenes.gyms:{name}", "seed": 0, "lockstep": True}
    return Request({"env_settings": env, "gym_settings": gym_settings}).resolve()


def inline_worker(name, copies=1):
    backend = replace(backend_for(config_of(name)), envs=copies)
    worker = InlineTransport(backend, 10, bool)
    worker.start(Launch(0, 1, 0, Path("unused")), None)
    return worker


def take_step(worker, command=None):
    message = worker.receive(0)
    assert not isinstance(message, Failure), message.reason
    (steps,) = worker.gather([0])
    worker.answer([0], [(steps, random_actions(steps, np.random.default_rng(0)))], {0: command})
    return steps


def process_state():
    descriptors = os.fstat(1).st_ino, sys.stdout, sys.stdout.closed
    modes = (
        torch.is_grad_enabled(),
        np.geterr(),
        logging.root.level,
        warnings.filters[0][0] == "error",
    )
    return Path.cwd(), signal.getsignal(signal.SIGTERM), descriptors, modes


def test_what_an_environment_does_to_the_process_stays_with_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("assets").mkdir()
    before, worker = process_state(), inline_worker("Meddler", copies=2)
    try:
        for _ in range(3):
            take_step(worker)
            assert process_state() == before
    finally:
        worker.stop(0, 0)
    assert Path("assets/steps").read_text() == "xxxx" and process_state() == before


def test_a_command_brings_a_lesson_and_a_reset_to_an_environment_in_our_process():
    lesson = {"length": {"sampler_type": "constant", "sampler_parameters": {"value": 1.0}}}
    worker = inline_worker("Counter")
    try:
        take_step(worker)
        take_step(worker, EnvCommand(lesson, reset=True))
        assert take_step(worker).episode_start.tolist() == [True]
        assert take_step(worker).episode_length.tolist() == [1]
    finally:
        worker.stop(0, 0)


@pytest.mark.parametrize(("fault", "in_process"), [("raise", True), ("abort", False)])
def test_an_environment_that_fails_now_and_then_still_starts(tmp_path, fault, in_process):
    config = config_of("Flaky", kwargs={"fault": fault})
    arguments = backend_for(config), config, DisplayChoice("none"), tmp_path
    with EnvManager(*arguments, Console(), StopRequest()) as manager:
        manager.probe()
        assert manager.backend.place(2, 1, "auto").backend.traits.in_process == in_process


def send(writer, buffer, ids):
    steps = writer.reserve(VECTOR_SPEC, "Agent", ids, 0)
    steps.obs[0][:, 0], steps.reward[:] = ids, 0
    warnings = writer.seal().warnings
    buffer.append(steps)
    return warnings


def test_agents_that_vanish_give_up_their_slots_and_rows(monkeypatch):
    monkeypatch.setattr(limits, "AGENTS_PER_PLAYER", 2000)
    writer, buffer = StepWriter(SharedBuffer.create(), 0, 1), RolloutBuffer(VECTOR_SPEC, 8)
    warnings = []
    for first in range(1, 20_000, 100):  # agent 0 stays
        warnings += send(writer, buffer, [0, *range(first, first + 100)])
    rows = transition_rows(buffer)
    assert len(rows) == 199 and not first_sensor(buffer, buffer["next"][rows]).any()
    buffer.clear()
    assert buffer.size < 2200 and len(warnings) == 1 and "vanished" in warnings[0]


def test_agents_that_only_wait_long_keep_their_slots():
    writer, buffer = StepWriter(SharedBuffer.create(), 0, 1), RolloutBuffer(VECTOR_SPEC, 8)
    for message in range(2100):  # 1,400 agents, each of which decides once in 700 messages
        assert not send(writer, buffer, [message % 700, 700 + message % 700])
    assert buffer.transitions == 2 * 1400
