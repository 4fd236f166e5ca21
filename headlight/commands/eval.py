"""Play seeded episodes with saved policies, and print their returns, lengths and other numbers."""

import argparse
import contextlib
import dataclasses
import json
import os
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from headlight_trainer.config.overrides import parse_assignment
from headlight_trainer.envs.manager import DisplayChoice
from headlight_trainer.runners.evaluation.scores import Scores
from headlight_trainer.utils.console import Console
from headlight_trainer.utils.run_names import expand_home
from headlight_trainer.utils.stopping import StopRequest
from headlight_xorg.display.select import add_display_arguments

if TYPE_CHECKING:
    from headlight_trainer.runners.evaluate import EvalConfig


def make_parser() -> argparse.ArgumentParser:
    """Return the command's parser."""
    parser = argparse.ArgumentParser(prog="headlight eval", description=__doc__)
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="a run's folder or id, a checkpoint or an ONNX file")
    add("--best", action="store_true", help="take a run's best checkpoint instead of its latest")
    add("--episodes", type=int, default=10, metavar="N", help="for each behavior (default: 10)")
    add("--seed", type=int, default=0, metavar="N", help="seeds the episodes (default: 0)")
    add("--sample", action="store_true", help="sample actions instead of taking the likeliest")
    add("--max-episode-steps", type=int, metavar="N", help="score a longer episode as far as this")
    add("--num-envs", type=int, metavar="N", help="players or copies (default: by the cores)")
    add("--torch-device", help="cpu, cuda or cuda:N (default: a GPU for cameras or a large policy)")
    add("--video", metavar="FILE", help="film the episodes as .mp4, .webm or .gif")
    add("--record", metavar="FILE", help="save the episodes as an .npz file, for demo_path")
    add("--pixels", action="store_true", help="record what render() draws instead of the state")
    add("--resize", metavar="SIZE", help="scale those frames to HEIGHTxWIDTH, or to a square")
    add("--json", action="store_true", help="print every return, as JSON")
    add("--details", action="store_true", help="print every number and its statistics, as JSON")
    add("--quiet", action="store_true", help="print only the results, warnings and errors")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="change the run's config")
    add("--training-env", action="store_true", help="play in training's split, not eval_settings'")
    add("--env", help="play in this environment instead of the run's own")
    add("--env-args", nargs=argparse.REMAINDER, help="other arguments for the player")
    add_display_arguments(parser)
    return parser


def config_from(options: argparse.Namespace) -> "EvalConfig":
    """Collect the parsed flags, or those of `headlight.evaluate`, where `set` may be a dict."""
    from headlight_trainer.runners.evaluate import EvalConfig

    is_dict = isinstance(options.set, dict)
    options.overrides = list(options.set.items() if is_dict else map(parse_assignment, options.set))
    options.video, options.record = (p and expand_home(p) for p in (options.video, options.record))
    return EvalConfig(*(getattr(options, key.name) for key in dataclasses.fields(EvalConfig)))


def main(argv: Sequence[str]) -> int:
    """Run the command, and return its exit code."""
    options = make_parser().parse_args(argv)
    from headlight_trainer.runners.evaluate import evaluate

    display = DisplayChoice(options.display, options.gpus, options.require_gpu)
    with StopRequest() as stop, _stdout_to_stderr():
        results = evaluate(options.runs, config_from(options), display, stop)
    is_one = len(options.runs) == 1
    if options.json or options.details:
        data = {
            path: {name: each.summary() if options.details else each for name, each in own.items()}
            for path, own in results.items()
        }
        print(json.dumps(data.get(options.runs[0], {}) if is_one else data))
        return stop.exit_code
    width = max(map(len, options.runs))
    for path, own in results.items():
        for behavior, scores in own.items():
            label = behavior if is_one else f"{path:<{width}}  {behavior}"
            Console().say(f"{label}: " + "\n  ".join(_lines(scores)))
    return stop.exit_code


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keep what an environment prints, from Python or from C, out of the results."""
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


def _lines(scores: Scores) -> Iterator[str]:
    summary = scores.summary()
    yield (
        f"return {summary['return']['mean']:.3f} ± {summary['return']['std']:.3f} over "
        f"{len(scores)} episodes, from {min(scores):.3f} to {max(scores):.3f}"
    )
    width = max(map(len, summary))
    for name, each in summary.items():
        if name != "success" and each["values"] is summary.get("success", {}).get("values"):
            continue
        line = f"{name:<{width}}  mean {each['mean']:.4g}"
        if "interval" in each and name not in ("return", "length"):
            low, high = each["interval"]
            line = f"{name:<{width}}  rate {each['mean']:.1%}, 95% interval {low:.1%} to {high:.1%}"
        elif each["stderr"] is not None:
            line += f", standard error {each['stderr']:.3g}"
        count = len(each["values"])
        yield line if count == len(scores) else f"{line} (in {count} episodes)"
