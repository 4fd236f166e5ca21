"""Lays runs out side by side on one page that needs no other file and runs no script."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, stdev
from xml.etree.ElementTree import Element

from headlight_trainer.metrics import tags
from headlight_trainer.runners.report.comparison import Comparison
from headlight_trainer.runners.report.groups import Group, Ranking, differing_keys, short_keys
from headlight_trainer.runners.report.markup import (
    NOTHING,
    Content,
    document,
    duration,
    folded,
    image,
    number,
    sections,
    table,
    tag,
)
from headlight_trainer.runners.report.runs import Run
from headlight_trainer.runners.report.time_split import time_split

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_FEW_RUNS = 8  # up to which each run is shown by itself
_MAX_TITLE_LENGTH = 40
_MAX_OPEN_ROWS = 12
_MAX_SETTINGS_IN_A_ROW = 6


def report_html(runs: Sequence[Run]) -> bytes:
    """Return the report on the runs, as the bytes of one HTML file."""
    title = ", ".join(run.name for run in runs)
    if len(runs) > 1 and len(title) > _MAX_TITLE_LENGTH:
        title = f"{len(runs)} runs"
    header = tag("header", tag("p", "headlight report"), tag("h1", title))
    return document(f"{title} - headlight", _POLICY, header, *_Page(runs).sections())


def problem_list(problems: Sequence[str]) -> Iterator[Element]:
    """Yield the box that says what a page cannot show, if there is any such thing."""
    if problems:
        items = tag("ul", *(tag("li", problem) for problem in problems), class_="problems")
        yield folded(f"{len(problems)} notes", items) if len(problems) > _FEW_RUNS else items


class _Page:
    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs = runs
        self._comparison = comparison = Comparison(runs)
        self._labels = {
            run.name: comparison.label(group, run.name)
            for group in comparison.groups
            for run in group.runs
        }
        self._are_few = len(runs) <= _FEW_RUNS
        # Of many runs, the first of each leading group stands for it.
        self._featured = runs if self._are_few else [each.runs[0] for each in comparison.leaders]

    def sections(self) -> list[Element]:
        problems = [f"{run.name}: {problem}" for run in self._runs for problem in run.problems]
        return sections(
            {
                "What is missing": problem_list(problems),
                "Results": self._results(),
                "Where the time went": self._time(),
                "What the cameras saw": self._cameras(),
                "Curves": self._comparison.other_curves(),
                "Machine": self._machine(),
                "Config": self._config(),
            }
        )

    def _results(self) -> Iterator[Element]:
        if self._are_few:
            yield self._run_table()
        for ranking in self._comparison.rankings:
            if sum(len(group.runs) for group in ranking.groups) > 1:
                yield from self._ranking(ranking)
        yield from self._comparison.returns()
        if not self._are_few:
            yield folded("Every run", self._run_table())

    def _run_table(self) -> Element:
        rows = [
            {"Run": self._labels[run.name], **_figures(run, behavior)}
            for run in self._runs
            for behavior in run.curves or [NOTHING]
        ]
        header = [name for name in rows[0] if any(row[name] is not None for row in rows)]
        cells = ([NOTHING if row[name] is None else row[name] for name in header] for row in rows)
        return table(header, cells, "figures")

    def _ranking(self, ranking: Ranking) -> Iterator[Element]:
        keys = short_keys([group.settings for group in ranking.groups if group.settings])
        size = max((abs(score) for each in ranking.scores.values() for score in each), default=0)
        rows: list[list[Content]] = [
            [str(place), self._setting(group, keys, ranking), _score(ranking.scores[group], size)]
            for place, group in enumerate(ranking.groups, 1)
        ]
        note = f"A run's score is its {ranking.measure}."
        if any(len(group.runs) > 1 for group in ranking.groups):
            note += " Seeds are shown as their mean and one standard deviation."
        yield tag("h3", f"Ranking: {', '.join(ranking.behaviors)}")
        yield tag("p", note, class_="note")
        header = ["", "Setting", "Score"]
        yield table(header, rows[:_MAX_OPEN_ROWS], "ranking")
        if rest := rows[_MAX_OPEN_ROWS:]:
            yield folded(f"{len(rest)} more", table(header, rest, "ranking"))

    def _setting(self, group: Group, keys: Mapping[str, str], ranking: Ranking) -> Element:
        """Return the group's name, above its distinct settings, seeds and steps."""
        values = [
            f"{short}: {group.settings[key]}"
            for short, key in keys.items()
            if key in group.settings and f"{short}=" not in group.name
        ]
        if (more := len(values) - _MAX_SETTINGS_IN_A_ROW) > 0:
            values[-more:] = [f"and {more} more"]
        # A sweep ends poor runs early, which their scores alone would hide.
        steps = fmean(max(map(run.last_step, run.curves), default=0) for run in group.runs)
        seeds = f"{len(group.runs)} seeds of " if len(group.runs) > 1 else ""
        values.append(f"{seeds}{steps:,.0f} steps")
        if ranking.measure.curricula:
            values.append(f"{ranking.lessons[group]:.3g} lessons passed")
        if unfinished := sum(any(map(run.is_unfinished, run.curves)) for run in group.runs):
            values.append(f"{unfinished} unfinished" if seeds else "unfinished")
        notes = (tag("span", text) for text in values)
        return tag("div", self._comparison.label(group), tag("p", *notes))

    def _time(self) -> Iterator[Element]:
        timed = [(run, run.usage) for run in self._featured if run.usage and not run.is_unjudged]
        if timed and len(self._featured) < len(self._runs):
            yield tag("p", "One run stands for each of the leading settings.", class_="note")
        for run, usage in timed:
            parts = time_split(usage, run.profile)
            if usage.wall_s < 0.9 * run.seconds - 1:
                note = f"Measured over {duration(usage.wall_s)} of its latest start."
                parts.insert(0, tag("p", note, class_="note"))
            yield tag("article", tag("h3", self._labels[run.name]), *parts)

    def _cameras(self) -> Iterator[Element]:
        clips = [
            tag(
                "figure",
                image(gif, "gif", f"The last frames of one agent of {behavior}"),
                tag("figcaption", self._labels[run.name], f" {behavior}"),
            )
            for run in self._featured
            for behavior, gif in run.clips.items()
        ]
        if clips:
            yield tag("div", *clips, class_="clips")

    def _machine(self) -> Iterator[Element]:
        """Yield a table with a column for each machine, headed by its first run."""
        first_runs: dict[object, tuple[Element, Mapping[str, str]]] = {}
        for run in self._runs:
            if run.profile:
                machine = run.profile.machine
                first_runs.setdefault(tuple(machine.items()), (self._labels[run.name], machine))
        if first_runs:
            yield _side_by_side(list(first_runs.values()))

    def _config(self) -> Iterator[Element]:
        columns = [(self._labels[run.name], run.config) for run in self._runs if run.config]
        if not self._are_few:
            groups = self._comparison.groups
            columns = [(self._comparison.label(g), g.settings) for g in groups if g.settings]
        keys = differing_keys([config for _, config in columns])
        if keys:
            differences = _side_by_side(
                [(label, {k: c[k] for k in keys if k in c}) for label, c in columns]
            )
            yield folded("What differs", differences, is_open=self._are_few)
        if columns:
            shared = {key: value for key, value in columns[0][1].items() if key not in keys}
            yield folded(
                "What they share" if keys else "Every setting", _side_by_side([("", shared)])
            )


