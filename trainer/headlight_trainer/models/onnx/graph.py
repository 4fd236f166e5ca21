"""A builder for ONNX graphs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from headlight_trainer.models.onnx.metadata import message_types

# What Unity's own models use, and so what every version of its importer reads.
OPSET, IR_VERSION = 9, 4
BATCH, PRODUCER = "batch", "headlight"
FLOAT, INT64 = 1, 7

Value = str | float | np.ndarray | Tensor


def _typed(name: str, kind: int, shape: Sequence[int | str]) -> dict[str, Any]:
    axes = [{"dim_param" if isinstance(size, str) else "dim_value": size} for size in shape]
    return {"name": name, "type": {"tensor_type": {"elem_type": kind, "shape": {"dim": axes}}}}


def _attribute(name: str, value: float | Sequence[int]) -> dict[str, Any]:
    if isinstance(value, Sequence):
        return {"name": name, "type": "INTS", "ints": value}
    if isinstance(value, float):
        return {"name": name, "type": "FLOAT", "f": value}
    return {"name": name, "type": "INT", "i": value}


class Graph:
    """An ONNX graph under construction. Methods take and return the names of values."""

    def __init__(self) -> None:
        opsets = [{"domain": "", "version": OPSET}]
        self._model = message_types().ModelProto(
            ir_version=IR_VERSION, opset_import=opsets, producer_name=PRODUCER
        )
        self._graph = self._model.graph

    def input(self, name: str, shape: Sequence[int]) -> str:
        self._graph.input.add(**_typed(name, FLOAT, [BATCH, *shape]))
        return name

    def output(
        self, name: str, value: Value, shape: Sequence[int | str], kind: int = FLOAT
    ) -> None:
        self._graph.node.add(op_type="Identity", input=[self._name_of(value)], output=[name])
        self._graph.output.add(**_typed(name, kind, shape))

    def constant_output(self, name: str, values: Sequence[Any]) -> None:
        array = np.array(values, np.float32)
        self.output(name, array, array.shape)

    def op(self, kind: str, *inputs: Value, **attributes: Any) -> str:
        return self.op_with_outputs(1, kind, *inputs, **attributes)[0]

    def op_with_outputs(
        self, count: int, kind: str, *inputs: Value, **attributes: Any
    ) -> list[str]:
        outputs = [f"{kind}_{len(self._graph.node)}_{n}" for n in range(count)]
        names = [self._name_of(value) for value in inputs]
        settings = [_attribute(*pair) for pair in sorted(attributes.items())]
        self._graph.node.add(op_type=kind, input=names, output=outputs, attribute=settings)
        return outputs

    def join(self, parts: Sequence[str], axis: int = 1) -> str:
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=axis)

    def slice(self, value: str, start: int, end: int, axis: int = 1) -> str:
        return self.op("Slice", value, axes=[axis], starts=[start], ends=[end])

    def reshape(self, value: str, *shape: int) -> str:
        return self.op("Reshape", value, np.array(shape, np.int64))

    def serialize(self, name: str, metadata: Mapping[str, str]) -> bytes:
        self._graph.name = name
        for key, value in metadata.items():
            self._model.metadata_props.add(key=key, value=value)
        return bytes(self._model.SerializeToString())

    def _name_of(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        if isinstance(value, Tensor):
            value = value.detach().cpu().contiguous().numpy()
        array = value if isinstance(value, np.ndarray) else np.array(value, np.float32)
        name = f"constant_{len(self._graph.initializer)}"
        kind = {"float32": FLOAT, "int64": INT64}[array.dtype.name]
        self._graph.initializer.add(
            name=name, dims=array.shape, data_type=kind, raw_data=array.tobytes()
        )
        return name
