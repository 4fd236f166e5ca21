"""The parts of the page for one run: pictures and figures from the run, curves from its files."""

import contextlib
import io
from pathlib import Path
from xml.etree.ElementTree import Element

from PIL import Image

from headlight_trainer.checkpoints.layout import LOGS
from headlight_trainer.metrics.tags import RETURN
from headlight_trainer.profiling.live import BehaviorState, LiveRun, Picture, RunState
from headlight_trainer.profiling.profile import PROFILE
from headlight_trainer.runners.report.comparison import Comparison
from headlight_trainer.runners.report.markup import (
    NOTHING,
    data_url,
    duration,
    facts,
    html_of,
    number,
    sections,
    tag,
)
from headlight_trainer.runners.report.page import problem_list
from headlight_trainer.runners.report.runs import Run, RunReader
from headlight_trainer.runners.report.time_split import time_split
from headlight_trainer.runners.status import time_left
from headlight_trainer.runners.watch.pacing import Paced

# HTML by the id of the element that holds it; under "pictures", captions and addresses.
Parts = dict[str, str | list[tuple[str, str]]]

_MAX_PNG_PIXELS = 160 * 160  # larger pictures go as JPEG, which is quicker to write


class RunView:
    """Makes the parts for one run. All of them together may take 1.5% of one core."""

    def __init__(self, folder: Path) -> None:
        self.live: LiveRun | None = None
        self.pictures = Paced(self._pictures, min_s=0.2, share=0.006)
        self.figures = Paced(self._figures, min_s=1.0, share=0.0015)
        self.saved = Paced(self._saved, min_s=2.0, share=0.0075)
        self._reader = RunReader(folder)
        self._last_saved: tuple[object, Parts] = (None, {})

    def follow(self, live: LiveRun | None) -> None:
        """Note whether the run is training."""
        was_live, self.live = self.live is not None, live
        if was_live != (live is not None):
            self.saved.expire()

    def _pictures(self) -> Parts:
        if not (live := self.live):
            return {}
        pictures, cost_s = live.pictures()
        self.pictures.charge(cost_s)
        return {"pictures": [(picture.caption, _address_of(picture)) for picture in pictures]}

    def _figures(self) -> Parts:
        if not ((live := self.live) and (state := live.state())):
            return {}
        profile = live.profile()
        split = time_split(profile.usage, profile) if profile and profile.usage.wall_s else []
        badge = _badge("Stalled" if state.is_stalled else "Training")
        return {
            "state": _html(
                badge, tag("span", f"{state.environment}, for {duration(state.running_s)}")
            ),
            "progress": _html(*(_progress(state, behavior) for behavior in state.behaviors)),
            "time": _time("Where the last two minutes went", split),
        }

    def _saved(self) -> Parts:
        is_live, sizes = self.live is not None, []
        for file in [*self._reader.files(), self._reader.path / LOGS / PROFILE]:
            with contextlib.suppress(OSError):
                sizes.append((file, (stat := file.stat()).st_size, stat.st_mtime))
        if (is_live, sizes) != self._last_saved[0]:
            run = self._reader.read(self._reader.path.name)
            parts = _curves(run) | ({"problems": ""} if is_live else _as_it_ended(run))
            self._last_saved = (is_live, sizes), parts
        return self._last_saved[1]


def _curves(run: Run) -> Parts:
    comparison = Comparison([run])
    returns = list(comparison.returns((760, 260)))
    returns = returns or [tag("p", "No return is logged yet.", class_="note")]
    return {
        "returns": _html(*returns),
        "curves": _html(*sections({"Curves": comparison.other_curves()})),
    }


def _as_it_ended(run: Run) -> Parts:
    rows = []
    for name, curves in run.curves.items():
        last = number(curves[RETURN][-1][1]) if RETURN in curves else NOTHING
        figures = facts({"Step": f"{run.last_step(name):,}", "Return": last})
        rows.append(tag("article", tag("h3", name), figures))
    split = time_split(run.usage, run.profile) if run.usage else []
    return {
        "state": _html(_badge("Not live"), tag("span", "This is what its folder holds.")),
        "progress": _html(*rows),
        "pictures": [(f"{name}: last frames", data_url(g, "gif")) for name, g in run.clips.items()],
        "time": _time("Where the time went", split),
        "problems": _html(*sections({"What is missing": problem_list(run.problems)})),
    }


def _badge(word: str) -> Element:
    return tag("b", word, class_=word.lower().replace(" ", "-"))


def _progress(state: RunState, behavior: BehaviorState) -> Element:
    mean = behavior.mean_return
    figures = {
        "Step": f"{behavior.step:,} of {behavior.max_steps:,}",
        "Return": NOTHING if mean is None else number(mean),
        "Steps/s": f"{behavior.steps_per_s:,.0f}",
        "Left": time_left(state, behavior),
    }
    bar = tag("progress", value=str(behavior.step), max=str(behavior.max_steps))
    return tag("article", tag("h3", behavior.name), facts(figures), bar)


def _time(heading: str, split: list[Element]) -> str:
    return _html(*sections({heading: [tag("article", *split)] if split else []}))


def _address_of(picture: Picture) -> str:
    image, file = Image.fromarray(picture.pixels), io.BytesIO()
    if image.width * image.height <= _MAX_PNG_PIXELS:
        image.save(file, "PNG", compress_level=1)
        return data_url(file.getvalue(), "png")
    image.save(file, "JPEG", quality=85)
    return data_url(file.getvalue(), "jpeg")


def _html(*elements: Element) -> str:
    return "".join(map(html_of, elements))
