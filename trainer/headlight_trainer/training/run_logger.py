"""Decides when a run's summaries and checkpoints are due, and tells its callbacks."""

import time

from headlight_trainer.config.stored import CONFIGURATION
from headlight_trainer.metrics.episode_stats import EpisodeStats
from headlight_trainer.training.behavior_trainer import BehaviorTrainer
from headlight_trainer.training.callbacks import EpisodesEvent, Event, SummaryEvent, UpdateEvent
from headlight_trainer.training.checkpoint_manager import CheckpointManager
from headlight_trainer.training.controller import BehaviorRefused
from headlight_trainer.training.run import Run
from headlight_trainer.training.run_records import write_configuration, write_status
from headlight_xorg.errors import HeadlightError

_TICK_S = 0.2
# A start that fails within this time is undone. After it, what was learned is worth more.
_UNDONE_WITHIN_S = 60.0


class RunLogger:
    """Writes summaries and checkpoints when they are due, and calls the callbacks."""

    def __init__(self, run: Run, *, writes: bool = True) -> None:
        """Of several ranks, `writes` is true only for the first."""
        self.timers = run.timers
        self._run = run
        self._writes = writes
        self._saves = not run.config.checkpoint_settings.inference
        self._summarized_steps: dict[str, int] = {}
        self._begun_at: float | None = None
        self._ticked_at = 0.0
        self._events: list[tuple[str, Event]] = []
        if writes:
            run.controller.admission_listeners.append(self._follow)

    @property
    def has_begun(self) -> bool:
        return self._begun_at is not None

    def write_what_is_due(self) -> None:
        """Called on every turn of the loop."""
        run = self._run
        if not self._writes:
            for trainer in run.controller:
                trainer.summary.discard_period()
            return
        if len(self._summarized_steps) < len(run.controller.trainers):
            self._take_in_new_behaviors()
        self._deliver_events()
        for name, trainer in run.controller.trainers.items():
            period = trainer.settings.summary_freq
            if trainer.step // period > self._summarized_steps[name] // period:
                # On the round number, as in ML-Agents, so that runs line up.
                self._summarize(trainer, trainer.step // period * period)
        if self._saves and (due := [each for each in run.checkpointers.values() if each.is_due]):
            self._save(due, is_last=False)
            self._deliver_events()
        if self.has_begun:
            run.callbacks.call("on_turn", run)
        self.tick()

    def tick(self) -> None:
        now = time.monotonic()
        if self._begun_at is None or now - self._ticked_at < _TICK_S:
            return
        self._ticked_at = now
        if self._saves:
            self._run.folder.follow()  # it may have been renamed or deleted
        if now - self._begun_at > _UNDONE_WITHIN_S:
            self._run.folder.files.commit()
        self._run.callbacks.call("on_tick", self._run)

    def save_all(self) -> None:
        """Write the last checkpoints. It calls no callback, so nothing can hold it up."""
        if self.has_begun and self._saves:
            unsaved = [each for each in self._run.checkpointers.values() if not each.is_saved]
            self._save(unsaved, is_last=True)

    def finish(self) -> None:
        """Save, and write the last summaries."""
        self._run.console.end_live()
        if not self.has_begun:
            return
        self.save_all()
        for name, step in self._summarized_steps.items():
            if (trainer := self._run.controller.trainers[name]).step > step:
                self._summarize(trainer, trainer.step)
        self._deliver_events()

    def end_callbacks(self) -> list[HeadlightError]:
        """Tell every callback that the run is over, and return the errors of those that failed."""
        return self._run.callbacks.call_all("on_end", self._run) if self.has_begun else []

    def is_failed_start(self, cause: BaseException) -> bool:
        """Whether this failure should restore the folder to its state before the run."""
        run = self._run
        has_learned = any(trainer.updates for trainer in run.controller)
        costs_a_model = run.folder.files.has_replaced and not has_learned
        return run.folder.files.can_undo and (isinstance(cause, BehaviorRefused) or costs_a_model)

    def _follow(self, trainer: BehaviorTrainer) -> None:
        """Set up a new behavior's checkpoints, and queue its events for the end of each turn."""
        run, name, events = self._run, trainer.spec.name, self._events
        is_saved = name in run.controller.saved_steps
        run.checkpointers[name] = CheckpointManager(
            trainer, run.folder, run.console, is_saved=is_saved
        )

        def note_episodes(stats: EpisodeStats) -> None:
            if stats.totals:
                event = EpisodesEvent(name, trainer.step, stats.totals, stats.lengths)
                events.append(("on_episodes", event))

        def note_update(metrics: dict[str, float]) -> None:
            events.append(("on_update", UpdateEvent(name, trainer.step, metrics)))

        if run.callbacks.wants("on_episodes"):
            trainer.listeners.append(note_episodes)
        if run.callbacks.wants("on_update"):
            trainer.update_listeners.append(note_update)

    def _take_in_new_behaviors(self) -> None:
        run, is_first = self._run, not self.has_begun
        run.config = run.controller.config  # a preset may have completed it for the new behaviors
        for name in run.controller.trainers:
            self._summarized_steps.setdefault(name, run.controller.saved_steps.get(name, 0))
        with run.stop_request.saving():
            if is_first:
                run.folder.begin()
            if not run.folder.is_read_only:
                write_configuration(run)
        if is_first:
            self._begun_at = time.monotonic()
            run.callbacks.call("on_start", run)

    def _summarize(self, trainer: BehaviorTrainer, at: int) -> None:
        run, name = self._run, trainer.spec.name
        self._summarized_steps[name] = trainer.step
        scalars, histograms = trainer.summary.close_period(at)
        event = SummaryEvent(name, at, scalars | run.take_logged(name), histograms)
        run.callbacks.call("on_summary", run, event)

    def _save(self, checkpointers: list[CheckpointManager], *, is_last: bool) -> None:
        """Save each behavior, even if another fails, and then write the run's status."""
        saved, errors = [], []
        with self._run.stop_request.saving():
            for checkpointer in checkpointers:
                try:
                    saved.append(checkpointer.save(is_last=is_last))
                except HeadlightError as error:
                    errors.append(error)
            if errors:
                raise errors[0]
            write_status(self._run)
            if not (self._run.path / CONFIGURATION).exists():  # someone has deleted the folder
                write_configuration(self._run)
        self._events += [("on_checkpoint", event) for event in saved]

    def _deliver_events(self) -> None:
        while self._events:
            hook, event = self._events.pop(0)
            self._run.callbacks.call(hook, self._run, event)
