import struct
import uuid

import numpy as np
import pytest
from google.protobuf.internal.decoder import _DecodeVarint32

from headlight_trainer.envs.steps import Aggregation, Stat
from headlight_trainer.envs.unity import messages
from headlight_trainer.envs.unity.client import Observation, camera_observation, vector_observation
from headlight_xorg.errors import HeadlightError
from tests.support import UNITY_DATA, needs_unity_data

BEHAVIOR = "Agent?team=0"
BRAIN = {
    "brain_name": BEHAVIOR,
    "action_spec": {"num_continuous_actions": 1, "discrete_branch_sizes": [2, 3]},
}
IMAGE = np.random.default_rng(0).integers(256, size=(4, 5, 3), dtype=np.uint8)


def message(*agents, brain=None, side_channel=b"", behavior_id=BEHAVIOR):
    output = {
        "agentInfos": {behavior_id: {"value": agents}, "Unseen": {}},
        "side_channel": side_channel,
    }
    announced = {"rl_initialization_output": {"brain_parameters": [brain]}} if brain else {}
    return {"rl_output": output, **announced}


def agent(number, seen=None, **fields):
    return {"id": number, "observations": [seen or vector_observation([number])], **fields}


def test_handshake_arguments_and_engine_settings(play):
    settings = {"engine": {"time_scale": 20}, "num_areas": 3}
    played = play([message()], **settings, arguments=("a b", "$x"), first_without_graphics=0)
    assert (played.handshake.seed, played.handshake.num_areas) == (7, 3)
    assert played.handshake.communication_version == "1.5.0"
    assert played.replies[0].command == messages.COMMAND_RESET
    # What the official trainer sends for a time scale of 20.
    assert played.replies[0].side_channel.hex() == (
        "2c3451e97e4fea11b238784f4387d1f708000000020000000000a041"
    )
    *_, no_graphics, batch_mode, port_flag, _, log_flag, log, first, second = played.argv
    assert (no_graphics, batch_mode, port_flag) == ("-nographics", "-batchmode", "--mlagents-port")
    assert (log_flag, log[-13:], first, second) == ("-logFile", "/Player-0.log", "a b", "$x")


def test_endings_masks_and_actions_by_position(play):
    forbidden = [True, False, False, False, True]
    played = play(
        [
            message(agent(5, reward=9), agent(8), agent(3, done=True), brain=BRAIN),
            message(
                agent(8, reward=1, group_reward=0.5),
                agent(5, reward=2, done=True, max_step_reached=True),
                agent(5, done=True),
                agent(5, action_mask=forbidden),
            ),
            message(agent(8, reward=1, done=True)),
        ]
    )
    first, second, third = (polled.steps[0] for polled in played.polled)
    assert (first.spec.name, first.ended, first.obs[0].tolist()) == ("Agent", 0, [[5], [8]])
    assert second.agent[:2].tolist() == first.agent.tolist()
    assert second.agent[2] not in first.agent
    assert (second.ended, second.terminated[0], second.reward.tolist()) == (1, False, [2, 1.5, 0])
    assert second.action_mask[1:].tolist() == [[True] * 5, [not each for each in forbidden]]
    assert (second.episode_return[0], second.episode_length[0]) == (2, 1)
    assert (third.terminated[0], third.episode_return[0], third.deciding) == (True, 2.5, 0)
    sent = played.replies[2].agent_actions[BEHAVIOR].value
    assert [(a.continuous_actions, a.discrete_actions) for a in sent] == [
        ([0], [0, 0]),
        ([0.25], [1, 1]),
    ]
    assert not played.replies[3].agent_actions


def test_ids_that_repeat_after_a_script_threw_are_each_answered(play):
    def seeing(number, value, **fields):
        return agent(number, vector_observation([value]), **fields)

    # The first two entries were queued by a step that an exception then aborted.
    repeats = message(
        seeing(5, 50, reward=1),
        seeing(8, 80, reward=2),
        seeing(5, 51, reward=4),
        seeing(8, 81, reward=8, done=True),
        seeing(8, 82),
        seeing(9, 90),
    )
    start = message(agent(5), agent(8), brain=BRAIN)
    with pytest.warns(UserWarning, match="asked twice.*CollectObservations") as warned:
        played = play([start, repeats, repeats, start])
    assert len(warned) == 1
    steps = played.polled[1].steps[0]
    assert (steps.ended, steps.obs[0].ravel().tolist()) == (1, [81, 51, 82, 90])
    assert (steps.reward.tolist(), steps.episode_return[0]) == ([10, 5, 0, 0], 10)
    repeated, plain = (played.replies[at].agent_actions[BEHAVIOR].value for at in (2, 4))
    assert [action.discrete_actions[0] for action in repeated] == [0, 1, 0, 1, 2]
    assert [action.discrete_actions[0] for action in plain] == [0, 1]


def test_players_from_before_hybrid_actions(play):
    brain = {"brain_name": BEHAVIOR, "vector_action_size_deprecated": [3, 2]}
    played = play([message(agent(0), agent(1), brain=brain)], "1.0.8", hybrid=False)
    assert played.polled[0].steps[0].spec.branches == (3, 2)
    assert played.replies[1].agent_actions[BEHAVIOR].value[1].vector_actions_deprecated == [1, 1]


