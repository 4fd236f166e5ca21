"""One behavior's policy, experience and algorithm."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import torch

from headlight_trainer.algorithms.base import Metrics
from headlight_trainer.algorithms.off_policy import OffPolicyAlgorithm
from headlight_trainer.algorithms.reward_limit import RewardLimit
from headlight_trainer.checkpoints.checkpoint import Checkpoint, Diverged
from headlight_trainer.compute.group import ALONE, LocalGroup
from headlight_trainer.compute.threads import threads_for, using_threads
from headlight_trainer.config.behavior import BehaviorSettings
from headlight_trainer.envs.arrays import to_numpy
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.envs.steps import Actions, Stat, Steps
from headlight_trainer.learning.cloning import Cloning
from headlight_trainer.learning.collector import Collector
from headlight_trainer.learning.compiling import Compiler
from headlight_trainer.learning.observer import Observer
from headlight_trainer.learning.setup import make_schedule
from headlight_trainer.learning.weight_check import WeightCheck
from headlight_trainer.metrics.episode_stats import EpisodeStats
from headlight_trainer.metrics.pictures import Clip
from headlight_trainer.metrics.summary import Summary
from headlight_trainer.models.normalization import Moments
from headlight_trainer.utils.plugins import blaming, is_plugin_name
from headlight_xorg.errors import HeadlightError

if TYPE_CHECKING:
    from headlight_trainer.envs.python.goals import GoalTask

_ROWS_KEPT_WHEN_ONLY_ACTING = 1024


class RankReport(NamedTuple):
    """Holds what one rank has seen of a behavior since the ranks last met."""

    episodes: EpisodeStats
    moments: dict[int, Moments]
    reward_sums: Any  # for the reward scale, if there is one
    transitions: int
    wants_to_stop: bool


class BehaviorTrainer:
    """Acts for one behavior's agents, counts their steps, and runs its algorithm's updates.

    In a `group` of several ranks, counts wait until all ranks pass the same reports to `merge`.
    """

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: BehaviorSettings,
        device: torch.device,
        seed: int,
        inference: bool = False,
        group: LocalGroup = ALONE,
        warn: Callable[[str], None] = warnings.warn,
        lockstep: bool = False,
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.spec = spec
        self.settings = settings
        self.step = 0
        self.updates = 0  # finished since this process began
        try:
            self.schedule = make_schedule(spec, settings, device, seed, group)
        except Exception as error:
            self._explain(error)
        self.algorithm = algorithm = self.schedule.algorithm
        self.policy, self.buffer = algorithm.policy, algorithm.buffer
        self.collector = Collector(self.policy, self.buffer)
        extrinsic = settings.reward_signals.extrinsic
        self.summary = Summary(extrinsic.strength if extrinsic else None)
        self.clip = Clip(spec)
        self.other_parts: dict[str, Any] = {}  # what else its checkpoints keep, such as lessons
        self.listeners: list[Callable[[EpisodeStats], None]] = []
        self.update_listeners: list[Callable[[Metrics], None]] = []  # get an update's metrics
        self._reward_limit = RewardLimit(spec.name, warn)
        self._is_alone = group.size == 1
        self._observers = [Observer(self.policy.inputs, device, self._is_alone)]
        self._observers += [
            Observer(s.inputs, device) for s in algorithm.signals.values() if s.observes
        ]
        self._compiler = Compiler(self.schedule, self._is_alone and not lockstep, say)
        self._weight_check: WeightCheck | None = None
        self._warn = warn
        self._unreported = EpisodeStats()
        self._inference = inference
        self._wants_to_stop = self._is_stopped = False
        self._update: Iterator[Metrics] | None = None
        self._threads = threads_for(spec, settings) if device.type == "cpu" else 1

    @property
    def finished(self) -> bool:
        return self._is_stopped or (self.step >= self.settings.max_steps and not self._inference)

    @property
    def lag(self) -> float:
        """Gradient steps that were due but not yet taken when recent actions were chosen."""
        return self.schedule.lag

    @property
    def has_auto_ratio(self) -> bool:
        """Whether it takes as many gradient steps as the players leave time for."""
        return getattr(self.algorithm.hyper, "steps_per_update", None) == "auto"

    @property
    def unreported_steps(self) -> int:
        """The steps that this rank has taken since the ranks last met."""
        return self._unreported.steps

    def stop(self) -> None:
        """End this behavior's training before max_steps. Ranks all do so when they next meet."""
        self._wants_to_stop = True
        if self._is_alone:
            self._is_stopped = True

    def decide(self, batch: Sequence[Steps]) -> list[tuple[Steps, Actions]]:
        """Store the steps, and return the actions of the agents that wait."""
        learns, learned = not (self.finished or self._inference), list(batch)
        if not self.finished:
            episodes = EpisodeStats() if self._is_alone else self._unreported
            scale = self.algorithm.reward_scale
            for at, steps in enumerate(batch):
                episodes.add(steps)
                self.clip.watch(steps)
                if learns:
                    learned[at], usual_rewards = self._reward_limit.apply(steps)
                    if scale:
                        scale.observe(steps, usual_rewards)
            if self._is_alone:
                self._count(episodes)
        try:
            if learns:
                self.schedule.note_decision(self.step)
                self.algorithm.advance_to(self.step)
            replies = []
            for steps in learned:
                for observer in self._observers if learns else ():
                    observer.observe(steps.obs, steps.ended)
                # A replay takes at most half its rows at once.
                fits = self.buffer.grows or 2 * len(steps.agent) <= self.buffer.capacity
                for part in [steps] if fits else steps.by_worker():
                    replies.append((part, self.collector.answer(part)))
            return replies
        except Exception as error:
            self._explain(error)

    def add_stats(self, stats: Sequence[Stat]) -> None:
        if self.finished:
            return
        if self._is_alone:
            self.summary.add_stats(stats)
        else:
            self._unreported.stats += stats

    def take_report(self) -> RankReport:
        """What this rank has to add at a meeting."""
        episodes, self._unreported = self._unreported, EpisodeStats()
        scale = self.algorithm.reward_scale
        sums = scale.take_unseen() if scale else None
        moments = self._observers[0].take_moments()
        return RankReport(
            episodes,
            moments,
            sums if sums is None else to_numpy(sums),
            self.buffer.transitions,
            self._wants_to_stop,
        )

    def merge(self, reports: Sequence[RankReport]) -> None:
        """Count every rank's report, this one's included."""
        for report in reports:
            self._count(report.episodes)
            self._observers[0].update(report.moments)
            if self.algorithm.reward_scale:
                self.algorithm.reward_scale.add(report.reward_sums)
            self._is_stopped |= report.wants_to_stop

    def use_hindsight(self, task: "GoalTask") -> None:
        """Have an off-policy algorithm also learn from the goals that its episodes achieved."""
        if isinstance(self.algorithm, OffPolicyAlgorithm):
            self.algorithm.use_hindsight(task)
            self._observers[0].pooled = task.sensors  # a fixed goal's moments would clip all others

    def pretrain(self, cloning: Cloning, steps: int) -> Iterator[Metrics]:
        """Clone until `steps` gradient steps have been taken, yielding after each."""
        try:
            self.schedule.review()
            if not cloning.steps_taken:
                self._observers[0].start_from(cloning.demonstrations)
            with using_threads(self._threads):
                yield from self.schedule.pretrain(steps)
        except Exception as error:
            self._explain(error)

    def learn(self, players_wait: Callable[[], bool] = bool) -> Iterator[None]:
        """Update if it is due, yielding often so that the caller can report or stop.

        If the algorithm overlaps, this returns when `players_wait`, and the next call goes on.
        """
        if self.finished or self._inference:
            if self.buffer.transitions > _ROWS_KEPT_WHEN_ONLY_ACTING and self.buffer.grows:
                self.buffer.clear()
            return
        if self._update is None:
            if not self.algorithm.is_due():
                return
            if not self.updates:
                self._begin_learning()
            self._update = self._checked_update()
        progress = self.algorithm.progress_at(self.step)
        with using_threads(self._threads), self._compiler.updating(progress):
            for scalars in self._update:
                if scalars:
                    self.summary.add(scalars)
                    for listener in self.update_listeners:
                        listener(scalars)
                    self._review()
                yield
                if self.schedule.may_pause() and players_wait():
                    return
        self._update = None
        self.updates += 1

    def forget_worker(self, worker: int, workers: int) -> None:
        self.buffer.forget_worker(worker, workers)
        self.clip.forget_worker(worker)

    def parts(self) -> dict[str, Any]:
        """What a checkpoint keeps: objects with state_dict and load_state_dict, by name."""
        own = {"reward_limit": self._reward_limit, "summary": self.summary}
        return self.algorithm.parts() | own | self.other_parts

    def checkpoint(self) -> Checkpoint:
        self._refresh_reward_scale()
        parts = {name: part.state_dict() for name, part in self.parts().items()}
        return Checkpoint(self.step, self.spec, self.settings.plain(), parts)

    def _count(self, episodes: EpisodeStats) -> None:
        self.step += episodes.steps
        self.summary.add_episodes(episodes)
        for listener in self.listeners:
            listener(episodes)

    def _refresh_reward_scale(self) -> None:
        if scale := self.algorithm.reward_scale:
            if self._is_alone:
                scale.add(scale.take_unseen())
            scale.refresh()

    def _begin_learning(self) -> None:
        self._weight_check = WeightCheck(self.schedule)
        if (obstacle := self.schedule.review()) and self.policy.device.type == "cuda":
            self._warn(
                f"'{self.spec.name}' learns without CUDA graphs, which is slower, because "
                f"{obstacle}. See docs/api.md#static-code."
            )

    def _review(self) -> None:
        """Notice what callbacks have changed, and what the device has kept to tell."""
        self.schedule.review()
        self.collector.review()
        self._reward_limit.warn_of_explosions()
        self._observers[0].warn_of_outliers()

    def _checked_update(self) -> Iterator[Metrics]:
        try:
            self._refresh_reward_scale()
            for scalars in self.algorithm.update(self.step):
                if scalars and not all(map(math.isfinite, scalars.values())):
                    raise Diverged(self.spec.name, self.step)
                if scalars and self.policy.device.type == "cuda":
                    share = self.schedule.graphed_steps / max(1, self.algorithm.gradient_steps)
                    scalars = scalars | {"Speed/Graph Replay Share": share}
                yield scalars
            if self._weight_check and self._weight_check.verify(self.step):
                self._weight_check = None
        except Exception as error:
            self._explain(error)

    def _explain(self, error: Exception) -> NoReturn:
        """Raise what the user can mend as an error that says how, and anything else as it is."""
        # Outside torch's allocator, CUDA and cuBLAS report it as a plain RuntimeError.
        text = str(error).partition("\n")[0]
        if isinstance(error, torch.OutOfMemoryError) or (
            isinstance(error, RuntimeError)
            and ("CUDA error: out of memory" in text or "_ALLOC_FAILED" in text)
        ):
            raise HeadlightError(
                f"The GPU ran out of memory for '{self.spec.name}' ({text.partition(' Of ')[0]}). "
                "Lower batch_size or --num-envs, free the GPU of other programs (see nvidia-smi), "
                "or pass --torch-device cpu; then continue with --resume."
            ) from None
        if is_plugin_name(self.settings.trainer_type):
            with blaming(f"trainer_type: {self.settings.trainer_type}"):
                raise error
        raise error
