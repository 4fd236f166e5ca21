"""Decides which trials a sweep runs and keeps their outcomes, in an Optuna study."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import optuna
from optuna.trial import FrozenTrial, TrialState

from headlight_trainer.runners.sweep.space import Axis, Settings, Space
from headlight_trainer.runners.sweep.storage import open_storage, storage_errors
from headlight_trainer.runners.sweep.trials import Outcome, State, Trial, folder_name

_STATES: dict[State, TrialState] = {
    "unfinished": TrialState.RUNNING,
    "done": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}
# Early returns say little in RL, so no trial is pruned before this many tenths of its steps.
_WARM_UP_TENTHS = 3
_TRIALS_BEFORE_PRUNING = 3


@dataclass
class Planner:
    """Hands out the trials of a grid or a search.

    A trial's folder is the source of truth for its settings and scores. So a local grid keeps
    its study in memory and can grow, and a search recovers the trials that its study has lost.
    """

    path: Path
    space: Space
    seeds: Sequence[int]
    size: int  # the number of trials
    grid: Sequence[Settings] | None  # None for a search
    storage: str | None  # what machines share, with the study's `name` in it
    name: str
    prunes: bool

    @storage_errors()
    def __post_init__(self) -> None:
        self._is_local_grid = self.grid is not None and not self.storage
        self._claimed: dict[Trial, optuna.Trial] = {}
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        journal = None if self._is_local_grid else str(self.path / "study.log")
        self._storage = open_storage(self.storage or journal)
        # A folder's own study keeps its name when the folder gets another.
        own = [] if self.storage else self._storage.get_all_studies()
        # Machines with one seed, like a continued search, would try the same settings again.
        seed = None if self.storage else len(list(self.path.glob("trial-*")))
        with warnings.catch_warnings(action="ignore"):
            self._study = optuna.create_study(
                storage=self._storage,
                study_name=own[0].study_name if own else self.name,
                direction="maximize",
                load_if_exists=True,
                # The constant liar keeps trials that run at once from trying the same settings.
                sampler=optuna.samplers.TPESampler(
                    n_startup_trials=min(10, max(3, self.size // 3)), constant_liar=True, seed=seed
                ),
                pruner=optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING, _WARM_UP_TENTHS),
            )
        self._study_id = self._storage.get_study_id_from_name(self._study.study_name)
        # Trials that failed before this start do not count against a search's budget.
        self._refunded = 0 if self.grid else len(self._trials(TrialState.FAIL))
        for settings in self.grid if self.grid and self._is_local_grid else ():
            scores = Trial(self.path / folder_name(settings)).scores(self.seeds)
            state, value = TrialState.RUNNING, None
            if len(scores) == len(self.seeds):
                state, value = TrialState.COMPLETE, self._value(scores)
            self._study.add_trial(
                optuna.create_trial(state=state, value=value, user_attrs={"settings": settings})
            )

    @storage_errors()
    def agree_on(self, definition: dict[str, str]) -> dict[str, str]:
        """Record what the study tries, if this is its start. Return what is recorded."""
        if "definition" not in self._study.user_attrs:
            self._study.set_user_attr("definition", definition)
        return dict(self._study.user_attrs["definition"])

    @storage_errors()
    def next_trial(self) -> Trial | None:
        """Claim a trial that was cut off, or else a new one. None if there is none for now."""
        while not (trial := next(filter(None, map(self._claim, self._unfinished_here())), None)):
            if len(self._trials()) - self._refunded >= self.size:
                return None
            asked = self._study.ask()
            if self.grid and asked.number >= len(self.grid):
                self._study.tell(asked, state=TrialState.FAIL)  # another took the last one
            elif not (trial := self._trial(asked)).config.exists():
                asked.set_user_attr("settings", self._choose(asked))
                if trial := self._claim(asked):
                    break
        return trial

    @storage_errors()
    def is_waiting(self) -> bool:
        """Whether another process holds an unfinished trial in this sweep's folder."""
        return any(self._unfinished_here())

    @storage_errors()
    def should_prune(self, trial: Trial, by_tenth: Callable[[], Sequence[float | None]]) -> bool:
        """Whether to give up a trial, by its first seed's score at each tenth of max_steps."""
        # A run that has moved on to a harder lesson would seem to be behind.
        if self.grid or not self.prunes or self.space.measure.curricula:
            return False
        live = self._claimed[trial]
        reported = self._storage.get_trial(self._id_of(live)).intermediate_values
        news = {t: s for t, s in enumerate(by_tenth(), 1) if s is not None and t not in reported}
        for tenth, score in news.items():
            live.report(self.space.measure.sign * score, tenth)
        return bool(news) and live.should_prune()

    @storage_errors()
    def conclude(self, trial: Trial, state: State) -> None:
        """Record how a claimed trial ended, and release it."""
        live, scores = self._claimed.pop(trial), trial.scores(self.seeds)
        live.set_user_attr("scores", list(scores.items()))
        live.set_user_attr("lessons", self._lessons(trial))
        self._study.tell(live, self._value(scores) if state == "done" else None, _STATES[state])
        trial.release()

    @storage_errors()
    def outcomes(self) -> list[Outcome]:
        """Return how far each trial has come, on whichever machine."""
        states = {theirs: ours for ours, theirs in _STATES.items()}
        outcomes = []
        for each in self._trials():
            if "settings" in each.user_attrs:
                trial = self._trial(each)
                scores = dict(each.user_attrs.get("scores", ())) | trial.scores(self.seeds)
                lessons = each.user_attrs.get("lessons") or self._lessons(trial)
                outcomes.append(Outcome(trial, states[each.state], scores, lessons))
        return outcomes

    def _choose(self, asked: optuna.Trial) -> Settings:
        if self.grid:
            return self.grid[asked.number]
        return {axis.key: _suggest(asked, axis) for axis in self.space.axes}

    def _unfinished_here(self) -> Iterator[FrozenTrial]:
        """Yield the running trials that have a folder here, except those that we hold."""
        ours = {live.number for live in self._claimed.values()}
        for each in self._trials(TrialState.RUNNING):
            trial = self._trial(each)
            is_here = trial.path.is_dir() if trial.settings else trial.config.exists()
            if each.number not in ours and (is_here or self._is_local_grid):
                yield each

    def _claim(self, known: FrozenTrial | optuna.Trial) -> Trial | None:
        trial = self._trial(known)
        if not trial.claim():
            return None
        if self._storage.get_trial(self._id_of(known)).state != TrialState.RUNNING:
            trial.release()  # it ended while we looked
            return None
        self._claimed[trial] = live = optuna.Trial(self._study, self._id_of(known))
        if "settings" not in known.user_attrs:
            trial.settings = self.space.settings_in(trial.config)
            live.set_user_attr("settings", trial.settings)
        return trial

    def _trial(self, known: FrozenTrial | optuna.Trial) -> Trial:
        settings = known.user_attrs.get("settings", {})
        name = folder_name(settings) if self._is_local_grid else f"trial-{known.number:03}"
        return Trial(self.path / name, settings)

    def _trials(self, *states: TrialState) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False, states=states or None)

    def _id_of(self, known: FrozenTrial | optuna.Trial) -> int:
        return self._storage.get_trial_id_from_study_id_trial_number(self._study_id, known.number)

    def _lessons(self, trial: Trial) -> float:
        return trial.lessons(self.seeds, self.space.measure.curricula)

    def _value(self, scores: dict[int, float]) -> float:
        return self.space.measure.sign * fmean(scores.values())


def _suggest(trial: optuna.Trial, axis: Axis) -> str:
    """Draw a value, and return it as it is written after --set."""
    if not axis.scale:
        return trial.suggest_categorical(axis.key, axis.values)
    (low, high), log = map(float, axis.values), axis.scale == "log"
    if axis.is_whole:
        return str(trial.suggest_int(axis.key, int(low), int(high), log=log))
    return repr(float(f"{trial.suggest_float(axis.key, low, high, log=log):.6g}"))
