"""Puts a checkpoint back into a behavior."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import nn

from headlight_trainer.checkpoints.checkpoint import Checkpoint
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.training.behavior_trainer import BehaviorTrainer
from headlight_xorg.errors import HeadlightError


def restore(
    trainer: BehaviorTrainer,
    checkpoint: Checkpoint,
    *,
    weights_only: bool,
    warn: Callable[[str], None] = warnings.warn,
) -> list[str]:
    """Load the checkpoint, and return the saved parts that did not fit and start afresh.

    That is allowed where only weights are wanted, or the reward signals are other ones now. A part
    that was switched on since, such as reward normalization, starts afresh too.
    """
    checkpoint = checkpoint.with_sensors_of(trainer.spec)
    saved, now = checkpoint.settings, trainer.settings.plain()
    other_signals = list(saved["reward_signals"]) != list(now["reward_signals"])
    if not weights_only and saved["trainer_type"] != now["trainer_type"]:
        raise _misfit(trainer, checkpoint, "trainer")
    # Weights of the right shape would load after any of these changes, and act as noise.
    is_same_task = _means_the_same(checkpoint.spec, trainer.spec)
    reads_others = is_same_task and _read(checkpoint.spec, saved) != _read(trainer.spec, now)
    if not (is_same_task or weights_only) or reads_others or _activation(saved) != _activation(now):
        raise _misfit(trainer, checkpoint, "policy")
    afresh = []
    for name, part in trainer.parts().items():
        if name not in checkpoint.parts or (weights_only and not isinstance(part, nn.Module)):
            continue
        try:
            part.load_state_dict(checkpoint.parts[name])
        except (LookupError, RuntimeError, ValueError, TypeError, AttributeError):
            if name == "policy" or not (weights_only or other_signals):
                raise _misfit(trainer, checkpoint, name) from None
            afresh.append(name)
    if "critic" in afresh or "critic" not in checkpoint.parts:
        trainer.algorithm.warm_up_critic()
    if not is_same_task:
        warn(
            f"The weights of '{trainer.spec.name}' were trained with other sensors or actions, "
            f"and may not suit these.{_listed(_spec_differences(checkpoint, trainer.spec))}"
        )
    trainer.step = 0 if weights_only else checkpoint.step
    return afresh


def _means_the_same(saved: BehaviorSpec, now: BehaviorSpec) -> bool:
    """Whether the specs differ only in their sensors' names or compression, and not in order."""
    before, after = (
        replace(spec, sensors=tuple(replace(s, dtype="float32") for s in spec.sensors))
        for spec in (saved, now)
    )
    old_names, names = ([sensor.name for sensor in spec.sensors] for spec in (saved, now))
    is_reordered = names != old_names and sorted(names) == sorted(old_names)
    return before.fits(after) and not is_reordered


def _read(spec: BehaviorSpec, settings: dict[str, Any]) -> list[bool]:
    """Whether the policy reads each sensor."""
    hidden = spec.with_critic_only(settings["network_settings"].get("critic_only", ())).critic_only
    return [sensor.name not in hidden for sensor in spec.sensors]


def _activation(settings: dict[str, Any]) -> str:
    return str(settings["network_settings"].get("activation", "swish"))


def _misfit(trainer: BehaviorTrainer, checkpoint: Checkpoint, part: str) -> HeadlightError:
    subject = f"The saved {part} of '{trainer.spec.name}'"
    changes = checkpoint.changes_to(trainer.settings)
    if not _means_the_same(checkpoint.spec, trainer.spec):
        changes += _spec_differences(checkpoint, trainer.spec)
    if not changes:
        encoder = trainer.settings.network_settings.encoder
        cause = f"The layers of {encoder} have changed, or the" if encoder else "The"
        return HeadlightError(
            f"{subject} cannot be loaded, though the settings are the same. {cause} checkpoint "
            f"{checkpoint.path} is incomplete. Start a new run, perhaps from another one."
        )
    return HeadlightError(
        f"{subject} does not fit this run. What differs:{_listed(changes)}"
        "\nGo back to the saved network and sensors, or start a new run without it."
    )


def _spec_differences(checkpoint: Checkpoint, now: BehaviorSpec) -> list[str]:
    return [f"the saved one {checkpoint.spec.describe()}", f"this one {now.describe()}"]


def _listed(lines: list[str]) -> str:
    return "".join(f"\n  {line}" for line in lines)
