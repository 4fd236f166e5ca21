"""The life of a real X server."""

import shutil
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from headlight_xorg.display import health, server
from headlight_xorg.display.frame import draw_test_frame
from headlight_xorg.display.select import open_displays
from headlight_xorg.errors import HeadlightError
from tests.xorg.stand_ins import has_ended, wait_until, write_script


@pytest.fixture
def display(machine):
    with open_displays("software") as opened:
        yield opened.displays[0]


def server_process(display):
    return next(
        p for p in psutil.Process().children() if display.environ()["DISPLAY"] in p.cmdline()
    )


def test_only_the_cookie_admits_and_there_is_no_tcp(display):
    environ = display.environ()
    assert stat.S_IMODE(Path(environ["XAUTHORITY"]).stat().st_mode) == 0o600
    assert server_process(display).net_connections("inet") == []
    with pytest.raises(HeadlightError, match="lacks its cookie"):
        draw_test_frame("glx", {**environ, "XAUTHORITY": "/dev/null"}, 30)


def test_a_cleaned_temporary_folder_costs_neither_clients_nor_a_restart(display):
    folder = display.server.folder
    shutil.rmtree(folder)
    draw_test_frame("glx", display.environ(), 30)
    shutil.rmtree(folder)
    display.restart()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_restart_after_a_crash(display):
    old_socket = server.SOCKETS / f"X{display.server.number}"
    server_process(display).kill()
    assert wait_until(lambda: not display.alive())
    display.restart()
    assert display.alive()
    assert display.prove(30).pixels == [[255, 102, 51], [0, 51, 204]]
    assert old_socket.name == f"X{display.server.number}" or not old_socket.exists()


@pytest.mark.timed
def test_frozen_server_is_unhealthy_and_still_closes_quickly(machine):
    opened = open_displays("software")
    [display] = opened.displays
    process, complaint = server_process(display), f":{display.server.number} does not answer"
    assert complaint not in str(health.problems(timeout_s=2))
    process.suspend()
    assert complaint in str(health.problems(timeout_s=0.3))
    started = time.monotonic()
    opened.close()
    assert time.monotonic() - started < 1.5
    assert has_ended(process)
    assert not display.server.folder.exists()
    opened.close()


def test_nothing_survives_sigkill(machine):
    program = (
        "from headlight_xorg.display.select import open_displays\n"
        "server = open_displays('software').displays[0].server\n"
        "print(server.number, server.folder, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as owner:
        number, folder = owner.stdout.readline().split()
        children = psutil.Process(owner.pid).children(recursive=True)
        assert "Xvfb" in [child.name() for child in children]
        owner.send_signal(signal.SIGKILL)
    assert wait_until(lambda: all(map(has_ended, children)))
    assert not Path(folder).exists()
    assert not (server.SOCKETS / f"X{number}").exists()


def test_number_taken_in_a_race_is_given_up(display, monkeypatch):
    numbers = iter([display.server.number, server._free_display_number()])
    monkeypatch.setattr(server, "_free_display_number", lambda: next(numbers))
    with open_displays("software") as second:
        assert second.displays[0].server.number != display.server.number
    assert display.answers()


@pytest.mark.parametrize(
    ("script", "problem"),
    [("exec sleep 60", "was not ready after 1 s"), ("echo out of ideas; exit 1", "out of ideas")],
)
def test_server_that_hangs_or_dies_is_reported(machine, script, problem):
    write_script(machine.folder / "Xvfb", f"#!/bin/sh\n{script}\n")
    before = set(psutil.Process().children())
    with pytest.raises(HeadlightError, match=problem):
        open_displays("software", timeout_s=1)
    assert set(psutil.Process().children()) <= before


def test_xorg_is_not_started_where_it_would_take_the_console(machine):
    machine.add_xorg()
    (machine.folder / "tty0").touch()
    with pytest.raises(HeadlightError, match="take over the console"):
        open_displays("xorg-dummy")