@pytest.mark.parametrize(
    ("version", "order", "shape", "properties", "axes"),
    [
        ("2.3.0-exp.3", "auto", (4, 5, 3), (2, 2, 1), (0, 1, 2)),
        ("1.0.8", "auto", (4, 5, 3), (), (0, 1, 2)),
        ("3.0.0-exp.1", "auto", (3, 4, 5), (1, 2, 2), (0, 1, 2)),
        ("4.0.0", "auto", (3, 4, 5), (1, 2, 2), (0, 1, 2)),
        ("4.0.1", "auto", (3, 4, 5), (1, 2, 2), (2, 0, 1)),
        ("4.0.0", "chw", (3, 4, 5), (1, 2, 2), (2, 0, 1)),
    ],
)
def test_every_image_layout_gives_the_same_pixels(play, version, order, shape, properties, axes):
    header = {"shape": shape, "dimension_properties": properties}
    floats = Observation(**header, float_data={"data": IMAGE.transpose(axes).ravel().tolist()})
    png = Observation(**header, compression_type=1)
    png.compressed_data = camera_observation(IMAGE).compressed_data
    outputs = [message({"observations": [floats, png]}, brain=BRAIN)]
    steps = play(outputs, version, float_image_order=order).polled[0].steps[0]
    assert steps.spec.unity_package == version
    assert [obs.dtype for obs in steps.obs] == [np.float32, np.uint8]
    assert all((obs[0] == IMAGE).all() for obs in steps.obs)


def test_messages_over_4_mib_and_shared_memory_that_grows(play):
    frames = np.random.default_rng(0).integers(256, size=(300, 84, 84, 3), dtype=np.uint8)
    crowd = [agent(number, camera_observation(frame)) for number, frame in enumerate(frames)]
    played = play([message(crowd[0], brain=BRAIN), message(*crowd)])
    assert (played.polled[1].steps[0].obs[0] == frames).all()
    assert len(played.replies[2].agent_actions[BEHAVIOR].value) == 300


def test_stats_arrive_and_an_unknown_channel_gets_one_warning(play):
    stats = uuid.UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520").bytes_le
    float_properties = uuid.UUID("60ccf7d0-4f7e-11ea-b238-784f4387d1f7").bytes_le
    data = bytes(16) + struct.pack("<i2s", 2, b"??")
    data += stats + struct.pack("<ii4sfi", 16, 4, b"Food", 1.5, 2)
    data += float_properties + struct.pack("<i", 0)
    with pytest.warns(UserWarning, match="unknown side channel 00000000-0000") as warned:
        played = play([message(side_channel=data)] * 2)
    assert played.polled[0].stats == [Stat("Food", 1.5, Aggregation.SUM)]
    assert len(warned) == 1


@pytest.mark.parametrize(
    ("agents", "brain", "expected"),
    [
        ([agent(0)], None, "without announcing"),
        ([agent(0), agent(1, vector_observation([1, 2]))], BRAIN, "sensor 'VectorSensor'"),
        ([agent(0, Observation(shape=[60000, 60000, 3]))], BRAIN, "limit of 256 MiB"),
        ([agent(n) for n in range(100_001)], BRAIN, "limit of 100,000 agents"),
        ([agent(0)], {"brain_name": BEHAVIOR}, "action outputs"),
    ],
    ids=range(5),
)
def test_a_player_that_breaks_the_protocol_is_named(play, agents, brain, expected):
    with pytest.raises(HeadlightError, match=f"(?s)Player 0 could not start.*{expected}"):
        play([message(*agents, brain=brain)])


def read_recording(path):
    data = path.read_bytes()

    def read(kind, start):
        length, start = _DecodeVarint32(data, start)
        return messages.message_type(*kind).FromString(data[start : start + length]), start + length

    meta, _ = read(("demonstration_meta", "DemonstrationMetaProto"), 0)
    brain, position = read(("brain_parameters", "BrainParametersProto"), 33)
    infos = []
    for _ in range(meta.number_steps):
        pair, position = read(("agent_info_action_pair", "AgentInfoActionPairProto"), position)
        infos.append(pair.agent_info)
    return brain, infos


@needs_unity_data
@pytest.mark.parametrize(
    ("name", "version"),
    [("testhybridvis", "3.0.0"), ("testdcvis", "1.0.0"), ("ExpertGridWorld", "1.0.0")],
)
def test_frames_of_real_players_decode_to_the_official_pixels(
    play, official_decoder, name, version
):
    brain, infos = read_recording(UNITY_DATA / "demos" / f"{name}.demo")
    for info in infos:
        info.done = False  # so that every frame is delivered, in order
    played = play(
        [message(info, brain=brain, behavior_id=brain.brain_name) for info in infos], version
    )
    for info, polled in zip(infos, played.polled, strict=True):
        recorded, ours = info.observations[0], polled.steps[0].obs[0][0]
        if recorded.compression_type:
            official = official_decoder.process_pixels(recorded.compressed_data, 3)
            assert np.array_equal(ours / np.float32(255), official)
        else:
            assert np.array_equal(ours, official_decoder._observation_to_np_array(recorded))
        assert ours.std() > 0
