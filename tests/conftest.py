import os

import pytest
from hypothesis import settings

from tests.support import Runs

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def runs(tmp_path, capfd, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", str(Runs.ROOT), prepend=os.pathsep)
    with Runs(tmp_path, capfd) as runs:
        yield runs
