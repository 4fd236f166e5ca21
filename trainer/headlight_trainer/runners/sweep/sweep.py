"""One sweep, from its arguments to its best config."""

import shlex
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import stdev
from typing import Any, get_args

from headlight_trainer.checkpoints.layout import run_path
from headlight_trainer.config.defaults import EnvInfo
from headlight_trainer.config.env_names import is_gym_id
from headlight_trainer.config.run import RunConfig
from headlight_trainer.config.writing import written_yaml
from headlight_trainer.envs.manager import DisplayChoice, EnvManager
from headlight_trainer.envs.select import backend_for
from headlight_trainer.runners.sweep.folder import (
    check_folder,
    refuse_another,
    taking_turns,
    write_record,
)
from headlight_trainer.runners.sweep.jobs import share_machine
from headlight_trainer.runners.sweep.planner import Planner
from headlight_trainer.runners.sweep.scheduler import Scheduler
from headlight_trainer.runners.sweep.space import Settings, Space, describe
from headlight_trainer.runners.sweep.trials import Outcome, State, Trial
from headlight_trainer.utils.console import Console
from headlight_trainer.utils.files import write_atomically
from headlight_trainer.utils.mappings import flattened
from headlight_trainer.utils.stopping import StopRequest
from headlight_xorg.errors import HeadlightError
from headlight_xorg.system.redaction import redacted

BEST_CONFIG = "best.yaml"

_START_KEYS = ("run_id", "resume", "resume_if_exists", "force")
# What may differ from one start or machine to the next.
_LOCAL_KEYS = (
    "checkpoint_settings.results_dir",
    "env_settings.base_port",
    "torch_settings.device",
    "debug",
)
_MAX_RANKED = 10


@dataclass(frozen=True)
class SweepOptions:
    """How a space is explored."""

    seeds: int = 1
    trials: int | None = None  # the budget of a search; None tries the whole grid
    jobs: int | None = None
    storage: str | None = None
    prunes: bool = True
    force: bool = False


