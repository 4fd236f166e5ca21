"""Train with several seeds and settings, as many at once as fit, and write the best config."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from headlight.flags import parse_options, request_from, run_parser
from headlight_trainer.checkpoints.layout import run_path
from headlight_trainer.envs.manager import DisplayChoice
from headlight_trainer.runners.sweep.folder import read_record
from headlight_trainer.runners.sweep.space import Space, parse_axes
from headlight_trainer.runners.sweep.sweep import Sweep, SweepOptions
from headlight_trainer.utils.console import Console
from headlight_trainer.utils.run_names import RESULTS_DIR
from headlight_trainer.utils.stopping import StopRequest
from headlight_xorg.errors import HeadlightError

_DEFAULT_ID = "sweep"
_START_FLAGS = ("resume", "resume_if_exists", "force")
# These belong to one start or one machine, and a storage's URL may hold a password.
_NOT_KEPT = ("quiet", *_START_FLAGS, "storage", "jobs", "display", "gpus", "require_gpu")


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of `headlight sweep`."""
    parser = run_parser("sweep", __doc__)
    parser.usage = "%(prog)s [train's arguments] [--seeds N] [--set KEY=A,B,C] [--trials N]"
    parser.epilog = (
        "--set takes KEY=VALUE, a list KEY=A,B,C, or a range KEY=LOW..HIGH or KEY=LOW..HIGH:log. "
        f"Results go to RESULTS_DIR/RUN_ID, where RUN_ID is '{_DEFAULT_ID}' unless it is given. "
        "The same command again continues the sweep."
    )
    add = parser.add_argument_group("sweep").add_argument
    add("--seeds", type=_count, metavar="N", help="runs of each setting, from --seed or 0 upward")
    add("--trials", type=_count, metavar="N", help="search N settings with Optuna, and not a grid")
    add("--jobs", type=_count, metavar="N", help="runs at once (default: as many as fit)")
    add("--storage", metavar="URL", help="an Optuna database or file that machines share")
    add("--no-pruning", action="store_const", const=True, help="let poor trials run to their end")
    return parser


def main(argv: Sequence[str]) -> int:
    """Run or continue a sweep. The exit code is 1 if a run of a grid failed."""
    options = parse_options(make_parser(), argv)
    if options.force and (options.resume or options.resume_if_exists):
        raise HeadlightError("--resume continues a sweep and --force replaces it. Give only one.")
    if options.resume:
        _take_recorded_arguments(options)
    arguments = _kept_arguments(options)
    sweep_options = SweepOptions(
        seeds=options.seeds or 1,
        trials=options.trials,
        jobs=options.jobs,
        storage=options.storage,
        prunes=not options.no_pruning,
        force=bool(options.force),
    )

    options.set, axes = parse_axes(options.set or ())
    vars(options).update(dict.fromkeys(_START_FLAGS))
    request = request_from(options)
    if request.document().get(("checkpoint_settings", "run_id")) is None:
        request.set("checkpoint_settings.run_id", _DEFAULT_ID)
    console = Console(quiet=bool(options.quiet))
    if request.is_implicit_demo and not any(axis.key.startswith("env_") for axis in axes):
        console.say("There is no config and no --env, so this sweeps the demo.")
    sweep = Sweep(Space(request, axes), sweep_options, console)
    display = DisplayChoice(options.display, options.gpus, options.require_gpu)
    with StopRequest() as stop:
        went_well = sweep.run(display, stop, arguments)
    return stop.exit_code or int(not went_well)


def _kept_arguments(options: argparse.Namespace) -> dict[str, Any]:
    given = {k: v for k, v in vars(options).items() if v is not None and k not in _NOT_KEPT}
    return given | {"config": str(options.config)} if options.config else given


def _take_recorded_arguments(options: argparse.Namespace) -> None:
    """With --resume and no config, what is not given now is as it was."""
    path = run_path(options.results_dir or RESULTS_DIR, options.run_id or _DEFAULT_ID)
    if options.config:
        return
    if (record := read_record(path)) is None:
        raise HeadlightError(
            f"There is no sweep to resume in {path}. Check --run-id and --results-dir."
        )
    for name, value in record["arguments"].items():
        if getattr(options, name, None) is None:
            setattr(options, name, Path(value) if name == "config" else value)


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)
