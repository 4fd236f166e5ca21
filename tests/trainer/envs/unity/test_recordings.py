from dataclasses import replace

import numpy as np
import pytest
import torch
from google.protobuf.internal.encoder import _VarintBytes
from hypothesis import given
from hypothesis import strategies as st

from headlight_trainer.config.behavior import BehaviorSettings
from headlight_trainer.envs.unity import messages
from headlight_trainer.envs.unity.client import Observation, vector_observation
from headlight_trainer.envs.unity.recording import read_recording
from headlight_trainer.storage.demonstrations import load_demonstrations
from headlight_trainer.training.behavior_trainer import BehaviorTrainer
from headlight_xorg.errors import HeadlightError
from tests.support import UNITY_DATA, VECTOR_SPEC, needs_unity_data, record_expert, transition_rows

DEMOS = UNITY_DATA / "demos"


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    return record_expert("mirror", tmp_path_factory.mktemp("demos") / "expert.demo", steps=40)


def test_late_actions_are_paired_with_what_the_expert_saw(ours):
    buffer = load_demonstrations(str(ours.parent), read_recording(ours).spec, guess_actions=False)
    rows = transition_rows(buffer)
    assert len(rows) == 32 and (buffer["continuous"][rows] == buffer["obs_0"][rows]).all()
    assert buffer["episode_step"][rows].tolist() == [0, 1, 2, 3] * 8


def test_a_recording_of_other_sensors_or_none_at_all_is_refused(ours):
    with pytest.raises(HeadlightError, match="not recorded with the sensors and actions"):
        load_demonstrations(str(ours), VECTOR_SPEC, guess_actions=True)
    with pytest.raises(HeadlightError, match=r"no \.demo or \.npz file at"):
        load_demonstrations("missing.demo", VECTOR_SPEC, guess_actions=True)


def write_recording(path, observation, actions):
    """One record for each action, all with the same observation, for a branch of 3."""
    header = messages.message_type("demonstration_meta", "DemonstrationMetaProto")
    brain = messages.message_type("brain_parameters", "BrainParametersProto")
    record = messages.message_type("agent_info_action_pair", "AgentInfoActionPairProto")
    seen = {"observations": [observation]}
    body = [brain(brain_name="Agent", action_spec={"discrete_branch_sizes": [3]})]
    body += [record(agent_info=seen, action_info={"discrete_actions": [a]}) for a in actions]
    start, *rest = (
        _VarintBytes(each.ByteSize()) + each.SerializeToString()
        for each in (header(number_steps=len(actions)), *body)
    )
    path.write_bytes(start.ljust(33, b"\0") + b"".join(rest))
    return path


@pytest.mark.parametrize(
    ("properties", "package", "order", "written_as"),
    [
        ((1, 2, 2), "3.0.0", "auto", "hwc"),
        ((1, 2, 2), "4.0.1", "auto", "chw"),
        ((1, 2, 2), "4.0.1", "hwc", "hwc"),
        ((1, 2, 2), "3.0.0", "chw", "chw"),
        ((2, 2, 1), "4.0.1", "auto", "hwc"),
        ((), "4.0.1", "auto", "hwc"),
    ],
)
def test_the_live_player_decides_the_order_of_a_sparse_grid(
    tmp_path, properties, package, order, written_as
):
    grid = np.zeros((6, 8, 5), np.float32)
    grid[2, 3, 4] = 1
    values = grid.transpose(2, 0, 1) if written_as == "chw" else grid
    is_ambiguous = properties == (1, 2, 2)
    seen = Observation(
        shape=(5, 6, 8) if is_ambiguous else grid.shape,
        dimension_properties=properties,
        float_data={"data": values.ravel().tolist()},
    )
    path = write_recording(tmp_path / "grid.demo", seen, [0, 1, 2])
    alone = read_recording(path)
    assert alone.assumed_order == ("hwc" if is_ambiguous else None)
    live = replace(alone.spec, unity_package=package, float_image_order=order)
    buffer = load_demonstrations(str(path), live, guess_actions=True)
    assert (buffer["obs_0"][transition_rows(buffer)].numpy() == grid).all()


