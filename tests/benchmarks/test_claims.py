"""The arithmetic that turns timings into claims."""

import argparse
import itertools
import math

import numpy as np
import pytest

from benchmarks import harness, trace
from benchmarks.time_to_score import Outcome, price_s, ratio_for, steps_to


def trace_of(folder, monkeypatch, times):
    monkeypatch.setenv("BENCH_TRACE", str(folder))
    with monkeypatch.context() as patch:
        patch.setattr(trace.time, "monotonic", iter(times).__next__)
        tracer = trace.Tracer()
        for _ in times:
            tracer.add(10)
    return trace.Trace(folder)


@pytest.mark.parametrize("seconds", [0.1, 20, 33])
def test_a_timed_span_holds_as_many_updates_as_buffers(tmp_path, monkeypatch, seconds):
    # Ten turns of 1 s fill a buffer of 100 steps, and an update takes 15 s, but the first 60 s.
    gaps = [61 if turn == 10 else 16 if turn % 10 == 0 else 1 for turn in range(60)]
    traced = trace_of(tmp_path, monkeypatch, list(itertools.accumulate(gaps)))
    first, last = traced.window(0, seconds, cycle=100, min_step=100)
    assert traced.at[last] - traced.at[first] >= seconds
    assert traced.steps_per_s(first, last) == 100 / 25


def test_a_run_is_not_timed_before_it_has_a_whole_span(tmp_path, monkeypatch):
    assert trace.Trace(tmp_path).window(0, 1) is None
    traced = trace_of(tmp_path, monkeypatch, range(24))
    assert traced.window(0, 1, cycle=100, min_step=100) is None
    assert traced.window(20, 5) is None
    assert traced.steps_per_s(*traced.window(10, 5)) == 10


def test_a_side_that_fails_is_shown_as_failed_and_the_others_go_on(capsys):
    def crash(trial):
        return trial.run([*harness.PYTHON, "-c", "raise SystemExit('no such task')"])

    rows = {"row": harness.Row("Row", {"crash": crash, "seed": lambda trial: trial.seed})}
    options = argparse.Namespace(rows=None, sides=None, seeds=2, first_seed=1, base=None)
    results = harness.measure(rows, options)
    cells = [harness.cell(results["row"], side, str) for side in ("crash", "absent", "seed")]
    harness.print_table(["A", "B", "C"], [cells])
    printed = capsys.readouterr()
    assert printed.out == "| A | C |\n| --- | --- |\n| failed | [1, 2] |\n\n"
    assert "no such task" in printed.err
    with pytest.raises(SystemExit, match="True"):
        harness.finish(results)


def test_another_commit_can_be_measured_alone(monkeypatch):
    monkeypatch.setattr(harness, "check_out", lambda commit, folder: folder.mkdir())
    rows = {"row": harness.Row("Row", {harness.OURS: lambda trial: trial.sources.name})}
    options = harness.make_parser("").parse_args(["--base", "main", "--sides", "base"])
    assert harness.measure(rows, options) == {"row": {"base": ["base"]}}


def test_the_time_to_a_score_is_the_longer_of_updating_and_waiting():
    steps, returns = np.array([500, 1000, 1500, 2000]), np.array([0.0, 1.0, 0.6, 1.2])
    assert steps_to(0.85, steps, returns) == 2000
    assert steps_to(1.0, steps, returns) == math.inf
    assert steps_to(0.85, steps[:3], np.array([1, 1, 0])) == math.inf  # a lucky start
    assert [price_s("sac", size) for size in (32, 64, 512)] == pytest.approx([9e-4, 9e-4, 1.4e-3])
    outcome = Outcome(steps=3000, updates=2000, update_s=1e-3, final_return=1)
    assert (outcome.seconds(math.inf), outcome.seconds(300)) == (2, 10)
    assert [ratio_for(rate, 1e-3, (1, 50)) for rate in (300, 8000, math.inf)] == [1, 8, 50]
