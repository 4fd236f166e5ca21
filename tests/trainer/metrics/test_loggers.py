"""The built-in loggers, on the real libraries with no network."""

import csv
import io
import json
import math
import sys

import pytest
from PIL import Image

from headlight_trainer.metrics.loggers.base import RunInfo
from headlight_trainer.metrics.loggers.csv import CsvLogger
from headlight_trainer.metrics.loggers.mlflow import MlflowLogger
from headlight_trainer.metrics.loggers.wandb import WandbLogger
from headlight_xorg.errors import HeadlightError

RETURN = "Environment/Cumulative Reward"
CONFIG = {"behaviors": {"Zoë?team=1": {"max_steps": 5}}, "many": {str(n): n for n in range(150)}}


def log(logger, path, points, resumed=None, **told):
    logger.start(RunInfo("first", path, CONFIG, resumed or {}))
    for step, scalars in points.items():
        logger.write(step, scalars, **told)
    return logger


def test_csv_gains_columns_and_forgets_what_a_resume_repeats(tmp_path):
    points = {10: {"a": 1}, 20: {"a": 2, 'b, "c"': 3}, 30: {"a": 4}}
    log(CsvLogger(), tmp_path, points, behavior="Toy")
    log(CsvLogger(), tmp_path, {25: {"a": 5}, 35: {"a": 6}}, resumed={"Toy": 20}, behavior="Toy")
    with (tmp_path / "Toy" / "progress.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [
            ["step", "a", 'b, "c"'],
            ["10", "1", ""],
            ["20", "2", "3"],
            ["25", "5", ""],
            ["35", "6", ""],
        ]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeffstep;a;note\r\n500;0,25;\r\n1000;-1,5E+03;good\r\n;;\r\n",
        'step\ta\tnote\n500,00\t0,25\n"1.000"\t-1.500,0\tgood\n',
        "note;a;step\n;0,25;500\ngood;-1500;1000\n",
        '"Step","a","note"\n\n500.0,0.25,\n"1,000","-1,500.0",good',
    ],
)
def test_csv_keeps_the_rows_that_a_spreadsheet_saved(tmp_path, saved):
    (tmp_path / "progress.csv").write_text(saved)
    log(CsvLogger(), tmp_path, {1500: {"a": 2}}, resumed={"": 1000}, behavior="")
    (file,) = tmp_path.iterdir()
    rows = [(r["step"], float(r["a"]), r["note"]) for r in csv.DictReader(file.open())]
    assert rows == [("500", 0.25, ""), ("1000", -1500, "good"), ("1500", 2, "")]


def test_csv_keeps_a_copy_of_what_it_cannot_read_and_writes_no_formula(tmp_path):
    (tmp_path / "progress.csv").write_bytes(saved := "step,a\n1,2\n".encode("utf-16"))
    with pytest.warns(UserWarning, match="kept whole as progress-1.csv"):
        log(CsvLogger(), tmp_path, {5: {"=1+1": 1, "a;@b": -2}}, resumed={"": 1}, behavior="")
    assert (tmp_path / "progress-1.csv").read_bytes() == saved
    assert (tmp_path / "progress.csv").read_text() == "step,'=1+1,a;'@b\n5,1,-2\n"


def test_mlflow_continues_a_resumed_run_and_no_other(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    mlflow = pytest.importorskip("mlflow")
    uri = f"sqlite:///{tmp_path}/mlflow.db"

    def logged(points, resumed=None, outcome="finished"):
        log(MlflowLogger(uri), tmp_path, points, resumed).close(outcome)
        return json.loads((tmp_path / "run_logs" / "mlflow.json").read_text())["id"]

    first = logged({10: {RETURN: 1.0, "../odd (tag)?": math.nan}})
    assert logged({20: {RETURN: 2.0}}, resumed={"Toy": 10}) == first
    client = mlflow.MlflowClient(uri)
    history = client.get_metric_history(first, RETURN)
    assert sorted((point.step, point.value) for point in history) == [(10, 1.0), (20, 2.0)]
    run = client.get_run(first)
    assert (run.info.status, run.info.run_name, len(run.data.params)) == ("FINISHED", "first", 151)

    replacing = logged({10: {RETURN: 3.0}}, outcome="failed")
    assert client.get_run(replacing).info.status == "FAILED"
    client.delete_run(replacing)
    assert len({first, replacing, logged({20: {RETURN: 4.0}}, resumed={"Toy": 10})}) == 3


def test_wandb_takes_scalars_histograms_and_clips_offline(tmp_path, monkeypatch):
    for name in ("CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path / "wandb-home"))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setattr(sys, "argv", ["headlight", "--token=Zq7xW2pL9"])
    wandb = pytest.importorskip("wandb")
    gif = io.BytesIO()
    Image.new("P", (8, 8)).save(gif, "GIF")

    try:
        logger = log(WandbLogger(tags=["mine"]), tmp_path, {20: {RETURN: 2.0}, 10: {"Late": 1.5}})
        logger.write_histograms(20, {"Returns": [1.0, 2.0]})
        logger.write_video(20, {"Clip": gif.getvalue()})
        summary, run = dict(wandb.run.summary), wandb.run
        assert (run.name, run.tags, run.config["behaviors"]) == (
            "first",
            ("mine",),
            CONFIG["behaviors"],
        )
        logger.close("finished")
    finally:
        wandb.teardown()
    assert (summary[RETURN], summary["Late"], summary["Returns"]["_type"]) == (
        2.0,
        1.5,
        "histogram",
    )
    (folder,) = (tmp_path / "run_logs" / "wandb").glob(f"offline-run-*-{run.id}")
    assert [clip.read_bytes() for clip in folder.rglob("*.gif")] == [gif.getvalue()]
    assert b"Zq7xW2pL9" not in next(folder.glob("*.wandb")).read_bytes()


def test_a_missing_tracker_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(HeadlightError, match=r"headlight-rl\[wandb\]"):
        WandbLogger()
