"""Time random actions on each display that works, with more and more environments."""

import argparse
import json
from collections.abc import Sequence
from typing import Any

from headlight.flags import environment_parser, parse_run
from headlight_trainer.autotune.env_count import Timing
from headlight_trainer.config.env import Unmeasured
from headlight_trainer.envs.manager import DisplayChoice
from headlight_trainer.profiling.machine import describe_machine
from headlight_trainer.runners.bench import (
    BATCH_MODE,
    SOFTWARE,
    Bench,
    DisplayResult,
    fastest,
    gain_over_software,
    quicker_way,
)
from headlight_trainer.utils.console import Console
from headlight_trainer.utils.stopping import StopRequest
from headlight_xorg.errors import HeadlightError
from headlight_xorg.gpu.gpus import find_gpus

_MAX_SECONDS = 600
_MIN_SPEEDUP = 1.1  # for which -batchmode is advised
_ROW = "{:<13}{:>10}{:>11}{:>12}  {}"


def main(argv: Sequence[str]) -> int:
    """Run `headlight bench`, and return its exit code."""
    parser = make_parser()
    request, options = parse_run(parser, argv)
    if not 0 < options.seconds <= _MAX_SECONDS:
        parser.error(f"--seconds must be above 0 and at most {_MAX_SECONDS}")
    config = request.resolve()
    asked = config.env_settings.num_envs
    up_to = asked if options.num_envs and not isinstance(asked, Unmeasured) else None
    display = DisplayChoice(options.display, options.gpus, options.require_gpu)
    table = Console(quiet_stdout=options.json)

    def show(result: DisplayResult, timing: Timing) -> None:
        if timing.num_envs == 1:
            table.say(_ROW.format("display", "--num-envs", "steps/s", "cores busy", "renderer"))
        figures = (timing.num_envs, f"{timing.steps_per_s:,.0f}", f"{timing.busy_cores:.1f}")
        table.say(_ROW.format(result.display, *figures, result.renderer))

    with StopRequest() as stop:
        notes = Console(quiet_stdout=True)
        bench = Bench(config, display, options.seconds, up_to, notes, stop, show)
        results = list(bench.run())
        timed = [result for result in results if result.timings]
        batched = bench.in_batch_mode(fastest(timed)) if timed else None
    if results[-1].display == "none" and results[-1].timings:
        del results[:-1]  # it needs no display, so those that failed do not matter
    if not timed:
        if stop:
            return stop.exit_code
        raise HeadlightError("\n".join(["Nothing could be timed.", *_problems(results)]))
    if options.json:
        print(json.dumps(_as_json(config.env_settings.env_path, results, batched), indent=2))
    else:
        table.say("\n".join(["", *_problems(results), *_conclusion(results, batched)]))
        if not any(each.traits.credits_groups for each in config.all_settings.values()):
            table.say(quicker_way(fastest(timed).best, config)[1])
    return stop.exit_code


def make_parser() -> argparse.ArgumentParser:
    """Make the parser of the command's arguments."""
    parser = environment_parser("bench", __doc__)
    parser.epilog = (
        "The number of environments doubles while that pays, or up to --num-envs. "
        "--display picks one display. With no config and no --env, the demo runs."
    )
    add = parser.add_argument
    add(
        "--seconds",
        type=float,
        default=3.0,
        metavar="S",
        help="the length of each timing (default: 3)",
    )
    add("--json", action="store_true", help="print JSON instead of a table")
    return parser


def _problems(results: list[DisplayResult]) -> list[str]:
    """An environment's own failure is told in full. Preflight tells more of a display's."""
    displays: dict[str, list[str]] = {}
    for result in (result for result in results if result.problem):
        _, named, reason = result.problem.partition(f"Display: not {result.display}: ")
        short = reason.splitlines()[0] if named and len(results) > 1 else result.problem
        displays.setdefault(short, []).append(result.display)
    return [f"Not on {', '.join(names)}: {reason}" for reason, names in displays.items()]


def _conclusion(results: list[DisplayResult], batched: DisplayResult | None) -> list[str]:
    timed = [result for result in results if result.timings]
    best, lines = fastest(timed), []
    if (gain := gain_over_software(timed)) is not None:
        lines.append(f"The best other display gives {gain:.1f}x the speed of Xvfb in software.")
    elif best.display == SOFTWARE and len(results) > 1:
        lines.append("No hardware display works here; `headlight preflight` says why.")
    flags = f"--display {best.display} --num-envs {best.best.num_envs}"
    if batched and batched.problem:
        lines.append(f"Not with {BATCH_MODE}: {batched.problem}")
    elif batched:
        speedup = batched.best.steps_per_s / best.best.steps_per_s
        lines.append(f"With {BATCH_MODE} the cameras still draw, at {speedup:.1f}x the speed.")
        if speedup >= _MIN_SPEEDUP:
            best, flags = batched, f"{flags} --env-args {BATCH_MODE}"
    return [*lines, f"Best: {flags}, at {best.best.steps_per_s:,.0f} steps/s."]


def _as_json(
    env: str | None, results: list[DisplayResult], batched: DisplayResult | None
) -> dict[str, Any]:
    def as_dict(result: DisplayResult) -> dict[str, Any]:
        return vars(result) | {"timings": [timing._asdict() for timing in result.timings]}

    timed = [result for result in results if result.timings]
    best = fastest(timed)
    return {
        "env": env,
        "machine": describe_machine(find_gpus().gpus),
        "displays": list(map(as_dict, results)),
        "batch_mode": as_dict(batched) if batched else None,
        "best": {"display": best.display, **best.best._asdict()},
        "gain_over_software": gain_over_software(timed),
    }
