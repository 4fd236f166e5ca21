"""The flags of mlagents-learn, and ours, made from the config types."""

import argparse
import difflib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from headlight_trainer.config.algorithms import BUILT_IN
from headlight_trainer.config.checkpoint import CheckpointSettings
from headlight_trainer.config.device import TorchSettings
from headlight_trainer.config.document import quoted
from headlight_trainer.config.env import EngineSettings, EnvSettings
from headlight_trainer.config.fields import Section
from headlight_trainer.config.gym import GymSettings
from headlight_trainer.config.hints import AMERICAN_SPELLINGS, option_hint
from headlight_trainer.config.overrides import parse_assignment
from headlight_trainer.config.presets import preset_names
from headlight_trainer.config.resolve import Request
from headlight_trainer.utils.console import Console
from headlight_xorg.display.select import add_display_arguments

_SECTIONS: dict[str, type[Section]] = {
    "env_settings": EnvSettings,
    "checkpoint_settings": CheckpointSettings,
    "engine_settings": EngineSettings,
    "gym_settings": GymSettings,
    "torch_settings": TorchSettings,
}
_FLAG_NAMES = {
    "env_path": "--env",
    "device": "--torch-device",
    "load_model": "--load",
    "train_model": "--train",
}
_ONLY_IN_FILES = ("kwargs", "wrappers", "agents")
_OBSOLETE = ("--load", "--train", "--torch", "--tensorflow")
_FOR_EVERY_BEHAVIOR = {
    "--trainer": ("trainer_type",),
    "--max-steps": ("max_steps",),
    "--deterministic": ("network_settings", "deterministic"),
}


def _section_flags() -> dict[str, tuple[str, str]]:
    return {
        _FLAG_NAMES.get(key, f"--{key.replace('_', '-')}"): (section, key)
        for section, model in _SECTIONS.items()
        for key in model.model_fields
        if key not in _ONLY_IN_FILES
    }


def environment_parser(
    command: str, description: str, *, takes_config: bool = True
) -> argparse.ArgumentParser:
    """Return the parser of a command that runs an environment and trains nothing."""
    parser = _parser(command, description, takes_config)
    parser.set_defaults(**dict.fromkeys(vars(run_parser(command, "").parse_args([]))))
    _add_sections(parser, ("env_settings", "engine_settings", "gym_settings"))
    return parser


def run_parser(command: str, description: str) -> argparse.ArgumentParser:
    """Return the parser of a command that takes all of train's arguments."""
    parser = _parser(command, description, takes_config=True)
    add_setting_arguments(parser)
    for flag, meaning in (
        ("--deterministic", "take the likeliest actions instead of sampling"),
        ("--quiet", "print only warnings and errors"),
        ("--debug", "print tracebacks of errors"),
        ("--torch", argparse.SUPPRESS),
        ("--tensorflow", argparse.SUPPRESS),
    ):
        parser.add_argument(flag, action="store_const", const=True, help=meaning)
    _add_sections(parser, tuple(_SECTIONS))
    return parser


