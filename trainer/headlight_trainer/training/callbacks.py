"""Callbacks: code that a run calls as it goes, and the events that it is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, TypeVar

from headlight_trainer.utils.plugins import blaming
from headlight_xorg.errors import HeadlightError

if TYPE_CHECKING:
    from headlight_trainer.training.run import Run

_Method = TypeVar("_Method", bound=Callable[..., None])


@dataclass(frozen=True)
class Event:
    """Something that happened to one behavior, at one of its steps."""

    behavior: str
    step: int


@dataclass(frozen=True)
class EpisodesEvent(Event):
    """Training episodes have ended."""

    returns: Sequence[float]
    lengths: Sequence[int]


@dataclass(frozen=True)
class UpdateEvent(Event):
    """The algorithm has reported on its gradient steps, by TensorBoard tag."""

    metrics: Mapping[str, float]


@dataclass(frozen=True)
class SummaryEvent(Event):
    """A summary period has ended. These are the values that the loggers get."""

    scalars: Mapping[str, float]
    histograms: Mapping[str, Sequence[float]]


@dataclass(frozen=True)
class EvaluationEvent(Event):
    """The policy of `step` has been scored under `eval_settings`."""

    returns: Sequence[float]
    lengths: Sequence[int]
    info: Mapping[str, float]  # the means of what the environment reported, by tag
    is_best: bool
    metric: str  # eval_settings.metric
    score: float  # its mean, or NaN if no episode reported it

    @property
    def mean_return(self) -> float:
        return fmean(self.returns)


@dataclass(frozen=True)
class CheckpointEvent(Event):
    """A checkpoint has been written. `model` is its ONNX file, unless the export failed."""

    path: Path
    model: Path | None


class Callback:
    """The hooks that a run calls. Override any of them; `run.stop()` ends the run."""

    def on_start(self, run: "Run") -> None:
        """The first behavior is set up, and nothing has been learned yet."""

    def on_episodes(self, run: "Run", event: EpisodesEvent) -> None:
        """One or more training episodes have ended."""

    def on_update(self, run: "Run", event: UpdateEvent) -> None:
        """An update has ended. Off-policy algorithms report some of their gradient steps."""

    def on_summary(self, run: "Run", event: SummaryEvent) -> None:
        """Another `summary_freq` steps have passed."""

    def on_evaluation(self, run: "Run", event: EvaluationEvent) -> None:
        """An evaluation has come in."""

    def on_checkpoint(self, run: "Run", event: CheckpointEvent) -> None:
        """A checkpoint has been written."""

    def on_turn(self, run: "Run") -> None:
        """Actions have been sent to the players. This is frequent, so keep it quick."""

    def on_tick(self, run: "Run") -> None:
        """Called a few times a second, in the middle of an update too."""

    def on_end(self, run: "Run") -> None:
        """Training is over and saved. `run.is_cut_short` says if a signal or an error ended it."""


HOOKS = tuple(name for name in vars(Callback) if name.startswith("on_"))


def runs_last(method: _Method) -> _Method:
    """Mark a hook to be called after those of all other callbacks."""
    method.__dict__["runs_last"] = True
    return method


class CallbackList:
    """Calls a run's callbacks in the order in which they were added."""

    def __init__(self) -> None:
        self.current_hook = ""
        self._hooks: dict[str, list[Callable[..., None]]] = {hook: [] for hook in HOOKS}

    def add(self, callback: Callback) -> None:
        """Add a built-in callback."""
        for hook, method in _overridden(callback).items():
            self._insert(hook, method)

    def add_plugin(self, callback: Any, name: str) -> None:
        """Add one of the user's, which need not be a subclass. Its errors are shown as its own."""
        if not (methods := _overridden(callback)):
            raise HeadlightError(
                f"callbacks: {name} has no method that a run calls. Give it any of "
                f"{', '.join(HOOKS)}."
            )
        for hook, method in methods.items():
            self._insert(hook, blaming(f"The callback {name}, in {hook},")(method))

    def wants(self, hook: str) -> bool:
        return bool(self._hooks[hook])

    def call(self, hook: str, run: "Run", *event: Event) -> None:
        outer, self.current_hook = self.current_hook, hook
        for method in self._hooks[hook]:
            method(run, *event)
        self.current_hook = outer

    def call_all(self, hook: str, run: "Run") -> list[HeadlightError]:
        """Call every callback even if some fail, and return their errors."""
        errors = []
        for method in self._hooks[hook]:
            try:
                method(run)
            except HeadlightError as error:
                errors.append(error)
                run.has_failed = True
        return errors

    def _insert(self, hook: str, method: Callable[..., None]) -> None:
        self._hooks[hook].append(method)
        self._hooks[hook].sort(key=lambda each: hasattr(each, "runs_last"))


def _overridden(callback: Any) -> dict[str, Callable[..., None]]:
    methods = {hook: getattr(callback, hook) for hook in HOOKS if hasattr(callback, hook)}
    return {
        hook: method
        for hook, method in methods.items()
        if getattr(method, "__func__", None) is not getattr(Callback, hook)
    }
