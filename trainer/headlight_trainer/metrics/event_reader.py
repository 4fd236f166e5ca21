"""Reads the curves in TensorBoard's event files, whoever wrote them, and says what is missing."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.types_pb2 import DT_DOUBLE, DT_FLOAT
from tensorboard.util.tensor_util import make_ndarray

from headlight_trainer.metrics.curves import Curve
from headlight_trainer.metrics.tensorboard import use_native_checksums

_FRAME_BYTES = 16  # around each record: its length and two checksums
# mlagents-learn logs both, whichever kind of actions there is.
_NAN_WHEN_UNUSED = ("Policy/Discrete Entropy Coeff", "Policy/Continuous Entropy Coeff")


class EventReader:
    """The curves of one event file. Each `read` takes only what has been added."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.curves: dict[str, Curve] = defaultdict(list)  # by tag
        self.first_time, self.last_time = math.inf, -math.inf
        self.resumed_at: int | None = None  # the step from which it replaces earlier files
        self._loader: RawEventFileLoader | None = None
        self._bytes_read = self._size = 0
        self._not_finite: set[str] = set()

    def read(self) -> None:
        use_native_checksums()
        self._size = self.path.stat().st_size
        self._loader = self._loader or RawEventFileLoader(str(self.path))
        for record in self._loader.Load():
            self._bytes_read += len(record) + _FRAME_BYTES
            self._add(Event.FromString(record))

    def problems(self) -> Iterator[str]:
        """Yield the rest of a sentence that starts with the file's name, for each problem."""
        if self._bytes_read < self._size:  # the loader stops at a bad record, and does not say so
            share = math.floor(100 * self._bytes_read / self._size)
            yield f"is damaged or cut short after {share}% of it. The rest is left out."
        if self._not_finite:
            tags = ", ".join(sorted(self._not_finite))
            yield f"has NaN or infinity in {tags}. Those points are left out."

    def _add(self, event: Event) -> None:
        self.first_time = min(self.first_time, event.wall_time)
        self.last_time = max(self.last_time, event.wall_time)
        if event.session_log.status == SessionLog.START:
            self.resumed_at = event.step
        for value in event.summary.value:
            if value.HasField("simple_value"):
                number = value.simple_value
            elif value.tensor.dtype in (DT_FLOAT, DT_DOUBLE) and not value.tensor.tensor_shape.dim:
                number = float(make_ndarray(value.tensor))  # as TensorFlow 2 logs a scalar
            else:
                continue
            if math.isfinite(number):
                self.curves[value.tag].append((event.step, number))
            elif value.tag not in _NAN_WHEN_UNUSED:
                self._not_finite.add(value.tag)


def joined_curves(files: Sequence[EventReader]) -> dict[str, Curve]:
    """Join one folder's files. A resumed run replaces what was logged after its checkpoint."""
    joined: dict[str, Curve] = defaultdict(list)
    ordered = sorted(files, key=lambda file: (file.first_time, file.path))
    for position, file in enumerate(ordered):
        # Files that were written side by side replace nothing of each other.
        successors = [each for each in ordered[position + 1 :] if each.first_time >= file.last_time]
        for tag, curve in file.curves.items():
            end = min((_replaces_from(each, tag) for each in successors), default=math.inf)
            joined[tag] += [point for point in curve if point[0] < end]
    return {tag: sorted(curve) for tag, curve in joined.items() if curve}


def _replaces_from(file: EventReader, tag: str) -> float:
    """Return the step from which a file replaces earlier ones: its mark, or its first point."""
    if file.resumed_at is not None:
        return file.resumed_at
    return file.curves[tag][0][0] if tag in file.curves else math.inf
