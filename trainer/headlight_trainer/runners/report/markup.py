"""HTML as a tree, so that every text and attribute is escaped when it is written."""

import base64
import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from importlib import resources
from xml.etree.ElementTree import Element, tostring

Content = Element | str | None

NOTHING = "\N{EN DASH}"


def tag(name: str, /, *content: Content, **attributes: str) -> Element:
    """Make an element. Write `class` as `class_`, and `aria-label` as `aria_label`."""
    element = Element(name, {k.rstrip("_").replace("_", "-"): v for k, v in attributes.items()})
    for part in content:
        if isinstance(part, Element):
            element.append(part)
        elif part and len(element):
            element[-1].tail = (element[-1].tail or "") + part
        elif part:
            element.text = (element.text or "") + part
    return element


def data_url(data: bytes, kind: str) -> str:
    """Return an image as a data URL."""
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def image(data: bytes, kind: str, alt: str) -> Element:
    """Make an image that needs no other file."""
    return tag("img", src=data_url(data, kind), alt=alt)


def table(header: Sequence[Content], rows: Iterable[Sequence[Content]], kind: str = "") -> Element:
    """Make a table in which each row's first cell names the row."""
    head = tag("thead", tag("tr", *(tag("th", cell) for cell in header)))
    body = [
        tag("tr", tag("th", name, scope="row"), *map(_cell, header[1:], cells))
        for name, *cells in rows
    ]
    return tag("div", tag("table", head, tag("tbody", *body), class_=kind), class_="scrolls")


def _cell(column: Content, content: Content) -> Element:
    """Make a cell that carries its column's name, which a narrow page shows."""
    return tag("td", content, **{"data_column": column} if isinstance(column, str) else {})


def facts(values: Mapping[str, str]) -> Element:
    """Make a row of values, each under its name."""
    return tag("dl", *(tag("div", tag("dt", k), tag("dd", v)) for k, v in values.items()))


def folded(summary: str, *content: Content, is_open: bool = False) -> Element:
    """Make a part that opens and closes on a click."""
    return tag("details", tag("summary", summary), *content, **({"open": ""} if is_open else {}))


def sections(parts: Mapping[str, Iterable[Element]]) -> list[Element]:
    """Make a section under each heading that has any content."""
    contents = {heading: list(content) for heading, content in parts.items()}
    return [tag("section", tag("h2", heading), *c) for heading, c in contents.items() if c]


def number(value: float, size: float = 0.0) -> str:
    """Write a return, with fewer decimals if it or the `size` of its column is large."""
    return f"{value:,.3f}" if max(abs(value), size) < 100 else f"{value:,.1f}"


def duration(seconds: float) -> str:
    """Write a time as H:MM:SS."""
    return str(timedelta(seconds=math.ceil(seconds)))


def html_of(element: Element) -> str:
    """Write an element as HTML."""
    return tostring(element, "unicode", method="html")


def document(title: str, policy: str, *body: Element, more_style: str = "") -> bytes:
    """Write a whole page, with `policy` as its Content-Security-Policy."""
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("title", title),
        tag("style", resources.files(__package__).joinpath("style.css").read_text(), more_style),
    )
    page = html_of(tag("html", head, tag("body", *body), lang="en"))
    return f"<!doctype html>\n{page}".encode(errors="replace")
