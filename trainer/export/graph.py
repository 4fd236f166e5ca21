"""A builder for ONNX graphs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

# What Unity's own models use, and so what every version of its importer reads.
OPSET, IR_VERSION = 9, 4
BATCH = "batch"

Value = str | float | np.ndarray | Tensor


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, shape: Sequence[int]) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [BATCH, *shape]))
        return name

    def output(
        self, name: str, value: Value, shape: Sequence[int | str], kind: int = TensorProto.FLOAT
    ) -> None:
        self._nodes.append(helper.make_node("Identity", [self._name_of(value)], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, kind, shape))

    def constant_output(self, name: str, values: Sequence[Any]) -> None:
        array = np.array(values, np.float32)
        self.output(name, array, array.shape)

    def op(self, kind: str, *inputs: Value, **attributes: Any) -> str:
        return self.op_with_outputs(1, kind, *inputs, **attributes)[0]

    def op_with_outputs(
        self, count: int, kind: str, *inputs: Value, **attributes: Any
    ) -> list[str]:
        outputs = [f"{kind}_{len(self._nodes)}_{n}" for n in range(count)]
        names = [self._name_of(value) for value in inputs]
        self._nodes.append(helper.make_node(kind, names, outputs, **attributes))
        return outputs

    def join(self, parts: Sequence[str], axis: int = 1) -> str:
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=axis)

    def slice(self, value: str, start: int, end: int, axis: int = 1) -> str:
        return self.op("Slice", value, axes=[axis], starts=[start], ends=[end])

    def reshape(self, value: str, *shape: int) -> str:
        return self.op("Reshape", value, np.array(shape, np.int64))

    def serialise(self, name: str) -> bytes:
        graph = helper.make_graph(self._nodes, name, self._inputs, self._outputs, self._constants)
        model = helper.make_model(
            graph,
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="headlight",
        )
        onnx.checker.check_model(model)
        return bytes(model.SerializeToString())

    def _name_of(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        if isinstance(value, Tensor):
            value = value.detach().cpu().contiguous().numpy()
        array = value if isinstance(value, np.ndarray) else np.array(value, np.float32)
        self._constants.append(numpy_helper.from_array(array, f"constant_{len(self._constants)}"))
        return self._constants[-1].name
