import contextlib
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
import pytest

from tests.support import ROOT, wait_until

OLD_RUNS = ROOT / "tests/fixtures/format-1"
MARKUP = "<img src=x onerror=alert(1)>"
NOBODY = 65534
CORNER = """image => {
    const context = new OffscreenCanvas(1, 1).getContext("2d");
    context.drawImage(image, 0, 0);
    return [image.naturalWidth, ...context.getImageData(0, 0, 1, 1).data.slice(0, 3)];
}"""


@contextlib.contextmanager
def watching(*arguments):
    command = [
        sys.executable,
        "-P",
        "-m",
        "headlight",
        "watch",
        "--port",
        "0",
        *map(str, arguments),
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.terminate()
    assert process.returncode == 0


def status_of(url, path, **headers):
    with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status


def answer_to_another_user(socket_name):
    with socket.socket(socket.AF_UNIX) as connection:
        os.seteuid(NOBODY)
        try:
            connection.connect(f"\0{socket_name}")
        finally:
            os.seteuid(0)
        with contextlib.suppress(ConnectionError):
            connection.sendall(b"state")
            return connection.recv(100)
    return b""


@pytest.mark.skipif(not shutil.which("Xvfb"), reason="Xvfb is not installed")
def test_a_run_is_watched_from_its_middle_to_its_end(runs, browser, monkeypatch):
    from playwright.sync_api import expect

    monkeypatch.setenv("SDL_VIDEODRIVER", "x11")
    config = runs.config(max_steps=10**7, summary_freq=50, hyperparameters={"num_epoch": 1})
    options = ["--env", "tests.scenes.windowed:Windowed", "--num-envs", 1, "--run-id", MARKUP]
    training = runs.start(config, *options, "--display", "software", "--placement", "workers")
    training.wait_for("step 50/")

    (state,) = [
        run
        for run in json.loads(runs.command("status", "--json").out)
        if run["pid"] == training.process.pid
    ]
    assert state["folder"] == str(runs.run.with_name(MARKUP).resolve())
    assert state["behaviors"][0]["max_steps"] == 10**7
    assert MARKUP in runs.command("status").out
    (socket_file,) = runs.run.parent.glob(".*")
    if os.geteuid() == 0:
        assert answer_to_another_user(socket_file.name) == b""

    with watching(MARKUP) as (_, url):
        page, complaints = browser.new_page(viewport={"width": 360, "height": 700}), []
        page.on("pageerror", lambda error: complaints.append(error))
        page.set_default_timeout(30_000)
        expect.set_options(timeout=30_000)
        page.goto(url)
        expect(page.locator("h1")).to_have_text(MARKUP)
        expect(page.locator("#state")).to_contain_text("Training")
        expect(page.locator("#progress")).to_contain_text("5.000")
        expect(page.locator("#time .verdict")).to_contain_text("Removing that cost")
        expect(page.locator("#returns img")).to_be_visible()
        expect(page.locator("#pictures img")).to_have_count(2)
        camera, window = page.locator("#pictures img").all()
        assert window.evaluate(CORNER) == pytest.approx([200, 0, 0, 255], abs=5)
        first = camera.evaluate(CORNER)
        assert first[:2] == [48, 200]
        wait_until(lambda: camera.evaluate(CORNER)[2] != first[2])
        assert page.evaluate("document.documentElement.scrollWidth") == 360

        training.process.send_signal(signal.SIGINT)
        expect(page.locator("#state")).to_contain_text("Not live")
        expect(page.locator("#time")).to_contain_text("Where the time went")
        assert not complaints and not socket_file.exists()
    expect(page.locator("#notice")).to_contain_text("does not answer")


def test_finished_runs_show_their_curves_to_the_holder_of_the_token_alone(browser):
    from playwright.sync_api import expect

    with watching(OLD_RUNS) as (process, url):
        page = browser.new_page()
        page.goto(url)
        for name, steps in (("sac", "6,000"), ("dqn", "4,000")):
            page.select_option("#runs", label=name)
            expect(page.locator("#progress")).to_contain_text(steps, timeout=30_000)
        expect(page.locator("#curves")).to_contain_text("Environment/Episode Length")

        listeners = psutil.Process(process.pid).net_connections()
        assert {each.laddr.ip for each in listeners} == {"127.0.0.1"}
        query = urlsplit(url).query
        for path in ("/", "/fast", "/slow"):
            assert status_of(url, f"{path}?{query}", Host="localhost:9000") == 200
            assert status_of(url, path) == status_of(url, f"{path}?token=%ff%c3%a9") == 403
            assert status_of(url, f"{path}?{query}", Host="rebound.example") == 403
            assert status_of(url, f"{path}?{query}", Origin="http://localhost:3000") == 403


def test_bad_requests_to_watch_are_named(runs, monkeypatch):
    assert "There is no run at nowhere" in runs.command("watch", "nowhere").err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --port" in runs.command("watch", "--port", taken.getsockname()[1]).err
    assert "another --port" in runs.command("watch", "--port", 70_000).err
    monkeypatch.setenv("HEADLIGHT_WATCH_TOKEN", "1234")
    assert "short enough to guess" in runs.command("watch").err
