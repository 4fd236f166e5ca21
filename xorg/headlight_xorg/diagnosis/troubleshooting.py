"""Print docs/troubleshooting.md from the table of signatures."""

import re

from headlight_xorg.diagnosis.signatures import Finding, Signature, signatures

INTRODUCTION = """\
# Troubleshooting

<!-- Made by `make troubleshooting` from xorg/headlight_xorg/diagnosis/faults. Edit those files. -->

If training does not start, run [the preflight](machines.md#check-a-machine), which tests the
machine and says how to fix what fails. If you have a log, `headlight explain` looks in it for every
fault on this page:

```sh
headlight explain Player.log
docker compose up 2>&1 | headlight explain -
docker run --rm -i headlight headlight explain - < Xorg.0.log   # with only the image
```

When a log shows both a cause and its consequences, the command reports the cause, and exits with 1.
When it finds no known fault, it shows the lines that look most like errors. If a log is larger than
2 MiB, it reads only the first and the last MiB.

You can also search this page for a few words of your error. Each entry gives a cause, its fix, and
the messages that show it. In the messages:

- `...` stands for any text, and `<cannot>` for a complaint such as "failed to create".
- A capitalized word such as LIBRARY stands for a name. BRANCH is the first number of the driver's
  version, such as 580.
- † marks a message after which a starting player never connects, so training stops waiting for it.

Some lines look alarming but are harmless by themselves. In Xorg's log, those are `No DRM device`,
and `Failed to load module` for `nouveau`, `nv`, `fbdev`, `mouse` or `kbd`. In a Unity player's, it
is `Fallback handler could not load library`.
"""


def _entry(known: Signature) -> str:
    messages = "\n".join([*known.messages, *(f"{text} †" for text in known.fatal)])
    if known.components:
        messages += f"\n(any other error that names {' or '.join(known.components)})"
    headline, *details = re.split(r"(?<=\.) (?=[A-Z`])", known.cause, maxsplit=1)
    advice = " ".join([f"**{headline}**", *details, known.fix])
    return Finding(known, "").fill(f"\n{advice}\n\n```text\n{messages}\n```\n")


def _link(heading: str) -> str:
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    return f"[{heading}](#{anchor})"


def page() -> str:
    """Return the page as Markdown."""
    entries: dict[str, str] = {}
    for known in signatures().values():
        entries[known.area] = entries.get(known.area, "") + _entry(known)
    contents = "".join(f"- {_link(area)}\n" for area in entries)
    sections = "".join(f"\n## {area}\n{text}" for area, text in entries.items())
    return f"{INTRODUCTION}\nThe faults are grouped by where they arise:\n\n{contents}{sections}"


if __name__ == "__main__":
    print(page(), end="")
