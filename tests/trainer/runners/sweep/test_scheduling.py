"""The real command, planner and Optuna, with a stand-in for training. test_sweep.py trains."""

import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from headlight_trainer.config.resolve import Request
from headlight_trainer.envs.manager import DisplayChoice
from headlight_trainer.runners.sweep import jobs, scheduler
from headlight_xorg.gpu.gpus import Gpu, Inventory
from tests.support import ROOT

BETA = "hyperparameters.beta"


class Training:
    """Stands in for Job. It passes a tenth of its steps at each look, and scores its beta."""

    started = None
    fails = staticmethod(lambda beta: False)
    on_look = staticmethod(lambda job: None)

    def __init__(self, trial, seed, config, slot):
        self.trial, self.seed, self.slot, self.log = trial, seed, slot, "its log"
        self.beta = config.default_settings.hyperparameters.beta
        self.tenths, self.exit_code = 0, None
        self.started.append(self)

    def advance(self):
        self.on_look(self)
        if self.exit_code is None:
            self.tenths += 1
            self.exit_code = int(self.fails(self.beta)) if self.tenths == 10 else None

    def scores_by_tenth(self):
        return [self.score()] * min(self.tenths, 9)

    def score(self):
        return self.beta + self.seed

    def ask_to_stop(self):
        self.exit_code = 143

    def close(self, grace_s=0):
        pass

    def last_output(self):
        return "the wheels came off"


@pytest.fixture
def sweep(runs, monkeypatch):
    monkeypatch.setattr(scheduler, "Job", Training)
    monkeypatch.setattr(Training, "started", [])
    monkeypatch.setattr(jobs, "find_gpus", lambda: Inventory([]))
    monkeypatch.setattr(
        scheduler.Scheduler, "_wait", lambda self, _: [job.advance() for job in self._jobs]
    )

    def sweep(*arguments, code=0):
        result = runs.command(
            "sweep", "--env", "CartPole-v1", "--num-envs", 1, "--jobs", 2, *arguments
        )
        assert result.code == code, result.out + result.err
        return result

    return sweep


def best_beta(folder):
    return Request(folder / "sweep" / "best.yaml").resolve().default_settings.hyperparameters.beta


def test_a_grid_ranks_by_the_mean_over_seeds_and_can_grow(runs, sweep):
    out = sweep("--set", f"{BETA}=0.1,0.3,0.2", "--seeds", 2, "--seed", 4).out
    assert {(job.beta, job.seed) for job in Training.started} == {
        (beta, seed) for beta in (0.1, 0.2, 0.3) for seed in (4, 5)
    }
    assert out.partition("settings\n")[2].split()[:3] == ["4.8", "0.707", "beta=0.3"]
    assert best_beta(runs.folder / "results") == 0.3

    sweep("--set", f"{BETA}=0.3,0.4", "--seeds", 2, "--seed", 4)
    assert [job.beta for job in Training.started[6:]] == [0.4, 0.4]
    assert runs.command("sweep", "--resume").code == 0
    assert (len(Training.started), best_beta(runs.folder / "results")) == (8, 0.4)


def test_another_sweep_or_run_is_never_mixed_in_or_lost(runs, sweep):
    sweep("--max-steps", 5)
    assert "max_steps was 5 and is now 6" in sweep("--max-steps", 6, code=1).err
    sweep("--max-steps", 6, "--force")
    assert (runs.folder / "results" / "sweep.replaced-1" / "best.yaml").is_file()
    runs.run.mkdir()
    (runs.run / "Toy.onnx").touch()
    assert "holds no sweep" in sweep("--run-id", "ppo", "--force", code=1).err


def test_a_failed_run_costs_only_itself_and_is_tried_again(runs, sweep, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Training, "fails", staticmethod(lambda beta: beta == 0.2))
        assert "the wheels came off" in sweep("--set", f"{BETA}=0.1,0.2", code=1).err
    assert best_beta(runs.folder / "results") == 0.1
    sweep("--set", f"{BETA}=0.1,0.2")
    assert (len(Training.started), best_beta(runs.folder / "results")) == (3, 0.2)


def test_a_sweep_whose_runs_all_fail_ends_early_and_keeps_its_budget(sweep, monkeypatch):
    arguments = ("--set", f"{BETA}=0..1", "--trials", 6, "--no-pruning")
    with monkeypatch.context() as patch:
        patch.setattr(Training, "fails", staticmethod(lambda beta: True))
        assert "all failed" in sweep(*arguments, code=1).err
        assert "all failed" in sweep(*arguments, "--run-id", "typo", code=1).err
    assert "is now in" in sweep("--run-id", "typo", "--max-steps", 5).out
    assert "6 done, 3 failed" in sweep(*arguments).out


def test_a_search_prunes_what_is_behind_and_goes_on_after_a_stop(runs, sweep, monkeypatch):
    arguments = ("--set", f"{BETA}=1e-3..1:log", "--trials", 30, "--seeds", 2)

    def stop_in_the_third_trial(job):
        if job.trial.name == "trial-002" and job.tenths == 2:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(Training, "on_look", staticmethod(stop_in_the_third_trial))
        assert "Stopped" in sweep(*arguments, code=130).out
    cut_off = Training.started[-1]
    assert "pruned" in sweep(*arguments).out
    resumed = Training.started[6]
    assert (resumed.trial.name, resumed.beta) == (cut_off.trial.name, cut_off.beta)
    assert len({job.trial.name for job in Training.started}) == 30

    finished = [job.beta for job in Training.started if job.tenths == 10]
    pruned = [job for job in Training.started[6:] if job.exit_code == 143]
    assert min(job.tenths for job in pruned if job.seed == 0) == 3
    assert all(job.beta < max(finished) for job in pruned)
    assert best_beta(runs.folder / "results") == max(finished)


