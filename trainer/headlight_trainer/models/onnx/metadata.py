"""What a model says about its own inputs and outputs. docs/onnx.md states the conventions."""

import dataclasses
import functools
import importlib.util
import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headlight_trainer.envs.spec import BehaviorSpec, Sensor
from headlight_xorg.errors import HeadlightError

if TYPE_CHECKING:
    from onnx import ModelProto

SPEC_KEY = "headlight.spec"
CONVENTIONS_KEY = "headlight.conventions"

_CONVENTIONS = {
    "version": 1,
    "observations": "obs_<i> is sensors[i] of headlight.spec, as float32 with a batch axis first",
    "critic_only": "these sensors of the spec have no input, or for Unity one that nothing reads",
    "images": "[batch, C, H, W], with uint8 values divided by 255; the spec lists [H, W, C]",
    "stacking": "the last `stack` observations, oldest first, joined along the spec's last axis",
    "normalization": "inside the model",
    "action_masks": "1 allows a choice and 0 forbids it; all branches side by side",
    "memory": "recurrent_in is zeros at an episode's start, and then the last recurrent_out",
    "continuous_actions": (
        "in -1..1, unless the spec has unbounded_actions; a Box's action is "
        "low + (a + 1) / 2 * (high - low), clipped to its bounds, or 3 * a where it has none"
    ),
    "discrete_actions": "one index for each branch, counted from 0",
}


def metadata_of(spec: BehaviorSpec, *, deterministic: bool, for_barracuda: bool) -> dict[str, str]:
    """The metadata_props of an exported model."""
    own = {"deterministic": deterministic, "entities_transposed": for_barracuda}
    return {
        SPEC_KEY: json.dumps(dataclasses.asdict(spec)),
        CONVENTIONS_KEY: json.dumps(_CONVENTIONS | own),
    }


def spec_from_dict(plain: dict[str, Any]) -> BehaviorSpec:
    """The reverse of dataclasses.asdict, also after a trip through JSON."""
    sensors = tuple(Sensor(**each | {"shape": tuple(each["shape"])}) for each in plain["sensors"])
    fields: dict[str, Any] = plain | {"sensors": sensors, "branches": tuple(plain["branches"])}
    fields["critic_only"] = tuple(plain.get("critic_only", ()))
    return BehaviorSpec(**fields)


def sensor_of_input(name: str, shape: tuple[int, ...], is_goal: bool = False) -> Sensor:
    """Return the sensor that an input of ML-Agents stands for. `shape` has no batch axis."""
    if len(shape) == 3:
        return Sensor(name, (*shape[1:], shape[0]), "uint8", is_goal)
    return Sensor(name, shape, is_goal=is_goal, is_entities=len(shape) == 2)


@functools.cache
def message_types() -> Any:
    """Load onnx's generated module by itself, since the whole package takes a second to import."""
    package = importlib.util.find_spec("onnx")
    path = Path(str(package and package.origin)).with_name("onnx_ml_pb2.py")
    spec = importlib.util.spec_from_file_location("headlight_onnx_pb2", path)
    if not (path.is_file() and spec and spec.loader):
        return importlib.import_module("onnx")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def read_model(path: Path) -> "ModelProto":
    """The ONNX model at `path`, without any weights that it keeps in other files."""
    from google.protobuf.message import DecodeError

    model: ModelProto = message_types().ModelProto()
    try:
        model.ParseFromString(path.read_bytes())
    except OSError as error:
        raise HeadlightError(f"Cannot read {path}: {error.strerror}.") from None
    except DecodeError:
        model.Clear()
    if not model.graph.node or not model.opset_import:
        raise HeadlightError(f"{path} is cut off, or not an ONNX model. Export it again.")
    return model


def recorded_spec(model: "ModelProto") -> BehaviorSpec | None:
    """The spec in the model's metadata, if it has one that can be read."""
    for each in model.metadata_props:
        if each.key == SPEC_KEY:
            with suppress(ValueError, LookupError, TypeError, HeadlightError):
                return spec_from_dict(json.loads(each.value))
    return None
