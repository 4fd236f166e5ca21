"""Acts with an ONNX model: one of ours, or one that ML-Agents exported."""

import itertools
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from headlight_trainer.envs.spec import BehaviorSpec, Sensor
from headlight_trainer.envs.steps import Actions
from headlight_trainer.models.actor import Actor, Generators, best_of_branches, draw
from headlight_trainer.models.onnx.metadata import (
    CONVENTIONS_KEY,
    message_types,
    read_model,
    recorded_spec,
    sensor_of_input,
)
from headlight_xorg.errors import HeadlightError

if TYPE_CHECKING:
    from onnx import GraphProto

_MASKS, _MEMORY_IN, _MEMORY_OUT = "action_masks", "recurrent_in", "recurrent_out"
# Models of version 2 take all vectors joined, and give log-probabilities for discrete actions.
_JOINED_VECTORS, _LEGACY_IMAGE = "vector_observation", "visual_observation_"


class OnnxModel:
    """An ONNX file with the inputs and outputs that ML-Agents names, ready to run."""

    def __init__(self, path: Path) -> None:
        import onnxruntime

        self.path = path
        model = read_model(path)
        self.recorded_spec = recorded_spec(model)
        metadata = {each.key: each.value for each in model.metadata_props}
        self.normal_inputs, self.gumbel_inputs = _take_noise_as_inputs(model.graph)
        noise = self.normal_inputs + self.gumbel_inputs
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            conventions = json.loads(metadata.get(CONVENTIONS_KEY, "{}"))
            self.entities_transposed = bool(conventions.get("entities_transposed"))
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
            inputs = [each for each in self._session.get_inputs() if each.name not in noise]
            self.shapes = {each.name: tuple(each.shape[1:]) for each in inputs}
            self.outputs = [each.name for each in self._session.get_outputs()]
            zeros = {name: np.zeros((1, *shape), np.float32) for name, shape in self.shapes.items()}
            zeros |= dict.fromkeys(noise, np.zeros((1, 1), np.float32))
            self._constants = self.run(zeros, self.outputs)
        except Exception as error:  # onnxruntime's errors share no narrower base
            detail = str(error).splitlines()[0][:300]
            raise HeadlightError(f"{path} cannot be run: {detail}. Export it again.") from None
        if "version_number" not in self.outputs:
            raise HeadlightError(
                f"{path} lacks the inputs and outputs that ML-Agents names, such as obs_0 and "
                "version_number. Give a model that headlight or mlagents-learn exported."
            )
        self._observations = {k: v for k, v in self.shapes.items() if k not in (_MASKS, _MEMORY_IN)}
        self.memory_size = math.prod(self.shapes.get(_MEMORY_IN, (0,)))
        self.gives_log_probs = self._constant("version_number") < (3,)
        self.continuous = sum(self._constant("continuous_action_output_shape"))
        self.branches = self._constant("discrete_action_output_shape")
        if not (self.continuous or self.branches):
            size = self._constant("action_output_shape")
            is_continuous = self._constant("is_continuous_control") == (1,)
            self.continuous, self.branches = (sum(size), ()) if is_continuous else (0, size)

    def run(self, feed: dict[str, np.ndarray], outputs: list[str]) -> dict[str, np.ndarray]:
        return dict(zip(outputs, self._session.run(outputs, feed), strict=True))

    def spec(self) -> BehaviorSpec:
        """Return the spec in the metadata, or else infer one from the inputs and outputs."""
        if self.recorded_spec:
            return self.recorded_spec
        sensors = tuple(itertools.starmap(sensor_of_input, self._observations.items()))
        return BehaviorSpec(self.path.stem, sensors, self.continuous, self.branches)

    def fits(self, spec: BehaviorSpec) -> bool:
        """Whether it has the inputs and outputs for these sensors and actions."""
        if self.recorded_spec:
            return self.recorded_spec.fits(spec)
        obs = [np.zeros((1, *sensor.shape), np.float32) for sensor in spec.stacked_sensors]
        fed = {name: values.shape[1:] for name, values in self.feed(obs, spec).items()}
        branches: Any = spec.branches
        if self.gives_log_probs and branches:
            branches = (sum(branches),)  # such a model does not know where branches end
        has_actions = (spec.continuous, branches) == (self.continuous, self.branches)
        return has_actions and fed == self._observations

    def feed(self, obs: Sequence[np.ndarray], spec: BehaviorSpec) -> dict[str, np.ndarray]:
        """The model's inputs for these observations, without the masks and the memory."""
        inputs = [self._converted(*pair) for pair in zip(obs, spec.sensors, strict=True)]
        if not self.gives_log_probs or any(name.startswith("obs_") for name in self.shapes):
            named = {f"obs_{at}": values for at, values in enumerate(inputs)}
            # An empty sensor may have no input, and in our own models so may a critic's.
            needed = set() if self.recorded_spec else {n for n, x in named.items() if x.size}
            return {name: each for name, each in named.items() if name in {*needed, *self.shapes}}
        images = [values for values in inputs if values.ndim == 4]
        feed = {f"{_LEGACY_IMAGE}{at}": values for at, values in enumerate(images)}
        if vectors := [each.reshape(len(each), -1) for each in inputs if each.ndim != 4]:
            feed[_JOINED_VECTORS] = np.concatenate(vectors, axis=1)
        return feed

    def _converted(self, values: np.ndarray, sensor: Sensor) -> np.ndarray:
        if sensor.is_image:
            values = values.transpose(0, 3, 1, 2)
            values = values * np.float32(1 / 255) if values.dtype == np.uint8 else values
        elif sensor.is_entities and self.entities_transposed:
            values = values.reshape(len(values), *values.shape[:0:-1]).transpose(0, 2, 1)
        return np.ascontiguousarray(values, np.float32)

    def _constant(self, name: str) -> tuple[int, ...]:
        return tuple(int(value) for value in np.ravel(self._constants.get(name, ())) if value)


