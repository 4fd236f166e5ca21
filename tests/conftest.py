import os

import pytest
from hypothesis import settings

from tests.support import Runs

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("there is no CUDA device")


@pytest.fixture
def runs(tmp_path, capfd, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", str(Runs.ROOT), prepend=os.pathsep)
    with Runs(tmp_path, capfd) as runs:
        yield runs


@pytest.fixture(scope="session", autouse=True)
def one_core_for_each_test_worker():
    """Threads that wait for each other crawl when the other worker holds a core."""
    if "PYTEST_XDIST_WORKER" in os.environ:
        import torch

        from headlight_trainer.compute import threads

        torch.set_num_threads(1)
        threads.max_threads = lambda: 1
