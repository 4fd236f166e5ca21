"""The preset efficient: SAC or DQN with the keys that save steps. See docs/speed.md."""

from typing import Any

from headlight_trainer.config.algorithms import traits_of
from headlight_trainer.config.defaults import Situation
from headlight_trainer.config.env_names import DEMO
from headlight_trainer.config.network import MemorySettings

TRAINERS = ("sac", "dqn")

_REPLAY_BYTES = 2 * 2**30
_REPLAY_SHARE_OF_A_GPU = 0.4
_MAX_STEPS_PER_UPDATE = 64  # of the size large, as in Beyond the Rainbow
_MIN_UPDATES = 10_000  # in a whole run, before the size large takes fewer for a fast scene
STEPS_SAVED = 3  # PPO needs at least this many times the preset's steps
# A pace is the steps a second that the preset's updates keep up with: on two cores and on an H100
# as measured from cameras, and on a GPU from vectors by estimate.
_PACE_OF_SAC, _PACE_OF_DQN, _PACE_ON_A_GPU, _PACE_OF_CAMERAS_ON_A_GPU = 100, 300, 1000, 8000
PACE_OF_SMALL_ON_A_GPU = 3000  # with cameras
_USUAL_COPIES = 32
# With less random play, the size large can settle on standing still in unfamiliar states.
_EXPLORATION_STEPS = {"small": 1500, "large": 5000}
_GAMMA_ANNEAL_UPDATES = 5000  # over which the discount rises, at least, at the size large
_MIN_SEQUENCES = 8
_MAX_CHOICES_WITH_BINS = 64

_SAC = {"tau": 0.02, "init_entcoef": 0.005, "target_entropy": -2.5, "shared_encoder": True}
_SAC_WITH_IMAGES = {"batch_size": 64, "policy_delay": 2, "n_step": 3}
_DQN = {"exploration_final": 0.01, "exploration_temperature": 0.02}
_DQN_WITH_IMAGES = {
    "batch_size": 32,
    "auto_steps_per_update": [1.5, 2.0],  # with more updates, it learns its replay by heart
    "target_sync_updates": 50,
    "n_step": 5,
    "double": False,
}
_DQN_WITHOUT_IMAGES = {
    "auto_steps_per_update": [1.0, 2.0],
    "target_sync_updates": 100,
    "gamma_steps": 5000,
    "value_bins": None,
}
_LARGE_BATCH_SIZE, _LARGE_BATCH_SIZE_OF_DQN_WITH_IMAGES = 512, 256
# Few updates need frequent target syncs. Double Q-learning and a low discount keep those stable.
_LARGE_DQN_WITH_IMAGES = {"target_sync_updates": 16, "double": True, "initial_gamma": 0.9}


def break_even(has_gpu: bool, has_cameras: bool, is_discrete: bool) -> int:
    """The environments' steps a second above which PPO is expected to reach a score sooner."""
    if has_gpu:
        return STEPS_SAVED * (_PACE_OF_CAMERAS_ON_A_GPU if has_cameras else _PACE_ON_A_GPU)
    return STEPS_SAVED * (_PACE_OF_DQN if is_discrete else _PACE_OF_SAC)


def choose_trainer(situation: Situation) -> str:
    """DQN for discrete actions and SAC for all others, unless the user's keys need the other."""
    behavior, own = situation.behavior, situation.own
    needs_critic = own.get(("network_settings", "critic")) or _has_critic_only(situation)
    if (behavior and behavior.continuous) or needs_critic:
        return "sac"
    keys = set(own.get(("hyperparameters",)) or ())
    preferred = ("dqn", "sac") if behavior else TRAINERS
    return min(preferred, key=lambda name: len(keys - traits_of(name).Settings.model_fields.keys()))


