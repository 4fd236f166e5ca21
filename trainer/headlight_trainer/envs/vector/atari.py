"""Atari games with the standard preprocessing (Mnih et al., 2015; Machado et al., 2018).

Rewards stay unclipped, games whole and frames unstacked here. The trainer does those three itself,
so that it knows the true score and stores each frame once.
"""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorWrapper
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers import AtariPreprocessing, TimeLimit

from headlight_trainer.envs.gymnasium.parameters import has_layer, layers_of
from headlight_trainer.utils.cores import own_cores
from headlight_xorg.errors import HeadlightError

_FRAME_SKIP = 4
DECISIONS_PER_S = 60 / _FRAME_SKIP
_SCREEN = (210, 160)


def is_atari_spec(spec: EnvSpec) -> bool:
    """Tell whether `spec` is that of one of ALE's games."""
    return str(spec.entry_point).startswith("ale_py.")


def is_raw_atari(env: Any) -> bool:
    """Tell whether `env` is a single game that still shows its whole screen."""
    is_game = has_layer(env, "AtariEnv")
    shape: Any = getattr(getattr(env, "observation_space", None), "shape", None) or ()
    return is_game and len(shape) > 1 and shape[0] >= _SCREEN[0] and shape[1] == _SCREEN[1]


def make_atari_batch(spec: EnvSpec, copies: int, workers: int, kwargs: Mapping[str, Any]) -> Any:
    """Make ALE's own batch of a game, which skips, pools and scales frames in C++."""
    from ale_py.vector_env import AtariVectorEnv

    ours: dict[str, Any] = {
        "frameskip": _FRAME_SKIP,
        "stack_num": 1,
        "reward_clipping": False,
        "autoreset_mode": "SameStep",
        "num_threads": min(copies, math.ceil(own_cores() / workers)),
    }
    env: Any = AtariVectorEnv(num_envs=copies, **spec.kwargs | ours | dict(kwargs))
    return LatestFrame(env) if env.single_observation_space.shape[0] == 1 else env


def preprocess_single(
    env: gymnasium.Env[Any, Any], kwargs: Mapping[str, Any], as_in_format_2: bool = False
) -> gymnasium.Env[Any, Any]:
    """Wrap one raw game so that it plays and looks as a copy in `make_atari_batch` does.

    In format 2 it got no FIRE at its start, and a game that skips frames itself was not max-pooled.
    """
    game: Any = env.unwrapped
    skips_itself, frame_skip = game._frameskip != 1, kwargs.get("frameskip", _FRAME_SKIP)
    if as_in_format_2:
        frame_skip = 1 if skips_itself else _FRAME_SKIP
    else:
        for layer in layers_of(env):
            if isinstance(layer, TimeLimit) and skips_itself:  # it will now count single frames
                layer._max_episode_steps *= frame_skip
        game._frameskip, env = 1, _FireAtStart(env)
    try:
        return AtariPreprocessing(env, frame_skip=frame_skip)
    except gymnasium.error.DependencyNotInstalled:
        raise HeadlightError(
            "Preprocessing a game that comes from a factory or has wrappers takes OpenCV. "
            "Run `pip install 'headlight-rl[atari]'`."
        ) from None


class _FireAtStart(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Presses FIRE, without which some games never begin."""

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        game: Any = self.unwrapped
        result = self.env.reset(**arguments)
        for action in game.ale.getMinimalActionSet():
            if action.name == "FIRE":
                game.ale.act(action)
        return result


class LatestFrame(VectorWrapper):
    """Drops the axis of a frame stack of one."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        frame = spaces.Box(0, 255, env.single_observation_space.shape[1:], np.uint8)
        self.single_observation_space = frame
        self.observation_space = batch_space(frame, env.num_envs)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**arguments)
        return obs[:, 0], info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(actions)
        if "final_obs" in info:
            info["final_obs"] = info["final_obs"][:, 0]
        return obs[:, 0], reward, terminated, truncated, info
