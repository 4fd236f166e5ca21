import io
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from headlight_trainer.metrics.event_reader import EventReader, joined_curves


def records(*events):
    """As TensorBoard's own writer frames them."""
    data = io.BytesIO()
    for event in events:
        RecordWriter(data).write(event.SerializeToString())
    return data.getvalue()


def points(steps, value=1.0, time=0):
    summary = Summary(value=[Summary.Value(tag="return", simple_value=value)])
    return [Event(step=step, wall_time=time + at, summary=summary) for at, step in enumerate(steps)]


def read(path, data):
    path.write_bytes(data)
    reader = EventReader(path)
    reader.read()
    return reader


TWENTY = records(*points(range(1, 21)))


@given(at=st.integers(0, len(TWENTY) - 1), bit=st.integers(0, 7))
def test_a_flipped_bit_keeps_the_points_before_it_and_is_told(tmp_path_factory, at, bit):
    data = bytearray(TWENTY)
    data[at] ^= 1 << bit
    reader = read(tmp_path_factory.getbasetemp() / "flipped", data)
    whole = [n for n in range(1, 21) if len(records(*points(range(1, n + 1)))) <= at]
    assert reader.curves["return"] == [(step, 1) for step in whole]
    assert "is damaged" in next(reader.problems())


def test_a_growing_file_is_read_from_where_it_stopped(tmp_path):
    reader = read(tmp_path / "events", TWENTY[:100])
    assert "cut short" in next(reader.problems())
    reader.path.write_bytes(TWENTY)
    reader.read()
    assert [step for step, _ in reader.curves["return"]] == list(range(1, 21))
    assert not list(reader.problems())


def test_tensors_count_and_what_is_not_finite_is_told(tmp_path):
    tensors = {"number": 2.5, "list": [1.0, 2.0], "text": "words"}
    values = [Summary.Value(tag=k, tensor=make_tensor_proto(v)) for k, v in tensors.items()]
    events = [Event(step=3, summary=Summary(value=values)), *points([4], math.nan)]
    reader = read(tmp_path / "events", records(*events))
    assert reader.curves == {"number": [(3, 2.5)]}
    assert "NaN or infinity in return" in next(reader.problems())


START_AT_21 = Event(step=21, wall_time=100, session_log=SessionLog(status=SessionLog.START))


@pytest.mark.parametrize(
    ("later", "joined"),
    [
        ([START_AT_21, *points([40], 2, time=100)], [(10, 1), (20, 1), (40, 2)]),
        (points([30, 40], 2, time=100), [(10, 1), (20, 1), (30, 2), (40, 2)]),
        (points([15], 2, time=1), [(10, 1), (15, 2), (20, 1), (30, 1)]),
    ],
    ids=["a marked resume", "another trainer's resume", "written side by side"],
)
def test_a_resume_replaces_what_was_logged_after_its_checkpoint(tmp_path, later, joined):
    first = read(tmp_path / "z", records(*points([10, 20, 30])))
    assert joined_curves([read(tmp_path / "a", records(*later)), first]) == {"return": joined}
