"""Attention and goal conditioning in ONNX operators, using only those in Unity's own models."""

from collections.abc import Sequence

from torch import nn

from headlight_trainer.models.attention import (
    ABSENT_SCORE,
    HEADS,
    MIN_PRESENT,
    EntityAttention,
    SetPooling,
)
from headlight_trainer.models.goals import GoalLayers
from headlight_trainer.models.onnx.graph import FLOAT, Graph
from headlight_trainer.models.onnx.layers import emit


@emit.register
def _goal_layers(layers: GoalLayers, graph: Graph, x: str) -> str:
    goal = graph.join([graph.slice(x, columns.start, columns.stop) for columns in layers.goals])
    weights = graph.reshape(emit(layers.hyper, graph, goal), -1, *layers.shape)
    row = graph.reshape(emit(layers.plain, graph, x), -1, 1, layers.shape[0])
    product = graph.reshape(graph.op("MatMul", row, weights), -1, layers.shape[1])
    return graph.op("Add", product, layers.bias)


def emit_attention(
    attention: EntityAttention, graph: Graph, own: str, buffers: Sequence[tuple[str, int]]
) -> str:
    """Add the attention. `buffers` are each sensor's input and its number of entities."""
    width = attention.pooling.width
    shifts = emit(attention.own, graph, own) if attention.own else None
    embedded, absent = [], []
    for at, (layer, (x, count)) in enumerate(zip(attention.entities, buffers, strict=True)):
        assert isinstance(layer, nn.Linear)
        part = emit(layer, graph, graph.reshape(x, -1, layer.in_features))
        part = graph.reshape(part, -1, count, width)
        if shifts:
            shift = graph.slice(shifts, at * width, (at + 1) * width)
            part = graph.op("Add", part, graph.reshape(shift, -1, 1, width))
        embedded.append(part)
        squares = graph.op("ReduceSum", graph.op("Mul", x, x), axes=[2], keepdims=0)
        absent.append(graph.op("Cast", graph.op("Less", squares, MIN_PRESENT), to=FLOAT))
    members = emit(nn.SiLU(), graph, graph.reshape(graph.join(embedded), -1, width))
    total = sum(count for _, count in buffers)
    return _pool(attention.pooling, graph, members, graph.join(absent), total)


def _pool(pooling: SetPooling, graph: Graph, members: str, absent: str, count: int) -> str:
    """[B * count, width] and [B, count] -> [B, width]."""
    inner, op = HEADS * pooling.head_width, graph.op
    members = emit(pooling.norm, graph, members)
    joined = emit(pooling.query_key_value, graph, members)

    def heads(part: int) -> str:
        columns = graph.slice(joined, part * inner, (part + 1) * inner)
        split = graph.reshape(columns, -1, count, HEADS, pooling.head_width)
        return op("Transpose", split, perm=[0, 2, 1, 3])

    # As in Unity's own models: its importer misreads the one transpose that these two fold into.
    keys = op("Transpose", op("Add", op("Sub", heads(1), 1.0), 1.0), perm=[0, 1, 3, 2])
    scores = op("Div", op("MatMul", heads(0), keys), pooling.width**0.5)
    scores = op("Add", scores, op("Mul", graph.reshape(absent, -1, 1, 1, count), ABSENT_SCORE))
    attended = op("MatMul", op("Softmax", scores, axis=3), heads(2))
    attended = graph.reshape(op("Transpose", attended, perm=[0, 2, 1, 3]), -1, inner)
    mixed = emit(pooling.norm, graph, op("Add", members, emit(pooling.output, graph, attended)))
    present = op("Add", op("Mul", absent, -1.0), 1.0)
    mixed = graph.reshape(mixed, -1, count, pooling.width)
    kept = op("Mul", mixed, graph.reshape(present, -1, count, 1))
    number = op("Add", op("ReduceSum", present, axes=[1], keepdims=1), 1e-7)
    return op("Div", op("ReduceSum", kept, axes=[1], keepdims=0), number)
