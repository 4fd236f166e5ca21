"""Copies of a `gymnasium.Env`, stepped in turn as the agents of one behavior."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.wrappers import FrameStackObservation

from headlight_trainer.envs.gymnasium.batch import EnvBatch
from headlight_trainer.envs.gymnasium.behavior_writer import BehaviorWriter
from headlight_trainer.envs.gymnasium.checks import check_frame, check_reset, check_reward, explain
from headlight_trainer.envs.gymnasium.factory import EnvFactory
from headlight_trainer.envs.gymnasium.infos import numbers_of_each
from headlight_trainer.envs.gymnasium.parameters import EnvParameters, has_layer
from headlight_trainer.envs.gymnasium.scores import Endings
from headlight_trainer.envs.gymnasium.wrappers import EPISODE_RECORDERS, total_unscaled_rewards
from headlight_trainer.envs.steps import Actions, Steps
from headlight_trainer.envs.worker.step_writer import StepWriter


class _Ending(NamedTuple):
    copy: int
    obs: Any
    reward: float
    mask: Any
    terminated: bool
    goes_on: bool
    info: dict[str, Any]


class SingleEnvBatch(EnvBatch):
    """Steps and resets each copy by itself."""

    def __init__(self, factory: EnvFactory, envs: Sequence[Any], parameters: EnvParameters) -> None:
        super().__init__(factory, envs, parameters)
        outer, self._own_stack = envs[0], 1
        is_plain_stack = type(outer) is FrameStackObservation and outer.padding_type == "reset"
        if is_plain_stack and factory.options.get("frame_stack", 1) == 1:
            self._own_stack = outer.stack_size
        self._mask_methods: list[Any] = [None] * len(envs)
        self._unscaled_returns = np.zeros(len(envs))
        for index in range(len(envs)):
            self._adopt(index)
        env = self.envs[0]
        self._check_kinds([env.observation_space])
        self._space_codec = self._codec(env.observation_space, env.action_space, self._own_stack)
        self._takes_masks = bool(self._space_codec.actions.branches)
        self._ends_on_life_loss = factory.options.get("end_on_life_loss", False)
        self._obs: list[Any] = [None] * len(envs)
        self._masks: list[Any] = [None] * len(envs)
        self._rewards = [0.0] * len(envs)
        self._lives: list[int | None] = [None] * len(envs)
        self._endings: list[_Ending] = []

    def reset(self, seeds: Sequence[int] | None = None) -> None:
        self._ids, self._endings = list(range(len(self.envs))), []
        self._forget_games()
        for index in self._ids:
            self._reset_copy(index, seeds[index] if seeds else None)
        if not self.behaviors:
            self._behavior = self.behaviors[self.factory.behavior] = self._make_behavior()

    def step(self, actions: Mapping[str, Actions]) -> None:
        self._endings = []
        chosen = self._space_codec.actions.single(actions[self._behavior.spec.name])
        for index, action in zip(self._ids, chosen, strict=True):
            try:
                self._step_copy(index, action)
            except Exception as error:
                self._restart_copy(index, error)

    def write(self, writer: StepWriter) -> list[Steps]:
        ids, obs, rewards, masks, endings = self._ids, self._obs, self._rewards, self._masks, None
        if len(ids) < len(self.envs):
            obs, rewards, masks = ([each[index] for index in ids] for each in (obs, rewards, masks))
        if self._endings:
            ended, last_obs, last_rewards, last_masks, terminated, goes_on, infos = zip(
                *self._endings, strict=True
            )
            ids, obs = [*ended, *ids], [*last_obs, *obs]
            rewards, masks = [*last_rewards, *rewards], [*last_masks, *masks]
            endings = Endings(ended, terminated, numbers_of_each(infos), np.array(goes_on))
        behavior = self._behavior
        batches = [leaf.collect(obs) for leaf in behavior.codec.leaves]
        steps = behavior.write(writer, behavior.spec.name, ids, batches, rewards, endings)
        if self._takes_masks:
            behavior.write_masks(steps, masks)
        if self.factory.renders:
            steps.obs[-1][:] = [check_frame(self.envs[at], self.envs[at].render()) for at in ids]
        return [steps]

    def _adopt(self, index: int) -> None:
        if self._own_stack > 1:  # the buffer stacks in the same way, and holds each frame once
            self.envs[index] = self.envs[index].env
        self._mask_methods[index] = self._mask_method(self.envs[index])
        total = self._unscaled_returns[index : index + 1]
        self._is_scaled = total_unscaled_rewards(self.envs[index], total)

    def _make_behavior(self) -> BehaviorWriter:
        factory, env = self.factory, self.envs[0]
        frame = check_frame(env, env.render()) if factory.renders else None
        behavior = BehaviorWriter(factory.behavior, self._space_codec, factory, frame=frame)
        behavior.scorekeeper.unscaled_returns = self._unscaled_returns if self._is_scaled else None
        # Such wrappers end an episode at a lost life long before the first game is reported.
        if self._lives[0] is not None or has_layer(env, "EpisodicLifeEnv"):
            behavior.scorekeeper.reports_episodes |= has_layer(env, *EPISODE_RECORDERS)
        return behavior

    def _step_copy(self, index: int, action: Any) -> None:
        env = self.envs[index]
        obs, reward, terminated, truncated, info = env.step(action)
        reward, info = check_reward(env, reward), info if isinstance(info, dict) else {}
        mask = self._mask_of(index, obs, info) if self._takes_masks and not terminated else None
        if terminated or truncated:
            # Some environments reuse the memory of what they return.
            obs, mask = copy.deepcopy((obs, mask))
            ending = _Ending(index, obs, reward, mask, bool(terminated), False, dict(info))
            self._endings.append(ending)
            reports_episodes = self._behavior.scorekeeper.reports_episodes
            if self.games is None or (terminated and reports_episodes and "episode" not in info):
                self._reset_copy(index)
            else:  # its game is over, and not just one of its lives
                self._ids = [other for other in self._ids if other != index]
            return
        if self._ends_on_life_loss:
            before, self._lives[index] = self._lives[index], (lives := info.get("lives", 0))
            # Some games run on for a few frames with no lives, and then end by themselves.
            if 0 < lives < (before or 0):
                self._endings.append(_Ending(index, obs, reward, None, True, True, {}))
        self._obs[index], self._rewards[index], self._masks[index] = obs, reward, mask

    def _reset_copy(self, index: int, seed: int | None = None) -> None:
        env, arguments = self.envs[index], self._reset_arguments(index, seed)
        try:
            obs, info = check_reset(env, env.reset(**arguments))
        except Exception as error:
            raise explain(env, error) from error.__cause__
        self._obs[index], self._masks[index] = obs, self._mask_of(index, obs, info)
        self._rewards[index], self._lives[index] = 0.0, info.get("lives")

    def _restart_copy(self, index: int, error: Exception) -> None:
        seed = self._replace_copy(index, explain(self.envs[index], error))
        if not (self._endings and self._endings[-1].copy == index):  # else its reset() failed
            self._abandoned.append((self._behavior.spec.name, index))
            self._behavior.scorekeeper.forget_game(index)
            self._unscaled_returns[index] = 0
        self._adopt(index)
        self._reset_copy(index, seed)

    def _mask_of(self, index: int, obs: Any, info: dict[str, Any]) -> Any:
        mask, method = self._space_codec.mask_in(obs, info), self._mask_methods[index]
        return method() if mask is None and method and self._takes_masks else mask
