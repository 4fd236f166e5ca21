"""Runs a Gymnasium environment as one behaviour with one agent."""

import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainer.envs.host import Launch
from trainer.envs.spec import BehaviourSpec
from trainer.envs.uplink import Uplink
from xorg.errors import HeadlightError

if TYPE_CHECKING:
    import gymnasium


@dataclass(frozen=True)
class GymHost:
    env_id: str  # "module:Id"
    restartable: bool = True

    @property
    def behaviour(self) -> str:
        return self.env_id.rpartition(":")[2].replace("/", "-")

    def title(self, worker: int) -> str:
        return f"Environment {worker}"

    def run(self, uplink: Uplink, launch: Launch) -> None:
        # Imported here, so that the trainer's process does not pay for Gymnasium.
        from trainer.envs.gym_spaces import actions_of, sensors_of

        with closing(self._make()) as env:
            sensors, readers = zip(*sensors_of(env.observation_space), strict=True)
            continuous, branches, write_action = actions_of(env.action_space)
            spec = BehaviourSpec(self.behaviour, sensors, continuous, branches)

            def read(obs: Any) -> list[Any]:
                values = [reader(obs) for reader in readers]
                for sensor, value in zip(sensors, values, strict=True):
                    if value.shape != sensor.shape:
                        raise HeadlightError(
                            f"Observation '{sensor.name}' has shape {value.shape}, but its space "
                            f"promises {sensor.shape}. Mend the environment's observation_space."
                        )
                return values

            entries, reward, terminated = [read(env.reset(seed=launch.seed)[0])], 0.0, False
            while True:
                steps = uplink.reserve(spec, spec.name, [0] * len(entries), len(entries) - 1)
                for entry, values in enumerate(entries):
                    for column, value in zip(steps.obs, values, strict=True):
                        column[entry] = value
                steps.reward[:] = 0.0
                steps.reward[0], steps.terminated[0] = reward, terminated
                if (actions := uplink.exchange()) is None:
                    return
                obs, earned, terminated, truncated, _ = env.step(write_action(actions[spec.name]))
                entries, reward = [read(obs)], float(earned)
                if terminated or truncated:
                    # Some environments reuse their observation's memory on reset.
                    entries = [[value.copy() for value in entries[0]], read(env.reset()[0])]

    def _make(self) -> "gymnasium.Env[Any, Any]":
        import gymnasium

        # Last, so that the user's files cannot shadow installed packages.
        sys.path.append(str(Path.cwd()))
        module = self.env_id.partition(":")[0]
        try:
            return gymnasium.make(self.env_id)
        except ModuleNotFoundError as error:
            if f"No module named '{module}'" not in str(error):
                raise
            raise HeadlightError(
                f"Python has no module '{module}'. Install it, or run from the folder that has it."
            ) from None
        except (gymnasium.error.UnregisteredEnv, gymnasium.error.DependencyNotInstalled) as error:
            raise HeadlightError(f"Gymnasium cannot make '{self.env_id}': {error}") from None
