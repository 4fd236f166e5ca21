"""The checkpoint format: tensors and plain values only, so it loads with weights_only=True."""

import dataclasses
import io
import pickle
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from operator import ne
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError

from headlight_trainer.checkpoints.layout import (
    BEST,
    LATEST,
    PREVIOUS,
    numbered_checkpoints,
    stored_behaviors,
)
from headlight_trainer.checkpoints.migration import FORMAT_VERSION, migrate
from headlight_trainer.checkpoints.mlagents.importer import (
    UNKNOWN_SENSORS,
    Importer,
    is_from_mlagents,
)
from headlight_trainer.checkpoints.plain_state import (
    from_plain,
    numpy_numbers,
    tensors_in,
    to_plain,
)
from headlight_trainer.config.behavior import BehaviorSettings
from headlight_trainer.config.network import NORMALIZED_ENCODERS
from headlight_trainer.config.stored import CONFIGURATION, upgraded
from headlight_trainer.envs.spec import BehaviorSpec, Sensor
from headlight_trainer.models.onnx.metadata import spec_from_dict
from headlight_trainer.utils.mappings import describe_changes
from headlight_xorg.errors import HeadlightError
from headlight_xorg.system.redaction import REDACTED, redacted, restored


class DamagedCheckpoint(HeadlightError):
    """A file cannot be read as a checkpoint, so the caller may fall back to another."""


class Diverged(HeadlightError):
    """Training has produced weights or losses that are not finite."""

    def __init__(self, behavior: str, step: int) -> None:
        super().__init__(
            f"The weights or losses of '{behavior}' became NaN or infinite at step {step:,}. "
            "The last checkpoint is sound. Lower learning_rate or the size of the rewards, or "
            "set normalize_reward: true, then continue with --resume."
        )


@dataclass(frozen=True)
class Checkpoint:
    """Everything that one behavior needs to act, or to go on training."""

    step: int
    spec: BehaviorSpec
    settings: dict[str, Any]
    parts: dict[str, Any]  # state dicts by name: "policy", then whatever the algorithm keeps
    path: Path | None = field(default=None, compare=False)  # the file that it was read from
    notes: tuple[str, ...] = ()  # what to tell whoever trains on from it
    is_imported: bool = False  # whether mlagents-learn wrote it

    @property
    def knows_sensors(self) -> bool:
        """False for an ML-Agents checkpoint without its ONNX models. See `with_sensors_of`."""
        return self.spec.sensors != UNKNOWN_SENSORS

    def with_sensors_of(self, live: BehaviorSpec) -> "Checkpoint":
        """Return an ML-Agents checkpoint with the environment's sensors in place of guessed ones.

        One of ours, or one that was trained with other sensors, is returned as it is.
        """
        shapes = ([sensor.shape for sensor in spec.stacked_sensors] for spec in (self.spec, live))
        if not (self.is_imported and self.path) or (self.knows_sensors and ne(*shapes)):
            return self
        again = _imported(_load(self.path), self.path, live.stacked_sensors)
        return replace(again, spec=live) if again.spec.fits(live) else self

    def behavior_settings(self) -> BehaviorSettings:
        """The settings that it was trained with. A user's own algorithm is imported."""
        try:
            return BehaviorSettings.model_validate(upgraded(self.settings))
        except ValidationError as error:
            problem = error.errors()[0]
            raise HeadlightError(
                f"{self.path} has settings that this headlight cannot use "
                f"({'.'.join(map(str, problem['loc']))}: {problem['msg']})."
            ) from None

    def fitting(self, settings: BehaviorSettings) -> BehaviorSettings:
        """Return `settings` with the variants of their networks that these weights need."""
        saved, network = upgraded(self.settings)["network_settings"], settings.network_settings
        kept: dict[str, Any] = {}
        if self.settings["trainer_type"] == settings.trainer_type:
            kept["critic_layout"] = saved.get("critic_layout", "headlight")
        if {saved.get("vis_encode_type"), network.vis_encode_type} == NORMALIZED_ENCODERS:
            kept["vis_encode_type"] = saved["vis_encode_type"]
        if network.critic_only is None and saved.get("critic_only") == []:
            kept["critic_only"] = ()
        return settings.model_copy(update={"network_settings": network.model_copy(update=kept)})

    def changes_to(self, settings: BehaviorSettings) -> list[str]:
        """Return a phrase for each key of `settings` that differs from its saved value."""
        saved = self.settings
        with suppress(HeadlightError):
            saved = self.behavior_settings().plain()  # a key that is newer had its default
        return describe_changes(saved | {"init_path": settings.init_path}, settings.plain())

    def to_bytes(self, *, keep_secrets: bool = False) -> bytes:
        """Serialize it. Only NaN counts as divergence, since a mask may hold infinity."""
        if any(tensor.isnan().any() for tensor in tensors_in(self.parts)):
            raise Diverged(self.spec.name, self.step)
        contents = {
            "format_version": FORMAT_VERSION,
            "step": self.step,
            "spec": dataclasses.asdict(self.spec),
            "settings": self.settings if keep_secrets else redacted(self.settings, variables={}),
            "parts": {name: to_plain(state, name) for name, state in self.parts.items()},
        }
        buffer = io.BytesIO()
        torch.save(contents, buffer)
        return buffer.getvalue()