def _take_noise_as_inputs(graph: "GraphProto") -> tuple[list[str], list[str]]:
    """Replace the nodes that sample actions, so that the caller draws the noise, or gives none.

    Returns the new inputs: those for normal noise, and those for each branch's Gumbel noise.
    """
    types = message_types()
    normal, gumbel = list[str](), list[str]()
    for position, node in reversed(list(enumerate(graph.node))):
        name = f"noise_{position}"
        if node.op_type == "RandomNormalLike" and not node.output[0].startswith("encoder/"):
            normal.append(name)
            node.CopyFrom(types.NodeProto(op_type="Identity", input=[name], output=node.output))
        elif node.op_type == "Multinomial":
            gumbel.insert(0, name)
            add = types.NodeProto(op_type="Add", input=[*node.input, name], output=[f"{name}_sum"])
            axis = [{"name": "axis", "type": "INT", "i": 1}]
            node.CopyFrom(
                types.NodeProto(
                    op_type="ArgMax", input=add.output, output=node.output, attribute=axis
                )
            )
            graph.node.insert(position, add)
    for name in normal + gumbel:
        graph.input.add(name=name).type.tensor_type.elem_type = types.TensorProto.FLOAT
    return normal, gumbel


class OnnxActor(Actor):
    """Acts with an ONNX model, for a behavior that the model fits."""

    def __init__(self, model: OnnxModel, spec: BehaviorSpec) -> None:
        super().__init__(spec, model.memory_size)
        self._model = model

    def forward(
        self,
        obs: Sequence[np.ndarray],
        mask: np.ndarray,
        memory: np.ndarray,
        deterministic: bool,
        generators: Generators,
    ) -> tuple[Actions, np.ndarray]:
        model, count = self._model, len(mask)

        def noise(width: int, is_gumbel: bool) -> np.ndarray:
            if deterministic:
                return np.zeros((count, width), np.float32)
            if is_gumbel:
                return -np.log(draw(generators, "standard_exponential", (count, width)) + 1e-20)
            return draw(generators, "standard_normal", (count, width))

        feed = model.feed(obs, self.spec)
        feed |= {name: noise(self.spec.continuous, False) for name in model.normal_inputs}
        for name, size in zip(model.gumbel_inputs, itertools.cycle(self.spec.branches)):
            feed[name] = noise(size, True)
        if _MASKS in model.shapes:
            feed[_MASKS] = mask.astype(np.float32)
        names = {}
        if self.memory_size:
            feed[_MEMORY_IN] = memory.reshape(count, *model.shapes[_MEMORY_IN])
            names["memory"] = _MEMORY_OUT
        for kind, has in (("continuous", self.spec.continuous), ("discrete", self.spec.branches)):
            if has:  # the oldest models have one output for both kinds
                names[kind] = f"{kind}_actions" if f"{kind}_actions" in model.outputs else "action"
        results = model.run(feed, list(names.values()))
        found = {role: results[name].reshape(count, -1) for role, name in names.items()}
        continuous = found.get("continuous", np.empty((count, 0), np.float32))
        discrete = found.get("discrete", np.empty((count, 0)))
        if not np.isfinite(continuous).all():
            raise HeadlightError(f"{model.path} gives actions that are NaN or infinite.")
        if model.gives_log_probs and self.spec.branches:
            scores = np.where(mask, discrete + noise(mask.shape[1], True), -np.inf)
            discrete = best_of_branches(scores, self.spec.branches)
        return Actions(continuous, discrete.astype(np.int64)), found.get("memory", memory)
