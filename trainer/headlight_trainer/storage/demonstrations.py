"""Recordings as a buffer, for the algorithms that imitate."""

import numpy as np
import torch

from headlight_trainer.envs.recordings import read_recordings
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.envs.unity.recording import Recording
from headlight_trainer.envs.worker.camera_check import as_uint8
from headlight_trainer.storage.rollout_buffer import CPU, NONE, RolloutBuffer
from headlight_xorg.errors import HeadlightError

_MAX_SHARE_OF_A_GPU = 0.2


def load_demonstrations(
    demo_path: str,
    spec: BehaviorSpec,
    device: torch.device = CPU,
    memory_size: int = 0,
    sequence_length: int = 1,
    *,
    guess_actions: bool,
    needs_actions: bool = True,
    needs_rewards: bool = False,
) -> RolloutBuffer:
    """Read the recordings at `demo_path` into a buffer, for the live behavior `spec`.

    Continuous actions are as the environment got them. A step whose action was not recorded is
    left out, unless `guess_actions` lets the action before stand for it. An action outside its
    branch is an error if the caller `needs_actions`.
    """
    recordings = read_recordings(demo_path, spec)
    rows = sum(len(each.ended) for each in recordings.values())
    size = rows * sum(sensor.nbytes for sensor in spec.sensors)
    fits = device.type != "cuda" or size < _MAX_SHARE_OF_A_GPU * torch.cuda.mem_get_info(device)[0]
    buffer = RolloutBuffer(spec, rows, device, memory_size, sequence_length, fits)
    for path, recording in recordings.items():
        if _form(recording.spec) != _form(spec):
            raise HeadlightError(
                f"{path} was not recorded with the sensors and actions of '{spec.name}'. Record "
                f"it again with this build.\n  The recording {recording.spec.describe()}\n"
                f"  The behavior {spec.describe()}"
            )
        if needs_actions:
            _refuse_stray_actions(path, recording)
        if needs_rewards and not np.isfinite(recording.reward).all():
            raise HeadlightError(
                f"{path} lacks rewards, which fill_replay needs. Save them as `rewards`, or "
                "remove that key."
            )
        _add(buffer, recording, guess_actions)
    if not buffer.transitions:
        raise HeadlightError(f"{demo_path} holds no step with a known action. Record for longer.")
    return buffer


def _refuse_stray_actions(path: str, recording: Recording) -> None:
    if not (stray := recording.stray_actions).any():
        return
    row, branch = np.argwhere(stray)[0]
    size = recording.spec.branches[branch]
    raise HeadlightError(
        f"{path} holds the action {recording.discrete[row, branch]} in branch {branch}, which has "
        f"only the actions 0 to {size - 1} ({stray.any(axis=1).sum():,} of {len(stray):,} steps "
        "are outside a branch). Mend the agent's Heuristic or the branch's size and record again, "
        "or use GAIL without use_actions and no behavioral_cloning."
    )


def _form(spec: BehaviorSpec) -> object:
    return spec.continuous, spec.branches, [sensor.shape for sensor in spec.sensors if sensor.size]


def _add(buffer: RolloutBuffer, recording: Recording, guess_actions: bool) -> None:
    spec, ended = buffer.spec, recording.ended
    rows, columns = buffer.size + np.arange(len(ended)), {}
    sensors = [(at, sensor) for at, sensor in enumerate(spec.sensors) if sensor.size]
    for (at, sensor), values in zip(sensors, (o for o in recording.obs if o.size), strict=True):
        if values.dtype != sensor.dtype:
            values = as_uint8(values) if sensor.dtype == "uint8" else values / np.float32(255)
        columns[f"obs_{at}"] = values
    # Stray actions get here only if nothing will learn from them.
    discrete = recording.discrete.clip(0, np.array(spec.branches, int) - 1)
    # What the expert did was allowed, whatever a stale mask says.
    action_mask, offsets = recording.action_mask.copy(), np.cumsum([0, *spec.branches])[:-1]
    np.put_along_axis(action_mask, discrete + offsets, True, axis=1)
    columns |= {"discrete": discrete, "continuous": recording.continuous}
    columns |= {"action_mask": action_mask, "terminal": recording.terminated}
    columns["reward"] = np.roll(recording.reward, -1)

    # In the oldest files an episode's last record is also the next one's first.
    goes_on = ~ended[:-1] | (not recording.actions_were_late)
    if recording.lacks_last_actions and not guess_actions:
        goes_on &= ~ended[1:]
    columns["next"] = np.append(np.where(goes_on, rows[1:], NONE), NONE)
    has_past = goes_on & (~ended[1:] | recording.actions_were_late)
    columns["prev"] = np.append(NONE, np.where(has_past, rows[:-1], NONE))
    starts = np.where(columns["prev"] == NONE, rows, 0)
    columns["episode_step"] = rows - np.maximum.accumulate(starts)
    start, buffer.size = buffer.size, buffer.size + len(rows)
    for name, values in columns.items():
        buffer[name][start:] = torch.from_numpy(np.array(values))
    buffer.transitions += int(goes_on.sum())
