"""Plays an evaluation's episodes. `eval` and `eval_settings` both go through it."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from headlight_trainer.config.document import merged
from headlight_trainer.config.env_names import is_gym_id
from headlight_trainer.config.parameters import lessons_of
from headlight_trainer.config.run import RunConfig
from headlight_trainer.envs.manager import EnvManager
from headlight_trainer.envs.python.placement import affordable_cores
from headlight_trainer.envs.spec import FRAME_SENSOR, RAW_PREFIX, BehaviorSpec
from headlight_trainer.envs.steps import Actions, EnvCommand, Steps
from headlight_trainer.envs.worker.channel import EnvironmentEnded
from headlight_trainer.runners.evaluation.agents import Agents, RandomActor
from headlight_trainer.runners.evaluation.referee import Episode, Referee
from headlight_trainer.runners.evaluation.scores import Scores
from headlight_trainer.runners.evaluation.sources import PolicySource
from headlight_trainer.utils.cores import own_cores
from headlight_trainer.utils.limits import MIB
from headlight_xorg.errors import HeadlightError

_CHEAP_COPIES, _MIN_COPIES = 128, 16  # where copies can share processes
_PLAYER_BYTES = 512 * MIB


class Watcher(Protocol):
    """Sees every step of an evaluation, to film or record it."""

    def add(self, steps: Steps, actions: Actions | None, episodes: list[Episode | None]) -> None:
        """`episodes` has each entry's episode, where that may be scored."""


class Evaluator:
    """Scores one source's policies, once, as the config's `eval_settings` say.

    The environment must have been probed.
    """

    def __init__(
        self,
        source: PolicySource,
        config: RunConfig,
        env_manager: EnvManager,
        warn: Callable[[str], None],
    ) -> None:
        assert config.eval_settings
        self.watchers: list[Watcher] = []
        self.policy_names: dict[str, str] = {}  # by the environment's names of behaviors
        self.referee = Referee(env_manager.backend, config.eval_settings, source.specs)
        self._source, self._config, self._settings = source, config, config.eval_settings
        self._env_manager, self._warn = env_manager, warn
        self._agents: dict[str, Agents] = {}

    def run(
        self,
        command: EnvCommand,
        is_stopping: Callable[[], bool] = bool,
        share_of_cores: float = 1.0,
    ) -> dict[str, Scores]:
        """Return the scores of each behavior that ended an episode."""
        manager, referee, settings = self._env_manager, self.referee, self._settings
        copies = min(settings.num_envs or self._default_copies(share_of_cores), settings.episodes)
        manager.start(copies, self._config.gym_settings.placement, on_demand=True)
        # A sampler's own seed would give every game the same values.
        samplers = {
            name: {**sampler, "sampler_parameters": {**sampler["sampler_parameters"], "seed": -1}}
            for name, sampler in command.parameters.items()
        }
        pool, workers = manager.pool, manager.pool.settings.workers
        free = set(range(workers))
        changed = True
        try:
            while not is_stopping():
                if changed:
                    for worker in sorted(free):
                        copies = manager.backend.copies_in(worker, workers)
                        if (seed := referee.assign(worker, copies)) is not None:
                            pool.start_games(worker, EnvCommand(samplers, seed=seed))
                            free.remove(worker)
                    if referee.is_done():
                        break
                    pool.send([], hold=free)
                changed = self._turn(free)
        except EnvironmentEnded as end:
            self._warn(str(end))
        pool.close()
        self._warn_of_what_is_missing()
        return {name: scores for name in self.policy_names if (scores := referee.scores(name))}

    def _default_copies(self, share_of_cores: float) -> int:
        backend, env = self._env_manager.backend, self._config.env_settings
        placement = self._config.gym_settings.placement
        info, episodes = backend.env_info, self._settings.episodes
        is_users_own = ":" in str(env.env_path) and not (info.is_cheap or info.is_batched)
        # The user's own code, trained alone, may drive something of which there is only one.
        if (
            not backend.traits.restartable
            or info.copies == 1
            or (is_users_own and env.num_envs == 1)
        ):
            return 1
        usual = (
            2 * info.cores if backend.traits.can_reseed else affordable_cores(_PLAYER_BYTES) // 2
        )
        processes = math.ceil(share_of_cores * max(env.num_envs, usual))
        limit = max(processes, _CHEAP_COPIES if info.is_cheap else _MIN_COPIES)
        if backend.place(limit, own_cores(), placement).workers > processes:
            limit = processes
        return math.ceil(episodes / math.ceil(episodes / limit))  # so the last round is full too

    def _turn(self, free: set[int]) -> bool:
        """Answer the workers that are ready. Returns whether any of them has become `free`."""
        self._env_manager.restart_dead_displays()
        polled = self._env_manager.pool.recv(0.2)
        if news := [steps.spec for steps in polled.steps if steps.spec.name not in self._agents]:
            self._choose_policies(news)
        decisions = []
        for steps, episodes in zip(polled.steps, self.referee.observe(polled), strict=True):
            if actions := self._agents[steps.spec.name].act(steps, self.referee.generators):
                decisions.append((steps, actions))
            for watcher in self.watchers:
                watcher.add(steps, actions, episodes)
        finished = list(filter(self.referee.is_free, polled.workers))
        free.update(finished)
        self._env_manager.pool.send(decisions, hold=free)
        return bool(finished)

    def _choose_policies(self, news: list[BehaviorSpec]) -> None:
        source, names = self._source, self.policy_names
        # Names that match go first, so that a lone policy is not handed to the wrong behavior.
        for live in sorted(dict.fromkeys(news), key=lambda spec: spec.name not in source.specs):
            # A Python environment names its behavior, and --env may have changed that.
            is_lone = len(source.specs) == 1 and (source.is_whole_run or not names)
            saved = next(iter(source.specs)) if is_lone else live.name
            seen = _sensors_seen(live, source.specs.get(saved))
            spec = replace(live, sensors=tuple(live.sensors[at] for at in seen))
            if actor := source.actor(saved, spec) if saved in source.specs else None:
                self.referee.behaviors -= {saved} - names.keys()
                self.referee.behaviors.add(live.name)
                names[live.name] = saved
            elif source.is_whole_run or live.name in source.specs:
                raise self._misfit(spec)
            self._agents[live.name] = Agents(
                actor or RandomActor(spec), seen, self._settings.sample
            )
        if not names:
            raise self._misfit(spec)
        for name in {spec.name for spec in news} - names.keys():
            self._warn(f"There is no policy for '{name}', so its agents act at random.")

    def _misfit(self, live: BehaviorSpec) -> HeadlightError:
        saved = "".join(f"\n  {n} {spec.describe()}" for n, spec in self._source.specs.items())
        holder = "The run" if self._source.is_whole_run else "The file"
        return HeadlightError(
            f"{holder} has no policy for '{live.name}', which {live.describe()}. It has:{saved}\n"
            "Give --env the environment that it was trained in."
        )

    def _warn_of_what_is_missing(self) -> None:
        referee, settings = self.referee, self._settings
        if self.policy_names and (absent := sorted(referee.behaviors - self.policy_names.keys())):
            self._warn(f"No agent of {', '.join(map(repr, absent))} appeared, so it has no score.")
        if referee.vanished:
            self._warn("Some agents vanished without ending their episodes. Those are not scored.")
        for name in self.policy_names:
            episodes = referee.episodes(name)
            if any(episode.is_cut_off for episode in episodes):
                self._warn(
                    f"Episodes of '{name}' that had not ended after {settings.max_episode_steps:,} "
                    "steps count as far as they got."
                )
            if len(episodes) < settings.episodes:
                self._warn(f"'{name}' ended only {len(episodes)} of {settings.episodes} episodes.")


