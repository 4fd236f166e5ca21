"""The process that carries out one call of the Python API."""

import contextlib
import os
import pickle
import sys
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from headlight.flags import request_from, run_parser
from headlight.passed_objects import pickled
from headlight_trainer.config.document import quoted
from headlight_trainer.config.hints import option_hint
from headlight_trainer.envs.manager import DisplayChoice
from headlight_trainer.utils.plugins import add_import_paths, passed_object
from headlight_trainer.utils.stopping import StopRequest
from headlight_xorg.errors import HeadlightError

_PLUGIN_LISTS = ("callbacks", "loggers", "side_channels")


def _train(stop: StopRequest, env: str | None, config: Any, flags: dict[str, Any]) -> str:
    from headlight_trainer.runners.train import train

    plugins = {key: flags.pop(key) for key in _PLUGIN_LISTS if key in flags}
    options = run_parser("train", "").parse_args([])
    _set_flags(options, flags, "train")
    options.env = env
    options.config = config if config is None or isinstance(config, Mapping) else Path(config)
    request = request_from(options)
    for key, named in plugins.items():
        if named is not None:
            request.set(key, quoted(named if isinstance(named, list) else [named]), key)
    return str(train(request, _display_of(options), stop, quiet=bool(options.quiet)))


def _evaluate(stop: StopRequest, run: str, flags: dict[str, Any]) -> Mapping[str, list[float]]:
    from headlight.commands.eval import config_from, make_parser
    from headlight_trainer.runners.evaluate import evaluate

    options = make_parser().parse_args(["--", run])
    _set_flags(options, flags, "eval")
    return evaluate([run], config_from(options), _display_of(options), stop).get(run, {})


def _set_flags(options: Namespace, flags: dict[str, Any], command: str) -> None:
    for name, value in flags.items():
        if not hasattr(options, name):
            hint = option_hint(name, vars(options)) or f"`headlight {command} --help` lists them."
            raise HeadlightError(f"There is no option '{name}'. {hint}")
        setattr(options, name, os.fspath(value) if isinstance(value, os.PathLike) else value)


def _display_of(options: Namespace) -> DisplayChoice:
    gpus = options.gpus.split(",") if isinstance(options.gpus, str) else options.gpus
    return DisplayChoice(options.display, gpus and list(map(str, gpus)), options.require_gpu)


def _states_of(names: list[str]) -> dict[str, bytes]:
    """Each object's attributes, less those that cannot leave this process, such as open files."""
    states = {}
    for name in names:
        state = {}
        with contextlib.suppress(HeadlightError):
            for attribute, value in vars(passed_object(name)).items():
                with contextlib.suppress(Exception):  # the user's objects can raise anything
                    state[attribute] = pickle.loads(pickled(value))
        states[name] = pickled(state)
    return states


def main() -> int:
    """Read the call from the file that the caller shares, and write its result back."""
    add_import_paths()
    with os.fdopen(int(sys.argv[1]), "r+b") as call_file, StopRequest() as stop:
        job, instances, arguments = pickle.load(call_file)
        result, problem = None, None
        try:
            result = (_train if job == "train" else _evaluate)(stop, **arguments)
        except HeadlightError as error:
            problem = str(error)
        call_file.seek(0)
        pickle.dump((result, problem, _states_of(instances)), call_file)
    return stop.exit_code


if __name__ == "__main__":
    sys.exit(main())
