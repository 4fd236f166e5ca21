"""The image encoders of ML-Agents."""

import torch
from torch import Tensor, nn

from headlight_trainer.envs.spec import Sensor
from headlight_trainer.models.layers import RELU_GAIN, FlattenPixels, Residual, dense
from headlight_trainer.models.normalization import as_float
from headlight_xorg.errors import HeadlightError

_TENSOR_CORE_CHANNELS = 16  # with fewer, tensor cores are mostly idle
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


class FrameConvolution(nn.Conv2d):
    """An unpadded convolution that also takes bytes, which stand for 0..1."""

    def forward(self, x: Tensor) -> Tensor:
        # The weights are scaled and not the bytes, since they are far fewer.
        weight = self.weight / 255 if x.dtype == torch.uint8 else self.weight
        stride = self.stride[0]
        if not torch.is_autocast_enabled(x.device.type):
            return nn.functional.conv2d(x.to(weight.dtype), weight, self.bias, stride)
        if self.in_channels >= _TENSOR_CORE_CHANNELS or self.kernel_size[0] % stride:
            return nn.functional.conv2d(x.bfloat16(), weight, self.bias, stride)
        # A kernel of 8 with a stride of 4 over 3 channels is one of 2 with a stride of 1 over 48.
        x, weight = _space_to_depth(x, stride), _space_to_depth(weight, stride)
        return nn.functional.conv2d(x, weight, self.bias)


def _space_to_depth(maps: Tensor, side: int) -> Tensor:
    """[N, C, H, W] -> [N, side * side * C, H // side, W // side] in bfloat16, by one copy."""
    down, across = maps.shape[2] // side, maps.shape[3] // side
    pixels = maps.permute(0, 2, 3, 1)[:, : down * side, : across * side]
    blocks = pixels.unflatten(2, (across, side)).unflatten(1, (down, side)).transpose(2, 3)
    blocks = blocks.to(torch.bfloat16, memory_format=torch.contiguous_format)
    return blocks.flatten(3).permute(0, 3, 1, 2)


class ImageEncoder(nn.Sequential):
    """Turns [N, C, H, W] images, as bytes or as floats in 0..1, into vectors."""

    in_bfloat16 = False  # the weights stay float32

    def forward(self, images: Tensor) -> Tensor:
        if not isinstance(self[0], FrameConvolution):
            images = as_float(images)
        if not self.in_bfloat16:
            return super().forward(images)
        # A cache of converted weights would go stale inside a CUDA graph.
        with torch.autocast(images.device.type, torch.bfloat16, cache_enabled=False):
            return super().forward(images).float()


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
    return ImageEncoder(
        *layers, FlattenPixels(maps.shape[1]), dense(maps.numel(), outputs, RELU_GAIN), activation
    )


def _plain(channels: int, kind: str) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for outputs, kernel, stride in _CONVOLUTIONS[kind]:
        layers += [FrameConvolution(channels, outputs, kernel, stride), nn.LeakyReLU(inplace=True)]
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
