"""Puts the user's own encoder, as torch.onnx exports it, into a graph of ours."""

import copy
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from headlight_trainer.models.custom_encoder import CustomEncoder
from headlight_trainer.models.onnx.graph import BATCH, OPSET, Graph
from headlight_trainer.models.onnx.operators import UNITY_OPERATORS
from headlight_xorg.errors import HeadlightError

# The oldest that can express the encoder is used. Sentis 1.2 reads up to 15.
_OPSETS = (OPSET, 11, 15, 20)
_TRACED_BATCH, _COMPARED_BATCHES = 2, (1, 3)
_PREFIX = "encoder/"
_OUTPUT = f"{_PREFIX}output"


class _ByPosition(nn.Module):
    def __init__(self, encoder: CustomEncoder) -> None:
        super().__init__()
        self._names = list(encoder.shapes)
        self.module = copy.deepcopy(encoder.module).cpu()

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.module(dict(zip(self._names, inputs, strict=True))).float()


def leave_gap(encoder: CustomEncoder, graph: Graph, inputs: Sequence[str]) -> str:
    """Mark the encoder's place, with outputs and an input that `fill_gap` removes."""
    for position, (x, shape) in enumerate(zip(inputs, encoder.shapes.values(), strict=True)):
        graph.output(f"{_PREFIX}input_{position}", x, (BATCH, *shape))
    return graph.input(_OUTPUT, [encoder.outputs])


def fill_gap(
    ours: bytes, encoder: CustomEncoder, warn: Callable[[str], None], is_for_unity: bool
) -> bytes:
    """The whole model, from one that was built around `leave_gap`."""
    module = _ByPosition(encoder).eval()
    traced = _trace(module, encoder)
    _compare(traced, module, encoder, warn)
    model, theirs = onnx.load_from_string(ours), onnx.load_from_string(traced)
    opset = next(each.version for each in theirs.opset_import if not each.domain)
    doubts = sorted({node.op_type for node in theirs.graph.node} - UNITY_OPERATORS)
    if opset != OPSET:
        doubts.append(f"opset {opset}")
        metadata = {each.key: each.value for each in model.metadata_props}
        model = onnx.version_converter.convert_version(model, opset)
        model.ir_version = theirs.ir_version
        onnx.helper.set_model_props(model, metadata)
    if doubts and is_for_unity:
        warn(
            f"The encoder {encoder.name} exports with {', '.join(doubts)}, which Unity is not "
            "known to import. Try the model there early."
        )
    graph, inner = model.graph, onnx.compose.add_prefix_graph(theirs.graph, _PREFIX)
    gap = next(at for at, node in enumerate(graph.node) if _OUTPUT in node.input)
    for node in reversed(inner.node):
        graph.node.insert(gap, node)
    graph.initializer.extend(inner.initializer)
    for values in (graph.input, graph.output):
        for value in [each for each in values if each.name.startswith(_PREFIX)]:
            values.remove(value)
    return bytes(model.SerializeToString())


def _trace(module: nn.Module, encoder: CustomEncoder) -> bytes:
    names = [f"input_{position}" for position in range(len(encoder.shapes))]
    for opset in _OPSETS:
        file = io.BytesIO()
        try:
            with _exporting():
                torch.onnx.export(
                    module,
                    tuple(torch.zeros(_TRACED_BATCH, *shape) for shape in encoder.shapes.values()),
                    file,  # type: ignore[arg-type]
                    input_names=names,
                    output_names=["output"],
                    dynamic_axes={name: {0: BATCH} for name in [*names, "output"]},
                    opset_version=opset,
                    dynamo=False,  # the newer exporter starts at opset 18, which Unity's predate
                )
            return file.getvalue()
        except Exception as error:  # the exporter raises many kinds, and so may the user's code
            cause = str(error).strip().partition("\n")[0]
    raise _failure(encoder, cause)


@contextmanager
def _exporting() -> Iterator[None]:
    """Silences the exporter, and turns off the fused attention that it has no form for."""
    was_fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        # On a failure it prints its whole graph, whatever `verbose` says.
        silent = mock.patch.object(torch._C, "_jit_onnx_log", create=True)
        with warnings.catch_warnings(action="ignore"), silent, torch.no_grad():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fused)


@torch.no_grad()
def _compare(
    traced: bytes, module: nn.Module, encoder: CustomEncoder, warn: Callable[[str], None]
) -> None:
    """A trace keeps the batch size and the branches that Python code chose, so try other inputs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    random = np.random.default_rng(0)
    for count in _COMPARED_BATCHES:
        inputs = [random.random((count, *shape), np.float32) for shape in encoder.shapes.values()]
        feed = {f"input_{position}": x for position, x in enumerate(inputs)}
        try:
            session = onnxruntime.InferenceSession(traced, options)
            (output,) = session.run(
                None, {each.name: feed[each.name] for each in session.get_inputs()}
            )
            if output.shape != (count, encoder.outputs):
                raise ValueError(f"its output has the shape {list(output.shape)}")
        except Exception as error:  # onnxruntime's errors have no common base
            advice = "Use x.shape[0] or -1 for the batch size, not len(x)."
            raise _failure(encoder, f"it fails on a batch of {count} ({error}). {advice}") from None
        expected = module(*map(torch.tensor, inputs)).numpy()
        if not np.allclose(output, expected, rtol=1e-2, atol=1e-3 * np.abs(expected).max()):
            warn(
                f"The exported {encoder.name} gives other results than the encoder itself. A trace "
                "cannot follow `if` or .item() on a tensor, nor random numbers; use torch.where."
            )
            return


def _failure(encoder: CustomEncoder, cause: str) -> HeadlightError:
    return HeadlightError(
        f"torch.onnx cannot export the encoder {encoder.name}: {cause.rstrip('.')}. Its "
        "checkpoints still work with eval and headlight.load."
    )
