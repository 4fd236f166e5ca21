"""A batched environment as the agents of one behavior, with no Python for each copy."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Env

from headlight_trainer.envs.arrays import beside, cast, is_tensor, library_of, to_numpy
from headlight_trainer.envs.gymnasium.batch import EnvBatch
from headlight_trainer.envs.gymnasium.behavior_writer import BehaviorWriter
from headlight_trainer.envs.gymnasium.checks import check_frame, check_reset
from headlight_trainer.envs.gymnasium.factory import EnvFactory
from headlight_trainer.envs.gymnasium.infos import Numbers, numbers_of_batch, numbers_of_each
from headlight_trainer.envs.gymnasium.parameters import EnvParameters
from headlight_trainer.envs.gymnasium.scores import Endings
from headlight_trainer.envs.gymnasium.wrappers import total_unscaled_rewards
from headlight_trainer.envs.steps import Actions, Steps, draw_actions
from headlight_trainer.envs.vector.autoreset import (
    Autoreset,
    RandomStep,
    find_autoreset,
    known_autoreset,
    undeclared,
)
from headlight_trainer.envs.vector.conventions import core_of, envpool_config, single_spaces
from headlight_trainer.envs.vector.parameters import BatchParameters
from headlight_trainer.envs.vector.seen import Seen, SeenReader, has_entry_for_each
from headlight_trainer.envs.worker.step_writer import StepWriter
from headlight_xorg.errors import HeadlightError

NO_FINAL_OBS = (
    "It resets without giving info['final_obs'], so a truncated episode is bootstrapped from the "
    "observation before its last."
)
_NOBODY = np.zeros(0, np.int64)
_MAX_WATCHED_COPIES = 64


class VectorEnvBatch(EnvBatch):
    """Drives one vector environment in any of Gymnasium's three autoreset modes."""

    def __init__(self, factory: EnvFactory, env: Any, parameters: EnvParameters) -> None:
        super().__init__(factory, [env], parameters)
        self.copies = int(core_of(env).num_envs)
        self.device: Any = None  # of its tensors, if it gives any
        observation_space, action_space = single_spaces(env)
        self._check_kinds([observation_space])
        self._env = env
        self._space_codec = self._codec(observation_space, action_space)
        action_masks = self._mask_method(env) if self._space_codec.actions.branches else None
        self._reader = SeenReader(self._space_codec, self.copies, action_masks)
        self._parameters = BatchParameters(env, self.copies, parameters)
        self._autoreset = known_autoreset(env, factory.options.get("autoreset", "auto"))
        self._is_autoreset_assumed = False
        self._ends_on_life_loss = factory.options.get("end_on_life_loss", False)
        self._is_envpool = bool(envpool_config(env))
        self._everyone = self._deciding = np.arange(self.copies)
        self._endings: Endings | None = None
        self._gives_final_obs = False
        self._warning = ""

    def reset(self, seeds: Sequence[int] | None = None) -> None:
        self._forget_games()
        arguments = self._parameters.prepare(self._everyone)
        if seeds and not self._is_envpool:  # which takes its seed when it is made
            arguments["seed"] = seeds[0] % (2**31 - self.copies)
        self._reset_all(arguments)
        if not self.behaviors:
            factory, frame = self.factory, self._frames()[0] if self.factory.renders else None
            self._behavior = BehaviorWriter(
                factory.behavior, self._space_codec, factory, frame=frame
            )
            self.behaviors[factory.behavior] = self._behavior
            if envpool_config(self._env).get("reward_clip"):
                self._behavior.clips_rewards = True
            totals = np.zeros(self.copies)
            if self.device is None and total_unscaled_rewards(self._env, totals):
                self._behavior.scorekeeper.unscaled_returns = totals
        if self._autoreset is None:
            self._find_autoreset()
            self._forget_games()
            self._reset_all(arguments)

    def step(self, actions: Mapping[str, Actions]) -> None:
        before, stepped = self._seen, self._deciding
        if self._autoreset is Autoreset.SAME_STEP and not self._gives_final_obs:
            before = before.copy()
        chosen = self._padded(actions.get(self._behavior.spec.name))
        self._reward, terminated, truncated, info = self._step_env(chosen, to_numpy)
        is_done = terminated | truncated
        if self._is_autoreset_assumed and self._endings and self._endings.goes_on is None:
            self._check_autoreset(is_done)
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
        ids, reward = deciding, self._reward
        obs, mask = self._seen if len(deciding) == self.copies else self._seen.of(deciding)
        if endings:
            ids = np.concatenate([endings.agents, deciding])
            obs, reward = joined(self._last.obs, obs), reward[ids]
            # The reward belongs to the episode that has ended, and spoils only that one.
            reward[len(endings.agents) :][self._mask_of(endings.agents)[deciding]] = 0
        steps = behavior.write(writer, behavior.spec.name, ids, obs, reward, endings)
        if endings and self._last.mask is not None:  # those of lost lives come last, and have none
            steps.action_mask[: len(self._last.mask)] = to_numpy(self._last.mask)
        if mask is not None:
            steps.action_mask[steps.ended :] = to_numpy(mask)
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

    def _reset_all(self, arguments: Mapping[str, Any]) -> None:
        obs, info = check_reset(self._env, self._env.reset(**arguments))
        self._seen = self._reader.read(obs, info)
        self.device = next((batch.device for batch in self._seen.obs if is_tensor(batch)), None)
        self._deciding, self._reward = self._everyone, np.zeros(self.copies)
        self._endings = None
        self._lives = to_numpy(info["lives"]).copy() if "lives" in info else np.zeros(1)

    def _start_episodes(self, ended: np.ndarray) -> None:
        """Draw the parameters of the `ended` copies, and reset them if that is left to us."""
        arguments = self._parameters.prepare(ended)
        if self._autoreset is not Autoreset.DISABLED:
            return
        is_ended, mask = self._mask_of(ended), self._seen.mask
        options = arguments.get("options", {}) | {"reset_mask": is_ended}
        if isinstance(core_of(self._env), Env):  # as ManiSkill takes them
            options["env_idx"] = self._on_device(ended)
        self._seen = self._reader.read(*check_reset(self._env, self._env.reset(options=options)))
        if mask is not None:  # the info may hold only the masks of the copies that were reset
            mask = library_of(mask).asarray(mask, copy=True)
            mask[ended] = True if self._seen.mask is None else beside(self._seen.mask[ended], mask)
            self._seen = self._seen._replace(mask=mask)

    def _step_env(self, actions: Actions, as_array: Any) -> tuple[Any, Any, Any, dict[str, Any]]:
        """Step and see. Returns the rewards, terminations and truncations `as_array`, and info."""
        result = self._env.step(self._space_codec.actions.batched(self._on_device(actions)))
        try:
            obs, *columns, info = result
            info = info if isinstance(info, dict) else {}
            reward, terminated, truncated = (as_array(c).reshape(self.copies) for c in columns)
        except (TypeError, ValueError, RuntimeError):
            raise HeadlightError(
                f"{type(core_of(self._env)).__name__}.step() must return (observations, rewards, "
                f"terminated, truncated, info), with {self.copies} values in each of the middle "
                "three."
            ) from None
        if self._is_envpool:  # whose Atari games give the unclipped reward there
            reward = info.get("reward", reward)
        self._seen = self._reader.read(obs, info)
        return cast(reward, "float32"), cast(terminated, "bool"), cast(truncated, "bool"), info

    def _padded(self, actions: Actions | None) -> Actions:
        """A copy that is about to reset has no action, and ignores the one that it gets."""
        if actions and len(self._deciding) == self.copies:
            return actions
        spec = self._behavior.spec
        padded = Actions(
            np.zeros((self.copies, spec.continuous), np.float32),
            np.zeros((self.copies, len(spec.branches)), np.int64),
        )
        for whole, given in zip(padded, actions or (), strict=False):
            whole[self._deciding] = to_numpy(given)
        return padded

    def _on_device(self, values: Any) -> Any:
        if self.device is None:
            return values
        if isinstance(values, Actions):
            return Actions(*map(self._on_device, values))
        return sys.modules["torch"].as_tensor(values, device=self.device)

    def _find_autoreset(self) -> None:
        self._autoreset = find_autoreset(self._random_steps())
        if self._autoreset is None:
            # A batch that poses as one gymnasium.Env usually resets within its step.
            poses = isinstance(core_of(self._env), Env)
            self._autoreset = Autoreset.SAME_STEP if poses else Autoreset.NEXT_STEP
            self._is_autoreset_assumed = True
        elif self._autoreset is Autoreset.DISABLED:
            others = self._watched_obs()[1:]
            self._start_episodes(self._everyone[:1])
            if not np.array_equal(others, self._watched_obs()[1:]):
                raise undeclared("it neither resets one by itself nor lets us reset only one")

    def _random_steps(self) -> Iterator[RandomStep]:
        spec, random = self._behavior.spec, np.random.default_rng(0)
        allowed = np.ones((self.copies, sum(spec.branches)), bool)
        reward, info = np.zeros(self.copies), dict[str, Any]()
        terminated = truncated = np.zeros(self.copies, bool)
        while True:
            columns = reward, terminated | truncated, truncated
            watched = [column[:_MAX_WATCHED_COPIES].copy() for column in columns]
            has_final_obs = "final_obs" in info or "final_observation" in info
            yield RandomStep(self._watched_obs(), watched[0], watched[1], watched[2], has_final_obs)
            mask = allowed if self._seen.mask is None else to_numpy(self._seen.mask)
            actions = draw_actions(spec, mask, random)
            reward, terminated, truncated, info = self._step_env(actions, to_numpy)

    def _watched_obs(self) -> np.ndarray:
        batches = (to_numpy(batch[:_MAX_WATCHED_COPIES]) for batch in self._seen.obs)
        return np.nan_to_num(np.hstack([b.reshape(len(b), -1).astype(float) for b in batches]))

    def _check_autoreset(self, is_done: np.ndarray) -> None:
        """Hold the step after an ending against a mode that was only assumed."""
        assert self._endings
        ended = np.asarray(self._endings.agents)
        is_paid = self._autoreset is Autoreset.NEXT_STEP and self._reward[ended].any()
        if is_paid or is_done[ended].any():
            raise undeclared("its first episodes were too long to show it")

    def _end_episodes(
        self,
        ended: np.ndarray,
        terminated: np.ndarray,
        truncated: np.ndarray,
        info: Mapping[str, Any],
        before: Seen,
    ) -> None:
        goes_on = None
        if self._is_envpool and "terminated" in info:  # its episodic_life ends at a lost life
            goes_on = (info["terminated"][ended] == 0) & ~truncated[ended]
        self._endings = Endings(ended, terminated[ended], self._numbers(info, ended), goes_on)
        last = self._seen
        if self._autoreset is Autoreset.SAME_STEP or self._is_autoreset_assumed:
            if final := self._reader.read_final(info, before):
                last, self._gives_final_obs = final, True
                self._autoreset, self._is_autoreset_assumed = Autoreset.SAME_STEP, False
            elif self._autoreset is Autoreset.SAME_STEP:
                last = before
                self._warning = self._warning if terminated[ended].all() else NO_FINAL_OBS
        self._last = last.of(ended)
        self._reward = self._reward.copy()  # a reset may write over it
        self._start_episodes(ended)
        if self._autoreset is Autoreset.NEXT_STEP:
            self._deciding = (~self._mask_of(ended)).nonzero()[0]

    def _numbers(self, info: Mapping[str, Any], ended: np.ndarray) -> Numbers:
        numbers, final = (
            numbers_of_batch(last_info(info), self.copies, ended),
            info.get("final_info"),
        )
        if has_entry_for_each(final):
            numbers |= numbers_of_each([final[index] or {} for index in ended])  # type: ignore[index]
        return numbers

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
        last_obs, yes = self._seen.of(lost).obs, np.ones(len(lost), bool)
        if (over := self._endings) is None:
            self._endings, self._last = Endings(lost, yes, {}, yes), Seen(last_obs, None)
            return
        goes_on = np.zeros(len(over.agents), bool) if over.goes_on is None else over.goes_on
        absent = np.full(len(lost), np.nan)
        self._last = Seen(joined(self._last.obs, last_obs), self._last.mask)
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


def last_info(info: Mapping[str, Any]) -> Mapping[str, Any]:
    """Take the part of a batch's info that describes the episodes which have just ended."""
    if (final := info.get("final_info")) is None:
        return info
    # The rest is of the new episodes, but for what a wrapper outside has added.
    outer = {key: info[key] for key in ("episode", "_episode") if key in info}
    return {**outer, **final} if isinstance(final, Mapping) else outer


def joined(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    """Concatenate two batches of each leaf, on the device of the second."""
    return [
        library_of(tail).concatenate([beside(head, tail), tail])
        for head, tail in zip(first, second, strict=True)
    ]
