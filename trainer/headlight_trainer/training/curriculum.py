"""Tracks each environment parameter's lesson, and advances it."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any

from headlight_trainer.config.parameters import Criteria, lessons_of
from headlight_trainer.config.run import RunConfig
from headlight_trainer.envs.steps import EnvCommand

if TYPE_CHECKING:
    from headlight_trainer.checkpoints.checkpoint import Checkpoint

PART = "lessons"
_SMOOTHING = 0.25


class Curriculum:
    """Tracks each parameter's lesson, and tells the environments when one has changed."""

    def __init__(
        self, config: RunConfig, saved: Iterable["Checkpoint"], say: Callable[[str], None]
    ) -> None:
        """Resume at the furthest lesson in `saved`, as behaviors are saved at different times."""
        self._say = say
        self._lessons = {name: lessons_of(p) for name, p in config.environment_parameters.items()}
        self.numbers = dict.fromkeys(self._lessons, 0)
        self._smoothed = dict.fromkeys(self._lessons, 0.0)
        self._unsent: EnvCommand | None = None
        lengths: dict[str, int] = {}
        for lessons in self._lessons.values():
            for criteria in filter(None, (lesson.completion_criteria for lesson in lessons[:-1])):
                longest = max(lengths.get(criteria.behavior, 1), criteria.min_lesson_length)
                lengths[criteria.behavior] = longest
        self.returns = {name: deque[float](maxlen=length) for name, length in lengths.items()}
        for checkpoint in saved:
            self.load_state_dict(checkpoint.parts.get(PART, {}))

    def command(self, reset: bool = False) -> EnvCommand:
        now = {name: self._lessons[name][at].value for name, at in self.numbers.items()}
        return EnvCommand({name: sampler.model_dump() for name, sampler in now.items()}, reset)

    def take_command(self) -> EnvCommand | None:
        """Return a new command if a lesson has ended since the last call, or else None."""
        command, self._unsent = self._unsent, None
        return command

    def announce(self, names: Iterable[str] | None = None) -> None:
        for name in self._lessons if names is None else names:
            lessons, at = self._lessons[name], self.numbers[name]
            value = lessons[at].value.sampler_parameters.model_dump(exclude={"seed"})
            settings = ", ".join(f"{key} {number}" for key, number in value.items())
            title = f" '{lessons[at].name}'" if lessons[at].name else ""
            lesson = f", lesson {at} of 0-{len(lessons) - 1}{title}" if len(lessons) > 1 else ""
            self._say(f"Parameter '{name}'{lesson}: {lessons[at].value.sampler_type}, {settings}")

    def observe(self, behavior: str, returns: Sequence[float], progress: float) -> None:
        """Add ended episodes' returns, and advance lessons. `progress` is step / max_steps."""
        self.returns[behavior] += returns
        passed = {
            name: criteria
            for name, at in self.numbers.items()
            if at < len(self._lessons[name]) - 1
            and (criteria := self._lessons[name][at].completion_criteria)
            and criteria.behavior == behavior
            and (returns or criteria.measure == "progress")
            and self._is_met(name, criteria, progress)
        }
        if not passed:
            return
        for name in passed:
            self.numbers[name] += 1
        for history in self.returns.values():
            history.clear()
        resets = [c.require_reset for c in passed.values()] + [self._unsent and self._unsent.reset]
        self._unsent = self.command(any(resets))
        self.announce(passed)

    def state_dict(self) -> dict[str, int]:
        return dict(self.numbers)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, lessons in self._lessons.items():
            self.numbers[name] = min(max(self.numbers[name], state.get(name, 0)), len(lessons) - 1)

    def _is_met(self, name: str, criteria: Criteria, progress: float) -> bool:
        history = self.returns[criteria.behavior]
        if len(history) < criteria.min_lesson_length:
            return False
        if criteria.measure == "progress":
            return progress > criteria.threshold
        measure = fmean(history)
        if criteria.signal_smoothing:
            measure = self._smoothed[name] = measure + _SMOOTHING * (self._smoothed[name] - measure)
        return measure > criteria.threshold