def _sensors_seen(live: BehaviorSpec, saved: BehaviorSpec | None) -> list[int]:
    """The positions of the sensors that a policy reads. Others may be there to be recorded."""
    names = [sensor.name for sensor in live.sensors]
    wanted = [sensor.name for sensor in saved.sensors] if saved else []
    if 0 < len(set(wanted)) == len(wanted) < len(names) and set(wanted) <= set(names):
        return list(map(names.index, wanted))
    return [
        at
        for at, sensor in enumerate(live.sensors)
        if not sensor.name.startswith((FRAME_SENSOR, RAW_PREFIX))
    ]


def eval_config_of(config: RunConfig) -> RunConfig:
    """Return a run's config with the environment that its `eval_settings` describe."""
    env, gym, settings = config.env_settings, config.gym_settings, config.eval_settings
    assert settings
    path = settings.env_path or env.env_path
    env_args = () if path and is_gym_id(path) else env.env_args
    env_args = env_args if settings.env_args is None else settings.env_args
    kwargs = merged(gym.kwargs, settings.kwargs) if path == env.env_path else settings.kwargs
    wrappers = gym.wrappers if settings.wrappers is None else settings.wrappers
    own = {n: lessons_of(each)[-1].value for n, each in settings.environment_parameters.items()}
    changes = {"env_path": path, "env_args": env_args, "lockstep": False}
    return config.model_copy(
        update={
            "env_settings": env.model_copy(update=changes),
            "gym_settings": gym.model_copy(update={"kwargs": kwargs, "wrappers": wrappers}),
            "environment_parameters": config.environment_parameters | own,
        }
    )