@pytest.mark.parametrize("kept", [1, 0.99, 0.6, 0.3, 0])
def test_a_renamed_search_with_a_cut_journal_keeps_each_score_with_its_setting(runs, sweep, kept):
    arguments = ("--set", f"{BETA}=0..1", "--no-pruning")
    before = sweep(*arguments, "--trials", 3).out.partition("settings\n")[2].splitlines()[:3]
    journal = shutil.move(runs.run.with_name("sweep"), runs.run.with_name("new")) / "study.log"
    journal.write_bytes((data := journal.read_bytes())[: int(kept * len(data))])
    for _ in range(2):
        after = sweep(*arguments, "--trials", 4, "--run-id", "new/").out
        assert "4 done" in after and len(Training.started) == 4
        assert set(before) < set(after.splitlines())


def test_a_metric_that_is_minimized_ranks_the_lowest_first(runs, sweep):
    sweep("--set", f"{BETA}=0.2,0.1,0.3", "--set", "eval_settings={metric: length, minimize: true}")
    assert best_beta(runs.folder / "results") == 0.1


def test_a_high_return_at_an_easy_lesson_does_not_win(runs, sweep, monkeypatch):
    def pass_a_lesson(job):
        logs = job.trial.run_of(job.seed) / "run_logs"
        logs.mkdir(parents=True, exist_ok=True)
        status = {"wind": {"lesson_num": int(job.beta < 0.25)}}
        (logs / "training_status.json").write_text(json.dumps(status))

    monkeypatch.setattr(Training, "on_look", staticmethod(pass_a_lesson))
    done = {"measure": "reward", "behavior": "CartPole-v1", "threshold": 9}
    lessons = [{"name": "a", "value": 0, "completion_criteria": done}, {"name": "b", "value": 1}]
    wind = f"environment_parameters.wind={json.dumps({'curriculum': lessons})}"
    assert "1 lessons passed" in sweep("--set", f"{BETA}=0.1,0.2,0.3", "--set", wind).out
    assert best_beta(runs.folder / "results") == 0.2


def test_a_grid_of_format_2_is_scored_again_and_goes_on(runs, sweep):
    sweep("--set", f"{BETA}=0.1,0.2")
    folder = runs.run.with_name("sweep")
    record = json.loads((folder / "sweep.json").read_text())
    del record["format"]
    (folder / "sweep.json").write_text(json.dumps(record))
    shutil.copytree(ROOT / "tests/fixtures/format-2/ppo", folder / "beta=0.1/seed-0")
    sweep("--set", f"{BETA}=0.1,0.2,0.3")
    assert (len(Training.started), best_beta(runs.folder / "results")) == (3, 0.1)


@pytest.mark.parametrize("storage", ["sqlite:///study.db", "shared/study.log"])
def test_machines_share_a_grid_through_a_storage(runs, sweep, monkeypatch, storage):
    arguments = ("--set", f"{BETA}=0.4,0.1,0.2,0.3", "--storage", storage)

    def let_the_other_machine_work(job):
        if len(Training.started) == 2:
            with ThreadPoolExecutor() as elsewhere:
                elsewhere.submit(sweep, *arguments, "--results-dir", "other").result()

    monkeypatch.setattr(Training, "on_look", staticmethod(let_the_other_machine_work))
    sweep(*arguments)
    assert [job.beta for job in Training.started] == [0.4, 0.1, 0.2, 0.3]
    assert (best_beta(runs.folder / "other"), best_beta(runs.folder / "results")) == (0.3, 0.4)
    error = sweep(*arguments, "--results-dir", "third", "--max-steps", 5, code=1).err
    assert "The study 'sweep' holds another sweep" in error


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--set", f"{BETA}=0..1"], "Add --trials N"),
        (["--trials", 3], "needs something to search"),
        (["--set", "eval_settings=null,{episodes: 3}"], "do not compare"),
        (["--env", "editor"], "Add --env BUILD"),
        (["--env", "./Missing.x86_64"], "Missing.x86_64"),
        (["--resume"], "no sweep to resume"),
        (["--storage", "nosuchdb://me:secret@/x"], "storage cannot be used"),
    ],
)
def test_what_cannot_run_is_refused(sweep, arguments, expected):
    error = sweep(*arguments, code=1).err
    assert expected in error
    assert "secret" not in error


def test_cores_and_gpus_are_shared_out(monkeypatch):
    gpus = [Gpu(n, "L4", f"GPU-{n}", f"0000:0{n}:00.0") for n in range(3)]
    monkeypatch.setattr(jobs, "find_gpus", lambda: Inventory(gpus))
    monkeypatch.setattr(jobs, "own_cores", lambda: 16)
    monkeypatch.setattr(jobs, "usable_memory_bytes", lambda: 2**40)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    config = Request({"env_settings": {"env_path": "Game.x86_64", "num_envs": 3}}).resolve()

    def shares(display=DisplayChoice(), runs=100):  # noqa: B008
        slots = jobs.share_machine(config, display, None, runs)
        return [(slot.cores, *slot.display.gpus) for slot in slots]

    assert shares() == [(4, "GPU-0"), (4, "GPU-1"), (4, "GPU-2"), (4, "GPU-0")]
    assert shares(DisplayChoice(gpus=["2"]), runs=2) == [(8, "GPU-2"), (8, "GPU-2")]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert shares(runs=1) == [(16, "GPU-1")]
