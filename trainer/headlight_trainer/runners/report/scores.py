"""The number by which the report and a sweep rank runs."""

import re
from collections.abc import Collection, Iterable, Mapping
from statistics import fmean
from typing import NamedTuple

import numpy as np

from headlight_trainer.metrics import tags
from headlight_trainer.metrics.curves import Curve

_OTHER_ENVIRONMENT = tuple(
    f"eval_settings.{key}"
    for key in ("env_path", "env_args", "kwargs", "wrappers", "environment_parameters")
)
_SECOND_LESSON = re.compile(r"environment_parameters\.(.+)\.curriculum\.1\.name")


class Measure(NamedTuple):
    """What a run is scored by. Only scores of the same measure compare."""

    is_self_play: bool = False
    metric: str | None = None  # of its evaluations; None if it is scored by its training
    minimize: bool = False
    curricula: tuple[str, ...] = ()  # the parameters whose lessons make the scored task harder

    @classmethod
    def of(cls, config: Mapping[str, str], logged: Collection[str] = ()) -> "Measure":
        """Return the measure for a `flat_config`, or for the tags that a run has `logged`."""
        is_self_play = tags.ELO in logged or any(".self_play." in f".{key}" for key in config)
        metric = config.get("eval_settings.metric", "return")
        is_evaluated = any(key.startswith("eval_settings.") for key in config)
        # In a game against itself, a good policy has the return of a poor one.
        is_mirror = is_self_play and not any(key.startswith(_OTHER_ENVIRONMENT) for key in config)
        curricula = tuple(found[1] for found in map(_SECOND_LESSON.fullmatch, config) if found)
        is_evaluated |= tags.EVALUATION_RETURN in logged
        if not is_evaluated or (is_mirror and metric == "return"):
            return cls(is_self_play, curricula=curricula)
        fixed = "eval_settings.environment_parameters.{}."
        curricula = tuple(
            name for name in curricula if not any(k.startswith(fixed.format(name)) for k in config)
        )
        minimize = config.get("eval_settings.minimize", "").lower() == "true"
        return cls(is_self_play, metric, minimize, curricula)

    @property
    def sign(self) -> int:
        """A score times this is higher when it is better."""
        return -1 if self.minimize else 1

    def __str__(self) -> str:
        words = "mean training return over the last tenth of its steps"
        if self.metric:
            words = (
                f"{'lowest' if self.minimize else 'highest'} mean {self.metric} in an evaluation"
            )
        elif self.is_self_play:
            words = "last Elo rating"
        return f"{words}, and runs at a later lesson come first" if self.curricula else words

    def lessons(self, curves: Mapping[str, Curve]) -> Curve:
        """Return how many lessons of the curricula a behavior had passed, by step."""
        each = (curves.get(tags.LESSON + name, []) for name in self.curricula)
        return [(at[0][0], sum(value for _, value in at)) for at in zip(*each, strict=False)]

    def score(self, behaviors: Iterable[Mapping[str, Curve]]) -> float | None:
        """Return the mean score of a run's behaviors, each given as its curves by tag."""
        scores = [score for curves in behaviors if (score := self._score(curves)) is not None]
        return fmean(scores) if scores else None

    def _score(self, curves: Mapping[str, Curve]) -> float | None:
        if self.metric:
            tag = tags.EVALUATION_RETURN if self.metric == "return" else tags.EVALUATION_SCORE
            points, lessons = curves.get(tag, []), self.lessons(curves)
            easier_until = max((step for step, n in lessons if n < lessons[-1][1]), default=-1)
            values = [
                value for step, value in points if step > easier_until or step == points[-1][0]
            ]
            return (min if self.minimize else max)(values, default=None)
        if exact := curves.get(tags.ELO if self.is_self_play else tags.LAST_TENTH):
            return exact[-1][1]
        if self.is_self_play or not curves.get(tags.RETURN):
            return None
        # Other trainers log only a mean for each period, which counts by its share of the tenth.
        steps, values = np.array(curves[tags.RETURN]).T
        weights = np.diff(np.maximum(steps, 0.9 * steps[-1]), prepend=0.9 * steps[-1])
        return float(np.average(values, weights=weights + 1e-12))
