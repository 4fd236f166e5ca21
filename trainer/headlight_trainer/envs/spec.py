"""What a behavior observes and does."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from headlight_trainer.utils import limits
from headlight_xorg.errors import HeadlightError

# The names of extra sensors, which an evaluation films or records and no policy reads: what
# render() draws, and the bytes of each part of an observation before any preprocessing.
FRAME_SENSOR, RAW_PREFIX = "rendered frame", "raw:"


@dataclass(frozen=True)
class Sensor:
    """Describes one observation. Images are [H, W, C]; uint8 means value / 255."""

    name: str
    shape: tuple[int, ...]
    dtype: str = "float32"
    is_goal: bool = False
    is_entities: bool = False
    # The image arrives as [C, H, W], and stays so in the host's memory behind [H, W, C] views.
    channels_first: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        if not self.shape or min(self.shape) < 0 or (self.is_image and min(self.shape) == 0):
            raise HeadlightError(f"Sensor '{self.name}' has the impossible shape {self.shape}.")
        if self.nbytes > limits.OBSERVATION_BYTES:
            raise HeadlightError(
                f"Sensor '{self.name}' with shape {self.shape} is over the limit of "
                f"{limits.OBSERVATION_BYTES // limits.MIB} MiB per observation. Make it smaller."
            )

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class BehaviorSpec:
    """Describes the sensors and actions of the agents that share one policy."""

    name: str
    sensors: tuple[Sensor, ...]
    continuous: int = 0
    branches: tuple[int, ...] = ()
    stack: int = 1  # the policy sees this many of each sensor's latest observations
    # Some continuous action has no bound, so actions may be sent beyond -1..1.
    unbounded_actions: bool = field(default=False, compare=False, kw_only=True)
    # The names of the sensors that the policy does not read. Only a policy's own spec has them.
    critic_only: tuple[str, ...] = field(default=(), compare=False, kw_only=True)
    # What using the policy elsewhere takes. Both are saved with checkpoints and models.
    unity_package: str = field(default="", compare=False)  # the player's version, if it is known
    spaces: dict[str, Any] | None = field(default=None, compare=False)  # Gymnasium's, as JSON
    float_image_order: str = field(default="auto", compare=False)  # recordings are read by it too

    def __post_init__(self) -> None:
        outputs = self.continuous + sum(self.branches)
        in_range = 0 < outputs <= limits.ACTION_OUTPUTS
        if not in_range or self.continuous < 0 or min(self.branches, default=1) < 1:
            raise HeadlightError(
                f"Behavior '{self.name}' has {self.continuous} continuous actions and discrete "
                f"branches {list(self.branches)}. It needs from 1 to {limits.ACTION_OUTPUTS:,} "
                "action outputs, and no empty branch."
            )
        if not any(sensor.size for sensor in self.sensors):
            raise HeadlightError(f"Behavior '{self.name}' observes nothing. Give it a sensor.")

    @property
    def is_from_unity(self) -> bool:
        return self.spaces is None

    @property
    def stacked_sensors(self) -> tuple[Sensor, ...]:
        """As the policy sees them: joined along the last axis, oldest first."""
        return tuple(
            replace(s, shape=(*s.shape[:-1], s.shape[-1] * self.stack)) for s in self.sensors
        )

    def with_critic_only(self, names: Sequence[str] | None) -> "BehaviorSpec":
        """Hide these sensors or Dict keys from the policy. None means Isaac Lab's critic group."""
        own = [sensor.name for sensor in self.sensors]

        def under(key: str) -> list[str]:
            return [name for name in own if f"{name}.".startswith(f"{key}.")]

        if names is None:
            names = ["critic"] if self.spaces and under("policy") and under("critic") else []
        hidden = tuple(name for name in own if any(name in under(key) for key in names))
        if unknown := [key for key in names if not under(key)]:
            problem = f"names '{unknown[0]}', but '{self.name}' has no such sensor"
        elif not any(sensor.size for sensor in self.sensors if sensor.name not in hidden):
            problem = f"leaves the policy of '{self.name}' nothing to observe"
        else:
            return replace(self, critic_only=hidden)
        raise HeadlightError(
            f"network_settings.critic_only {problem}. Name some of these: {', '.join(own)}."
        )

    def fits(self, other: "BehaviorSpec") -> bool:
        """Whether one policy can serve both. Sensors' names do not matter."""
        mine, theirs = (
            (spec.continuous, spec.branches, [replace(s, name="") for s in spec.stacked_sensors])
            for spec in (self, other)
        )
        return mine == theirs

    def describe(self) -> str:
        sensors = ", ".join(
            f"{sensor.name} {'x'.join(map(str, sensor.shape))}"
            + " (critic only)" * (sensor.name in self.critic_only)
            for sensor in self.stacked_sensors
        )
        actions = []
        if self.continuous:
            actions.append(f"{self.continuous} continuous")
        if self.branches:
            actions.append(f"discrete {list(self.branches)}")
        return f"observes {sensors}; actions: {' and '.join(actions)}"