def _side_by_side(columns: Sequence[tuple[Content, Mapping[str, str]]]) -> Element:
    keys = dict.fromkeys(key for _, values in columns for key in values)
    rows = ([key, *(values.get(key, NOTHING) for _, values in columns)] for key in keys)
    labels = [label for label, _ in columns] if len(columns) > 1 else [None]
    return table([None, *labels], rows, "settings")


def _score(scores: Sequence[float], size: float) -> Content:
    if not scores:
        return NOTHING
    deviation = f"\N{PLUS-MINUS SIGN} {number(stdev(scores), size)}" if len(scores) > 1 else None
    return tag("div", number(fmean(scores), size), tag("p", deviation))


def _figures(run: Run, behavior: str) -> dict[str, Content]:
    """Return a row of the table of runs, by column."""
    curves, measure = run.curves.get(behavior, {}), run.measure
    steps, max_steps = run.last_step(behavior), run.count(behavior, "max_steps")
    left = [f"of {max_steps:,}", "unfinished"] if run.is_unfinished(behavior) else []
    returns = [value for _, value in curves.get(tags.RETURN, ())]
    score = measure.score([curves]) if measure.metric else None
    metric = None if measure.metric == "return" else tag("p", measure.metric)
    all_steps = sum(map(run.last_step, run.curves))
    return {
        "Behavior": behavior,
        "Steps": tag("div", f"{steps:,}" if curves else NOTHING, *(tag("p", t) for t in left)),
        "Last return": number(returns[-1]) if returns else NOTHING,
        "Best return": number(max(returns)) if returns else NOTHING,
        "Best evaluation": None if score is None else tag("div", number(score), metric),
        "Steps/s": f"{all_steps / run.seconds:,.0f}" if all_steps and run.seconds else NOTHING,
        "Time": duration(run.seconds) if run.seconds else NOTHING,
    }
