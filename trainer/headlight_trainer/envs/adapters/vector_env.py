"""All the agents of several players as one Gymnasium `VectorEnv`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

from headlight_trainer.envs.adapters.players import Players
from headlight_trainer.envs.gymnasium.codec import SpaceCodec
from headlight_trainer.envs.steps import Actions, Steps
from headlight_xorg.errors import HeadlightError

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv

_USE_PARALLEL = "Use headlight.make_parallel for this scene, or train it with `headlight train`."


class _StepResult:
    """Collects what happens to each of N rows during one step."""

    def __init__(self, rows: int) -> None:
        self.reward = np.zeros(rows)
        self.terminated = np.zeros(rows, bool)
        self.truncated = np.zeros(rows, bool)
        self.final_obs = np.full(rows, None, object)


class PlayerVectorEnv(VectorEnv[Any, Any, np.ndarray]):
    """A Gymnasium `VectorEnv` with one row for each agent of each player.

    Episodes restart within the step that ends them, and `infos["final_obs"]` holds their last
    observations. A player that fails is restarted, and its episodes are truncated.
    """

    def __init__(self, players: Players) -> None:
        modes = getattr(gymnasium.vector, "AutoresetMode", None)  # since Gymnasium 1.1
        self.metadata = {"autoreset_mode": modes.SAME_STEP if modes else "SameStep"}
        self._players = players
        players.reset()
        self._spec = players.waiting[0][0].spec
        self._behavior_ids = {players.waiting[0][0].behavior_id}  # teams of that one behavior
        self._codec = SpaceCodec.of_sensors(self._spec)
        self._rows_of_worker: list[range] = []
        self.num_envs = 0
        for worker in sorted(players.waiting):
            first = self.num_envs
            self.num_envs += sum(steps.deciding for steps in players.waiting[worker])
            self._rows_of_worker.append(range(first, self.num_envs))
        self.single_observation_space = self._codec.observation_space
        self.single_action_space = self._codec.action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._obs = [np.zeros((self.num_envs, *s.shape), s.dtype) for s in self._spec.sensors]
        self._action_mask = np.ones((self.num_envs, sum(self._spec.branches)), bool)
        self._row_of_key: dict[int, int] = {}  # of each open episode
        self._can_step = False
        self._read_decisions(_StepResult(self.num_envs))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start a new episode in every row. A `seed` restarts player N with `seed + N`."""
        if not np.all((options or {}).get("reset_mask", True)):
            raise HeadlightError("A player resets all its agents at once. Drop reset_mask.")
        if not isinstance(seed, int | np.integer | None):
            raise HeadlightError("seed must be one number: player N gets that number plus N.")
        seed = None if seed is None else int(seed)
        super().reset(seed=seed)
        self._can_step = False
        self._players.reset(seed)
        self._row_of_key.clear()
        self._read_decisions(_StepResult(self.num_envs))
        self._can_step = True
        return self._codec.to_observation(self._obs), self._infos()

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """Send one action for each row, and wait until each agent asks for its next."""
        if not self._can_step:
            raise HeadlightError("Call reset() before step(), and again after a step that raised.")
        chosen = self._codec.actions.encode(actions, self.num_envs)
        self._can_step = False
        self._players.answer(lambda steps: self._actions_of(steps, chosen))
        result = _StepResult(self.num_envs)
        while not self._players.are_all_waiting:
            polled = self._players.receive()
            for worker in polled.lost_workers:
                self._truncate(worker, result)
            for steps in polled.steps:
                self._read_endings(steps, result)
        self._read_decisions(result)
        self._can_step = True
        infos = self._infos()
        if (ended := result.terminated | result.truncated).any():
            infos |= {"final_obs": result.final_obs, "_final_obs": ended}
            infos |= {"final_info": {}, "_final_info": ended.copy()}
        obs = self._codec.to_observation(self._obs)
        return obs, result.reward, result.terminated, result.truncated, infos

    def action_masks(self) -> np.ndarray:
        """[N, sum(branches)] True where an action is allowed now."""
        return self._action_mask.copy()

    def set_environment_parameters(self, parameters: Mapping[str, Any]) -> None:
        """Send numbers or samplers, written as in a config, with the next step or reset."""
        self._players.set_parameters(parameters)

    def to_sb3(self) -> "VecEnv":
        """This environment as a Stable-Baselines3 `VecEnv`, which logs episode returns."""
        try:
            from stable_baselines3.common.vec_env import VecMonitor

            from headlight_trainer.envs.adapters.sb3 import SB3Adapter
        except ModuleNotFoundError as error:
            raise HeadlightError(
                f"to_sb3 needs {error.name}. Run: pip install 'headlight-rl[sb3]'"
            ) from None
        return VecMonitor(SB3Adapter(self))

    def close_extras(self, **_: Any) -> None:
        self._players.close()

    def _infos(self) -> dict[str, Any]:
        if not self._spec.branches:
            return {}
        everywhere = np.ones(self.num_envs, bool)
        return {"action_mask": self._action_mask.astype(np.int8), "_action_mask": everywhere}

    def _actions_of(self, steps: Steps, chosen: Actions) -> Actions:
        rows = [self._row_of_key[key] for key in steps.agent[steps.ended :].tolist()]
        return Actions(chosen.continuous[rows], chosen.discrete[rows])

    def _truncate(self, worker: int, result: _StepResult) -> None:
        for key, row in list(self._row_of_key.items()):
            if row in self._rows_of_worker[worker]:
                del self._row_of_key[key]
                result.truncated[row] = True
                result.final_obs[row] = self._codec.to_observation(self._obs, row)

    def _read_endings(self, steps: Steps, result: _StepResult) -> None:
        for entry, key in enumerate(steps.agent[: steps.ended].tolist()):
            row = self._row_of_key.pop(key)
            result.reward[row] = steps.reward[entry]
            result.terminated[row] = steps.terminated[entry]
            result.truncated[row] = not steps.terminated[entry]
            result.final_obs[row] = self._codec.to_observation(steps.obs, entry)

    def _read_decisions(self, result: _StepResult) -> None:
        """Copy each waiting agent's observation to its row. A new episode takes a free row."""
        taken = set(self._row_of_key.values())
        for worker, held in self._players.waiting.items():
            free = [row for row in reversed(self._rows_of_worker[worker]) if row not in taken]
            self._check_fit(worker, held, len(free))
            for steps in held:
                deciding = slice(steps.ended, None)
                keys, goes_on = steps.agent[deciding].tolist(), ~steps.episode_start[deciding]
                for key in keys:
                    if key not in self._row_of_key:
                        self._row_of_key[key] = free.pop()
                rows = np.array([self._row_of_key[key] for key in keys])
                result.reward[rows[goes_on]] = steps.reward[deciding][goes_on]
                self._action_mask[rows] = steps.action_mask[deciding]
                for column, values in zip(self._obs, steps.obs, strict=True):
                    column[rows] = values[deciding]

    def _check_fit(self, worker: int, held: list[Steps], free_rows: int) -> None:
        for steps in held:
            if steps.behavior_id in self._behavior_ids:
                continue
            if steps.spec.name != self._spec.name or not steps.spec.fits(self._spec):
                raise HeadlightError(
                    f"The scene has the behaviors '{min(self._behavior_ids)}' and "
                    f"'{steps.behavior_id}', and a VectorEnv holds only one. {_USE_PARALLEL}"
                )
            self._behavior_ids.add(steps.behavior_id)
        rows = len(self._rows_of_worker[worker])
        starting = sum(int(steps.episode_start[steps.ended :].sum()) for steps in held)
        going_on = sum(steps.deciding for steps in held) - starting
        if going_on < rows - free_rows:
            raise HeadlightError(
                f"Only {going_on} of the {rows - free_rows} agents in mid-episode asked for a "
                "decision, and a VectorEnv needs all of them at each step. Give all agents the "
                f"same Decision Period and Decision Step. {_USE_PARALLEL}"
            )
        if starting != free_rows:
            raise HeadlightError(
                f"A player had {rows} agents, and now {going_on + starting} ask for a decision. A "
                f"VectorEnv needs a fixed number. {_USE_PARALLEL}"
            )
