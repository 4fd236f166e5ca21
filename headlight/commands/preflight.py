"""`headlight preflight`: prove that rendering and CUDA work, or say how to fix them."""

import argparse
import functools
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from headlight_trainer.utils.files import writing
from headlight_trainer.utils.run_names import RESULTS_DIR, expand_home
from headlight_xorg.display.select import Display, add_display_arguments
from headlight_xorg.errors import HeadlightError
from headlight_xorg.preflight import PROBE_TIMEOUT_S, player, report, run_checks
from headlight_xorg.preflight.bug_report import bug_report
from headlight_xorg.preflight.check import Check

MAX_TIMEOUT_S = 3600
PLAYER_TIMEOUT_S = 60.0


def main(argv: Sequence[str]) -> int:
    """Run the checks, and return 0 if training can start."""
    parser = make_parser()
    args = parser.parse_args(argv)
    if not 0 < args.timeout <= MAX_TIMEOUT_S:
        parser.error(f"--timeout must be above 0 and at most {MAX_TIMEOUT_S} seconds")
    if args.env_args and not args.env:
        parser.error("--env-args needs --env")
    if args.json and args.report == "-":
        parser.error("--json and --report - would both print. Give --report a file")
    if args.report not in (None, "-"):
        _write(args.report, "The preflight did not finish.\n")  # a bad path costs no wait
    started = time.monotonic()
    checks = run_checks(
        args.display,
        gpus=args.gpus,
        require_gpu=args.require_gpu,
        timeout_s=args.timeout,
        check_player=functools.partial(_check_player, args) if args.env else None,
    )
    seconds = time.monotonic() - started
    if args.report == "-":
        print(bug_report(checks), end="")
    elif args.json:
        print(report.as_json(checks, seconds))
    else:
        report.print_table(checks, seconds)
    if args.report not in (None, "-"):
        _write(args.report, bug_report(checks))
        print(f"The report is in {args.report}. Read it before you send it.", file=sys.stderr)
    return 0 if report.can_train(checks) else 1


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of this command's arguments."""
    parser = argparse.ArgumentParser(
        prog="headlight preflight",
        description="Test the driver, the display and CUDA. Exits with 0 if training can start.",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    parser.add_argument(
        "--report",
        metavar="FILE",
        help="also write what a bug report needs about this machine; - prints it instead",
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=PROBE_TIMEOUT_S,
        metavar="SECONDS",
        help="how long a probe may be stuck (default: %(default)g)",
    )
    parser.add_argument("--env", metavar="BUILD", help="also start this player, or `demo`")
    parser.add_argument(
        "--out",
        type=expand_home,
        default=Path(RESULTS_DIR, "preflight"),
        metavar="DIR",
        help="where its camera pictures go (default: %(default)s)",
    )
    parser.add_argument(
        "--env-args",
        nargs=argparse.REMAINDER,
        default=[],
        help="arguments for the player: the rest of the line",
    )
    add_display_arguments(parser)
    return parser


def _write(name: str, text: str) -> None:
    with writing(path := expand_home(name), "--report"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", errors="replace")


def _check_player(args: argparse.Namespace, display: Display) -> list[Check]:
    # Only here, so that the other checks do not wait for gRPC and NumPy.
    from headlight_trainer.runners.snapshot import snapshot_cameras

    timeout_s = max(PLAYER_TIMEOUT_S, args.timeout)
    try:
        args.out.mkdir(parents=True, exist_ok=True)
        seen = snapshot_cameras(
            args.env, display, args.out, env_args=args.env_args, timeout_s=timeout_s
        )
    except HeadlightError as error:
        saw, _, advice = str(error).partition("\n")
        return [Check("player", "failed", saw, advice)]
    except OSError as error:
        return [Check("player", "failed", str(error), "Fix: Give --out a writable folder.")]
    return [
        player.check_player_renderer(seen.player_log, display, has_cameras=bool(seen.images)),
        player.check_cameras(seen.images, seen.flat),
    ]
