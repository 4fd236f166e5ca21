"""Shows where a run's time went, on the report and on the page of `headlight watch`."""

from xml.etree.ElementTree import Element

from headlight_trainer.profiling.profile import SpeedProfile
from headlight_trainer.profiling.usage import ACTIVITIES, GIB, Usage
from headlight_trainer.runners.report.markup import facts, tag

_MIN_LABELLED_SHARE = 0.1


def time_split(usage: Usage, profile: SpeedProfile | None) -> list[Element]:
    """Return the bar of the four activities, the verdict, and the load on CPU and GPU."""
    pieces, keys = [], []
    for name in ACTIVITIES:
        share = usage.share(name)
        label = f"{share:.0%}" if share >= _MIN_LABELLED_SHARE else None
        width, title = f"width: {share:.2%}", f"{name} {share:.1%}"
        pieces.append(tag("span", label, class_=name, style=width, title=title))
        keys.append(tag("span", tag("i", class_=name), name))
    parts = [tag("div", *pieces, class_="bar"), tag("p", *keys, class_="legend")]
    if profile is None:
        return [*parts, tag("p", "This run kept no other figures.")]
    return [*parts, tag("p", profile.verdict, class_="verdict"), _load(profile)]


def _load(profile: SpeedProfile) -> Element:
    usage, cores = profile.usage, profile.setup.cores
    load = {"Cores busy": f"{usage.busy_cores:.1f} of {cores:g}"}
    for kind, busy in usage.cores.items():
        each = [process.cores for process in profile.processes if process.kind == kind]
        busiest = f" ({len(each)}, at most {max(each):.2f} each)" if len(each) > 1 else ""
        load[kind.title()] = f"{busy:.2f}{busiest}"
        if kind == "workers" and usage.decoding_s:
            load["Of that, decoding"] = f"{usage.per_s(usage.decoding_s):.2f}"
    if usage.others_cores:
        load["Other programs"] = f"{usage.others_cores:.2f}"
    if usage.gpu_load is not None:
        load["GPU busy"] = f"{usage.gpu_load:.0%}"
    if usage.gpu_memory_bytes is not None:
        load["GPU memory"] = f"{usage.gpu_memory_bytes / GIB:.1f} GiB"
    if profile.setup.on_gpu and usage.graph_share is not None:
        load["Gradient steps in CUDA graphs"] = f"{usage.graph_share:.0%}"
    return facts(load)
