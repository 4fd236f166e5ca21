"""A whole policy, with the inputs and outputs that Unity's ML-Agents package expects."""

import itertools
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from headlight_trainer.envs.spec import BehaviorSpec, Sensor
from headlight_trainer.models.attention import EntityAttention
from headlight_trainer.models.custom_encoder import CustomEncoder, input_shape
from headlight_trainer.models.heads import (
    ACTION_CLIP,
    FORBIDDEN_LOGIT,
    LOG_STD_RANGE,
    TEMPERATURE_PER_DEVIATION,
    DistributionalQHead,
    PolicyHead,
    QHead,
    SquashedGaussianHead,
)
from headlight_trainer.models.onnx.attention import emit_attention
from headlight_trainer.models.onnx.graph import BATCH, INT64, Graph, Value
from headlight_trainer.models.onnx.layers import emit, emit_memory
from headlight_trainer.models.onnx.metadata import metadata_of
from headlight_trainer.models.policy import Policy
from headlight_xorg.errors import HeadlightError

_MIN_TEMPERATURE = 1e-6
_CONTRACT_VERSION = 3


def export_onnx(
    policy: Policy, unity_package: str | None = None, warn: Callable[[str], None] = warnings.warn
) -> bytes:
    """The policy as an ONNX model. Any failure is a HeadlightError.

    `unity_package` is the version of com.unity.ml-agents to export for, if not the player's own.
    """
    spec = replace(policy.spec, unity_package=unity_package or policy.spec.unity_package)
    for_barracuda = _is_for_barracuda(spec, warn)
    metadata = metadata_of(spec, deterministic=policy.deterministic, for_barracuda=for_barracuda)
    try:
        model = _graph_of(policy, for_barracuda).serialize(spec.name, metadata)
        if isinstance(encoder := policy.backbone.encoders[0], CustomEncoder):
            from headlight_trainer.models.onnx.custom_encoder import fill_gap

            model = fill_gap(model, encoder, warn, spec.is_from_unity)
    except HeadlightError:
        raise
    except Exception as error:  # the user's own layers and heads can raise anything
        raise HeadlightError(f"'{spec.name}' cannot be exported to ONNX: {error}") from None
    return model


def _is_for_barracuda(spec: BehaviorSpec, warn: Callable[[str], None]) -> bool:
    """Whether the model has entities, and a package before 3.0 will feed them."""
    if not (spec.is_from_unity and any(sensor.is_entities for sensor in spec.sensors)):
        return False
    if major := re.match(r"\d+", spec.unity_package):
        return int(major[0]) < 3
    warn(
        f"'{spec.name}' has a BufferSensor, and its Unity package's version is not known. The "
        "model is for 3.0 and later, and would act wrongly under 2.x. For those, run "
        "headlight export with --unity-package 2.3."
    )
    return False


def _graph_of(policy: Policy, for_barracuda: bool) -> Graph:
    graph, spec, backbone = Graph(), policy.spec, policy.backbone
    encoded = _encode(policy, graph, _inputs(policy, graph, for_barracuda))
    features = emit(backbone.layers, graph, encoded)
    masks = graph.input("action_masks", [sum(spec.branches)]) if spec.branches else ""
    state = ""
    if backbone.memory is not None:
        state = graph.input("recurrent_in", [1, backbone.memory_size])
        features, state = emit_memory(backbone.memory, graph, features, state)

    # Sentis 2.1 refuses a model in which two outputs are one tensor, even through Identity.
    graph.constant_output("version_number", [_CONTRACT_VERSION])
    graph.constant_output("memory_size", [backbone.memory_size])
    if spec.continuous:
        chosen, likeliest = _continuous(policy.head, graph, features, policy.deterministic)
        shape = (BATCH, spec.continuous)
        graph.output("continuous_actions", chosen, shape)
        graph.constant_output("continuous_action_output_shape", [spec.continuous])
        graph.output("deterministic_continuous_actions", likeliest, shape)
    if policy.head.branches is not None:
        scores, is_greedy = _scores(policy.head, graph, features), policy.deterministic
        if isinstance(policy.head, QHead):
            is_greedy = is_greedy or not policy.head.temperature
            scores = scores if is_greedy else _over_temperature(policy.head, graph, scores, masks)
        chosen, likeliest = _discrete(spec.branches, graph, scores, masks, is_greedy)
        shape = (BATCH, len(spec.branches))
        graph.output("discrete_actions", chosen, shape, INT64)
        graph.constant_output("discrete_action_output_shape", [spec.branches])
        graph.output("deterministic_discrete_actions", likeliest, shape, INT64)
    if state:
        graph.output("recurrent_out", state, [BATCH, 1, backbone.memory_size])
    return graph


def _inputs(policy: Policy, graph: Graph, for_barracuda: bool) -> list[tuple[Sensor, str]]:
    """Each sensor that the policy reads, and its input as the encoders take it."""
    inputs, spec = [], policy.spec
    for position, sensor in enumerate(spec.stacked_sensors):
        if sensor.name in spec.critic_only:
            if spec.is_from_unity:  # its loader wants an input for each of an Agent's sensors
                graph.input(f"obs_{position}", input_shape(sensor))
            continue
        x = graph.input(f"obs_{position}", input_shape(sensor))
        if sensor.is_entities and for_barracuda:
            # Packages before 3.0 write entities into the tensor column by column.
            x = graph.reshape(graph.op("Transpose", x, perm=[0, 2, 1]), -1, *sensor.shape)
        elif str(position) in policy.inputs.normalizers:
            x = emit(policy.inputs.normalizers[str(position)], graph, x)
        inputs.append((sensor, x))
    return inputs


