"""Gives a `PlayerVectorEnv` the interface of Stable-Baselines3's `VecEnv`."""

from typing import Any

import gymnasium
import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import (
    VecEnv,
    VecEnvIndices,
    VecEnvObs,
    VecEnvStepReturn,
)

from headlight_trainer.envs.adapters.vector_env import PlayerVectorEnv
from headlight_xorg.errors import HeadlightError


class SB3Adapter(VecEnv):
    """A Stable-Baselines3 `VecEnv`, which also answers sb3-contrib's calls for action masks."""

    def __init__(self, env: PlayerVectorEnv) -> None:
        if isinstance(env.single_action_space, gymnasium.spaces.Dict):
            raise HeadlightError(
                "Stable-Baselines3 cannot learn continuous and discrete actions together. "
                "Use `headlight train`, or give the agent one kind of action."
            )
        self.env = env
        self._actions = np.zeros(0)
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self) -> VecEnvObs:
        obs: VecEnvObs = self.env.reset(seed=self._seeds[0])[0]
        self._reset_seeds()
        self._reset_options()
        return obs

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        obs, reward, terminated, truncated, batch_infos = self.env.step(self._actions)
        infos: list[dict[str, Any]] = [{"TimeLimit.truncated": cut} for cut in truncated.tolist()]
        ended = terminated | truncated
        for row in np.flatnonzero(ended):
            infos[row]["terminal_observation"] = batch_infos["final_obs"][row]
        return obs, reward.astype(np.float32), ended, infos

    def close(self) -> None:
        self.env.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self.env, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        setattr(self.env, attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        """The rows share one environment, so the method is called once."""
        result = getattr(self.env, method_name)(*args, **kwargs)
        is_by_row = method_name == "action_masks"
        return [result[row] if is_by_row else result for row in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
