import json
from dataclasses import replace
from typing import get_args

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from headlight_trainer.algorithms.registry import make_policy
from headlight_trainer.config.behavior import BehaviorSettings
from headlight_trainer.config.network import Encoder
from headlight_trainer.envs.spec import BehaviorSpec, Sensor
from headlight_trainer.learning.observer import Observer
from headlight_trainer.models.onnx.export import export_onnx
from headlight_trainer.models.onnx.metadata import CONVENTIONS_KEY, recorded_spec
from headlight_trainer.models.onnx.operators import UNITY_OPERATORS
from tests.support import UNITY_DATA, needs_unity_data, random_obs

SENSORS = (
    Sensor("camera", (40, 44, 3), "uint8"),
    Sensor("vector", (5,)),
    Sensor("empty", (0,)),
    Sensor("table", (2, 3)),
)
SETS = (
    Sensor("tiles", (5, 3), is_entities=True),
    Sensor("goal", (2,), is_goal=True),
    Sensor("mates", (3, 4), is_entities=True),
)
ENCODERS = get_args(Encoder)


def policy_of(spec, trainer="ppo", hyper=(), **network):
    torch.manual_seed(0)
    settings = {"trainer_type": trainer, "network_settings": {"hidden_units": 8} | network}
    settings["hyperparameters"] = dict(hyper)
    policy = make_policy(spec, BehaviorSettings.model_validate(settings), torch.device("cpu"))
    with torch.no_grad():
        for parameter in policy.head.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    return policy


def run(model, obs, action_mask, memory):
    onnxruntime.set_seed(0)
    session = onnxruntime.InferenceSession(model)
    feed = {
        f"obs_{i}": np.float32(x.transpose(0, 3, 1, 2) / 255) if x.ndim == 4 else x
        for i, x in enumerate(obs)
    }
    feed |= {"action_masks": np.float32(action_mask), "recurrent_in": memory[:, None]}
    outputs = session.run(None, {each.name: feed[each.name] for each in session.get_inputs()})
    return dict(zip((each.name for each in session.get_outputs()), outputs, strict=True))


def as_barracuda_feeds(entities):
    """Unity's packages before 3.0 fill a [B, entities, size] input column by column."""
    count, rows, size = entities.shape
    return entities.reshape(count, size, rows).transpose(0, 2, 1)


def assert_acts_alike(policy, model, feed_entities=np.asarray):
    spec, random = policy.spec, np.random.default_rng(0)
    obs = random_obs(spec.sensors, 32, random)
    for values, sensor in zip(obs, spec.sensors, strict=True):
        if sensor.is_entities:
            values[random.random(values.shape[:2]) < 0.6] = 0  # some agents then see none
        elif sensor.is_goal and not sensor.is_image:
            values[:] = values[random.integers(3, size=32)]  # few goals take a quicker path
    action_mask = random.random((32, sum(spec.branches))) < 0.6
    firsts = np.cumsum([0, *spec.branches])[:-1]
    action_mask[:, firsts + 1] = True
    memory = random.normal(size=(32, policy.backbone.memory_size)).astype(np.float32)
    fed = [feed_entities(x) if s.is_entities else x for s, x in zip(spec.sensors, obs, strict=True)]

    outputs = run(model, fed, action_mask, memory)
    policy.deterministic = True
    decision = policy.act(obs, action_mask, memory)

    onnx.checker.check_model(model, full_check=True)
    assert_outputs_are_apart(model)
    if spec.branches:
        assert (outputs["deterministic_discrete_actions"] == decision.discrete).all()
        assert np.take_along_axis(action_mask, outputs["discrete_actions"] + firsts, axis=1).all()
    if spec.continuous:
        likeliest = outputs["deterministic_continuous_actions"]
        assert likeliest == pytest.approx(decision.sent_continuous, abs=1e-4)
    if memory.size:
        assert outputs["recurrent_out"][:, 0] == pytest.approx(decision.memory_after, abs=1e-4)
    return outputs


def assert_outputs_are_apart(model):
    """Sentis 2.1 refuses two outputs that are one tensor, or that it can merge into one."""
    graph, computations = onnx.load_from_string(model).graph, {}
    for node in graph.node:
        inputs = [computations.get(name, name) for name in node.input]
        for at, name in enumerate(node.output):
            own = hash((node.op_type, str(node.attribute), at, *inputs))
            computations[name] = inputs[0] if node.op_type == "Identity" else own
    assert len({computations[output.name] for output in graph.output}) == len(graph.output)