def test_an_action_past_its_branch_stops_only_those_who_learn_from_actions(tmp_path):
    path = write_recording(tmp_path / "stray.demo", vector_observation([1]), [0, 1, 3, 2, 3])
    recording = read_recording(path)
    assert recording.stray_actions.sum() == 2
    buffer = load_demonstrations(str(path), recording.spec, guess_actions=True, needs_actions=False)
    assert buffer.transitions == 4
    with pytest.raises(HeadlightError, match=r"the action 3 in branch 0.*only the actions 0 to 2"):
        load_demonstrations(str(path), recording.spec, guess_actions=True)


@given(st.integers(0, 2000), st.binary(max_size=4), st.booleans())
def test_a_damaged_recording_loads_or_is_refused(ours, at, damage, is_cut):
    data, path = ours.read_bytes(), ours.with_suffix(".damaged")
    path.write_bytes(data[:at] + damage + (b"" if is_cut else data[at + len(damage) :]))
    try:
        assert len(read_recording(path).ended) > 1
    except HeadlightError as error:
        assert str(path) in str(error)


@needs_unity_data
@pytest.mark.parametrize(
    ("name", "steps", "shapes", "late"),
    [
        ("Expert3DBall", 549, [(8,)], False),
        ("Expert3DBallHard", 276, [(45,)], False),
        ("ExpertBasic", 73, [(20,)], False),
        ("ExpertGridWorld", 53, [(64, 84, 3)], True),
        ("ExpertHallway", 4395, [(105,), (3,)], True),
        ("ExpertPushBlock", 2558, [(105,), (105,)], True),
        ("ExpertPyramid", 1751, [(56,), (56,), (56,), (4,)], True),
        ("test", 2144, [(8,)], True),
        ("test4", 25, [(8,)], True),
        ("testdcvis", 38, [(84, 84, 3), (0,)], False),
        ("testhybridvis", 25, [(84, 84, 3), (1,)], True),
    ],
)
def test_unitys_recordings_load(runs, name, steps, shapes, late):
    path = DEMOS / f"{name}.demo"
    recording = read_recording(path)
    assert [obs.shape for obs in recording.obs] == [(steps, *shape) for shape in shapes]
    assert recording.actions_were_late == late
    assert load_demonstrations(str(path), recording.spec, guess_actions=False).transitions > 20
    assert f"a recording of {steps:,} steps" in runs.command("inspect", path).out


@needs_unity_data
@pytest.mark.parametrize("name", ["Expert3DBall", "test", "test4"])
def test_each_action_is_the_one_that_tilted_the_platform(name):
    path = DEMOS / f"{name}.demo"
    buffer = load_demonstrations(str(path), read_recording(path).spec, guess_actions=False)
    rows = transition_rows(buffer)
    tilt = buffer["obs_0"][buffer["next"][rows], 0] - buffer["obs_0"][rows, 0]
    assert np.corrcoef(tilt, buffer["continuous"][rows, 0])[0, 1] > 0.95


@needs_unity_data
@pytest.mark.parametrize("name", ["ExpertPushBlock", "ExpertHallway"])
def test_cloning_predicts_held_out_actions(name):
    path = DEMOS / f"{name}.demo"
    torch.manual_seed(0)
    settings = {"behavioral_cloning": {"demo_path": str(path), "batch_size": 128, "num_epoch": 15}}
    settings["hyperparameters"] = {"learning_rate": 1e-3}
    spec, cpu = read_recording(path).spec, torch.device("cpu")
    behavior = BehaviorTrainer(spec, BehaviorSettings.model_validate(settings), cpu, 0)
    cloning, policy = behavior.schedule.cloning, behavior.policy
    buffer, split = cloning.demonstrations, int(0.8 * len(cloning._first_rows))
    cloning._first_rows, held_out = cloning._first_rows.tensor_split([split])  # the last episodes
    cloning._batches = split // 128
    list(cloning.steps(0))

    policy.deterministic = True
    seen = list(buffer.observations(held_out).values())
    guessed = policy.act(seen, *buffer.take(held_out, "action_mask", "memory").values())
    taken = buffer["discrete"][held_out, 0].numpy()
    accuracy, commonest = (
        (guessed.discrete[:, 0] == taken).mean(),
        np.bincount(taken).max() / len(taken),
    )
    print(f"{name}: {accuracy:.0%} against {commonest:.0%}")
    assert accuracy > commonest + 0.1
