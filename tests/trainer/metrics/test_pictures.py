import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from headlight_trainer.envs.spec import BehaviorSpec, Sensor
from headlight_trainer.metrics.chart import Series, chart_png
from headlight_trainer.metrics.curves import Axis, band_of, thinned
from headlight_trainer.metrics.pictures import Clip
from tests.support import make_steps


def test_thinning_again_and_again_keeps_the_first_half_of_a_run():
    curve = []
    for step in range(1, 50_001):
        curve.append((step, float(step)))
        if len(curve) > 200:
            curve = thinned(curve, 100)
    steps, values = np.array(curve).T
    assert (steps[0], steps[-1]) == (1, 50_000) and np.diff(steps).max() < 1500
    assert values == pytest.approx(steps, abs=10)


def test_a_band_holds_seeds_that_end_a_few_steps_apart_and_drops_one_that_was_cut_short():
    low, high = [(500, 0), (1000, 0), (1003, 0)], [(501, 4), (1000, 4), (1008, 4)]
    band = band_of([low, high], 100)
    assert band.steps.tolist() == [500, 501, 1000, 1003, 1008] and set(band.mean) == {2}
    assert band.std == pytest.approx([8**0.5] * 5)
    assert band_of([low, high, [(490, 8), (500, 8)]], 100).mean.tolist() == [4, 4, 4, 2, 2, 2]


@given(st.integers(-(10**6), 10**6), st.integers(0, 10**6), st.integers(-12, 12))
def test_any_range_gets_a_few_labels_that_differ(low, span, exponent):
    axis = Axis(low * 10.0**exponent, (low + span) * 10.0**exponent, 5)
    assert 1 <= len(set(axis.ticks.values())) == len(axis.ticks) <= 5
    assert all(-1e-6 <= axis.position(at) <= 1 + 1e-6 for at in axis.ticks)


def test_the_curve_is_drawn_from_its_first_step_to_its_last():
    png = chart_png([Series([[(step, step % 7) for step in range(100_000)]])], 660, 374, "Toy")
    red, _, blue = np.array(Image.open(io.BytesIO(png))).astype(int).transpose(2, 0, 1)
    assert (blue - red > 100).any(axis=0)[70:630].all()


def test_a_clip_keeps_small_frames_of_every_camera_and_leaves_an_agent_that_vanished():
    sensors = [Sensor(f"eye {i}", (16, 16, 1), "uint8") for i in range(4)]
    spec = BehaviorSpec("Agent", (*sensors, Sensor("large", (480, 640, 3), "uint8")), 1)
    clip, later = Clip(spec), make_steps(spec, [8])
    clip.watch(make_steps(spec, [7]))
    later.obs[4][:] = 200
    for _ in range(300):
        clip.watch(later)
    name, frame = clip.newest()[4]
    assert (name, frame.shape, frame.min()) == ("large", (240, 320, 3), 200)
    assert Image.open(io.BytesIO(clip.to_gif())).size == (64, 16)
