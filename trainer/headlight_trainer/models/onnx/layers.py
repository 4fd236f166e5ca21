"""Each layer in ONNX operators.

Written out, because torch's exporter picks its own operators and has left opset 9 behind.
"""

import math
from functools import singledispatch

import torch
from torch import nn

from headlight_trainer.models.layers import NORM_EPSILON, FlattenPixels, LayerNorm, Memory, Residual
from headlight_trainer.models.normalization import CLAMP, Normalizer
from headlight_trainer.models.normalized_encoder import (
    CenteredLinear,
    CenterPixels,
    NormalizedConvolution,
)
from headlight_trainer.models.onnx.graph import Graph


@singledispatch
def emit(layer: nn.Module, graph: Graph, x: str) -> str:
    """Add the layer to the graph, applied to `x`, and return the name of its output."""
    raise TypeError(f"{type(layer).__name__} has no ONNX form")


@emit.register
def _sequential(layers: nn.Sequential, graph: Graph, x: str) -> str:
    for before, layer in zip([None, *layers], layers, strict=False):
        if isinstance(before, FlattenPixels) and isinstance(layer, nn.Linear):
            x = _linear_on_pixels(layer, graph, x, before.channels)
        elif not isinstance(layer, FlattenPixels):
            x = emit(layer, graph, x)
    return x


def _linear_on_pixels(layer: nn.Linear, graph: Graph, x: str, channels: int) -> str:
    """We flatten pixel by pixel and ONNX channel by channel. Reordering the weights saves a
    transpose that older importers get wrong.
    """
    weight = layer.weight.reshape(layer.out_features, -1, channels).transpose(1, 2).flatten(1)
    bias = (
        layer.bias - layer.weight @ layer.mean if isinstance(layer, CenteredLinear) else layer.bias
    )
    return graph.op("Gemm", graph.reshape(x, -1, layer.in_features), weight, bias, transB=1)


@emit.register
def _residual(layers: Residual, graph: Graph, x: str) -> str:
    return graph.op("Add", x, _sequential(layers, graph, x))


@emit.register
def _linear(layer: nn.Linear, graph: Graph, x: str) -> str:
    return graph.op("Gemm", x, layer.weight, layer.bias, transB=1)


@emit.register
def _convolution(layer: nn.Conv2d, graph: Graph, x: str) -> str:
    assert layer.bias is not None
    shape = {"kernel_shape": layer.kernel_size, "strides": layer.stride, "pads": layer.padding * 2}
    return graph.op("Conv", x, layer.weight, layer.bias, dilations=(1, 1), group=1, **shape)


@emit.register
def _max_pool(layer: nn.MaxPool2d, graph: Graph, x: str) -> str:
    shape = {"kernel_shape": [layer.kernel_size] * 2, "strides": [layer.stride] * 2}
    return graph.op("MaxPool", x, pads=[0] * 4, **shape)


@emit.register
def _swish(_: nn.SiLU, graph: Graph, x: str) -> str:
    return graph.op("Mul", x, graph.op("Sigmoid", x))


@emit.register
def _relu(_: nn.ReLU, graph: Graph, x: str) -> str:
    return graph.op("Relu", x)


@emit.register
def _leaky_relu(layer: nn.LeakyReLU, graph: Graph, x: str) -> str:
    return graph.op("LeakyRelu", x, alpha=layer.negative_slope)


@emit.register
def _tanh(_: nn.Tanh, graph: Graph, x: str) -> str:
    return graph.op("Tanh", x)


@emit.register
def _elu(_: nn.ELU, graph: Graph, x: str) -> str:
    positive = graph.op("Relu", x)
    negative = graph.op("Sub", graph.op("Exp", graph.op("Sub", x, positive)), 1.0)
    return graph.op("Add", positive, negative)


@emit.register
def _gelu(_: nn.GELU, graph: Graph, x: str) -> str:
    """The tanh form, with (1 + tanh(u)) / 2 written as sigmoid(2u)."""
    factor = graph.op("Add", graph.op("Mul", graph.op("Mul", x, x), 0.044715), 1.0)
    twice = graph.op("Mul", graph.op("Mul", x, factor), math.sqrt(8 / math.pi))
    return graph.op("Mul", x, graph.op("Sigmoid", twice))


@emit.register
def _normalizer(layer: Normalizer, graph: Graph, x: str) -> str:
    scaled = graph.op("Mul", graph.op("Sub", x, layer.shift), layer.scale)
    return graph.op("Clip", scaled, min=-CLAMP, max=CLAMP)


@emit.register
def _plain_norm(_: LayerNorm, graph: Graph, x: str) -> str:
    return _standardized(graph, x, axes=[1])


@emit.register
def _center_pixels(_: CenterPixels, graph: Graph, x: str) -> str:
    return graph.op("Sub", graph.op("Mul", x, 2.0), 1.0)


@emit.register
def _normalized_convolution(layer: NormalizedConvolution, graph: Graph, x: str) -> str:
    return _standardized(graph, emit(layer.convolution, graph, x), axes=[3, 2, 1])


def _standardized(graph: Graph, x: str, axes: list[int]) -> str:
    def mean(value: str) -> str:
        for axis in axes:  # one at a time, as in the models that Unity ships
            value = graph.op("ReduceMean", value, axes=[axis], keepdims=1)
        return value

    centered = graph.op("Sub", x, mean(x))
    variance = mean(graph.op("Mul", centered, centered))
    return graph.op("Div", centered, graph.op("Sqrt", graph.op("Add", variance, NORM_EPSILON)))


@emit.register
def _learned_norm(layer: nn.LayerNorm, graph: Graph, x: str) -> str:
    return graph.op("Add", graph.op("Mul", emit(LayerNorm(), graph, x), layer.weight), layer.bias)


def emit_memory(memory: Memory, graph: Graph, x: str, state: str) -> tuple[str, str]:
    """Add one step of the LSTM: [B, inputs], [B, 1, size] -> [B, size / 2], [B, 1, size]."""
    lstm, width = memory.lstm, memory.width

    def gates(name: str) -> torch.Tensor:
        """From torch's order of input, forget, cell, output to ONNX's."""
        blocks = getattr(lstm, f"{name}_l0").chunk(4)
        return torch.cat([blocks[gate] for gate in (0, 3, 1, 2)])[None]

    def swap(value: str) -> str:
        return graph.op("Transpose", value, perm=[1, 0, 2])

    state = swap(state)
    outputs, h, c = graph.op_with_outputs(
        3,
        "LSTM",
        swap(graph.reshape(x, -1, 1, lstm.input_size)),
        gates("weight_ih"),
        gates("weight_hh"),
        torch.cat([gates("bias_ih"), gates("bias_hh")], dim=1),
        "",
        graph.slice(state, 0, width, axis=2),
        graph.slice(state, width, 2 * width, axis=2),
        hidden_size=width,
    )
    features = graph.reshape(swap(graph.op("Squeeze", outputs, axes=[1])), -1, width)
    return features, swap(graph.join([h, c], axis=2))