def _encode(policy: Policy, graph: Graph, inputs: list[tuple[Sensor, str]]) -> str:
    encoders, parts, buffers = list(policy.backbone.encoders), [], []
    if isinstance(encoders[0], CustomEncoder):
        from headlight_trainer.models.onnx.custom_encoder import leave_gap

        return leave_gap(encoders[0], graph, [x for _, x in inputs])
    for (sensor, x), encoder in zip(inputs, encoders, strict=False):
        if sensor.is_entities:
            buffers.append((x, sensor.shape[0]))
        elif sensor.is_image:
            parts.append(emit(encoder, graph, x))
        elif sensor.size:
            parts.append(x if len(sensor.shape) == 1 else graph.reshape(x, -1, sensor.size))
    if isinstance(attention := encoders[-1], EntityAttention):
        parts.append(emit_attention(attention, graph, graph.join(parts) if parts else "", buffers))
    return graph.join(parts)


def _continuous(head: nn.Module, graph: Graph, features: str, is_greedy: bool) -> tuple[str, str]:
    """The action to take and the likeliest one, both in -1..1."""
    std: Value
    if isinstance(head, SquashedGaussianHead) and head.gaussian is not None:
        both, size = emit(head.gaussian, graph, features), head.gaussian.out_features // 2
        mean, (low, high) = graph.slice(both, 0, size), LOG_STD_RANGE
    elif isinstance(head, PolicyHead) and head.mean is not None:
        mean = emit(head.mean, graph, features)
    else:
        raise TypeError(f"{type(head).__name__} has no ONNX form")

    def for_environment(action: str) -> str:
        if isinstance(head, SquashedGaussianHead):
            return graph.op("Tanh", action)
        if head.clips:
            action = graph.op("Clip", action, min=-ACTION_CLIP, max=ACTION_CLIP)
        return graph.op("Div", action, ACTION_CLIP)

    likeliest = for_environment(mean)
    if is_greedy:
        return graph.op("Div", likeliest, 1.0), likeliest  # each output needs a node of its own
    if isinstance(head, PolicyHead) and head.log_std is not None:
        std = head.log_std.exp()
    else:
        log_std = graph.op("Clip", graph.slice(both, size, 2 * size), min=low, max=high)
        std = graph.op("Exp", log_std)
    noise = graph.op("Mul", graph.op("RandomNormalLike", mean), std)
    return for_environment(graph.op("Add", mean, noise)), likeliest


def _scores(head: Any, graph: Graph, features: str) -> str:
    """The logits or values of all discrete choices."""
    if not isinstance(head, DistributionalQHead):
        return emit(head.branches.linear, graph, features)
    # The logits are affine in the features, dueling or not, so one layer can give them.
    linear = head.branches.linear
    unit = torch.eye(linear.in_features, device=linear.weight.device)
    bias = head.logits(torch.zeros_like(unit[:1])).flatten()
    logits = graph.op("Gemm", features, (head.logits(unit).flatten(1) - bias).T, bias, transB=1)
    probs = graph.op("Softmax", graph.reshape(logits, -1, head.bins.count), axis=1)
    means = graph.op("Gemm", probs, head.bins.centers[None], torch.zeros(1), transB=1)
    return graph.reshape(means, -1, sum(head.branches.sizes))


def _over_temperature(head: QHead, graph: Graph, values: str, masks: str) -> str:
    """The logits that DQN draws its choices from."""
    op, sizes = graph.op, head.branches.sizes
    same_branch = torch.block_diag(*(torch.ones(size, size) for size in sizes))

    def branch_sums(x: str) -> str:
        return op("Gemm", x, same_branch, torch.zeros(sum(sizes)), transB=1)

    shares = op("Div", masks, op("Clip", branch_sums(masks), min=1.0, max=float(max(sizes))))
    centered = op("Sub", values, branch_sums(op("Mul", shares, values)))
    squares = op("ReduceSum", op("Mul", shares, op("Mul", centered, centered)), axes=[1])
    ceiling = op("Mul", op("Sqrt", squares), TEMPERATURE_PER_DEVIATION / len(sizes) ** 0.5)
    floor = min(_MIN_TEMPERATURE, head.temperature)
    return op("Div", centered, op("Clip", ceiling, min=floor, max=head.temperature))


def _discrete(
    sizes: Sequence[int], graph: Graph, scores: str, masks: str, is_greedy: bool
) -> tuple[str, str]:
    """The choices to take and the likeliest ones."""
    kept = graph.op("Mul", scores, masks)
    penalty = graph.op("Mul", graph.op("Sub", masks, 1.0), -FORBIDDEN_LOGIT)
    all_logits = graph.op("Add", kept, penalty)
    chosen, likeliest = [], []
    for start, end in itertools.pairwise([0, *itertools.accumulate(sizes)]):
        logits = graph.slice(all_logits, start, end)
        probs = graph.op("Softmax", logits, axis=1)
        likeliest.append(graph.op("ArgMax", probs, axis=1, keepdims=1))
        if is_greedy:
            chosen.append(graph.op("ArgMax", logits, axis=1, keepdims=1))
        else:
            # Tiny enough that a masked action is never drawn, yet it keeps Log finite.
            log_probs = graph.op("Log", graph.op("Add", probs, 1e-20))
            chosen.append(graph.op("Multinomial", log_probs, dtype=INT64, sample_size=1))
    return graph.join(chosen), graph.join(likeliest)