@pytest.mark.parametrize(
    ("trainer", "network", "sensors"),
    [
        *(("ppo", {"vis_encode_type": kind}, SENSORS) for kind in ENCODERS),
        *((trainer, {}, SENSORS) for trainer in ("sac", "dqn")),
        *(
            (trainer, {"memory": {"memory_size": 12}, "num_layers": 3}, SENSORS + SETS)
            for trainer in ("ppo", "poca", "sac", "dqn")
        ),
        *(
            ("ppo", {"activation": name, "layer_norm": True, "hidden_units": [8, 6, 4]}, SETS)
            for name in ("relu", "leaky_relu", "elu", "gelu", "tanh")
        ),
        ("ppo", {}, SETS[:1]),
        ("ppo", {"num_layers": 1}, SETS),
        ("ppo", {}, (Sensor("target", (20, 20, 3), "uint8", is_goal=True), *SETS)),
    ],
)
def test_onnxruntime_acts_as_the_torch_policy_does(trainer, network, sensors):
    spec = BehaviorSpec("Agent", sensors, 0 if trainer == "dqn" else 2, (3, 2))
    policy = policy_of(spec, trainer, normalize=True, **network)
    Observer(policy.inputs, policy.device).observe(
        random_obs(sensors, 300, np.random.default_rng(0))
    )
    for package, feed in (("3.0.0", np.asarray), ("2.0.1", as_barracuda_feeds)):
        model = export_onnx(policy, package, pytest.fail)
        outputs = assert_acts_alike(policy, model, feed)
        parsed = onnx.load_from_string(model)
        assert {node.op_type for node in parsed.graph.node} <= UNITY_OPERATORS
        assert parsed.opset_import[0].version == 9
    # The policy was deterministic by the second export.
    for name in {"discrete_actions", "continuous_actions"} & outputs.keys():
        assert (outputs[name] == outputs[f"deterministic_{name}"]).all()


def test_a_model_is_for_the_players_package_and_says_what_it_takes():
    spec = BehaviorSpec("Agent", SETS, 1, (2,), stack=2, unity_package="2.3.0-exp.3")
    model = onnx.load_from_string(export_onnx(policy_of(spec), warn=pytest.fail))
    metadata = {each.key: each.value for each in model.metadata_props}
    assert json.loads(metadata[CONVENTIONS_KEY])["entities_transposed"]
    assert vars(recorded_spec(model)) == vars(spec)

    warnings, unknown = [], policy_of(replace(spec, stack=1, unity_package=""))
    assert_acts_alike(unknown, export_onnx(unknown, warn=warnings.append))
    assert len(warnings) == 1 and "--unity-package" in warnings[0]
    export_onnx(policy_of(replace(unknown.spec, spaces={"kinds": {}})), warn=pytest.fail)


@pytest.mark.parametrize("trainer", ["ppo", "sac"])
def test_onnx_and_torch_sample_from_one_distribution(trainer):
    policy = policy_of(BehaviorSpec("Agent", (Sensor("v", (2,)),), 1, (4,)), trainer)
    count = 20_000
    given = [np.ones((count, 2), "f4")], np.tile([True, False, True, True], (count, 1))
    given += (np.zeros((count, 0), "f4"),)
    outputs, in_torch = run(export_onnx(policy), *given), policy.act(*given)
    for statistic in (np.mean, np.std):
        expected = statistic(in_torch.sent_continuous)
        assert statistic(outputs["continuous_actions"]) == pytest.approx(expected, abs=0.03)
    probs = np.bincount(outputs["discrete_actions"][:, 0]) / count
    assert probs == pytest.approx(np.bincount(in_torch.discrete[:, 0]) / count, abs=0.03)
    assert probs[1] == 0 and 1 not in in_torch.discrete


