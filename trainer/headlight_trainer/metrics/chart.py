"""Draws curves as a PNG image, for a run's curve.png, the report and `headlight watch`."""

import functools
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from headlight_trainer.metrics.curves import Axis, Curve, band_of

_SCALE = 3  # Pillow smooths no lines, so charts are drawn large and shown small
_LEFT, _TOP, _RIGHT, _BOTTOM = 50, 8, 16, 22  # margins, in shown pixels
_GRAY = "#7d8590"  # can be read on a light page and on a dark one
_MAX_DOTTED_POINTS = 30


class Series(NamedTuple):
    """One line: the mean of `curves`. With no `color` (#rrggbb) it stays in the background."""

    curves: Sequence[Curve]
    color: str | None = "#2f7fd1"


def chart_png(series: Sequence[Series], width: int, height: int, title: str = "") -> bytes:
    """Draw values by step, with one standard deviation around a mean of several curves.

    The image is transparent, for a page that shows it at `width` x `height`. With a `title` it is
    complete in itself: of that size, and on white.
    """
    from PIL import Image, ImageDraw
    from PIL.ImageColor import getrgb  # a palette takes a color's alpha only from a tuple

    bands = [(band_of(each.curves, width // 3), each.color) for each in series if each.curves]
    reach = np.hstack([b.mean + side * bool(c) * b.std for b, c in bands for side in (-1, 1)])
    x = Axis(0, 1.01 * max(1, *(band.steps[-1] for band, _ in bands)), min(8, width // 64))
    y = Axis(reach.min(), reach.max(), min(7, height // 28), margin=0.04)
    top = _TOP + 28 * bool(title)

    def points(steps: Any, values: Any) -> list[Any]:
        across = _LEFT + x.position(steps) * (width - _LEFT - _RIGHT)
        down = height - _BOTTOM - y.position(values) * (height - _BOTTOM - top)
        return list(map(tuple, (_SCALE * np.c_[across, down]).tolist()))

    image = Image.new("P", (_SCALE * width, _SCALE * height))
    image.putpalette([255, 255, 255, 0], "RGBA")
    draw = ImageDraw.Draw(image)
    for value, label in y.ticks.items():
        line = points(np.array([x.low, x.high]), np.array([value, value]))
        draw.line(line, getrgb(f"{_GRAY}38"), _SCALE)
        draw.text((line[0][0] - 6 * _SCALE, line[0][1]), label, _GRAY, _font(12), anchor="rm")
    for step, label in x.ticks.items():
        across, down = points(step, y.low)[0]
        draw.text((across, down + 6 * _SCALE), label, _GRAY, _font(12), anchor="mt")
    draw.line(points(np.array([x.low, x.high]), np.array([y.low, y.low])), _GRAY, _SCALE)
    bands.reverse()  # the first ends up on top
    for (steps, mean, std), color in bands:
        if color and std.any() and len(steps) > 1:
            outline = points(steps, mean + std) + points(steps, mean - std)[::-1]
            draw.polygon(outline, getrgb(f"{color}29"))
    for (steps, mean, _), color in bands:
        ink, line = getrgb(color or f"{_GRAY}80"), points(steps, mean)
        draw.line(line, ink, 2 * _SCALE - 1 if color else _SCALE)
        for point in line if len(line) <= (_MAX_DOTTED_POINTS if color else 1) else ():
            draw.circle(point, 2.5 * _SCALE, ink)
    if title:
        draw.text((_SCALE * _LEFT, _SCALE * _TOP), title, "#000000", _font(16))
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA")).convert("RGB").reduce(_SCALE)
    png = io.BytesIO()
    image.save(png, "PNG", compress_level=3)
    return png.getvalue()


@functools.cache
def _font(size: int) -> Any:
    from PIL import ImageFont

    return ImageFont.load_default(_SCALE * size)
