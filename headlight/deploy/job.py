"""Turns the arguments of `headlight train` into what the host is to run."""

import argparse
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from headlight.commands.preflight import MAX_TIMEOUT_S, PLAYER_TIMEOUT_S
from headlight.deploy.blobs import FileBlob, digests, fingerprint
from headlight.deploy.containers import INPUTS, RESULTS, SHM_SIZE, TORCHRUN, Hardware
from headlight.deploy.inputs import Inputs, KeyPath
from headlight.deploy.sync_server import TREES
from headlight.deploy.trackers import variables_for
from headlight.flags import parse_run, run_parser
from headlight_trainer.checkpoints.layout import run_path
from headlight_trainer.config.checkpoint import CheckpointSettings
from headlight_trainer.config.env_names import is_gym_id
from headlight_trainer.config.resolve import Request
from headlight_trainer.config.run import RunConfig
from headlight_xorg.errors import HeadlightError


@dataclass(frozen=True)
class Job:
    """All that the host needs for one run: its files, its commands and its hardware."""

    start: CheckpointSettings  # its results_dir is the one on this machine
    files: dict[str, FileBlob]
    tree: str  # names the working folder that holds those files on the host
    command: list[str]
    preflight: list[str]
    hardware: Hardware
    variables: dict[str, str]
    patience_s: float  # for the first agents to appear
    needs_x86: bool
    resumes_on_host: bool  # only the host knows the run's settings and has its files

    @property
    def run_id(self) -> str:
        return self.start.run_id.rstrip("/")

    @property
    def folder(self) -> str:
        return f"{INPUTS}/{TREES}/{self.tree}"


def split_at_env_args(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split before --env-args, or before any prefix of it that argparse would take."""
    for index, flag in enumerate(argument.partition("=")[0] for argument in argv):
        if flag.startswith("--env-") and "--env-args".startswith(flag):
            return list(argv[:index]), list(argv[index:])
    return list(argv), []


def plan(
    argv: Sequence[str],
    *,
    extras: Sequence[Path] = (),
    ranks: str | None = None,
    shm_size: str = SHM_SIZE,
    variables: Sequence[str] = (),
) -> Job:
    """Check train's arguments and gather the run's files, without contacting the host."""
    parser = run_parser("deploy HOST", "")
    # This machine's HEADLIGHT_ variables are about this machine.
    parser.set_defaults(display=None, gpus=None, require_gpu=True)
    request, options = parse_run(parser, argv)
    config = request.resolve()
    start = config.checkpoint_settings
    if options.force:
        raise HeadlightError(
            "--force would erase results on the host, and again at each restart. "
            "Choose another --run-id."
        )
    for run_id in filter(None, (start.run_id or " ", start.initialize_from)):
        run_path(start.results_dir, run_id)

    inputs = Inputs()
    flags, for_player = split_at_env_args(argv)
    if options.config:
        flags[_position_of_config(parser, flags)] = inputs.add(options.config)
    # The last of two flags wins.
    flags = [flag for flag in flags if flag != "--"]
    flags += [f"--results-dir={RESULTS}", "--resume-if-exists"]
    resumes_on_host = start.resume and request.is_implicit_demo
    env = None
    if not resumes_on_host:
        env = inputs.add_environment(config.env_settings.env_path)
        flags.append(f"--env={env}")
        for_player = ["--env-args", *config.env_settings.env_args, *inputs.player_arguments]
    moved = inputs.add_files_named_in(config)
    flags += _overrides(request, moved, env, after_set=bool(options.set))
    inputs.add_code(config)
    for path in extras:
        inputs.add_extra(path)
    launcher = [*TORCHRUN, f"--nproc-per-node={ranks}"] if ranks else []
    variables = [*variables_for(logger.name for logger in config.loggers), *variables]
    return Job(
        start=start,
        files=inputs.files,
        tree=fingerprint(digests(inputs.files)),
        command=[*launcher, "headlight", "train", *flags, *for_player],
        preflight=_preflight(config, env, for_player, options, every_gpu=bool(ranks)),
        hardware=Hardware(
            options.require_gpu, options.display, tuple(options.gpus or ()), shm_size
        ),
        variables={name: _value_of(name) for name in variables},
        patience_s=2 * config.env_settings.timeout_wait + 60,
        needs_x86=inputs.needs_x86,
        resumes_on_host=resumes_on_host,
    )


def _overrides(
    request: Request, moved: dict[KeyPath, str], env: str | None, *, after_set: bool
) -> list[str]:
    """The --set flags that point the run at the host's paths."""
    values: dict[KeyPath, str | bool] = {}
    for key, path in moved.items():
        # What the user set for every behavior beats default_settings, so it has to be set again.
        is_for_all = any(key[1:][: len(given)] == given for given in request.every_behavior)
        values[key[1:] if key[0] == "default_settings" and is_for_all else key] = path
    if after_set:  # which beats every other flag
        values["checkpoint_settings", "results_dir"] = RESULTS
        values["checkpoint_settings", "resume_if_exists"] = True
        values["checkpoint_settings", "force"] = False
        if env:
            values["env_settings", "env_path"] = env
    return [
        f"--set={'.'.join(key)}={json.dumps(value, ensure_ascii=False)}"
        for key, value in values.items()
    ]


def _value_of(variable: str) -> str:
    if variable not in os.environ:
        name = variable.partition("=")[0]
        raise HeadlightError(
            f"--pass-env takes the name of a variable that is set here. Export {name}, and pass "
            "only its name."
        )
    return os.environ[variable]


def _position_of_config(parser: argparse.ArgumentParser, flags: list[str]) -> int:
    """A flag's value can be the same text as the config's path."""
    config, marker = parser.parse_args(flags).config, Path("the config")
    return next(
        index
        for index, flag in enumerate(flags)
        if Path(flag) == config
        and parser.parse_args([*flags[:index], str(marker), *flags[index + 1 :]]).config == marker
    )


def _preflight(
    config: RunConfig,
    env: str | None,
    for_player: list[str],
    options: argparse.Namespace,
    *,
    every_gpu: bool,
) -> list[str]:
    # Far more than the probes' usual time, since a new VM's disk is cold.
    timeout_s = min(max(config.env_settings.timeout_wait, PLAYER_TIMEOUT_S), MAX_TIMEOUT_S)
    command = ["headlight", "preflight", "--json", f"--timeout={timeout_s}"]
    if every_gpu and options.require_gpu and not options.gpus:
        command.append("--gpus=all")
    if config.engine_settings.no_graphics:
        return [*command, f"--display={options.display or 'none'}"]
    if options.display == "none" or env is None or is_gym_id(env):
        return command
    pictures = f"{RESULTS}/{config.checkpoint_settings.run_id}/preflight"
    return [*command, f"--env={env}", f"--out={pictures}", *for_player]
