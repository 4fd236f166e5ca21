"""What limits a run, how much removing that limit could gain, and what to try."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from headlight_trainer.config.presets.efficient import STEPS_SAVED, break_even
from headlight_trainer.envs.backend import EnvironmentKind
from headlight_trainer.profiling import unity_timers
from headlight_trainer.profiling.usage import ACTIVITIES, Usage

_MIN_WALL_S = 2.0
_FULL = 0.85  # of the cores, or of a GPU's time
_IDLE_GPU = 0.3
_FULL_THREAD = 0.75  # of the time, in acting and updating
_MAX_GPU_LOAD_OF_FULL_THREAD = 0.6
_MIN_OTHERS_SHARE = 0.15  # of the cores, in other programs' use
_MIN_WAITING_TO_OVERLAP = 0.15
_TRAINING_TIME_SCALE = 20
_MAX_ENVS_FACTOR = 8  # times the present number of environments
# Weights times batch size. Below it, launching a GPU's kernels costs about what they save.
_MIN_PRODUCTS_FOR_GPU = 2**25
_HALF = 0.5
_MORE_CORES = "More --num-envs will gain little here; try more cores, with --num-envs auto."
_OPTIONAL_UPDATES_MARGIN = 1.1
_PLAYER_ADVICE = {
    unity_timers.CAMERAS: "try fewer or smaller cameras, or a longer decision period",
    unity_timers.RAYS: "try fewer rays, or a longer decision period",
    unity_timers.AGENTS: "profile CollectObservations and OnActionReceived",
    unity_timers.SCENE: "try --quality-level 0, --env-args -batchmode, or simpler physics",
}


@dataclass(frozen=True)
class Setup:
    """What the advice depends on besides the figures."""

    environment: EnvironmentKind = "build"
    cores: float = 1.0
    num_envs: int = 1
    device: str = "cpu"
    has_gpu: bool = False
    has_cameras: bool = False
    is_discrete: bool = False  # no behavior has continuous actions
    draws: bool = False
    draws_in_software: bool = False
    time_scale: float = _TRAINING_TIME_SCALE
    batch_products: int = 0  # the largest policy's weights times its batch size
    replays: bool = False
    overlaps: bool = False  # updates run beside collection
    lockstep: bool = False
    is_efficient: bool = False  # the preset efficient chose the algorithm
    # With steps_per_update: auto, the most steps that it may let pass for each gradient step.
    auto_steps_per_update: float | None = None
    is_batched: bool = False  # the environment steps all its copies in one call
    player_shares: Mapping[str, float] = field(default_factory=dict)  # from Unity's timers

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    @property
    def network_is_small(self) -> bool:
        return not self.has_cameras and self.batch_products < _MIN_PRODUCTS_FOR_GPU


class Bottleneck(NamedTuple):
    """What limits a run. As text, it is the verdict."""

    limit: str  # one word, for scripts
    finding: str
    gain: float | None  # the most by which the speed could be multiplied
    advice: str

    def __str__(self) -> str:
        if self.gain is None:
            return f"{self.finding} {self.advice}"
        gain = f"{self.gain:.1f}" if self.gain < 10 else f"{self.gain:.0f}"
        ceiling = f"Removing that cost would make the run at most {gain}x faster."
        return f"{self.finding} {ceiling} {self.advice}"


def find_bottleneck(usage: Usage, setup: Setup) -> Bottleneck:
    """Return what limits the run, starting from the activity that takes most of its time."""
    if usage.wall_s < _MIN_WALL_S or not usage.steps:
        return Bottleneck("unknown", "The run was too short to judge.", None, "Raise --max-steps.")
    usage = _with_optional_updates_as_waiting(usage, setup)
    activity = max(ACTIVITIES, key=usage.share)
    rules = {"waiting": _waiting, "acting": _acting, "updating": _updating, "saving": _saving}
    rule = _trainer_thread if _thread_is_full(usage, setup) else rules[activity]
    verdict = rule(usage, setup)
    if usage.others_cores >= _MIN_OTHERS_SHARE * setup.cores:
        others = f"Other programs take {usage.others_cores:.1f} of the {setup.cores:g} cores."
        verdict = verdict._replace(advice=f"{others} {verdict.advice}")
    remarks = [
        _about_the_player(setup) if activity == "waiting" else None,
        _about_the_gpu(usage, setup) if rule is not _trainer_thread else None,
        _about_the_preset(usage, setup),
    ]
    return verdict._replace(advice=" ".join([verdict.advice, *filter(None, remarks)]))


def _with_optional_updates_as_waiting(usage: Usage, setup: Setup) -> Usage:
    """Count updates as waiting where steps_per_update: auto takes them only to fill waits."""
    if not (setup.auto_steps_per_update and setup.overlaps):
        return usage
    needed = usage.steps / setup.auto_steps_per_update
    if usage.gradient_steps < _OPTIONAL_UPDATES_MARGIN * needed:
        return usage
    # It takes such a step only when no player is ready, so the players set the pace throughout.
    waiting = usage.seconds.get("waiting", 0.0) + usage.seconds.get("updating", 0.0)
    return replace(usage, seconds={**usage.seconds, "waiting": waiting, "updating": 0.0})


def _without(share: float) -> float:
    """Amdahl's law: the gain if this share of the time were gone."""
    return 1 / max(1 - share, 0.001)


