"""What is announced and refused before a run starts."""

import re

import pytest
import torch

from headlight_trainer.config.behavior import BehaviorSettings
from headlight_trainer.envs.spec import BehaviorSpec, Sensor
from headlight_trainer.storage import memory_budget
from headlight_trainer.storage.memory_budget import Footprint, MemoryBudget
from headlight_xorg.errors import HeadlightError
from tests.support import VECTOR_SPEC

GIB = 2**30


def reserve(footprint):
    budget, settings = MemoryBudget(), BehaviorSettings()
    budget.reserve(VECTOR_SPEC, settings)
    return budget.reserve_networks(VECTOR_SPEC, settings, footprint)


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    monkeypatch.setattr(memory_budget, "usable_memory_bytes", lambda: 100 * GIB)


def test_updates_count_toward_the_peak_and_can_be_what_does_not_fit():
    line = reserve(Footprint(GIB, 0, 20 * GIB, 64, 64, None))
    assert 46 < float(re.search(r"about (\S+) GiB", line)[1]) < 55
    with pytest.raises(HeadlightError, match=r"its updates 106\.0 GiB, but there is room"):
        reserve(Footprint(GIB, 0, 50 * GIB, 64, 64, None))


def test_a_gpu_has_a_budget_of_its_own_with_cudas_context():
    assert "and 8.4 GiB of GPU memory" in reserve(Footprint(GIB, 0, GIB, 64, 64, 5 * GIB))
    with pytest.raises(HeadlightError, match=r"takes 3\.0 GiB of GPU memory, but 3\.0 GiB is free"):
        reserve(Footprint(GIB, 0, GIB, 64, 64, 3 * GIB))


@pytest.mark.parametrize(
    ("gpu_gib", "where", "host_gib"), [(80, "on the GPU", 0), (24, "the host holds it", 20)]
)
def test_a_replay_lies_on_the_gpu_if_it_fits_and_says_so_if_not(
    monkeypatch, gpu_gib, where, host_gib
):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (gpu_gib * GIB,) * 2)
    spec = BehaviorSpec("Agent", (Sensor("camera", (84, 84, 3), "uint8"),), 1)
    keys = {"trainer_type": "sac", "hyperparameters": {"buffer_size": 10**6}}
    budget, settings = MemoryBudget(), BehaviorSettings.model_validate(keys)
    budget.reserve(spec, settings, torch.device("cuda"))
    line = budget.reserve_networks(spec, settings, Footprint(1, 0, 1, 64, 64, GIB))
    assert where in line and round(budget._reserved / GIB) == host_gib
    assert ("21.6 GiB of GPU memory" if gpu_gib == 80 else "1.8 GiB of GPU memory") in line
