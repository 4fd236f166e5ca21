"""Runs Gymnasium, batched and PettingZoo environments for the pool."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from headlight_trainer.config.defaults import EnvInfo
from headlight_trainer.envs.backend import (
    BackendTraits,
    EnvBackend,
    Game,
    Launch,
    Placement,
    RunOnce,
)
from headlight_trainer.envs.gymnasium.factory import EnvFactory
from headlight_trainer.envs.pettingzoo.roles import RoleRules
from headlight_trainer.envs.python.first_look import first_look
from headlight_trainer.envs.python.placement import (
    CHEAP_STEP_S,
    Measurement,
    affordable_cores,
    lay_out,
)
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.envs.worker.step_writer import StepWriter
from headlight_trainer.utils.cores import own_cores
from headlight_xorg.errors import HeadlightError

if TYPE_CHECKING:
    from headlight_trainer.config.run import RunConfig
    from headlight_trainer.envs.python.goals import GoalTask
    from headlight_trainer.utils.console import Console


@dataclass(frozen=True)
class PythonBackend(EnvBackend):
    """Runs copies of an environment that is written in Python.

    Its kind shows only once it is made, so each worker then chooses the `EnvBatch` that drives it.
    """

    factory: EnvFactory
    # Each parameter's first sampler, for a launch that brings none.
    samplers: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    rules: RoleRules = field(default_factory=RoleRules)
    lockstep: bool = False
    asked_envs: int | None = None  # by the user
    envs: int = 1  # over all workers
    measured: Measurement | None = None

    @classmethod
    def from_config(cls, config: "RunConfig") -> Self:
        from headlight_trainer.config.algorithms import traits_of
        from headlight_trainer.config.parameters import lessons_of

        env, settings = config.env_settings, config.all_settings
        if env.env_args or env.num_areas > 1:
            raise HeadlightError("--env-args and --num-areas are for Unity builds. Remove them.")
        options = config.gym_settings.model_dump()
        rules = RoleRules(
            options["agents"],
            self_play=any(each.self_play for each in settings.values()),
            uses_groups={
                n: traits_of(each.trainer_type).credits_groups for n, each in settings.items()
            },
        )
        samplers = {
            name: lessons_of(parameter)[0].value.model_dump()
            for name, parameter in config.environment_parameters.items()
        }
        asked = env.num_envs if "num_envs" in env.model_fields_set else None
        return cls(EnvFactory(str(env.env_path), options), samplers, rules, env.lockstep, asked)

    @property
    def traits(self) -> BackendTraits:
        in_process, measured = self.factory.in_process, self.measured
        return BackendTraits(
            "gym in the trainer" if in_process else "gym",
            can_reseed=True,
            in_process=in_process,
            needs_x=False,
            draws=measured.draws if measured else True,
            hints=measured.hints if measured else (),
            render_fps=measured.render_fps if measured else None,
            is_kept=bool(measured and measured.kept_in),
        )

    @property
    def env_info(self) -> EnvInfo:
        if (measured := self.measured) is None:
            return EnvInfo()
        return EnvInfo(
            min(measured.image_sides, default=None),
            measured.is_cheap(self.lockstep),
            # A run that must repeat goes by no measurement.
            affordable_cores(0 if self.lockstep else measured.memory_bytes),
            measured.is_batched,
            measured.copies,
            measured.can_use_spare_cores(own_cores(), self.lockstep),
            any(spec.unbounded_actions for spec in measured.specs),
        )

    def title(self, worker: int) -> str:
        return f"Environment {worker}"

    def copies_in(self, worker: int, workers: int) -> int:
        return len(range(worker, self.envs, workers))

    def for_policies(self, specs: Iterable[BehaviorSpec]) -> Self:
        saved = {**self.factory.saved_spaces, **{spec.name: spec.spaces or {} for spec in specs}}
        state: Any = next(filter(None, (each.get("wrappers") for each in saved.values())), {})
        return replace(self, factory=replace(self.factory, saved_spaces=saved, wrapper_state=state))

    def for_evaluation(self, renders: bool = False, records: bool = False) -> Self:
        options = {**self.factory.options, "end_on_life_loss": False, "clip_rewards": False}
        factory = replace(self.factory, options=options, evaluates=True)
        return replace(self, factory=replace(factory, renders=renders, records=records))

    def goal_task(self, config: "RunConfig", console: "Console") -> "GoalTask | None":
        measured = self.measured
        if not (measured and measured.has_goals) or config.checkpoint_settings.inference:
            return None
        from headlight_trainer.envs.python.goals import GoalTask

        settings = config.settings_of(measured.specs[0].name)
        if settings.traits.on_policy:
            better = "sac" if measured.specs[0].continuous else "dqn"
            console.say(
                f"This task has goals. --trainer {better} would do better than "
                f"{settings.trainer_type}, since hindsight lets it learn from goals that it missed."
            )
        if not getattr(settings.hyperparameters, "hindsight", 0):
            return None
        try:
            if settings.network_settings.memory:
                raise HeadlightError("a memory holds the goal that was really pursued")
            return GoalTask(self.factory, measured)
        except Exception as error:
            console.warn(f"'{self.factory.name}' has goals, but gets no hindsight: {error}.")
            return None

    def probed(self, run_once: RunOnce, keep: bool = False) -> Self:
        if (measured := first_look(self, run_once, keep)) is None:
            return self
        factory = replace(self.factory, reports_episodes=measured.reports_episodes)
        return replace(self, factory=factory, measured=measured).for_policies(measured.specs)

    def place(self, envs: int, cores: float, asked: str) -> Placement:
        if (measured := self.measured) is None:
            return Placement(replace(self, envs=envs), envs)
        # A vector entry point draws from one generator, so its copies have no seeds of their own.
        is_free = not (measured.draws or self.factory.evaluates)
        vectorized = measured.can_vectorize and envs > 1 and is_free
        if vectorized:
            measured = measured._replace(is_batched=True)
        layout = lay_out(measured, envs, cores, asked, self.lockstep, self.factory.evaluates)
        factory = replace(
            self.factory,
            in_process=layout.in_process,
            vectorized=vectorized,
            workers=layout.workers,
        )
        words = f"Running {layout.copies:,} x {factory.name} {layout.where}"
        if layout.copies != envs:
            words += ", as it sets their number itself"
        if measured.step_s and not measured.is_batched:
            words += f"; a step takes {1000 * measured.step_s:.2g} ms"
            if layout.in_process and asked == "auto" and measured.step_s > 3 * CHEAP_STEP_S:
                words += ". --lockstep goes by no timing, and --placement workers would be faster"
        backend = replace(self, factory=factory, envs=layout.copies)
        return Placement(backend, layout.workers, f"{words}.", layout.adopts)

    def play(self, writer: StepWriter, launch: Launch, first: Any = None) -> Game:
        """Play this worker's copies. `first` is the batch or the copy that a first look made."""
        # Imported here, so that the trainer's process pays for Gymnasium only if it steps it.
        from headlight_trainer.envs.python.making import open_batch

        own = range(launch.worker, self.envs, launch.workers)
        seeds = [launch.seed * self.envs + index for index in own]
        if has_games := bool(launch.command and launch.command.seed is not None):
            seeds = [launch.seed + index for index in range(len(own))]
        samplers = launch.command.parameters if launch.command else self.samplers
        state = launch.wrapper_state or self.factory.wrapper_state
        factory = replace(self.factory, wrapper_state=state)
        is_training = factory.in_process and not factory.evaluates
        batch = open_batch(
            factory, seeds, samplers, self.rules, first=first, stays_on_device=is_training
        )
        with closing(batch):
            batch.games = dict(enumerate(seeds)) if has_games else None
            while True:
                batch.report(writer)
                batch.write(writer)
                actions, command = yield
                if command:
                    batch.parameters.samplers = command.parameters
                if command and command.seed is not None:
                    batch.start_games([command.seed + index for index in range(len(own))])
                elif command and command.reset:
                    batch.reset()
                elif not (command and batch.change_lesson(writer)):
                    batch.step(actions)