def read_checkpoint(path: Path) -> Checkpoint:
    """The checkpoint at `path`, ours or mlagents-learn's. No code is run or imported."""
    contents = _load(path)
    if is_from_mlagents(contents):
        return _imported(contents, path)
    version = contents.get("format_version") if isinstance(contents, dict) else None
    if not isinstance(version, int):
        raise DamagedCheckpoint(f"{path} is not a headlight checkpoint, nor one of mlagents-learn.")
    if version > FORMAT_VERSION:
        raise HeadlightError(
            f"{path} has format {version}, and this headlight reads up to {FORMAT_VERSION}. "
            "Upgrade headlight."
        )
    try:
        migrate(contents, version)
        step, settings = contents["step"], contents["settings"]
        spec, parts = spec_from_dict(contents["spec"]), from_plain(contents["parts"])
        kinds = [
            (step, int),
            (parts["policy"], dict),
            (settings["trainer_type"], str),
            (settings["max_steps"], int),
            (settings["network_settings"], dict),
            (settings["reward_signals"], dict),
        ]
        if not all(isinstance(value, kind) for value, kind in kinds):
            raise TypeError
    except KeyError as error:
        raise DamagedCheckpoint(f"Cannot read {path}: it lacks {error}.") from None
    except (IndexError, TypeError, ValueError, AttributeError, RuntimeError, HeadlightError):
        raise DamagedCheckpoint(f"Cannot read {path}: its contents are damaged.") from None
    if REDACTED in str(settings):
        with suppress(LookupError, TypeError):
            settings = restored(settings, stored_behaviors(path.absolute().parents[1])[spec.name])
    if REDACTED in str(settings["network_settings"]):
        advice = f"Keep it in its run's folder, whose {CONFIGURATION} has the value."
        warnings.warn(f"{path} lacks a secret of its encoder. {advice}", stacklevel=1)
    return Checkpoint(step, spec, settings, parts, path)


def newest_whole_checkpoint(folder: Path, warn: Callable[[str], None]) -> Checkpoint:
    """A behavior's latest checkpoint, or else the furthest one in its folder that can be read.

    Copies that were made by hand count only when none of the run's own is whole.
    """
    try:
        return read_checkpoint(folder / LATEST)
    except DamagedCheckpoint as error:
        problem = error
    own = {PREVIOUS, BEST, *(path.name for path in numbered_checkpoints(folder.resolve()).values())}
    paths = sorted(folder.glob("*.pt"), key=lambda path: (path.name == BEST, path))
    for group in ([path for path in paths if path.name in own], paths):
        if newest := max(_whole_among(group), key=lambda each: each.step, default=None):
            name = newest.path.name if newest.path else ""
            warn(f"{problem} Using the newest whole one, {name} at step {newest.step:,}.")
            return newest
    raise DamagedCheckpoint(
        f"{problem} No other checkpoint there is whole, and nothing was changed. Restore one "
        "from a copy, or train again with --force."
    )


def _imported(contents: dict[str, Any], path: Path, sensors: tuple[Sensor, ...] = ()) -> Checkpoint:
    try:
        theirs = Importer(contents, path, sensors)
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError, HeadlightError):
        raise DamagedCheckpoint(
            f"Cannot read {path}: it is from mlagents-learn, but does not hold the networks that "
            "the ppo, sac and poca trainers of its release 1.1.0 build."
        ) from None
    if not all(tensor.isfinite().all() for tensor in tensors_in(theirs.parts)):
        raise DamagedCheckpoint(f"Cannot use {path}: its weights are NaN or infinite.")
    return Checkpoint(
        theirs.step, theirs.spec, theirs.settings, theirs.parts, path, (theirs.note,), True
    )


def _whole_among(paths: list[Path]) -> Iterator[Checkpoint]:
    for path in paths:
        with suppress(DamagedCheckpoint):
            yield read_checkpoint(path)


def _load(path: Path) -> Any:
    """Returns None for a whole file that is not torch's, or holds more than plain values."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch.load does not look at the checksums
                raise zipfile.BadZipFile
            names = {Path(name).name for name in archive.namelist()}
        if "_stable_baselines3_version" in names:
            raise HeadlightError(
                f"{path} is a model of Stable-Baselines3, which cannot be imported. Its behavior "
                "can be cloned from a recording of it: see docs/from-sb3.md."
            )
        if "data.pkl" not in names:
            return None
        with torch.serialization.safe_globals(numpy_numbers()):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        return None
    except HeadlightError:
        raise
    except Exception as error:  # a damaged file can raise nearly anything
        cause = getattr(error, "strerror", None) or "it is cut off, or is no checkpoint"
        raise DamagedCheckpoint(f"Cannot read {path}: {cause}.") from None
