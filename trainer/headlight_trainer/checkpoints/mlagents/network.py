"""Works out an ML-Agents actor's settings, sensors and actions, which its checkpoint leaves out.

The weights give the settings and the actions. Most sensors' shapes are only in its ONNX models.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headlight_trainer.checkpoints.mlagents.weights import BODY, DENSE, ENCODER, State, under
from headlight_trainer.envs.spec import BehaviorSpec, Sensor
from headlight_trainer.models.attention import ENTITY_WIDTH
from headlight_trainer.models.onnx.metadata import read_model, recorded_spec, sensor_of_input
from headlight_xorg.errors import HeadlightError

if TYPE_CHECKING:
    from onnx import GraphProto

_ENCODER_BY_FIRST_CHANNELS = {16: "simple", 32: "nature_cnn", 35: "match3"}


def network_settings_of(body: State) -> dict[str, Any]:
    """The network_settings that one of their NetworkBody modules was built from."""
    layers = under(body, DENSE, "seq_layers") or under(body, DENSE, "layers")
    biases = [x for key, x in layers.items() if key.count(".") == 1 and key.endswith(".bias")]
    settings: dict[str, Any] = {"hidden_units": len(biases[0]), "num_layers": len(biases)}
    if any(".normalizer." in key for key in body):
        settings["normalize"] = True
    if "lstm.lstm.weight_hh_l0" in body:
        settings["memory"] = {"memory_size": 2 * body["lstm.lstm.weight_hh_l0"].shape[1]}
    if _goal_width(body):
        settings["goal_conditioning_type"] = "hyper"
    for processor in _processors(body).values():
        if "sequential.0.bias" in processor:
            settings["vis_encode_type"] = "resnet"
        elif "conv_layers.0.bias" in processor:
            channels = len(processor["conv_layers.0.bias"])
            settings["vis_encode_type"] = _ENCODER_BY_FIRST_CHANNELS[channels]
        elif "dense.0.bias" in processor:
            settings["vis_encode_type"] = "fully_connected"
    return settings


def spec_of(name: str, actor: State, sensors: Sequence[Sensor]) -> BehaviorSpec:
    """The spec with these sensors and the actor's own actions."""
    branches = tuple(int(size) for size in actor["discrete_act_size_vector"].flatten())
    return BehaviorSpec(name, tuple(sensors), int(actor["continuous_act_size_vector"]), branches)


def find_sensors(actor: State, models: Iterable[Path]) -> list[Sensor] | None:
    """The sensors of the first model that fits the actor, or else those that its weights imply."""
    for path in models:
        with suppress(HeadlightError):
            if takes_sensors(actor, sensors := _sensors_of_model(path)):
                return sensors
    sensors = _sensors_of_weights(actor)
    return sensors if takes_sensors(actor, sensors) else None


def takes_sensors(actor: State, sensors: Sequence[Sensor]) -> bool:
    """Whether each sensor is of the kind that the actor encodes there, and the widths add up."""
    body = under(actor, BODY)
    processors, width = _processors(body), network_settings_of(body)["hidden_units"]
    if max(processors, default=0) >= len(sensors):
        return False
    total = ENTITY_WIDTH if any(sensor.is_entities for sensor in sensors) else 0
    goals = 0
    for position, sensor in enumerate(sensors):
        keys = " ".join(processors.get(position, {}))
        if ("dense" in keys, "self_ent_encoder" in keys) != (sensor.is_image, sensor.is_entities):
            return False
        if not sensor.is_entities:
            total += (encoded := width if sensor.is_image else sensor.size)
            goals += encoded if sensor.is_goal else 0
    return total == _input_width(body) and _goal_width(body) in (0, goals)


def _processors(body: State) -> dict[int, State]:
    """Return each sensor's encoder by its position. An unnormalized vector has none."""
    state = under(body, ENCODER, "processors")
    return {at: under(state, at) for at in {int(key.partition(".")[0]) for key in state}}


def _input_width(body: State) -> int:
    layers = under(body, DENSE, "seq_layers") or under(body, DENSE, "layers")
    if "0.weight" in layers:
        return layers["0.weight"].shape[1]
    return len(layers["0.hypernet.5.bias"]) // len(layers["0.bias"])


def _goal_width(body: State) -> int:
    return next((x.shape[1] for key, x in body.items() if key.endswith("hypernet.0.weight")), 0)


def _sensors_of_weights(actor: State) -> list[Sensor]:
    """Infer the sensors. This works for one vector, or for several that are normalized."""
    body, prefix = under(actor, BODY), f"{BODY}.{ENCODER}.processors."
    sizes = [len(x) for key, x in under(actor, prefix[:-1]).items() if key.endswith("running_mean")]
    # torch lists every submodule here, even one without weights.
    if not sizes and f"{prefix}1" not in getattr(actor, "_metadata", [f"{prefix}1"]):
        sizes = [_input_width(body)]
    return [Sensor(f"obs_{position}", (size,)) for position, size in enumerate(sizes)]


def _sensors_of_model(path: Path) -> list[Sensor]:
    model = read_model(path)
    if spec := recorded_spec(model):
        return list(spec.sensors)
    inputs = {each.name: each.type.tensor_type.shape.dim for each in model.graph.input}
    goals, sensors = _goal_inputs(model.graph), list[Sensor]()
    while (name := f"obs_{len(sensors)}") in inputs:
        shape = tuple(axis.dim_value for axis in inputs[name][1:])
        sensors.append(sensor_of_input(name, shape, is_goal=name in goals))
    return sensors


def _goal_inputs(graph: "GraphProto") -> set[str]:
    """Every value that the hypernetwork's first layer depends on."""
    needed: set[str] = set()
    for node in reversed(graph.node):
        is_first_layer = any(name.endswith("hypernet.0.weight") for name in node.input)
        if is_first_layer or needed.intersection(node.output):
            needed.update(node.input)
    return needed
