"""Keeps every slot busy with a planner's trials, until they are done or the sweep is stopped."""

import time
from collections import deque
from collections.abc import Callable, Sequence

from headlight_trainer.config.run import RunConfig
from headlight_trainer.runners.sweep.jobs import Job, Slot
from headlight_trainer.runners.sweep.planner import Planner
from headlight_trainer.runners.sweep.space import describe
from headlight_trainer.runners.sweep.trials import State, Trial, record_score
from headlight_trainer.utils.console import Console
from headlight_trainer.utils.stopping import StopRequest
from headlight_xorg.errors import HeadlightError

_POLL_S = 0.1
_PLAN_EVERY_S = 1.0
_TIME_TO_SAVE_S = 60.0
_MAX_FIRST_FAILURES = 3


class Scheduler:
    """Starts a job for each seed of each trial, prunes, and records the scores."""

    def __init__(
        self,
        planner: Planner,
        prepare: Callable[[Trial], RunConfig],
        slots: Sequence[Slot],
        console: Console,
    ) -> None:
        """`prepare` writes a trial's config into its folder, and returns it."""
        self._planner, self._prepare, self._console = planner, prepare, console
        self._seeds = planner.seeds
        self._free = deque(slots)
        self._queued: deque[tuple[Trial, int]] = deque()
        self._jobs: list[Job] = []
        self._configs: dict[Trial, RunConfig] = {}  # of the trials that are open
        self._cut_short: dict[Trial, State] = {}
        self._failures = 0
        self._has_succeeded = any(outcome.scores for outcome in planner.outcomes())

    def run(self, stop: StopRequest) -> None:
        """Return when no trial is left. Runs that are cut off save, and can be resumed."""
        try:
            while not stop:
                self._fill_slots()
                if not (self._jobs or self._planner.is_waiting()):
                    return
                self._wait(stop)
                if not stop:  # a signal that reached the runs too must not count as their failure
                    self._check_jobs()
        finally:
            for job in self._jobs:
                job.ask_to_stop()
            for job in self._jobs:
                job.close(_TIME_TO_SAVE_S)
            for trial in self._configs:
                trial.release()

    def _wait(self, stop: StopRequest) -> None:
        until = time.monotonic() + _PLAN_EVERY_S
        while time.monotonic() < until and not stop:
            if any(job.exit_code is not None for job in self._jobs):
                return
            time.sleep(_POLL_S)

    def _fill_slots(self) -> None:
        while self._free:
            if self._queued:
                trial, seed = self._queued.popleft()
                self._jobs.append(Job(trial, seed, self._configs[trial], self._free.popleft()))
            elif claimed := self._planner.next_trial():
                self._open(claimed)
            else:
                return

    def _open(self, trial: Trial) -> None:
        shown = "" if "=" in trial.name or not trial.settings else f": {describe(trial.settings)}"
        self._console.say(f"Starting {trial.name}{shown}")
        try:
            self._configs[trial] = self._prepare(trial)
        except HeadlightError as error:
            self._console.warn(f"{trial.name} is left out: {error}")
            self._planner.conclude(trial, "failed")
            return
        finished = trial.scores(self._seeds)
        self._queued += [(trial, seed) for seed in self._seeds if seed not in finished]
        self._conclude_if_over(trial)

    def _check_jobs(self) -> None:
        for job in list(self._jobs):
            has_ended = job.exit_code is not None
            if job.seed == self._seeds[0] and job.trial not in self._cut_short:
                is_poor = self._planner.should_prune(job.trial, job.scores_by_tenth)
                has_work_left = not has_ended or self._work_of(job.trial) > 1
                if is_poor and has_work_left:
                    self._prune(job.trial)
            if has_ended:
                self._collect(job)

    def _collect(self, job: Job) -> None:
        job.close()
        self._jobs.remove(job)
        self._free.append(job.slot)
        trial, score = job.trial, job.score() if job.exit_code == 0 else None
        if score is not None:
            self._has_succeeded = True
            record_score(trial.run_of(job.seed), score)
            self._console.say(f"Finished {trial.name}, seed {job.seed}: score {score:.5g}")
        elif self._cut_short.get(trial) != "pruned":
            self._fail(job)
        self._conclude_if_over(trial)
        if self._failures >= _MAX_FIRST_FAILURES and not self._has_succeeded:
            raise HeadlightError(
                f"The first {self._failures} runs all failed, so the sweep ends here. Fix the "
                "cause above, and start it again."
            )

    def _fail(self, job: Job) -> None:
        """Report a failed run. The trial's other seeds go on, so only this one is repeated."""
        self._failures += 1
        self._cut_short[job.trial] = "failed"
        problem = f"failed with code {job.exit_code}"
        if job.exit_code == 0:
            problem = f"has no {self._planner.space.measure}. If no episode ended, raise max_steps"
        self._console.warn(
            f"{job.trial.name}, seed {job.seed}, {problem}. The end of {job.log}:\n"
            f"{job.last_output()}"
        )

    def _prune(self, trial: Trial) -> None:
        self._cut_short[trial] = "pruned"
        self._queued = deque(each for each in self._queued if each[0] is not trial)
        for job in self._jobs:
            if job.trial is trial:
                job.ask_to_stop()

    def _work_of(self, trial: Trial) -> int:
        """The number of the trial's seeds that train or wait to."""
        trials = [*(job.trial for job in self._jobs), *(each for each, _ in self._queued)]
        return trials.count(trial)

    def _conclude_if_over(self, trial: Trial) -> None:
        if self._work_of(trial):
            return
        state = self._cut_short.pop(trial, "done")
        self._planner.conclude(trial, state)
        del self._configs[trial]
        if state == "pruned":
            self._console.say(f"Pruned {trial.name}, which was behind the median")
