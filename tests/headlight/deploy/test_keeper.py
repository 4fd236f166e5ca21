import os
import subprocess

import pytest

from headlight.deploy.runs import FAILED, FINISHED, GAVE_UP
from tests.support import ROOT


@pytest.fixture
def keep(tmp_path):
    started = []

    def keep(script):
        command = [ROOT / "docker/keeper.sh", "sh", "-c", script]
        environ = os.environ | {"TMPDIR": str(tmp_path)}
        started.append(subprocess.Popen(command, env=environ, stdout=subprocess.PIPE, text=True))
        assert started[-1].stdout.readline() == "keeper: starting.\n"
        return started[-1]

    yield keep
    for keeper in started:
        keeper.kill()
        keeper.communicate()


def stays(keeper):
    with pytest.raises(subprocess.TimeoutExpired):
        keeper.wait(0.2)


def test_a_finished_run_is_not_started_again(keep):
    keeper = keep("true")
    assert keeper.stdout.readline() == f"{FINISHED}\n"
    stays(keeper)


def test_failures_are_retried_but_not_for_ever(keep):
    for _ in range(4):
        keeper = keep("exit 7")
        assert keeper.stdout.readline().startswith(FAILED) and keeper.wait() == 7
    keeper = keep("exit 7")
    keeper.stdout.readline()
    assert keeper.stdout.readline().startswith(GAVE_UP)
    stays(keeper)
    assert keep("exit 7").wait() == 7


def test_a_stop_waits_for_the_save(keep):
    saves = "trap 'sleep 0.2; echo saved; exit 143' TERM"
    keeper = keep(f"{saves}; sleep 0.1; echo ready; while sleep 0.02; do :; done")
    keeper.stdout.readline()
    keeper.terminate()
    assert (keeper.wait(), keeper.stdout.read()) == (143, "saved\nkeeper: stopped.\n")
