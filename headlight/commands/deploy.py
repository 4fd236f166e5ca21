"""Train on another machine: check it, build the image, send the files and start, detached."""

import argparse
import re
import secrets
import select
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from docker import APIClient

from headlight.deploy import image, tunnel
from headlight.deploy.containers import RESULTS, SHM_SIZE
from headlight.deploy.engine import connect
from headlight.deploy.host import Host
from headlight.deploy.job import plan, split_at_env_args
from headlight.deploy.launch import Say, launch
from headlight.deploy.logs import show_log, start_and_follow
from headlight.deploy.runs import all_runs, find_run
from headlight.deploy.sync_client import open_file_sync
from headlight_trainer.checkpoints.layout import run_path
from headlight_trainer.utils.console import Console
from headlight_trainer.utils.run_names import RESULTS_DIR
from headlight_xorg.errors import HeadlightError

_HOST_HELP = "ssh://user@host[:port], ssh://ALIAS from your ssh config, or local"
_RESUME_PATIENCE_S = 180.0


class _ReaderLeft(Exception):
    """As after `| head`. A BrokenPipeError would be taken for the connection's."""


def main(argv: Sequence[str]) -> int:
    """Deploy a run, or carry out one of the actions on a host."""
    if argv and argv[0] in _ACTIONS:
        options = _action_parser(argv[0]).parse_intermixed_args(argv[1:])
        try:
            with connect(Host(options.host, options.ssh_config)) as engine:
                _ACTIONS[argv[0]][0](engine, options, Console().say)
        except _ReaderLeft:
            raise BrokenPipeError from None
    else:
        _deploy(argv)
    return 0


def _deploy(argv: Sequence[str]) -> None:
    flags, for_player = split_at_env_args(argv)
    options, for_train = make_parser().parse_known_args(flags)
    if options.host.isalpha() and options.host != "local":
        raise HeadlightError(
            f"'{options.host}' is neither a host nor one of {', '.join(_ACTIONS)}. "
            f"A host is {_HOST_HELP}."
        )
    host = Host(options.host, options.ssh_config)
    if options.image and options.pip:
        raise HeadlightError("--pip adds to the image that deploy builds. Leave out --image.")
    arguments = image.build_arguments(options.build_arg, options.pip)
    job = plan(
        for_train + for_player,
        extras=options.send,
        ranks=options.nproc_per_node,
        shm_size=options.shm_size,
        variables=options.pass_env,
    )
    console = Console(quiet=options.quiet)
    state = launch(host, job, options.image, arguments, console, check=not options.no_preflight)
    console.say(f"\nThe run '{job.run_id}' is {state}. It does not need this machine. Next:")
    run_id = ["--", job.run_id] if job.run_id.startswith("-") else [job.run_id]
    run = shlex.join([*host.arguments, *run_id])
    actions = ["fetch"] if state == "finished" else ["logs --follow", "watch", "fetch", "stop"]
    for action in actions:
        console.say(f"  headlight deploy {action} {run}")


def _status(engine: APIClient, _: argparse.Namespace, say: Say) -> None:
    runs = all_runs(engine)
    for run in runs.values():
        say(f"{run.id:<{max(map(len, runs))}}  {run.state():<10}  {run.latest()}")
    if not runs:
        say("The host has no runs.")


def _logs(engine: APIClient, options: argparse.Namespace, say: Say) -> None:
    def say_while_heard(text: str) -> None:
        say(text)
        if any(events & (select.POLLERR | select.POLLHUP) for _, events in output.poll(0)):
            raise _ReaderLeft

    output = select.poll()
    output.register(sys.stdout, 0)
    run = find_run(engine, options.run)
    show_log(run, say_while_heard, tail=options.tail, follow=options.follow)


def _stop(engine: APIClient, options: argparse.Namespace, say: Say) -> None:
    run = find_run(engine, options.run)
    was_active, had_time = run.is_active(), run.stop()
    if was_active and not had_time:
        say("It did not end in time and was killed. It keeps its last checkpoint.")
    say(f"The run '{run.id}' is {run.state()}. Its results stay on the host, which still runs.")


def _resume(engine: APIClient, options: argparse.Namespace, say: Say) -> None:
    run = find_run(engine, options.run)
    if not run.is_active():
        start_and_follow(run, say, _RESUME_PATIENCE_S)
    say(f"The run '{run.id}' is {run.state()}.")


def _fetch(engine: APIClient, options: argparse.Namespace, say: Say) -> None:
    run_ids = [options.run] if options.run else list(all_runs(engine))
    if not run_ids:
        raise HeadlightError(
            "The host has no runs. If a run's container was removed, name the run."
        )
    problems = []
    for run_id in run_ids:
        try:
            with open_file_sync(engine, image.newest(engine)) as sync:
                say(f"{run_id}: {sync.fetch(run_id, run_path(options.results_dir, run_id))}")
        except HeadlightError as error:
            problems.append(str(error))  # one run's must not hold back the others' results
    if problems:
        raise HeadlightError("\n".join(problems))


