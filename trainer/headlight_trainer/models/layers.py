"""Small layers, initialized as in ML-Agents so that its learning rates carry over."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from headlight_trainer.config.network import NetworkSettings

RELU_GAIN = 1.41
NORM_EPSILON = 1e-5
ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "swish": nn.SiLU,
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "gelu": partial(nn.GELU, approximate="tanh"),  # Unity is not known to import Erf
    "tanh": nn.Tanh,
}


def dense(inputs: int, outputs: int, gain: float = 1.0) -> nn.Linear:
    """A linear layer with normal weights of standard deviation gain / sqrt(inputs)."""
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=gain / inputs**0.5)
    nn.init.zeros_(layer.bias)
    return layer


def value_layer(inputs: int, outputs: int) -> nn.Linear:
    """A linear layer whose outputs are separate value estimates."""
    layer = nn.Linear(inputs, outputs)
    bound = (6 / (inputs + 1)) ** 0.5  # Glorot's, as if each output were a layer of its own
    nn.init.uniform_(layer.weight, -bound, bound)
    nn.init.zeros_(layer.bias)
    return layer


def dense_stack(inputs: int, widths: Sequence[int], settings: NetworkSettings) -> nn.Sequential:
    """Linear layers of these widths, each followed by what `settings` asks for."""
    layers = nn.Sequential()
    for before, width in zip([inputs, *widths], widths, strict=False):
        layers.append(dense(before, width))
        layers.extend(after_dense(width, settings))
    return layers


def after_dense(width: int, settings: NetworkSettings) -> nn.Sequential:
    """What follows a dense layer: perhaps layer normalization, and then the activation."""
    norm = [nn.LayerNorm(width, NORM_EPSILON)] if settings.layer_norm else []
    return nn.Sequential(*norm, ACTIVATIONS[settings.activation]())


def mlp(inputs: int, width: int, layers: int) -> nn.Sequential:
    """Linear layers of one width, each followed by Swish."""
    return dense_stack(inputs, [width] * layers, NetworkSettings())


class Residual(nn.Sequential):
    """Layers whose output is added to their input."""

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class LayerNorm(nn.Module):
    """Layer normalization with nothing to learn."""

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.layer_norm(x, x.shape[-1:], eps=NORM_EPSILON)


class FlattenPixels(nn.Module):
    """[N, C, H, W] -> [N, H * W * C], which costs no copy in channels-last memory."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


class Memory(nn.Module):
    """An LSTM whose state is one vector: h, then c."""

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.width = size // 2
        self.lstm = nn.LSTM(inputs, self.width, batch_first=True)
        with torch.no_grad():
            for name, parameter in self.lstm.named_parameters():
                for gate, block in enumerate(parameter.chunk(4)):
                    if name.startswith("weight"):
                        nn.init.xavier_uniform_(block)
                    else:
                        block.fill_(gate == 1)  # the forget gate starts open

    def forward(self, sequences: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """[B, T, inputs], [B, size] -> [B, T, size / 2], [B, size]."""
        h, c = (half.contiguous()[None] for half in state.chunk(2, dim=1))
        outputs, (h, c) = self.lstm(sequences, (h, c))
        return outputs, torch.cat([h[0], c[0]], dim=1)

    def step(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        outputs, state = self(inputs[:, None], state)
        return outputs[:, 0], state