def settings_for(trainer: str, situation: Situation) -> dict[str, Any]:
    """One behavior's settings. Until it has appeared, it is taken to observe a vector."""
    behavior = situation.behavior
    sensors = behavior.sensors if behavior else ()
    has_images = any(len(sensor.shape) == 3 for sensor in sensors)
    settings = _tuned(trainer, has_images)
    hyper = settings["hyperparameters"]
    if behavior and behavior.branches and trainer == "sac":
        hyper["init_entcoef"] = 0.02
    if behavior and sum(behavior.branches) > _MAX_CHOICES_WITH_BINS:
        hyper["value_bins"] = None  # the last layer has weights for each bin of each choice
    settings["preset_size"] = situation.own.get(("preset_size",)) or situation.hardware.size
    _fit_to_the_run(settings, situation, has_images)
    _fit_to_own_keys(settings, situation)
    room = int(_REPLAY_SHARE_OF_A_GPU * situation.hardware.gpu_bytes) or _REPLAY_BYTES
    rows = min(hyper["buffer_size"], room // max(1, sum(s.nbytes for s in sensors)))
    batch_size = situation.own.get(("hyperparameters", "batch_size")) or hyper["batch_size"]
    hyper["buffer_size"] = max(rows, 4 * batch_size)
    return settings


def _tuned(trainer: str, has_images: bool) -> dict[str, Any]:
    hyper = {
        "learning_rate": 1e-3,
        "learning_rate_schedule": "linear",
        "batch_size": 128,
        "steps_per_update": "auto",
        "auto_steps_per_update": [0.25, 1.0],
        "initial_gamma": 0.95,
        "gamma_steps": 50_000,
        "random_shift": 0.05,
        "value_bins": 65,
    }
    network = {
        "normalize": True,
        "layer_norm": True,
        "hidden_units": 128,
        "vis_encode_type": "normalized",
    }
    if trainer == "sac":
        hyper |= _SAC | (_SAC_WITH_IMAGES if has_images else {})
    else:
        hyper |= _DQN | (_DQN_WITH_IMAGES if has_images else _DQN_WITHOUT_IMAGES)
    return {
        "trainer_type": trainer,
        "hyperparameters": hyper,
        "network_settings": network,
        "normalize_reward": True,
    }


def _fit_to_the_run(settings: dict[str, Any], situation: Situation, has_images: bool) -> None:
    """Scale the settings to the size, the length of the run, and a large batch of environments."""
    hyper, is_large = settings["hyperparameters"], settings["preset_size"] == "large"
    copies = situation.num_envs or situation.env_info.copies or 1
    # As in FastTD3, many copies get fewer and larger gradient steps.
    scale = max(1, copies // _USUAL_COPIES)
    usual_steps = 20_000 if situation.env == DEMO else 100_000 * scale
    if is_large and has_images:
        usual_steps = max(usual_steps, 500_000)
    steps = settings["max_steps"] = situation.own.get(("max_steps",)) or usual_steps
    settings["summary_freq"] = max(1000 * scale, usual_steps // 100)
    hyper["buffer_init_steps"] = min(steps // 5, 500 * scale)
    hyper["buffer_size"] = min(max(2 * steps, 100_000), 1_000_000)
    hyper["gamma_steps"] *= scale
    hyper["batch_size"] *= min(scale, 16)
    hyper["auto_steps_per_update"] = [scale * each for each in hyper["auto_steps_per_update"]]
    if settings["trainer_type"] == "dqn":
        exploration_steps = scale * _EXPLORATION_STEPS[settings["preset_size"]]
        hyper["exploration_steps"] = max(1, min(steps // 3, exploration_steps))
    if is_large:
        _enlarge(settings, has_images)


def _enlarge(settings: dict[str, Any], has_images: bool) -> None:
    """Take fewer and larger gradient steps, since on a GPU a small one pays mostly for launches."""
    trainer, hyper, steps = (settings[k] for k in ("trainer_type", "hyperparameters", "max_steps"))
    is_dqn_with_images = trainer == "dqn" and has_images
    batch_size = _LARGE_BATCH_SIZE_OF_DQN_WITH_IMAGES if is_dqn_with_images else _LARGE_BATCH_SIZE
    settings["network_settings"]["hidden_units"] *= 2
    growth = max(1, batch_size / hyper["batch_size"])
    hyper["batch_size"] = max(hyper["batch_size"], batch_size)
    low, high = hyper["auto_steps_per_update"]
    low *= growth  # a step is replayed no more often than before, or it is learned by heart
    high = max(low, high, min(_MAX_STEPS_PER_UPDATE, steps / _MIN_UPDATES))
    hyper["auto_steps_per_update"] = [low, high]
    if has_images:
        settings["network_settings"]["vis_encode_type"] = "centered"
        # A discount that has risen before the encoder has learned can stall a run.
        hyper["gamma_steps"] = max(hyper["gamma_steps"], round(high * _GAMMA_ANNEAL_UPDATES))
    hyper |= _LARGE_DQN_WITH_IMAGES if is_dqn_with_images else {}


def _fit_to_own_keys(settings: dict[str, Any], situation: Situation) -> None:
    """Change whatever would clash with the user's keys, or would keep them from taking effect."""
    hyper, own = settings["hyperparameters"], situation.own
    if (memory := own.get(("network_settings", "memory"))) is not None:
        length = memory.get("sequence_length") or MemorySettings().sequence_length
        # A batch of several sequences is larger, so it is drawn less often.
        growth = max(1.0, _MIN_SEQUENCES * length / hyper["batch_size"])
        hyper["batch_size"] = round(growth * hyper["batch_size"])
        hyper["auto_steps_per_update"] = [growth * each for each in hyper["auto_steps_per_update"]]
    if room := own.get(("hyperparameters", "buffer_size")):
        hyper["batch_size"] = max(1, min(hyper["batch_size"], room // 2))
    if own.get(("hyperparameters", "exploration_fraction")) is not None:
        hyper.pop("exploration_steps", None)
    if own.get(("reward_signals", "extrinsic", "gamma")) is not None:
        del hyper["initial_gamma"]
    if memory is not None or own.get(("behavioral_cloning",)):
        # The mean of a few sequences, or of recordings, is not that of the frames that it acts on.
        settings["network_settings"]["vis_encode_type"] = "normalized"
    has_own_encoder = own.get(("network_settings", "critic", "encoder"))
    if own.get(("behavioral_cloning",)) or has_own_encoder or _has_critic_only(situation):
        hyper.pop("shared_encoder", None)


def _has_critic_only(situation: Situation) -> bool:
    names, behavior = situation.own.get(("network_settings", "critic_only")), situation.behavior
    return bool(
        behavior.with_critic_only(None).critic_only if behavior and names is None else names
    )
