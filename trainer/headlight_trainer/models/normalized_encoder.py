"""The image encoders `normalized` and `centered`, whose strides follow from the image's size."""

import torch
from torch import Tensor, nn

from headlight_trainer.envs.spec import Sensor
from headlight_trainer.models.encoders import FrameConvolution, ImageEncoder
from headlight_trainer.models.layers import NORM_EPSILON, FlattenPixels, LayerNorm, dense

_FIRST_MAP_SIDE = 16  # the first convolution strides down to about this
_LAST_MAP_SIDE = 8
_BIAS_DEVIATION = 0.1


class CenterPixels(nn.Module):
    """Maps pixels of 0..1 to -1..1."""

    def forward(self, images: Tensor) -> Tensor:
        return (2 * images).sub_(1)


class NormalizedConvolution(nn.Module):
    """A convolution, and layer normalization over all of its channels and pixels."""

    def __init__(self, channels: int, filters: int, kernel: int, stride: int) -> None:
        super().__init__()
        self.convolution = FrameConvolution(channels, filters, kernel, stride)
        nn.init.normal_(self.convolution.weight, std=(channels * kernel**2) ** -0.5)

    def forward(self, maps: Tensor) -> Tensor:
        # In channels-last memory, neither permutation copies.
        pixels = self.convolution(maps).permute(0, 2, 3, 1)
        normalized = nn.functional.layer_norm(pixels, pixels.shape[1:], eps=NORM_EPSILON)
        return normalized.permute(0, 3, 1, 2)


class CenteredLinear(nn.Linear):
    """A linear layer on what sets an input apart from the mean of the latest minibatch.

    Most of a frame is like every other frame, which drowns a small object. This is mean-only batch
    normalization (Salimans and Kingma 2016, arXiv:1602.07868). An average over earlier minibatches
    would lag behind the convolutions.
    """

    mean: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        nn.init.normal_(self.weight, std=inputs**-0.5)
        # With none, normalizing the outputs would magnify the slightest difference from the mean.
        nn.init.normal_(self.bias, std=_BIAS_DEVIATION)
        self.register_buffer("mean", torch.zeros(inputs))

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and x.requires_grad and len(x) > 1):
            return super().forward(x - self.mean)
        mean = x.mean(0)
        self.mean.copy_(mean.detach())
        return super().forward(x - mean)


def normalized_encoder(sensor: Sensor, outputs: int, is_centered: bool) -> ImageEncoder:
    """A new encoder for an image or a grid of any size, with every layer's output normalized."""
    height, width, channels = sensor.shape
    layers: list[nn.Module] = [CenterPixels()]
    for filters, kernel, stride in _convolutions(min(height, width)):
        layers += [NormalizedConvolution(channels, filters, kernel, stride), nn.LeakyReLU()]
        height, width = ((side - kernel) // stride + 1 for side in (height, width))
        channels = filters
    linear = (CenteredLinear if is_centered else dense)(height * width * channels, outputs)
    return ImageEncoder(*layers, FlattenPixels(channels), linear, LayerNorm(), nn.LeakyReLU())


def _convolutions(side: int) -> list[tuple[int, int, int]]:
    """Filters, kernel and stride. No stride skips a cell of a small grid."""
    stride = max(1, round(side / _FIRST_MAP_SIDE))
    kernel = {1: min(side, 3), 2: 4, 3: 4}.get(stride, 2 * stride)
    layers = [(16, kernel, stride)]
    if (side - kernel) // stride + 1 > _LAST_MAP_SIDE:
        layers.append((32, 3, 2))
    return layers
