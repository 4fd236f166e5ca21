"""The results of an evaluation, and their uncertainty."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, pstdev, stdev
from typing import Any

_SUCCESS_NAMES = ("is_success", "success")
_Z_95 = 1.96


class Scores(list[float]):
    """One behavior's episode returns, as a list.

    `lengths` has each episode's number of actions. `info` has the numbers from the episodes' last
    `info` or from Unity's stats, by name, with one value for each episode that reported it.
    """

    def __init__(
        self,
        returns: Iterable[float] = (),
        lengths: Iterable[int] = (),
        by_tag: Mapping[str, list[float]] | None = None,
        behavior: str = "",
    ) -> None:
        super().__init__(returns)
        self.lengths = list(lengths)
        self.by_tag = dict(by_tag or {})  # `info`, under the tags that loggers get
        self.info = {
            tag.removeprefix(f"Info/{behavior}/").removeprefix("Info/"): values
            for tag, values in self.by_tag.items()
        }

    @property
    def metrics(self) -> dict[str, Sequence[float]]:
        """Every number's values, by the name that `eval_settings.metric` takes."""
        own: dict[str, Sequence[float]] = {"return": list(self), "length": self.lengths}
        if name := next(filter(is_success, sorted(self.info, key=len)), None):
            own["success"] = self.info[name]
        return own | {name: values for name, values in self.info.items() if name not in own}

    @property
    def success_rate(self) -> float | None:
        """The mean of `is_success` or `success`, or None if the environment reports neither."""
        return fmean(values) if (values := self.metrics.get("success")) else None

    def summary(self) -> dict[str, dict[str, Any]]:
        """Each metric's `values`, `mean`, `std` and `stderr`, the standard error of the mean.

        One whose values are all 0 or 1 also has `interval`, the 95% Wilson interval of its rate.
        """
        return {name: _statistics(values) for name, values in self.metrics.items()}


def is_success(name: str) -> bool:
    """Tell whether a number of this name says if its episode succeeded."""
    return name.rpartition("/")[2].lower() in _SUCCESS_NAMES


def _statistics(values: Sequence[float]) -> dict[str, Any]:
    count, mean = len(values), fmean(values)
    stderr = stdev(values) / math.sqrt(count) if count > 1 else None
    found = {"mean": mean, "std": pstdev(values), "stderr": stderr, "values": values}
    if set(values) <= {0, 1}:
        prior = _Z_95**2 / count
        middle, half = mean + prior / 2, math.sqrt(prior * mean * (1 - mean) + prior**2 / 4)
        found["interval"] = [(middle - half) / (1 + prior), (middle + half) / (1 + prior)]
    return found