def add_setting_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that change how behaviors learn."""
    add = parser.add_argument
    trainers = "|".join([*BUILT_IN, "MODULE:CLASS"])
    add("--trainer", metavar=trainers, help="trainer_type for every behavior")
    add("--max-steps", metavar="N", help="max_steps for every behavior")
    add(
        "--set",
        action="append",
        metavar="KEY=VALUE",
        help="any key, as in hyperparameters.learning_rate=1e-4; may be repeated",
    )
    add("--preset", metavar="|".join(preset_names()), help="the defaults beneath the config")


def _parser(command: str, description: str, takes_config: bool) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"headlight {command}",
        usage="%(prog)s [CONFIG.yaml] [--env ENV] [flags] [--env-args ...]",
        description=description,
        epilog="Flags beat the config. With no config and no --env, the demo runs.",
    )
    if takes_config:
        parser.add_argument("config", nargs="?", type=Path, help="a config as for mlagents-learn")
    return parser


def _add_sections(parser: argparse.ArgumentParser, sections: Sequence[str]) -> None:
    groups = {name: parser.add_argument_group(name) for name in sections}
    american = {key: f"--{spelling}" for spelling, key in AMERICAN_SPELLINGS.items()}
    for flag, (section, key) in _section_flags().items():
        if section not in groups:
            continue
        field, add = _SECTIONS[section].model_fields[key], groups[section].add_argument
        meaning = (field.description or "").replace("%", "%%")
        if flag in _OBSOLETE:
            meaning = argparse.SUPPRESS
        if field.default is True:
            add(flag, action=argparse.BooleanOptionalAction, help=f"{meaning} (default: on)")
        elif field.annotation is bool:
            spellings = [flag, american[key]] if key in american else [flag]
            add(*spellings, action="store_const", const=True, help=meaning)
        elif key == "env_args":
            add(flag, nargs=argparse.REMAINDER, help=meaning)
        else:
            default = "" if field.default in (None, {}) else f" (default: {field.default})"
            add(flag, metavar=flag.rpartition("-")[2].upper(), help=f"{meaning}{default}")
    add_display_arguments(parser)


def parse_options(parser: argparse.ArgumentParser, argv: Sequence[str]) -> argparse.Namespace:
    """Parse the arguments, with a hint for a flag that is misspelled, obsolete or out of place."""
    options, unknown = parser.parse_known_args(argv)
    ours = [flag for action in parser._actions for flag in action.option_strings]
    for word in map(str, [*unknown, options.config]):
        if re.fullmatch(r"[a-z][\w.]*=.*", word) and not Path(word).exists():
            parser.error(f"unknown argument {word}. Put --set before each KEY=VALUE.")
    if unknown:
        flag = unknown[0].partition("=")[0]
        nearest = difflib.get_close_matches(flag, ours, n=1)
        hint = f"Did you mean {nearest[0]}?" if nearest else ""
        if (name := flag.lstrip("-").replace("-", "_")) not in options:
            hint = option_hint(name, ()) or hint
        parser.error(f"unknown argument {unknown[0]}. {hint}".rstrip())

    for flag in _OBSOLETE:
        if getattr(options, flag[2:]):
            _note(f"{flag} is obsolete and does nothing, as in mlagents-learn.")
    for argument in options.env_args or ():
        if argument.partition("=")[0] in ours:
            _note(
                f"{argument} follows --env-args, so it goes to the player. "
                "If it is meant for headlight, put it before --env-args."
            )
    return options


def parse_run(
    parser: argparse.ArgumentParser, argv: Sequence[str]
) -> tuple[Request, argparse.Namespace]:
    """Parse the arguments into a request, and check that it resolves."""
    options = parse_options(parser, argv)
    request = request_from(options)
    request.resolve()
    return request, options


def request_from(options: argparse.Namespace) -> Request:
    """Return what the parsed flags ask for. --set beats any other flag."""
    request = Request(options.config)
    for target, flags in (
        (request.run, {**_section_flags(), "--debug": ("debug",), "--preset": ("preset",)}),
        (request.every_behavior, _FOR_EVERY_BEHAVIOR),
    ):
        for flag, path in flags.items():
            if (value := getattr(options, flag[2:].replace("-", "_"))) is not None:
                target[path] = (value, flag)
    _let_flags_choose_the_start(options, request)
    for key, value in _assignments(options.set or ()):
        request.set(key, value)
    return request


def _assignments(given: Mapping[str, Any] | Sequence[str]) -> list[tuple[str, Any]]:
    """From Python, `set` may be a dict, whose values already have their types."""
    if isinstance(given, Mapping):
        return list(quoted(given).items())
    return [parse_assignment(text) for text in ([given] if isinstance(given, str) else given)]


def _let_flags_choose_the_start(options: argparse.Namespace, request: Request) -> None:
    """A flag for one way to start beats the file's other ways."""
    if (options.initialize_from or options.force) and not options.resume:
        request.run["checkpoint_settings", "resume"] = (False, "--initialize-from")
    if (options.resume or options.resume_if_exists) and not options.force:
        request.run["checkpoint_settings", "force"] = (False, "--resume")


def _note(text: str) -> None:
    Console(quiet_stdout=True).say(f"Note: {text}")
