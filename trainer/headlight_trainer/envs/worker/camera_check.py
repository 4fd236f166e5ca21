"""Notices cameras that show nothing new, which would otherwise train at chance in silence."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from headlight_trainer.envs.cameras import is_camera, is_flat
from headlight_trainer.envs.spec import Sensor
from headlight_xorg.errors import HeadlightError

_FIRST_MESSAGES = 100
_SAMPLE_EVERY = 20
_SAMPLES_TO_WARN = 25
MESSAGES_TO_JUDGE = _FIRST_MESSAGES + _SAMPLE_EVERY * (_SAMPLES_TO_WARN + 2)
_FRAMES_TO_WARN = 12  # in a row, each shown equally often
_MESSAGES_TO_FORGET_AGENT = 50
_NO_GRAPHICS_GRAY = 205
_OFF_SWITCH = "If that is as it should be, pass --no-camera-check."


def as_uint8(frames: np.ndarray) -> np.ndarray:
    """Return frames as bytes, from bytes or from floats in 0..1."""
    if frames.dtype == np.uint8:
        return frames
    return np.rint(frames.clip(0, 1) * 255).astype(np.uint8)


class CameraCheck:
    """Watches one image sensor in one worker."""

    def __init__(self, behavior: str, sensor: Sensor) -> None:
        self._sensor = sensor
        self._subject = f"sensor '{sensor.name}' of behavior '{behavior}'"
        self._messages = 0
        self._has_shown_something = False
        self._previous: np.ndarray | None = None
        self._dull_samples = 0
        self._repeats: _RepeatCounter | None = _RepeatCounter()

    def look(self, frames: np.ndarray, deciding_ids: Sequence[int] = ()) -> str | None:
        """Raise if the camera is blank from the start; return a warning for any later fault.

        `frames` is [N, H, W, C]. Its last rows are those of the agents in `deciding_ids`.
        """
        self._messages += 1
        if not self._has_shown_something:
            self._look_at_start(frames)
            return None
        warning = self._sample(frames) if self._messages % _SAMPLE_EVERY == 0 else None
        return warning or self._look_for_repeats(frames, deciding_ids)

    def _look_at_start(self, frames: np.ndarray) -> None:
        colors = as_uint8(frames[:, 0, 0])
        if self._previous is None:
            self._previous = colors[0].copy()
        # Stacks start black, so only their newest channel shows the gray at once.
        gray = bool((colors[:, -1] == _NO_GRAPHICS_GRAY).all())
        unchanged = gray or bool((colors == self._previous).all())
        if not (is_flat(frames) and unchanged) or not (gray or is_camera(self._sensor, frames)):
            self._has_shown_something = True
        elif self._messages >= _FIRST_MESSAGES:
            cause = (
                "That gray is what Unity draws with no graphics device: drop --no-graphics and "
                "-nographics, and use a normal Linux build, not a server build."
                if gray
                else "The camera is off or sees nothing, or the game begins on a blank screen. "
                "For a Unity build, `headlight preflight --env BUILD` saves what it sees."
            )
            raise HeadlightError(
                f"The first {_FIRST_MESSAGES} frames of {self._subject} are all one flat color, "
                f"so there is nothing to learn from. {cause} {_OFF_SWITCH}"
            )

    def _sample(self, frames: np.ndarray) -> str | None:
        flat = is_flat(frames)
        frozen = self._previous is not None and np.array_equal(frames, self._previous)
        self._previous = frames.copy("K")
        dull = (flat or frozen) and is_camera(self._sensor, frames)
        self._dull_samples = self._dull_samples + 1 if dull else 0
        if self._dull_samples != _SAMPLES_TO_WARN:
            return None
        return (
            f"{self._subject} has been {'flat' if flat else 'frozen'} for "
            f"{_SAMPLE_EVERY * _SAMPLES_TO_WARN} steps. The game may be waiting for an action "
            "that the policy does not take. If it should be moving, the environment has stopped "
            f"drawing that camera. {_OFF_SWITCH}"
        )

    def _look_for_repeats(self, frames: np.ndarray, deciding_ids: Sequence[int]) -> str | None:
        if not (self._repeats and (times := self._repeats.count(frames, deciding_ids))):
            return None
        self._repeats = None
        if not is_camera(self._sensor, frames):
            return None
        return (
            f"{self._subject} repeats each frame {times} times, so most decisions are made on a "
            "stale picture. In Unity that happens to a RenderTexture, which is drawn once for "
            "many physics steps: call Camera.Render() before each decision, use a CameraSensor, or "
            f"lower --time-scale. {_OFF_SWITCH}"
        )


class _RepeatCounter:
    """Follows one agent, and counts the decisions for which each of its frames stands.

    An agent that stands still repeats frames too, but for uneven spells. A camera that is drawn
    too seldom repeats every frame, and equally often.
    """

    def __init__(self) -> None:
        self._agent_id: int | None = None
        self._absent = 0
        self._frame = b""
        self._times = 0
        self._counts: deque[int] = deque(maxlen=_FRAMES_TO_WARN)

    def count(self, frames: np.ndarray, deciding_ids: Sequence[int]) -> int | None:
        """How often frames repeat, once they do so evenly."""
        if (row := self._row_of_agent(deciding_ids)) is None:
            return None
        frame = frames[row - len(deciding_ids)].tobytes()
        if frame == self._frame:
            self._times += 1
            return None
        counts = self._counts
        counts.append(self._times)
        self._frame, self._times = frame, 1
        if len(counts) == counts.maxlen and min(counts) > 1 and max(counts) - min(counts) <= 1:
            return round(sum(counts) / len(counts))
        return None

    def _row_of_agent(self, ids: Sequence[int]) -> int | None:
        if not len(ids):
            return None
        if self._agent_id is None or self._absent > _MESSAGES_TO_FORGET_AGENT:
            self._agent_id = ids[0]
        for row, agent_id in enumerate(ids):
            if agent_id == self._agent_id:
                self._absent = 0
                return row
        self._absent += 1
        return None