@pytest.mark.parametrize("bins", [None, 21])
@pytest.mark.parametrize("share", [0.3, 5.0])
def test_dqn_draws_at_its_temperature_or_lower_where_its_values_are_close(bins, share):
    spec, count = BehaviorSpec("Agent", (Sensor("v", (2,)),), 0, (4, 2)), 80_000
    policy = policy_of(spec, "dqn", {"exploration_temperature": 1, "value_bins": bins})
    mask = np.tile(np.array([1, 0, 1, 1, 0, 1], bool), (count, 1))
    states = 3 * torch.randn(100, 2)
    with torch.no_grad():
        q = policy.head(policy.backbone([states]), torch.tensor(mask[:100]))[:, 0]
    # A state in which the second choice is near the best, so that the temperature shows.
    best, second, third = q.topk(3).values.T
    state = ((best - second) / (best - third) - 0.1).abs().argmin()
    given = [np.tile(states[state].numpy(), (count, 1))], mask, np.zeros((count, 0), "f4")
    values = q[state]
    deviation = (values[[0, 2, 3]].var(correction=0).item() / 2) ** 0.5  # the other has no choice
    policy.head.temperature = share * deviation
    expected = (values / (min(share, 0.4) * deviation)).softmax(-1).numpy()
    outputs, in_torch = run(export_onnx(policy), *given), policy.act(*given)
    for drawn in (outputs["discrete_actions"], in_torch.discrete):
        shares = np.bincount(drawn[:, 0], minlength=4) / count
        assert shares == pytest.approx(expected, abs=0.01)
        assert shares[1] == 0 and shares.max() < 0.9 and drawn[:, 1].all()
    assert (outputs["deterministic_discrete_actions"] == [values.argmax().item(), 1]).all()


def signature(model):
    """Name -> type and shape, with the batch axis of outputs left out, as older models fix it."""
    session = onnxruntime.InferenceSession(model)
    zeros = {i.name: np.zeros([1, *i.shape[1:]], "f4") for i in session.get_inputs()}
    described = {name: value.shape for name, value in zeros.items()}
    # Unity reads the constants in the same way, by running the model on zeros.
    for output, value in zip(session.get_outputs(), session.run(None, zeros), strict=True):
        is_constant = output.name.endswith(("_shape", "_size", "_number"))
        described[output.name] = output.type, value.tolist() if is_constant else value.shape
    return described


@needs_unity_data
@pytest.mark.parametrize(
    ("name", "shapes", "continuous", "branches", "memory"),
    [
        ("Basic", [(20,)], 0, (3,), 0),
        ("3DBall", [(8,)], 2, (), 0),
        ("Walker", [(243,)], 39, (), 0),
        ("PushBlock", [(105,), (105,)], 0, (7,), 0),
        ("SmallWallJump", [(210,), (210,), (24,)], 0, (3, 3, 3, 2), 0),
        ("Hallway", [(105,), (3,)], 0, (5,), 128),
        ("Visual3DBall", [(84, 84, 12)], 2, (), 0),
        ("GridWorldColab", [(64, 84, 3)], 0, (5,), 0),
        ("PushBlockCollab", [(20, 20, 6), (10,)], 0, (7,), 0),
        ("Sorter", [(20, 23), (10,), (8,)], 0, (3, 3, 3), 0),
        ("hybrid0vis8vec_2c_2_3d_v2_0", [(8,)], 2, (2, 3), 128),
    ],
)
def test_signatures_match_unitys_own_models(name, shapes, continuous, branches, memory):
    spec = BehaviorSpec(
        name,
        tuple(Sensor("s", shape, is_entities=len(shape) == 2) for shape in shapes),
        continuous,
        branches,
    )
    ours = signature(
        export_onnx(policy_of(spec, memory={"memory_size": memory} if memory else None), "3.0.0")
    )
    theirs = signature((UNITY_DATA / "models" / f"{name}.onnx").read_bytes())
    assert {key: ours.get(key) for key in theirs} == theirs
    assert all(key.startswith("deterministic_") for key in ours.keys() - theirs.keys())


def test_unbounded_actions_are_clipped_neither_in_training_nor_in_the_model():
    spec = BehaviorSpec("Agent", (Sensor("v", (2,)),), 1, unbounded_actions=True)
    policy = policy_of(spec)
    policy.deterministic = True
    policy.head.mean.weight.detach().zero_()
    policy.head.mean.bias.detach().fill_(30)
    given = [np.ones((1, 2), "f4")], np.zeros((1, 0), bool), np.zeros((1, 0), "f4")
    assert policy.act(*given).sent_continuous == pytest.approx(10)
    assert run(export_onnx(policy), *given)["continuous_actions"] == pytest.approx(10)