def _gpu_is_full(usage: Usage) -> bool:
    return (usage.gpu_load or 0) >= _FULL


def _idle_cores(usage: Usage, setup: Setup) -> float:
    return setup.cores - usage.busy_cores - usage.others_cores


def _cores_are_full(usage: Usage, setup: Setup) -> bool:
    return _idle_cores(usage, setup) <= (1 - _FULL) * setup.cores


def _thread_is_full(usage: Usage, setup: Setup) -> bool:
    """Tell whether the thread that feeds the GPU is busy while the GPU is not."""
    own = usage.share("acting") + usage.share("updating")
    stepping = usage.share("waiting") if setup.environment == "gym in the trainer" else 0.0
    is_full = own + stepping >= _FULL_THREAD and own > stepping
    return setup.on_gpu and is_full and (usage.gpu_load or 0) < _MAX_GPU_LOAD_OF_FULL_THREAD


def _trainer_thread(usage: Usage, setup: Setup) -> Bottleneck:
    acting, updating = usage.share("acting"), usage.share("updating")
    gpu = "" if usage.gpu_load is None else f", while the GPU is {usage.gpu_load:.0%} busy"
    finding = (
        f"The trainer's one thread is the limit: it spends {acting:.0%} of the time on acting "
        f"and {updating:.0%} on updates{gpu}."
    )
    gain = min(_without(acting + updating), 1 / max(usage.gpu_load or 0, 0.001))
    if updating > acting and (usage.graph_share or 0) < _HALF:
        advice = "Most gradient steps ran without a CUDA graph; see the run's earlier messages."
    elif updating > acting:
        advice = "A larger batch_size needs fewer calls for the same data (that changes learning)."
    else:
        advice = "A larger network would cost little, and `headlight sweep` can run seeds at once."
    advice = f"A faster GPU or more cores would gain little. {advice}"
    return Bottleneck("trainer-thread", finding, gain, advice)


def _waiting(usage: Usage, setup: Setup) -> Bottleneck:
    share = usage.share("waiting")
    gain, waits = _without(share), f"The trainer waits for environments {share:.0%} of the time"
    if setup.environment == "editor":
        advice = "Make a build, and try --env BUILD --num-envs auto."
        return Bottleneck("editor", f"{waits}, and the Editor is only one.", gain, advice)
    if setup.environment == "gym in the trainer":
        finding = f"Stepping environments on the trainer's thread takes {share:.0%} of the time."
        advice = "Try --placement workers --num-envs auto." if setup.cores > 2 else _MORE_CORES
        if setup.is_batched:
            advice = "The batch sets the pace, so try --num-envs auto."
        return Bottleneck("environment", finding, gain, advice)
    is_build = setup.environment == "build"
    if is_build and setup.time_scale < _TRAINING_TIME_SCALE:
        finding = f"{waits}, at a time scale of only {setup.time_scale:g}."
        gain = min(gain, _TRAINING_TIME_SCALE / setup.time_scale)
        return Bottleneck("time-scale", finding, gain, f"Try --time-scale {_TRAINING_TIME_SCALE}.")
    cores_are_full, gpu_is_full = _cores_are_full(usage, setup), _gpu_is_full(usage)
    if is_build and setup.draws and not setup.has_cameras and (cores_are_full or gpu_is_full):
        finding = f"{waits}, and they draw frames that no agent sees."
        return Bottleneck("rendering", finding, gain, "Try --no-graphics.")
    if setup.has_cameras and setup.draws_in_software and (cores_are_full or setup.has_gpu):
        advice = (
            "Try --display auto; `headlight preflight` says what keeps it off the GPU."
            if setup.has_gpu
            else "Try a machine with an NVIDIA GPU, or smaller cameras."
        )
        return Bottleneck("rendering", f"{waits}, and they render on the CPU.", gain, advice)
    if gpu_is_full:
        advice = "Try --quality-level 0, smaller cameras, or --gpus all with more GPUs."
        return Bottleneck(
            "gpu", f"{waits}, and the GPU is {usage.gpu_load:.0%} busy.", gain, advice
        )
    if cores_are_full:
        return _out_of_cores(usage, setup, waits, gain)
    # More environments help only until the cores, or the GPU, are full.
    idle = _idle_cores(usage, setup)
    room = min(1 + idle / max(usage.busy_cores, 0.01), 1 / max(usage.gpu_load or 0, 0.01))
    gain = min(gain, room)
    count = max(round(setup.num_envs * min(gain, _MAX_ENVS_FACTOR)), setup.num_envs + 1)
    finding = f"{waits}, with {idle:.1f} of {setup.cores:g} cores idle."
    advice = f"Try --num-envs {count}, or --num-envs auto."
    if setup.lockstep and setup.num_envs > 1:
        advice += " With --lockstep, every step also waits for the slowest."
    return Bottleneck("num-envs", finding, gain, advice)


