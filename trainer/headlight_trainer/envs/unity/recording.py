"""Reads the .demo files that Unity's DemonstrationRecorder writes."""

import io
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from google.protobuf.proto import parse_length_prefixed

from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.envs.unity import messages
from headlight_trainer.envs.unity.codec import BehaviorCodec, read_masks
from headlight_trainer.envs.unity.messages import Proto
from headlight_trainer.envs.unity.observations import Layout
from headlight_trainer.utils import limits
from headlight_xorg.errors import HeadlightError

_Header = messages.message_type("demonstration_meta", "DemonstrationMetaProto")
_Brain = messages.message_type("brain_parameters", "BrainParametersProto")
_Record = messages.message_type("agent_info_action_pair", "AgentInfoActionPairProto")
_BRAIN_OFFSET = 33


@dataclass(frozen=True)
class Recording:
    """Holds a file's N records. Each action is the one chosen at that record's observation."""

    spec: BehaviorSpec
    obs: tuple[np.ndarray, ...]
    action_mask: np.ndarray
    continuous: np.ndarray
    discrete: np.ndarray
    reward: np.ndarray  # earned by the action before
    ended: np.ndarray
    terminated: np.ndarray
    actions_were_late: bool
    lacks_last_actions: bool  # each episode's last one is then a repeat of the one before
    # The file does not say how its uncompressed images are ordered. None if it has none such.
    assumed_order: str | None

    @property
    def stray_actions(self) -> np.ndarray:
        """[N, branches] True where a heuristic chose an action outside its branch."""
        return (self.discrete < 0) | (self.discrete >= self.spec.branches)


def read_recording(path: Path, package: str = "", float_image_order: str = "auto") -> Recording:
    """Read a .demo file. It names no version, so `package` says which one wrote its images."""
    try:
        if path.stat().st_size > limits.RECORDING_BYTES:
            raise HeadlightError(f"it is over the limit of {limits.RECORDING_BYTES >> 30} GiB")
        return _parse(io.BytesIO(path.read_bytes()), Layout(package, float_image_order))
    except OSError as error:
        raise HeadlightError(f"Cannot read {path}: {error.strerror}.") from None
    except (DecodeError, IndexError, OverflowError, ValueError):
        if zipfile.is_zipfile(path):
            raise HeadlightError(
                f"{path} is an archive. If numpy wrote it, name it *.npz."
            ) from None
        cause = "it is cut off, damaged or not a .demo file"
    except HeadlightError as error:
        cause = str(error).rstrip(".")
    raise HeadlightError(f"Cannot read {path}: {cause}. Copy or record it again.")


def _next(kind: Proto, stream: io.BytesIO) -> Proto:
    if (message := parse_length_prefixed(kind, stream)) is None:
        raise DecodeError
    return message


def _parse(stream: io.BytesIO, layout: Layout) -> Recording:
    header = _next(_Header, stream)
    if header.number_steps < 2:
        raise HeadlightError("it holds no steps, as happens when Unity crashes or is killed")
    stream.seek(_BRAIN_OFFSET)
    brain = _next(_Brain, stream)
    # A stray copy of the header follows the records.
    records = [_next(_Record, stream) for _ in range(header.number_steps)]
    infos = [record.agent_info for record in records]
    codec = BehaviorCodec(brain, infos[0], layout, is_recorded=True)
    spec, count = codec.spec, len(records)
    row_bytes = (
        sum(sensor.nbytes for sensor in spec.sensors) + sum(spec.branches) + 4 * spec.continuous
    )
    if count * row_bytes > limits.RECORDING_BYTES:
        raise HeadlightError(f"decoded, it is over the limit of {limits.RECORDING_BYTES >> 30} GiB")
    obs = [np.empty((count, *sensor.shape), sensor.dtype) for sensor in spec.sensors]
    codec.read_observations([info.observations for info in infos], obs)
    assumed_order = None
    if any(reader.order_depends_on_package for reader in codec.readers):
        assumed_order = "chw" if layout.floats_are_chw(shape_is_chw=True) else "hwc"

    action_mask = np.ones((count, sum(spec.branches)), bool)
    read_masks(infos, action_mask)
    ended = np.array([info.done for info in infos])
    actions, late, lacks_last = _pair_actions(records, spec, ended)
    continuous, discrete = actions[:, : spec.continuous], actions[:, spec.continuous :]
    if not all(np.isfinite(values).all() for values in (*obs, actions)):
        raise HeadlightError("it holds NaN or infinity")
    reward = np.array([info.reward for info in infos], np.float32)
    terminated = ended & [not info.max_step_reached for info in infos]
    chosen = discrete.clip(-(2**31), 2**31).astype(np.int64)
    return Recording(
        spec,
        tuple(obs),
        action_mask,
        continuous,
        chosen,
        reward,
        ended,
        terminated,
        late,
        lacks_last,
        assumed_order,
    )


def _pair_actions(
    records: Sequence[Proto], spec: BehaviorSpec, ended: np.ndarray
) -> tuple[np.ndarray, bool, bool]:
    """Return the actions, [N, size], and `actions_were_late` and `lacks_last_actions`."""
    written = [
        [*action.continuous_actions, *action.discrete_actions]
        or list(action.vector_actions_deprecated)
        for action in (record.action_info for record in records)
    ]
    none = [0.0] * (spec.continuous + len(spec.branches))
    actions = np.array([action or none for action in written], np.float32).reshape(-1, len(none))
    if len(actions) != len(records):
        raise ValueError
    # The oldest recorders wrote each action with its observation, so the last record has none.
    if not written[-1]:
        return actions, False, False
    # Some packages write an episode's last record before they note the action that led to it.
    last = np.flatnonzero(ended[1:])
    lacks_last = bool(len(last)) and np.array_equal(actions[last], actions[last + 1])
    return np.roll(actions, -1, axis=0), True, lacks_last
