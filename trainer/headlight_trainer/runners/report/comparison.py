"""Draws the curves of several groups of runs, each group in one color throughout."""

import itertools
import re
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from headlight_trainer.metrics import tags
from headlight_trainer.metrics.chart import Series, chart_png
from headlight_trainer.runners.report.groups import Group, group_seeds, rankings_of
from headlight_trainer.runners.report.markup import data_url, folded, image, tag
from headlight_trainer.runners.report.runs import Run

_COLORS = ("#2f7fd1", "#e8710a", "#1e9e6a", "#cc4f9a", "#8a6fdf", "#b89b00", "#17a5b8", "#d6453d")
_LEADERS = 5  # how many get a color in a ranking that has more groups than there are colors
_MAX_OPEN_BEHAVIORS = 3
_HEADLINES = {
    tags.EVALUATION_SCORE: "evaluation score",
    tags.EVALUATION_RETURN: "evaluation return",
    tags.ELO: "Elo rating",
    tags.RETURN: "return",
}
_SMALL, _ON_A_PHONE = (330, 150), (360, 210)  # the sizes of charts, in CSS pixels


class Comparison:
    """Groups and ranks runs, and draws their charts. Of many groups, the best get the colors."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.groups = group_seeds(runs)
        self.rankings = rankings_of(self.groups)
        if len(self.groups) > len(_COLORS):
            ranked = [group for ranking in self.rankings for group in ranking.groups]
            self.groups = list(dict.fromkeys([*ranked, *self.groups]))
        crowded = (ranking for ranking in self.rankings if len(ranking.groups) > len(_COLORS))
        gray = {group for ranking in crowded for group in ranking.groups[_LEADERS:]}
        self.leaders = [group for group in self.groups if group not in gray]
        self._colors = dict(zip(self.leaders, itertools.cycle(_COLORS)))
        self._behaviors = list(dict.fromkeys(name for run in runs for name in run.curves))

    def label(self, group: Group, text: str | None = None) -> Element:
        """The group's name, or `text`, behind a dot of its color."""
        dot = tag("i", style=f"background: {self._colors.get(group, 'var(--faint)')}")
        first, *rest = re.split(r"(?<=,)(?=\S)", text or group.name)  # where a line may break
        name = tag("span", first, *(part for piece in rest for part in (tag("wbr"), piece)))
        return tag("span", dot, name, class_="run")

    def returns(self, size: tuple[int, int] = (1048, 280)) -> Iterator[Element]:
        """Wide charts of each behavior's returns."""
        for behavior in self._behaviors:
            for name, words in _HEADLINES.items():
                if groups := [group for group in self.groups if group.curves(behavior, name)]:
                    title, series = f"{behavior}: {words}", self._series(groups, behavior, name)
                    narrow = data_url(chart_png(series, *_ON_A_PHONE), "png")
                    source = tag("source", media="(max-width: 44rem)", srcset=narrow)
                    picture = tag("picture", source, image(chart_png(series, *size), "png", title))
                    parts = (tag("figcaption", title), self._legend(groups), picture)
                    yield tag("figure", *parts, class_="chart wide")

    def other_curves(self) -> Iterator[Element]:
        """Small charts of everything else that the leaders logged."""
        for behavior in [*self._behaviors, None]:
            logged = {group: group.tags(behavior) - _HEADLINES.keys() for group in self.leaders}
            if not (groups := [group for group in logged if logged[group]]):
                continue
            charts = (
                _small_chart(name, self._series(groups, behavior, name))
                for name in sorted(set().union(*logged.values()))
            )
            parts = [self._legend(groups), tag("div", *charts, class_="charts")]
            if len(self._behaviors) > _MAX_OPEN_BEHAVIORS:
                yield folded(behavior or "Speed", *parts)
            else:
                yield tag("div", tag("h3", behavior or "Speed"), *parts)

    def _series(self, groups: Sequence[Group], behavior: str | None, name: str) -> list[Series]:
        return [Series(group.curves(behavior, name), self._colors.get(group)) for group in groups]

    def _legend(self, groups: Sequence[Group]) -> Element | None:
        keys = [self.label(group) for group in groups if group in self._colors]
        if others := [group for group in groups if group not in self._colors]:
            keys.append(self.label(others[0], f"{len(others)} more"))
        return tag("p", *keys, class_="legend") if len(self.groups) > 1 else None


def _small_chart(title: str, series: Sequence[Series]) -> Element:
    picture = image(chart_png(series, *_SMALL), "png", title)
    return tag("figure", tag("figcaption", title), picture, class_="chart")