class Sweep:
    """Trains a space's settings in results_dir/run_id. Starting it again continues it."""

    def __init__(self, space: Space, options: SweepOptions, console: Console) -> None:
        self._space, self._options, self._console = space, options, console
        self._example = space.example_config
        start, first_seed = self._example.checkpoint_settings, self._example.env_settings.seed
        self.path = run_path(start.results_dir, start.run_id)
        self._seeds = range(max(0, first_seed), max(0, first_seed) + options.seeds)
        self._env_info: EnvInfo | None = None
        self._refuse_what_cannot_run()

    def run(self, display: DisplayChoice, stop: StopRequest, arguments: Mapping[str, Any]) -> bool:
        """Return whether all went well. `arguments` are kept for a later --resume."""
        for warning in self._space.request_for(self._space.example).warnings():
            self._console.warn(warning)
        options = self._options
        grid = None if options.trials else self._space.grid(self._console.warn)
        size = options.trials or len(grid or ())
        slots = share_machine(self._example, display, options.jobs, size * options.seeds)
        with taking_turns(self.path):
            planner = self._begin(grid, size, arguments)
        self._console.say(
            f"Sweeping {_count(size, 'setting')} x {_count(options.seeds, 'seed')} into "
            f"{self.path}, {len(slots)} at a time. `headlight status` shows their progress."
        )
        self._env_info = self._probe(display, stop)
        Scheduler(planner, self._prepare, slots, self._console).run(stop)

        outcomes = planner.outcomes()
        has_best = self._conclude(outcomes)
        if stop:
            self._console.say("Stopped. The same command continues the sweep.")
        elif not has_best and not any(each.state == "unfinished" for each in outcomes):
            raise HeadlightError("No setting has a score for each seed. See the warnings above.")
        # A search is expected to stray into settings that fail.
        return grid is None or not any(each.state == "failed" for each in outcomes)

    def _refuse_what_cannot_run(self) -> None:
        options, config = self._options, self._example
        if config.env_settings.env_path is None:
            raise HeadlightError(
                "A sweep starts its own environments, which the Unity Editor cannot be. "
                "Add --env BUILD."
            )
        if config.checkpoint_settings.inference:
            raise HeadlightError("A sweep trains, so it takes no --inference. See headlight eval.")
        if any(axis.scale for axis in self._space.axes) and not options.trials:
            raise HeadlightError("A range needs a budget. Add --trials N.")
        if options.trials and not self._space.axes:
            raise HeadlightError(
                "--trials needs something to search, such as --set hyperparameters.beta=0..0.1. "
                "To repeat one setting, use --seeds N."
            )
        if self._seeds[-1] >= 2**31:
            raise HeadlightError("The last seed would be above 2147483647. Choose a lower --seed.")
        if options.force and options.storage:
            raise HeadlightError("--force leaves a shared study alone. Choose another --run-id.")
        backend_for(config)  # a missing build is found once, and not by every run

    def _probe(self, display: DisplayChoice, stop: StopRequest) -> EnvInfo | None:
        """Probe a Python environment once, so that all runs get the same default num_envs."""
        config = self._example
        is_given = "env_settings.num_envs" in flattened(self._written(self._space.example))
        if is_given or not is_gym_id(str(config.env_settings.env_path)):
            return None
        with (
            suppress(HeadlightError),  # the runs will say what is wrong with their settings
            tempfile.TemporaryDirectory() as logs,
            EnvManager(
                backend_for(config), config, display, Path(logs), self._console, stop
            ) as envs,
        ):
            return envs.probe()
        return None

    def _begin(
        self, grid: list[Settings] | None, size: int, arguments: Mapping[str, Any]
    ) -> Planner:
        options, definition = self._options, self._definition()
        if moved := check_folder(self.path, definition, force=options.force):
            self._console.say(f"The earlier sweep is now in {moved}.")
        name = self._example.checkpoint_settings.run_id
        if not options.storage:  # the study's file goes into the folder
            write_record(self.path, definition, arguments)
        planner = Planner(
            self.path, self._space, self._seeds, size, grid, options.storage, name, options.prunes
        )
        if options.storage:
            shared = redacted(definition, {})
            shared.pop("env_settings.env_path", None)
            advice = "Give the same arguments on every machine, or another --run-id."
            agreed = redacted(planner.agree_on(shared), {})
            refuse_another(agreed, shared, f"The study '{name}'", advice)
            write_record(self.path, definition, arguments)
        return planner

    def _definition(self) -> dict[str, str]:
        """What must stay the same for scores to compare. A local grid may gain values and seeds."""
        options = self._options
        flat = flattened(self._written({}))
        definition = {key: str(value) for key, value in flat.items() if key not in _LOCAL_KEYS}
        definition["the kind of sweep"] = "a search" if options.trials else "a grid"
        definition["--storage"] = "given" if options.storage else "not given"
        has_study = options.trials or options.storage
        if has_study:
            definition["--seeds"] = str(options.seeds)
        for axis in self._space.axes:
            definition[f"--set {axis.key}"] = str(axis) if has_study else "varied"
        return definition

    def _written(self, settings: Settings) -> dict[str, Any]:
        """One config that holds the user's file, flags and these settings."""
        values = self._space.request_for(settings).document().values
        start = values.pop("checkpoint_settings", None) or {}
        if kept := {key: value for key, value in start.items() if key not in _START_KEYS}:
            values["checkpoint_settings"] = kept
        return values

    def _prepare(self, trial: Trial) -> RunConfig:
        config = self._space.request_for(trial.settings).resolve(self._env_info or EnvInfo())
        values = self._written(trial.settings)
        if self._env_info:
            values.setdefault("env_settings", {}).setdefault(
                "num_envs", config.env_settings.num_envs
            )
        write_atomically(trial.config, written_yaml(values).encode())
        return config

    def _conclude(self, outcomes: Sequence[Outcome]) -> bool:
        """Print the ranking and write the best config. Return whether there is one."""
        measure, states = self._space.measure, [outcome.state for outcome in outcomes]
        done = [outcome for outcome in outcomes if outcome.state == "done"]
        done.sort(key=lambda outcome: (-outcome.lessons, -measure.sign * outcome.score))
        counts = [f"{states.count(state)} {state}" for state in get_args(State) if state in states]
        self._console.say(f"\nSettings: {', '.join(counts) or 'none begun'}.")
        if not done:
            return False
        self._console.say(f"A run's score is its {measure}.")
        self._console.say("\n".join(_ranking(done[:_MAX_RANKED])))

        best, file = done[0], self.path / BEST_CONFIG
        heading = f"# The best settings of a sweep, with a score of {best.score:.5g}.\n"
        with taking_turns(self.path):
            write_atomically(
                file, (heading + written_yaml(self._written(best.trial.settings))).encode()
            )
        self._console.say(f"\nBest config: {file}")
        run = best.trial.run_of(max(best.scores, key=lambda s: measure.sign * best.scores[s]))
        self._console.say(f"Its best run: {run}{'' if run.is_dir() else ', on another machine'}")
        self._console.say(f"Compare them all: headlight report {shlex.quote(str(self.path))}")
        return True


def _ranking(outcomes: Sequence[Outcome]) -> Iterator[str]:
    yield f"{'score':>10}{'std':>10}  settings"
    for outcome in outcomes:
        std = f"{stdev(outcome.scores.values()):.3g}" if len(outcome.scores) > 1 else "-"
        settings = describe(outcome.trial.settings) or "as given"
        lessons = f", {outcome.lessons:.3g} lessons passed" if outcome.lessons else ""
        yield f"{outcome.score:>10.5g}{std:>10}  {settings}{lessons}"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
