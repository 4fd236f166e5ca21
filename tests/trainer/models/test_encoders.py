"""The image encoders' other ways of computing the same layers."""

import pytest
import torch

from headlight_trainer.config.network import NetworkSettings
from headlight_trainer.envs.spec import Sensor
from headlight_trainer.models.backbone import Encoders
from headlight_trainer.models.encoders import SMALLEST_SIDE, image_encoder
from headlight_trainer.models.normalized_encoder import CenteredLinear
from headlight_trainer.models.placement import place


@pytest.mark.parametrize("kind", [*SMALLEST_SIDE, "normalized", "centered"])
def test_bytes_give_what_their_floats_give(kind):
    torch.manual_seed(0)
    sensor = Sensor("camera", (43, 38, 3), "uint8")
    encoders = Encoders([sensor], NetworkSettings(vis_encode_type=kind, hidden_units=16))
    frames, results = torch.randint(256, (4, 3, 43, 38), dtype=torch.uint8), []
    for images in (frames, frames / 255):
        output = encoders([images])
        results.append([output, *torch.autograd.grad(output.sum(), list(encoders.parameters()))])
    # By their norms, since rounding can take a unit across the edge of its ReLU.
    assert all((a - b).norm() < 0.01 * b.norm() + 1e-5 for a, b in zip(*results, strict=True))


@pytest.mark.parametrize("kind", ["simple", "nature_cnn", "small", "match3", "fully_connected"])
def test_bfloat16_follows_float32_on_images_of_odd_sizes(kind):
    torch.manual_seed(0)
    side = SMALLEST_SIDE[kind]
    encoder = image_encoder(Sensor("camera", (side + 7, side + 2, 3), "uint8"), kind, 16)
    place(encoder, torch.device("cpu"))
    images, results = torch.randn(4, side + 7, side + 2, 3).permute(0, 3, 1, 2), []
    first = next(encoder.parameters())
    for encoder.in_bfloat16 in (False, True):
        output = encoder(images)
        results.append((output, *torch.autograd.grad(output.square().sum(), first)))
    for exact, reduced in zip(*results, strict=True):
        assert 0 < (exact - reduced).norm() < 0.2 * exact.norm()
        assert reduced.stride() == exact.stride()  # or the gradient's copy takes a slow path


def test_a_centered_layer_acts_as_it_trained_and_ignores_what_all_inputs_share():
    torch.manual_seed(0)
    layer, inputs = CenteredLinear(6, 3), torch.randn(8, 6, requires_grad=True)
    trained = layer(inputs)
    assert layer(inputs + 5).allclose(trained, atol=1e-5)
    layer(inputs[:1])  # one row has no mean to speak of
    with torch.no_grad():
        layer(torch.zeros(4, 6))
        assert layer(inputs[:2] + 5).allclose(trained[:2], atol=1e-5)
