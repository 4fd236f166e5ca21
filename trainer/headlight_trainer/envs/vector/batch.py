"""A batched environment as the agents of one behavior, with no Python for each copy."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headlight_trainer.envs.arrays import cast, is_tensor, library_of, to_numpy
from headlight_trainer.envs.gymnasium.batch import EnvBatch
from headlight_trainer.envs.gymnasium.behavior_writer import BehaviorWriter
from headlight_trainer.envs.gymnasium.checks import check_frame, check_reset
from headlight_trainer.envs.gymnasium.factory import EnvFactory
from headlight_trainer.envs.gymnasium.infos import Numbers, numbers_of_batch, numbers_of_each
from headlight_trainer.envs.gymnasium.parameters import EnvParameters
from headlight_trainer.envs.gymnasium.scores import Endings
from headlight_trainer.envs.steps import Actions, Steps
from headlight_trainer.envs.vector.conventions import (
    Autoreset,
    autoreset_of,
    core_of,
    envpool_config,
    final_observations,
    is_envpool,
    single_spaces,
)
from headlight_trainer.envs.vector.parameters import BatchParameters
from headlight_trainer.envs.worker.step_writer import StepWriter
from headlight_xorg.errors import HeadlightError

_NOBODY = np.zeros(0, np.int64)


class VectorEnvBatch(EnvBatch):
    """Drives one vector environment in any of Gymnasium's three autoreset modes.

    Observations are held as one batch for each leaf, which may be a tensor on any device.
    """

    def __init__(self, factory: EnvFactory, env: Any, parameters: EnvParameters) -> None:
        super().__init__(factory, [env], parameters)
        self.copies = int(core_of(env).num_envs)
        self.device: Any = None  # of its tensors, if it gives any
        observation_space, action_space = single_spaces(env)
        self._check_kinds([observation_space])
        self._env = env
        self._space_codec = self._codec(observation_space, action_space)
        self._parameters = BatchParameters(env, self.copies, parameters)
        self._autoreset = autoreset_of(env, factory.options.get("autoreset", "auto"))
        self._ends_on_life_loss = factory.options.get("end_on_life_loss", False)
        self._is_envpool = is_envpool(env)
        self._everyone = np.arange(self.copies)
        self._gives_final_obs = False
        self._mask: np.ndarray | None = None  # [copies, choices]
        self._warning = ""

    def reset(self, seeds: Sequence[int] | None = None) -> None:
        self._forget_games()
        arguments = self._parameters.prepare(self._everyone)
        if seeds and not self._is_envpool:  # which takes its seed when it is made
            arguments["seed"] = seeds[0] % (2**31 - self.copies)
        obs, info = check_reset(self._env, self._env.reset(**arguments))
        self._see(obs, info)
        self.device = next((batch.device for batch in self._obs if is_tensor(batch)), None)
        self._deciding, self._reward = self._everyone, np.zeros(self.copies)
        self._endings: Endings | None = None
        self._last_obs: list[Any] = []
        self._lives = to_numpy(info.get("lives", 0)).copy()
        if not self.behaviors:
            factory, frame = self.factory, self._frames()[0] if self.factory.renders else None
            self._behavior = BehaviorWriter(
                factory.behavior, self._space_codec, factory, frame=frame
            )
            self.behaviors[factory.behavior] = self._behavior
            if envpool_config(self._env).get("reward_clip"):
                self._behavior.clips_rewards = True

    def step(self, actions: Mapping[str, Actions]) -> None:
        before = None
        if self._autoreset is Autoreset.SAME_STEP and not self._gives_final_obs:
            before = [library_of(batch).asarray(batch, copy=True) for batch in self._obs]
        result = self._env.step(self._env_actions(actions.get(self._behavior.spec.name)))
        obs, self._reward, terminated, truncated, info = self._checked(result)
        self._see(obs, info)
        is_done, stepped = terminated | truncated, self._deciding
        if len(stepped) < self.copies:  # for the others this step was a reset
            is_done &= self._mask_of(stepped)
        self._deciding, self._endings = self._everyone, None
        lost = self._lost_lives(info, is_done, stepped) if self._ends_on_life_loss else _NOBODY
        if len(ended := is_done.nonzero()[0]):
            self._end_episodes(ended, terminated, truncated, info, before)
        if len(lost):
            self._end_lives(lost)

    def write(self, writer: StepWriter) -> list[Steps]:
        behavior, deciding, endings = self._behavior, self._deciding, self._endings
        ids, obs, reward = deciding, self._obs, self._reward
        if endings:
            ids = np.concatenate([endings.agents, deciding])
            if len(deciding) < self.copies:
                obs = [batch[deciding] for batch in obs]
            obs, reward = _joined(self._last_obs, obs), reward[ids]
            # The reward belongs to the episode that has ended, and spoils only that one.
            reward[len(endings.agents) :][self._mask_of(endings.agents)[deciding]] = 0
        steps = behavior.write(writer, behavior.spec.name, ids, obs, reward, endings)
        if self._mask is not None:
            steps.action_mask[steps.ended :] = self._mask[deciding]
        if self.factory.renders:
            frames = self._frames()
            steps.obs[-1][:] = frames[ids % len(frames)]
        if self._warning:
            writer.warn_once(self._warning)
        return [steps]

    def change_lesson(self, writer: StepWriter) -> bool:
        if not self._parameters.needs_reset():
            self._parameters.set_shared()
            return False
        writer.forget_episodes()
        self.reset()
        return True

    def has_attribute(self, name: str) -> bool:
        return self._parameters.has_attribute(name)

    def _see(self, obs: Any, info: Mapping[str, Any], only: np.ndarray | None = None) -> None:
        """Take the observations and masks. After a partial reset, info is `only` of those."""
        codec = self._space_codec
        self._obs = [leaf.of_batch(obs, self.copies) for leaf in codec.leaves]
        mask = self._read_masks(codec.mask_in(obs, info), info.get("_action_mask"))
        if only is None or self._mask is None:
            self._mask = mask
        else:
            self._mask[only] = True if mask is None else mask[only]

    def _read_masks(self, given: Any, is_given: Any) -> np.ndarray | None:
        if given is None:
            return None
        codec = self._space_codec
        if isinstance(given, np.ndarray) and given.dtype == object:  # as tuples are batched
            everything = np.ones(sum(codec.actions.branches), bool)
            return np.array([everything if m is None else codec.read_mask(m, 1)[0] for m in given])
        mask = codec.read_mask(given, self.copies)
        if is_given is not None:
            mask[~to_numpy(is_given)] = True
        return mask

    def _env_actions(self, actions: Actions | None) -> Any:
        if actions is None or len(self._deciding) < self.copies:
            # A copy that is about to reset ignores its action.
            spec = self._behavior.spec
            padded = Actions(
                np.zeros((self.copies, spec.continuous), np.float32),
                np.zeros((self.copies, len(spec.branches)), np.int64),
            )
            if actions:
                padded.continuous[self._deciding] = actions.continuous
                padded.discrete[self._deciding] = actions.discrete
            actions = padded
        return self._on_device(self._space_codec.batched_actions(actions))

    def _on_device(self, values: Any) -> Any:
        if self.device is None:
            return values
        if isinstance(values, dict):
            return {key: self._on_device(part) for key, part in values.items()}
        if isinstance(values, tuple):
            return tuple(map(self._on_device, values))
        return sys.modules["torch"].as_tensor(values, device=self.device)

    def _checked(self, result: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Any]:
        try:
            obs, *columns, info = result
            reward, terminated, truncated = (to_numpy(c).reshape(self.copies) for c in columns)
            if self._is_envpool:  # whose Atari games give the unclipped reward there
                reward = info.get("reward", reward)
            ends = terminated.astype(bool, copy=False), truncated.astype(bool, copy=False)
            return obs, cast(reward, "float32"), *ends, info if isinstance(info, dict) else {}
        except (TypeError, ValueError):
            raise HeadlightError(
                f"{type(core_of(self._env)).__name__}.step() must return (observations, rewards, "
                f"terminated, truncated, info), with {self.copies} values in each of the middle "
                "three."
            ) from None

    def _end_episodes(
        self,
        ended: np.ndarray,
        terminated: np.ndarray,
        truncated: np.ndarray,
        info: Mapping[str, Any],
        before: list[Any] | None,
    ) -> None:
        goes_on = None
        if self._is_envpool and "terminated" in info:  # its episodic_life ends at a lost life
            goes_on = (info["terminated"][ended] == 0) & ~truncated[ended]
        self._endings = Endings(ended, terminated[ended], self._numbers(info, ended), goes_on)
        final = final_observations(info, self._space_codec.leaves, self.copies, ended)
        if final is not None and self._autoreset is Autoreset.UNKNOWN:
            self._autoreset = Autoreset.SAME_STEP

        if self._autoreset is not Autoreset.SAME_STEP:
            self._last_obs = [batch[ended] for batch in self._obs]
        elif final is not None:
            self._last_obs, self._gives_final_obs = final, True
        else:
            self._last_obs = [batch[ended] for batch in before or self._obs]
            if not terminated[ended].all():
                self._warning = (
                    "It resets without giving info['final_obs'], so a truncated episode is "
                    "bootstrapped from the observation before its last."
                )

        self._reward = self._reward.copy()  # a reset may write over it
        arguments = self._parameters.prepare(ended)
        is_ended = self._mask_of(ended)
        if self._autoreset is Autoreset.DISABLED:
            options = arguments.get("options", {}) | {"reset_mask": is_ended}
            self._see(*check_reset(self._env, self._env.reset(options=options)), only=ended)
        elif self._autoreset is not Autoreset.SAME_STEP:
            self._deciding = (~is_ended).nonzero()[0]

    def _numbers(self, info: Mapping[str, Any], ended: np.ndarray) -> Numbers:
        final = info.get("final_info")
        if final is None:
            return numbers_of_batch(info, self.copies, ended)
        # The rest of the info is of the new episodes, but for what a wrapper outside has added.
        outer = {key: info[key] for key in ("episode", "_episode") if key in info}
        if isinstance(final, Mapping):
            own = numbers_of_batch(final, self.copies, ended)
        else:
            own = numbers_of_each([final[index] or {} for index in ended])
        return numbers_of_batch(outer, self.copies, ended) | own

    def _lost_lives(
        self, info: Mapping[str, Any], is_done: np.ndarray, stepped: np.ndarray
    ) -> np.ndarray:
        if "lives" not in info:
            return _NOBODY
        before, lives = self._lives, to_numpy(info["lives"]).copy()
        self._lives = lives
        if not np.count_nonzero(lives < before):
            return _NOBODY
        # Some games run on for a few frames with no lives, and then end by themselves.
        return stepped[((lives > 0) & (lives < before) & ~is_done)[stepped]]

    def _end_lives(self, lost: np.ndarray) -> None:
        """A lost life ends the episode, and the next one starts from the same observation."""
        last_obs, yes = [batch[lost] for batch in self._obs], np.ones(len(lost), bool)
        if (over := self._endings) is None:
            self._endings, self._last_obs = Endings(lost, yes, {}, yes), last_obs
            return
        goes_on = np.zeros(len(over.agents), bool) if over.goes_on is None else over.goes_on
        absent = np.full(len(lost), np.nan)
        self._last_obs = _joined(self._last_obs, last_obs)
        self._endings = Endings(
            np.append(np.asarray(over.agents), lost),
            np.append(over.terminated, yes),
            {name: np.append(values, absent) for name, values in over.numbers.items()},
            np.append(goes_on, yes),
        )

    def _mask_of(self, copies: Any) -> np.ndarray:
        mask = np.zeros(self.copies, bool)
        mask[copies] = True
        return mask

    def _frames(self) -> np.ndarray:
        """[copies, H, W, C], or [1, H, W, C] where one picture shows them all."""
        rendered = self._env.render()
        is_one = not isinstance(rendered, tuple | list) and np.ndim(rendered) != 4
        return np.array([check_frame(self._env, f) for f in ([rendered] if is_one else rendered)])


def _joined(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    joined = []
    for head, tail in zip(first, second, strict=True):
        library = library_of(tail)
        joined.append(library.concatenate([library.asarray(head, device=tail.device), tail]))
    return joined
