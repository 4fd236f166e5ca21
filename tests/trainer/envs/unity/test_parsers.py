import contextlib
import uuid

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from imagecodecs import png_encode

from headlight_trainer.envs.unity.png import PngDecoder
from headlight_trainer.envs.unity.side_channels import SideChannels
from headlight_xorg.errors import HeadlightError

FRAMES = np.random.default_rng(0).integers(256, size=(4, 6, 5, 3), dtype=np.uint8)
PNGS = [bytes(png_encode(frame)) for frame in FRAMES]
STATS = uuid.UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520").bytes_le


def decode(data, channels, mapping=()):
    out = np.empty((6, 5, channels), np.uint8)
    PngDecoder(out.shape, mapping).decode(data, out)
    return out


@pytest.mark.parametrize(
    ("images", "channels", "mapping"),
    [
        (1, 3, []),
        (1, 1, []),
        (2, 5, []),
        (2, 2, [0, 0, 0, 1, 1, 1]),
        (4, 12, list(range(12))),
        (4, 8, [0, 1, 2, 3, -1, -1, 4, 5, 6, 7, -1, -1]),
    ],
)
def test_joined_and_gray_pngs_match_the_official_decoder(
    images, channels, mapping, official_decoder
):
    data = b"".join(PNGS[:images])
    official = official_decoder.process_pixels(data, channels, mapping) * 255
    # Gray is rounded to a byte, which moves a mean of three by a third at most.
    assert decode(data, channels, mapping) == pytest.approx(official, abs=0.34)


def test_a_short_stack_starts_black():
    blank = bytes(png_encode(np.zeros_like(FRAMES[0])))
    out = decode(blank + PNGS[0] + PNGS[1], 8, [0, 1, 2, 3, -1, -1, 4, 5, 6, 7, -1, -1])
    assert not out[..., :4].any()
    assert (out[..., 4:] == np.concatenate(FRAMES[:2], axis=2)[..., :4]).all()


def test_a_signature_inside_pixel_data_starts_no_image():
    frame = np.resize(np.frombuffer(b"\x89PNG\r\n\x1a\n", np.uint8), (6, 5, 3))
    stored = bytes(png_encode(frame, level=0, filter=8))
    assert stored.count(b"\x89PNG\r\n\x1a\n") > 1
    assert (decode(stored + PNGS[0], 6)[..., :3] == frame).all()


def test_a_png_larger_than_its_sensor_is_refused_undecoded():
    with pytest.raises(HeadlightError, match="its PNG is 2000x2000"):
        decode(bytes(png_encode(np.zeros((2000, 2000, 3), np.uint8))), 3)


@given(st.integers(0, 350), st.binary(max_size=8), st.integers(0, 400), st.sampled_from([1, 3, 6]))
def test_damaged_pngs_decode_rightly_or_are_refused(at, junk, length, channels):
    whole = b"".join(PNGS[: 1 + channels // 6])
    with contextlib.suppress(HeadlightError):
        out = decode((whole[:at] + junk + whole[at + len(junk) :])[:length], channels)
        assert (out == decode(whole, channels)).all()


@given(st.lists(st.integers(-3, 8), max_size=9), st.integers(1, 6))
def test_any_channel_mapping_decodes_or_is_refused(mapping, channels):
    with contextlib.suppress(HeadlightError):
        assert decode(PNGS[0] + PNGS[1], channels, mapping).shape == (6, 5, channels)


@given(st.lists(st.tuples(st.integers(-2, 2), st.binary(max_size=24)), max_size=3))
def test_any_side_channel_data_is_read_or_refused(records):
    data = b"".join(
        STATS + (len(body) + error).to_bytes(4, "little", signed=True) + body
        for error, body in records
    )
    with contextlib.suppress(HeadlightError):
        assert len(SideChannels((), print).receive(data)) <= len(records)