def _out_of_cores(usage: Usage, setup: Setup, waits: str, gain: float) -> Bottleneck:
    decoding = usage.per_s(usage.decoding_s)
    if setup.has_cameras and decoding > usage.cores.get("players", 0):
        finding = f"{waits}, the cores are full, and decoding frames takes {decoding:.1f} of them."
        gain = _without(decoding / max(usage.busy_cores, 0.01))
        return Bottleneck("decoding", finding, gain, "Try smaller cameras, or fewer of them.")
    is_crowded = usage.others_cores >= _MIN_OTHERS_SHARE * setup.cores
    advice = "Try stopping them, or more cores." if is_crowded else _MORE_CORES
    return Bottleneck("cores", f"{waits}, and the cores are full.", gain, advice)


def _acting(usage: Usage, setup: Setup) -> Bottleneck:
    share = usage.share("acting")
    finding = f"Choosing actions takes {share:.0%} of the trainer's one thread."
    if not (setup.on_gpu or setup.network_is_small):
        advice = _try_a_gpu(setup)
    elif setup.environment in ("build", "editor"):
        advice = "More agents in a player share each pass: try --num-areas, or copy the area."
    else:
        advice = f"More environments share each pass: try --num-envs {2 * setup.num_envs}."
    return Bottleneck("acting", finding, _without(share), advice)


def _updating(usage: Usage, setup: Setup) -> Bottleneck:
    share = usage.share("updating")
    finding = f"Updating the network takes {share:.0%} of the time."
    fewer = "a higher steps_per_update" if setup.replays else "a lower num_epoch"
    less_work = f"{fewer} in the config (that changes learning too)"
    has_room = not _gpu_is_full(usage) if setup.on_gpu else _idle_cores(usage, setup) >= 0.75
    is_serial = setup.lockstep or setup.environment == "gym in the trainer"
    may_overlap = has_room and not (setup.overlaps or is_serial)
    if not (setup.on_gpu or setup.network_is_small):
        advice = f"{_try_a_gpu(setup).removesuffix('.')}, or {less_work}."
    elif may_overlap and usage.share("waiting") >= _MIN_WAITING_TO_OVERLAP:
        finding = f"Environments stand still during updates, which take {share:.0%} of the time."
        gain = _without(usage.share("waiting"))  # updates would fill that time
        return Bottleneck("overlap", finding, gain, "Try threaded: true in the config.")
    else:
        advice = f"Try {less_work}."
    return Bottleneck("updating", finding, _without(share), advice)


def _saving(usage: Usage, _: Setup) -> Bottleneck:
    share = usage.share("saving")
    finding = f"Writing checkpoints and summaries takes {share:.0%} of the time."
    advice = "Try a higher checkpoint_interval and summary_freq, or --results-dir on a faster disk."
    return Bottleneck("saving", finding, _without(share), advice)


def _try_a_gpu(setup: Setup) -> str:
    return "Try --torch-device cuda." if setup.has_gpu else "Try a machine with an NVIDIA GPU."


def _about_the_player(setup: Setup) -> str | None:
    if not setup.player_shares:
        return None
    part, share = max(setup.player_shares.items(), key=lambda item: item[1])
    return f"Within a player, {share:.0%} of the work is {part}: {_PLAYER_ADVICE[part]}."


def _about_the_gpu(usage: Usage, setup: Setup) -> str | None:
    """Say whether a GPU is worth its price here."""
    if not setup.on_gpu:
        return "This network is too small to gain from a GPU." if setup.network_is_small else None
    if usage.gpu_load is not None and usage.gpu_load < _IDLE_GPU:
        return f"The GPU is only {usage.gpu_load:.0%} busy, so a faster one would gain little."
    return None


def _about_the_preset(usage: Usage, setup: Setup) -> str | None:
    """Say whether the preset efficient or plain PPO is the quicker way to a score."""
    speed = usage.per_s(usage.steps)
    if setup.is_efficient:
        if usage.share("updating") < _HALF:
            return None
        return (
            f"If the environments can give over {STEPS_SAVED * speed:,.0f} steps/s (see "
            "`headlight bench`), plain PPO is the quicker way: leave out --preset efficient."
        )
    if usage.share("waiting") < _HALF or (usage.gpu_load or 0) >= _IDLE_GPU:
        return None
    has_gpu = setup.on_gpu or setup.has_gpu
    if speed > break_even(has_gpu, setup.has_cameras, setup.is_discrete):
        return f"At {speed:,.0f} steps/s, plain PPO is a quicker way than the preset for few steps."
    return (
        f"The {'GPU' if has_gpu else 'trainer'} is idle while it waits: --preset efficient spends "
        "that time on learning, and needs fewer steps."
    )
