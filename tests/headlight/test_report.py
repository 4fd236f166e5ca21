import base64
import io
import json
import shutil
from html.parser import HTMLParser

import pytest
from PIL import Image

from headlight_trainer.metrics.tags import ELO, GROUP_RETURN, RETURN
from headlight_trainer.metrics.tensorboard import EventFile
from headlight_trainer.runners.report.scores import Measure
from tests.support import ROOT

OLD_RUNS = ROOT / "tests/fixtures/format-1"
MARKUP = '<b onclick="x">&amp;\'$x^$'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text())

    def handle_starttag(self, name, attributes):
        self.tags.append((name, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.strip())

    def images(self, kind):
        sources = (attributes["src"] for name, attributes in self.tags if name == "img")
        start = f"data:image/{kind};base64,"
        return [base64.b64decode(s.removeprefix(start)) for s in sources if s.startswith(start)]

    def colors(self):
        """Of the first chart, as RGBA."""
        chart = Image.open(io.BytesIO(self.images("png")[0])).convert("RGBA")
        return {bytes(color).hex() for _, color in chart.getcolors()}

    def after(self, text, count):
        at = self.texts.index(text) + 1
        return self.texts[at : at + count]


def test_older_runs_stand_side_by_side(runs):
    assert runs.command("report", *(OLD_RUNS / run for run in ("dqn", "ppo", "sac"))) == (
        0,
        "report.html\n",
        "",
    )
    page = Page(runs.folder / "report.html")
    assert page.after("trainer_type", 3) == ["dqn", "ppo", "sac"]
    assert page.after("ppo", 2) == ["Toy", "8,000"]
    # 3.00 of the 5.64 seconds in that run's timers.
    assert "updating 53.2%" in [attributes.get("title") for _, attributes in page.tags]
    assert {"2f7fd1ff", "e8710aff"} <= page.colors()


def test_a_page_holds_everything_and_users_text_stays_text(runs):
    shapes = json.dumps([[[32, 32, 3], [20, 32, 3]], 0, [2]])
    build = runs.build("shapes", "--name", MARKUP, "--shapes", shapes)
    runs.train(runs.config(max_steps=200), "--env", build, "--run-id", MARKUP)
    assert runs.command("report", MARKUP, "--out", "pages/one.html").code == 0
    page = Page(runs.folder / "pages/one.html")

    assert MARKUP in page.texts and not {"b", "script", "link"} & {name for name, _ in page.tags}
    for _, attributes in page.tags:
        assert attributes.get("src", "data:").startswith("data:")
        assert not {"onclick", "href"} & set(attributes)
    profile = json.loads((runs.run.with_name(MARKUP) / "run_logs/speed.json").read_text())
    assert profile["verdict"] in page.texts and page.after("CPU", 1) == [profile["machine"]["CPU"]]
    assert "Time/Waiting (%)" in page.texts
    width, height = Image.open(io.BytesIO(page.images("gif")[0])).size
    assert width == 2 * height, "both cameras are shown"


def test_damaged_parts_are_left_out_and_bad_paths_are_named(runs):
    run = shutil.copytree(OLD_RUNS / "ppo", runs.run)
    (run / "run_logs/speed.json").write_text('{"usage": 3}')
    (run / "run_logs/timers.json").write_text("[")
    (events,) = run.glob("Toy/events.*")
    events.write_bytes(events.read_bytes()[:-50])
    code, _, warnings = runs.command("report", "ppo", OLD_RUNS / "ppo")
    assert code == 0 and "speed.json cannot be read" in warnings and "timers.json" in warnings
    assert Page(runs.folder / "report.html").after("results", 2) == ["Toy", "8,000"]

    assert "There is no run at nowhere" in runs.command("report", "nowhere").err
    assert "Choose a --out" in runs.command("report", "ppo", "--out", runs.folder).err


def test_a_tilde_that_the_shell_leaves_is_the_home_folder(runs, monkeypatch):
    monkeypatch.setenv("HOME", str(runs.folder / "home"))
    assert runs.command("report", OLD_RUNS / "ppo", "--out=~/page.html").code == 0
    assert (runs.folder / "home/page.html").exists() and not (runs.folder / "~").exists()


def write_run(folder, returns, config=None, tag=RETURN, behavior="Toy"):
    events = EventFile(folder / behavior, 0)
    (folder / behavior).mkdir(parents=True, exist_ok=True)
    for period, value in enumerate(returns, 1):
        events.write(1000 * period, {tag: value}, {})
    if config:
        (folder / "configuration.yaml").write_text(json.dumps(config))
    return events


def write_sweep(folder, rates, seeds, tag=RETURN):
    """The higher the rate, the better. Each seed adds 1."""
    for place, rate in enumerate(rates):
        for seed in range(seeds):
            config = {
                "default_settings": {"trainer_type": "absent:Plugin", "learning_rate": rate},
                "env_settings": {"seed": seed, "base_port": 5005 + seed, "num_envs": 2 + seed},
                "checkpoint_settings": {"run_id": f"{place}-{seed}"},
            }
            write_run(folder / f"trial-{place}/seed-{seed}", [rate + 9, rate + seed], config, tag)


def test_a_sweep_is_grouped_by_seed_and_ranked(runs):
    write_sweep(runs.folder / "results/tune", [30, 70, 10, 90, 20, 0, 40, 50, 60, 80], seeds=5)
    (runs.folder / "results/tune/best.yaml").touch()
    assert runs.command("report", "tune") == (0, "report.html\n", "")
    page = Page(runs.folder / "report.html")
    assert page.after("Score", 12) == [
        *("1", "trial-3", "learning_rate: 90", "5 seeds of 2,000 steps", "92.000", "± 1.581"),
        *("2", "trial-9", "learning_rate: 80", "5 seeds of 2,000 steps", "82.000", "± 1.581"),
    ]
    assert sum(color.endswith("29") for color in page.colors()) == 5, "bands for the leaders"


def test_evaluations_are_ranked_by_their_best(runs):
    write_sweep(runs.folder / "tune", [1, 2], seeds=2, tag="Evaluation/Return")
    write_run(runs.folder / "tune/cut-short", [99], {"eval_settings": {"episodes": 3}})
    runs.command("report", "tune")
    page = Page(runs.folder / "report.html")
    assert page.after("Score", 2) == ["1", "trial-1"] and page.after("Score", 7)[5:] == [
        "11.000",
        "± 0.000",
    ]
    assert "Toy: evaluation return" in page.texts


def test_seeds_keep_their_numbers_in_their_name_and_secrets_stay_out(runs):
    for rate in ("0.001", "0.01"):
        config = {
            "behaviors": {"Toy": {"max_steps": 5000, "rate": rate}},
            "env_settings": {"env_args": ["--token", "Zq7xW2pL9"]},
        }
        for name in (f"lr={rate}", f"lr={rate}-again"):
            events = write_run(runs.folder / "all" / name, [1, float(rate)], config)
            events.write(2000, {GROUP_RETURN: 10}, {})
    runs.command("report", *runs.folder.glob("all/*/Toy"))
    page = Page(runs.folder / "report.html")
    assert page.after("Score", 6)[1:] == [
        *("lr=0.01", "rate: 0.01", "2 seeds of 2,000 steps", "2 unfinished", "10.010")
    ]
    assert page.after("lr=0.01-again", 5) == ["Toy", "2,000", "of 5,000", "unfinished", "10.010"]
    assert "--token REDACTED" in page.texts and "Zq7xW2pL9" not in str(page.texts)


@pytest.mark.parametrize(
    ("config", "score"),
    [
        ({}, 6),  # half of the last tenth is in each of the last two periods
        ({"self_play.window": "10"}, 1250),
        ({"self_play.window": "10", "eval_settings.seed": "0"}, 1250),
        ({"self_play.window": "10", "eval_settings.env_path": "Scripted"}, 9),
        ({"eval_settings.metric": "length", "eval_settings.minimize": "True"}, 30),
        ({"eval_settings.seed": "0", "environment_parameters.wind.curriculum.1.name": "b"}, 7),
    ],
)
def test_a_run_is_scored_by_what_its_config_measures(config, score):
    curves = {
        RETURN: [(500, 0), (950, 4), (1000, 8)],
        ELO: [(500, 1300), (1000, 1250)],
        "Evaluation/Return": [(500, 9), (1000, 7)],
        "Environment/Lesson Number/wind": [(500, 0), (950, 1), (1000, 1)],
        "Evaluation/Score": [(500, 30), (1000, 40)],
    }
    assert Measure.of(config).score([curves]) == pytest.approx(score)


def test_a_resumed_run_shows_the_time_of_all_its_starts(runs, monkeypatch):
    write_run(runs.run, [1, 2])
    for began, step in ((1000, 0), (9000, 1000)):
        with monkeypatch.context() as patch:
            patch.setattr("time.time", lambda now=began: now)
            events = EventFile(runs.run / "run_logs", step)
            patch.setattr("time.time", lambda now=began + 50: now)
            events.write(step + 1000, {"Time/Steps per Second": 20}, {})
    runs.command("report", "ppo")
    assert Page(runs.folder / "report.html").after("2,000", 4)[2:] == ["20", "0:01:40"]


def test_fifty_runs_fit_a_phone(runs, browser):
    write_sweep(runs.folder / "tune", range(50), seeds=1)
    runs.command("report", "tune", OLD_RUNS / "poca")
    page = browser.new_page(viewport={"width": 360, "height": 700})
    page.goto((runs.folder / "report.html").as_uri())
    assert page.locator(".ranking tbody tr:visible").count() == 12
    page.evaluate("document.querySelectorAll('details').forEach((part) => (part.open = true))")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    boxes = [
        cell.bounding_box() for cell in page.locator(".figures tbody tr").first.locator("td").all()
    ]
    assert all(0 <= box["x"] <= 360 - box["width"] for box in boxes), "figures need no scrolling"
    assert page.locator(".wide img").first.bounding_box()["height"] > 150


def test_what_is_no_run_is_skipped_and_what_a_run_lacks_is_named(runs):
    results = runs.folder / "results"
    run = shutil.copytree(OLD_RUNS / "ppo", runs.run)
    (events,) = run.glob("Toy/events.*")
    data = bytearray(events.read_bytes())
    data[-50] ^= 1
    events.write_bytes(data)
    (run / "Late").mkdir()
    (run / "Late/checkpoint.pt").touch()
    write_run(run / ".replaced", [5])
    write_run(run / "run_logs/inference", [5])
    write_run(results / "tb", [1, 7], tag="rollout/ep_rew_mean", behavior="PPO_1")
    (results / "empty").mkdir()
    (results / "notes.txt").touch()

    code, _, warnings = runs.command("report", *sorted(results.iterdir()))
    assert code == 0 and len(warnings.splitlines()) == 3
    assert "empty" in warnings and "notes.txt" in warnings
    page = Page(runs.folder / "report.html")
    damage, late = page.after("What is missing", 2)
    assert "is damaged" in damage and late == "ppo: Late has no curves."
    assert page.after("Toy", 1) == ["8,000"]
    assert page.after("PPO_1", 3) == ["Agent", "2,000", "7.000"]
    assert "There is no run at" in runs.command("report", results / "empty").err


def test_an_event_file_that_the_run_wrote_and_lost_is_named(runs):
    run = shutil.copytree(OLD_RUNS.with_name("format-2") / "ppo", runs.run)
    assert runs.command("report", "ppo").err == ""
    (events,) = run.glob("CartPole-v1/events.*")
    events.unlink()
    assert f"{events.name} is gone" in runs.command("report", "ppo").err


def test_release_1s_profile_is_shown(runs):
    assert runs.command("report", OLD_RUNS / "poca").err == ""
    assert Page(runs.folder / "report.html").after("Cores busy", 1) == ["0.6 of 2"]