def _tensorboard(engine: APIClient, options: argparse.Namespace, say: Say) -> None:
    tunnel.serve(engine, "TensorBoard", ["tensorboard", "--logdir", RESULTS], options.port, say)


def _watch(engine: APIClient, options: argparse.Namespace, say: Say) -> None:
    command = ["headlight", "watch", f"--results-dir={RESULTS}"]
    if options.run is not None:
        command.append(str(run_path(RESULTS, options.run)))
    tunnel.serve(engine, "The watch page", command, options.port, say, secrets.token_urlsafe())


_ACTIONS: dict[str, tuple[Callable[[APIClient, argparse.Namespace, Say], None], str]] = {
    "status": (_status, "list the host's runs"),
    "logs": (_logs, "print a run's output"),
    "stop": (_stop, "save a checkpoint and stop a run"),
    "resume": (_resume, "start a stopped run again, as it was deployed"),
    "fetch": (_fetch, "copy results to this machine"),
    "watch": (_watch, "show cameras and curves, live, in this machine's browser"),
    "tensorboard": (_tensorboard, "show the host's TensorBoard in this machine's browser"),
}
_DEFAULT_PORTS = {"tensorboard": 6006, "watch": 6007}


def _matching(pattern: str, example: str) -> Callable[[str], str]:
    def checked(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise argparse.ArgumentTypeError(f"{text!r} is not like {example}")
        return text

    return checked


def _add_host(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("host", metavar="HOST", help=f"the machine: {_HOST_HELP}")
    parser.add_argument(
        "--ssh-config",
        type=Path,
        metavar="FILE",
        help="an ssh config to use in place of ~/.ssh/config",
    )


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of deploy's own options. All others are those of train."""
    actions = "\n".join(f"  {name:<13}{summary}" for name, (_, summary) in _ACTIONS.items())
    parser = argparse.ArgumentParser(
        prog="headlight deploy",
        usage="%(prog)s HOST [options] [the arguments of headlight train]\n"
        "       %(prog)s ACTION HOST [--help] ...",
        description=__doc__,
        epilog=f"actions:\n{actions}\n\nThe host needs a GPU, unless you pass --no-require-gpu.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    _add_host(parser)
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--image",
        type=_matching(r"[A-Za-z0-9][\w./:@-]*", "registry.example.com/headlight:1"),
        metavar="NAME",
        help="use this image, pulling it if need be, and build none",
    )
    source.add_argument(
        "--build-arg",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a build argument of the image, such as CUDA=cu130",
    )
    parser.add_argument(
        "--pip",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="a Python package to add to the image, such as vizdoom; may be repeated",
    )
    parser.add_argument(
        "--pass-env",
        action="append",
        default=[],
        metavar="NAME",
        help="give the run this machine's value of a variable; those of its trackers go unasked",
    )
    parser.add_argument(
        "--send",
        action="append",
        type=Path,
        default=[],
        metavar="PATH",
        help="one more file or folder that the run reads",
    )
    parser.add_argument(
        "--nproc-per-node",
        type=_matching(r"gpu|[1-9][0-9]{0,3}", "4, or gpu"),
        metavar="N",
        help="train in N ranks under torchrun; gpu is one for each GPU",
    )
    parser.add_argument(
        "--shm-size",
        type=_matching(r"[1-9][0-9]{0,5}[mg]", "512m or 8g"),
        default=SHM_SIZE,
        metavar="SIZE",
        help="the container's /dev/shm (default: %(default)s)",
    )
    # Not passed on: status and logs read what the run prints.
    parser.add_argument("--quiet", action="store_true", help="do not print the stages")
    parser.add_argument("--no-preflight", action="store_true", help="start without the preflight")
    return parser


def _action_parser(name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"headlight deploy {name}", description=_ACTIONS[name][1])
    _add_host(parser)
    if name not in ("status", "tensorboard"):
        default = "the only one, or the only one in training"
        if name in ("fetch", "watch"):
            default = "every run"
        parser.add_argument("run", nargs="?", metavar="RUN", help=f"its id (default: {default})")
    if name == "logs":
        parser.add_argument("-f", "--follow", action="store_true", help="go on until it ends")
        parser.add_argument("--tail", type=int, metavar="N", help="begin with the last N lines")
    if name == "fetch":
        parser.add_argument(
            "--results-dir",
            default=RESULTS_DIR,
            metavar="DIR",
            help="the folder that holds runs here (default: %(default)s)",
        )
    if name in _DEFAULT_PORTS:
        parser.add_argument(
            "--port",
            type=int,
            default=_DEFAULT_PORTS[name],
            help="the port on this machine (default: %(default)s)",
        )
    return parser
