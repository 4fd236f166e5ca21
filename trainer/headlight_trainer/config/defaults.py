"""Settings for a Gymnasium environment that is given none. They follow from its spaces."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from headlight_trainer.config.algorithms import traits_of
from headlight_trainer.config.document import Document
from headlight_trainer.config.hyperparameters import OnPolicySettings, PpoSettings

_MANY_COPIES = 128
_STEPS_PER_COPY = 24  # of many copies, as in rsl_rl
_MIN_STEPS_PER_COPY = 32  # of fewer
_MAX_DEMO_PLAYERS = 8  # with more, a buffer would hold under 16 steps of each agent


class EnvInfo(NamedTuple):
    """What a first look at the environment shows. Without one, it is taken for a cheap one."""

    smallest_image_side: int | None = None
    is_cheap: bool = True
    cores: int = 1
    is_batched: bool = False
    copies: int | None = None  # a batched environment's own number, if it has one
    has_spare_cores: bool = False  # and a step costs enough to move to them
    has_unbounded_actions: bool = False


class SensorInfo(Protocol):
    """What a preset may read of a sensor. Images are [H, W, C]."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def nbytes(self) -> int: ...


class BehaviorInfo(Protocol):
    """What a preset may read of a behavior, once its first agent has appeared."""

    @property
    def name(self) -> str: ...
    @property
    def sensors(self) -> Sequence[SensorInfo]: ...
    @property
    def continuous(self) -> int: ...
    @property
    def branches(self) -> tuple[int, ...]: ...
    @property
    def critic_only(self) -> tuple[str, ...]: ...
    def with_critic_only(self, names: Sequence[str] | None) -> "BehaviorInfo": ...


class Hardware(NamedTuple):
    """What the training device suits."""

    size: str = "small"  # the preset_size of a behavior that names none
    gpu_bytes: int = 0  # all of its memory, or 0 on a CPU


class Situation(NamedTuple):
    """All that a preset may base one behavior's settings on."""

    env: str | None
    env_info: EnvInfo
    num_envs: int | None  # if the user gave a number
    own: Document  # the user's keys for the behavior, with typed values
    behavior: BehaviorInfo | None  # None until its first agent appears
    hardware: Hardware = Hardware()


def gym_num_envs(trainer: str, env_info: EnvInfo) -> int:
    """The number of copies of the environment to run."""
    if env_info.copies:
        return env_info.copies
    if env_info.has_spare_cores and traits_of(trainer).on_policy:
        # A turn of the trainer costs about the same for any number of copies.
        return min((4 if env_info.is_cheap else 2) * env_info.cores, 64)
    if env_info.is_cheap:
        return 8 if traits_of(trainer).on_policy else 4
    return min(2 * env_info.cores, 64)


def demo_num_envs(env_info: EnvInfo) -> int:
    """The number of the demo's players: one for each core, and one that waits for actions."""
    return min(env_info.cores + 1, _MAX_DEMO_PLAYERS)


def gym_defaults(trainer: str, env_info: EnvInfo, num_envs: int | None = None) -> dict[str, Any]:
    """One behavior's settings, with what the algorithm declares laid over the common ones."""
    side, traits = env_info.smallest_image_side, traits_of(trainer)
    own = traits.defaults(has_images=bool(side))
    network = {
        "normalize": traits.on_policy,
        "hidden_units": 64 if traits.on_policy and not side else 128,
        "vis_encode_type": "small" if side and side < 36 else "simple",
    }
    common = {
        "hyperparameters": {},
        "normalize_reward": traits.on_policy,
        "max_steps": 100_000,
        "time_horizon": 256,
        "summary_freq": 5000,
    }
    settings: dict[str, Any] = common | own
    settings |= {"network_settings": network | own.get("network_settings", {})}
    copies = num_envs or gym_num_envs(trainer, env_info)
    if copies >= _MANY_COPIES and issubclass(traits.Settings, OnPolicySettings):
        return _for_many_copies(settings, copies)
    hyper = settings["hyperparameters"] = dict(settings["hyperparameters"])
    if traits.on_policy and "buffer_size" in hyper:
        growth = max(1, _MIN_STEPS_PER_COPY * copies / hyper["buffer_size"])
        for key in hyper.keys() & {"buffer_size", "batch_size"}:
            hyper[key] = round(growth * hyper[key])
    if issubclass(traits.Settings, PpoSettings) and not env_info.has_unbounded_actions:
        hyper.setdefault("init_std", 3.0)  # half of an action's range
    return settings


def _for_many_copies(settings: dict[str, Any], copies: int) -> dict[str, Any]:
    """The usual buffer would hold hardly a step of each copy."""
    size = _STEPS_PER_COPY * copies
    hyper = {"buffer_size": size, "batch_size": size // 4, "num_epoch": 5}
    return settings | {
        "hyperparameters": settings["hyperparameters"] | hyper,
        "max_steps": 100 * size,
        "summary_freq": 5 * size,
    }
