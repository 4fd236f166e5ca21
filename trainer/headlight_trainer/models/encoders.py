"""The image encoders of ML-Agents."""

from typing import Any

import torch
from torch import Tensor, nn

from headlight_trainer.compute.convolution import convolve
from headlight_trainer.envs.spec import Sensor
from headlight_trainer.models.layers import RELU_GAIN, FlattenPixels, Residual, dense
from headlight_trainer.models.normalization import as_float
from headlight_xorg.errors import HeadlightError

# Channels, kernel and stride.
_CONVOLUTIONS: dict[str, tuple[tuple[int, int, int], ...]] = {
    "simple": ((16, 8, 4), (32, 4, 2)),
    "nature_cnn": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
    "match3": ((35, 3, 1), (144, 3, 1)),
    "fully_connected": (),
    "small": ((16, 4, 2), (32, 3, 2)),  # ours, for images too small for "simple"
}
SMALLEST_SIDE = {
    "simple": 20,
    "nature_cnn": 36,
    "resnet": 15,
    "match3": 5,
    "fully_connected": 1,
    "small": 8,
}


class ImageEncoder(nn.Sequential):
    """Turns [N, C, H, W] images, as bytes or as floats in 0..1, into vectors."""

    shape: tuple[int, ...]
    in_bfloat16 = False

    def forward(self, images: Tensor) -> Tensor:
        if not self.in_bfloat16:
            return self._encode(images)
        # A cache of converted weights would go stale inside a CUDA graph.
        with torch.autocast(images.device.type, torch.bfloat16, cache_enabled=False):
            return self._encode(images).float()

    def _encode(self, x: Tensor) -> Tensor:
        layers: list[Any] = list(self)
        while type(layers[0]) is nn.Conv2d and type(layers[1]) is nn.LeakyReLU:
            convolution, activation, *layers = layers
            x = convolve(x, convolution, activation.negative_slope)
        x = as_float(x)
        for layer in layers:
            x = layer(x)
        return x


def image_encoder(sensor: Sensor, kind: str, outputs: int) -> ImageEncoder:
    """A new encoder of the `kind` that vis_encode_type names."""
    height, width, channels = sensor.shape
    if min(height, width) < SMALLEST_SIDE[kind]:
        fitting = [name for name, side in SMALLEST_SIDE.items() if side <= min(height, width)]
        raise HeadlightError(
            f"Sensor '{sensor.name}' is {height}x{width}, and vis_encode_type '{kind}' needs "
            f"{SMALLEST_SIDE[kind]} pixels a side. Enlarge it, or use: {', '.join(fitting)}."
        )
    layers = _resnet(channels) if kind == "resnet" else _plain(channels, kind)
    with torch.no_grad():
        maps = nn.Sequential(*layers)(torch.zeros(1, channels, height, width))
    activation = nn.ReLU() if kind == "resnet" else nn.LeakyReLU()
    encoder = ImageEncoder(
        *layers, FlattenPixels(maps.shape[1]), dense(maps.numel(), outputs, RELU_GAIN), activation
    )
    encoder.shape = sensor.shape
    return encoder


def _plain(channels: int, kind: str) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for outputs, kernel, stride in _CONVOLUTIONS[kind]:
        layers += [nn.Conv2d(channels, outputs, kernel, stride), nn.LeakyReLU(inplace=True)]
        channels = outputs
    return layers


def _resnet(channels: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for outputs in (16, 32, 32):
        layers += [nn.Conv2d(channels, outputs, 3, padding=1), nn.MaxPool2d(3, 2)]
        layers += [Residual(*_half_block(outputs), *_half_block(outputs)) for _ in range(2)]
        channels = outputs
    return [*layers, nn.SiLU()]


def _half_block(channels: int) -> tuple[nn.Module, nn.Module]:
    return nn.SiLU(), nn.Conv2d(channels, channels, 3, padding=1)
