import json

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation

from headlight_trainer.envs.gymnasium.actions import ActionCodec
from headlight_trainer.envs.gymnasium.codec import SpaceCodec
from headlight_trainer.envs.steps import Actions
from headlight_xorg.errors import HeadlightError
from tests.scenes.gyms import Spaces, Toy, everything
from tests.support import first_sensor, transition_rows
from tests.trainer.envs.playing import Played

STACK = np.random.default_rng(0).integers(256, size=(2, 16, 20, 3), dtype=np.uint8)


def saved_codec(space, action_space=None, **options):
    codec = SpaceCodec(space, action_space or spaces.Discrete(2), **options)
    return SpaceCodec.from_json(json.loads(json.dumps(codec.to_json(), allow_nan=False)))


def read(space, value, **options):
    """One observation as training reads it, which a saved codec and a tensor must agree with."""
    (leaf,) = SpaceCodec(space, spaces.Discrete(2), **options).leaves
    out = leaf.convert(batch := leaf.collect([value]))
    assert out.shape[1:] == leaf.sensor.shape and out.dtype == leaf.sensor.dtype
    assert np.array_equal(saved_codec(space, **options).observe(value).sensors[0], out)
    assert np.array_equal(leaf.convert(torch.as_tensor(batch)).numpy(), out)
    return out[0]


def played(env, steps, **options):
    return Played(env, steps, **options).buffer


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (STACK[0], STACK[0]),
        (STACK[0].transpose(2, 0, 1), STACK[0]),
        (STACK[0].astype(np.float32), STACK[0]),
        (STACK[0, ..., 0], STACK[0, ..., :1]),
        (STACK[..., 0], STACK[..., 0].transpose(1, 2, 0)),
        (STACK, np.concatenate(STACK, axis=2)),
        (STACK.transpose(0, 3, 1, 2), np.concatenate(STACK, axis=2)),
    ],
    ids=["hwc", "chw", "floats", "grey", "grey-stack", "stack", "chw-stack"],
)
def test_images_in_any_arrangement_become_bytes_with_channels_last(given, expected):
    out = read(spaces.Box(0, 255, given.shape, given.dtype), given)
    assert out.dtype == np.uint8 and np.array_equal(out, expected)


def test_resize_and_grey():
    image = np.zeros((32, 32, 3), np.uint8)
    image[:16] = 100, 200, 0
    out = read(spaces.Box(0, 255, image.shape, np.uint8), image, resize=(2, 4), grey=True)
    assert out[..., 0].tolist() == [[147] * 4, [0] * 4]


@pytest.mark.parametrize(
    ("space", "value", "expected"),
    [
        (spaces.Box(0, 9, ()), np.float32(4), [4]),
        (spaces.Box(0, 9, (2, 1, 2), np.uint8), np.uint8([[[1, 2]], [[3, 4]]]), [1, 2, 3, 4]),
        (spaces.Discrete(3, start=5), 6, [0, 1, 0]),
        (spaces.MultiDiscrete([2, 3], start=[1, 0]), np.array([2, 0]), [0, 1, 1, 0, 0]),
        (spaces.MultiBinary(2), np.int8([1, 0]), [1, 0]),
        (spaces.Dict(a=spaces.Tuple([spaces.Discrete(2)])), {"a": (1,)}, [0, 1]),
    ],
)
def test_other_observations_become_vectors(space, value, expected):
    assert read(space, value).tolist() == expected


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-7),
        spaces.MultiDiscrete([[2, 3], [4, 1]], start=[[5, 0], [-2, 9]]),
        spaces.MultiBinary((2, 2)),
        spaces.Box(-3, 0.1, (2, 2)),
        spaces.Box(0, 5, (2,), np.int64),
        spaces.Box(np.float32([-np.inf, 10, -np.inf]), np.float32([np.inf, np.inf, -10])),
        spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.Discrete(3, start=1)]),
        spaces.Dict(b=spaces.Tuple([spaces.MultiBinary(2), spaces.Box(4, 5)]), a=spaces.Box(0, 1)),
    ],
    ids=str,
)
def test_every_action_lies_in_its_space(space):
    assert played(lambda: Spaces(spaces.Box(0, 1), space), 30).transitions == 30
    codec = saved_codec(spaces.Box(0, 1), space)
    assert codec.action_space == space
    zeros = np.zeros((3, codec.actions.continuous)), np.zeros((3, len(codec.actions.branches)), int)
    assert np.allclose(
        np.hstack(codec.actions.encode(codec.actions.batched(Actions(*zeros)), 3)), 0, atol=0.21
    )
    assert codec.actions.batched(Actions(*zeros)) in gymnasium.vector.utils.batch_space(space, 3)


def test_continuous_actions_span_their_bounds():
    space = spaces.Box(np.float32([2, -np.inf, 10]), np.float32([4, np.inf, np.inf]))
    actions = Actions(np.array([[-1.0] * 3, [0] * 3, [1] * 3]), np.empty((3, 0)))
    assert ActionCodec(space).batched(actions).tolist() == [[2, -3, 10], [3, 0, 13], [4, 3, 16]]


def test_unsupported_spaces_and_broken_promises_are_named():
    with pytest.raises(HeadlightError, match="no fixed size"):
        saved_codec(spaces.Sequence(spaces.Discrete(2)))
    with pytest.raises(HeadlightError, match="is not supported"):
        ActionCodec(spaces.Text(4))
    with pytest.raises(
        HeadlightError, match=r"shape \(1,\), but its space promises numbers of .* \(3,\)"
    ):
        read(spaces.Box(0, 1, (3,)), np.zeros(1))


def pairs(buffer):
    rows = transition_rows(buffer)
    return list(
        zip(
            *(first_sensor(buffer, at).tolist() for at in (rows, buffer["next"][rows])), strict=True
        )
    )


def test_a_reset_is_no_transition():
    buffer = played(Toy, 10)
    assert pairs(buffer) == [([n], [n + 1]) for n in range(5)] * 2
    assert (buffer["reward"][transition_rows(buffer)].sum(), buffer["terminal"].sum()) == (10, 2)


def test_action_repeat_sums_rewards_and_a_time_limit_truncates():
    buffer = played(Toy, 2, action_repeat=2, time_limit=3)
    assert pairs(buffer) == [([0], [2]), ([2], [3])]
    assert (buffer["reward"][:2].tolist(), buffer["terminal"].any()) == ([2, 1], False)


def test_gymnasiums_frame_stack_is_stored_once_and_reads_back_the_same():
    buffer = played(lambda: FrameStackObservation(Toy(), 3), 3)
    reference = FrameStackObservation(Toy(), 3)
    expected = [reference.reset()[0], *(reference.step([0])[0] for _ in range(3))]
    assert buffer["obs_0"].shape == (4, 1)
    assert first_sensor(buffer, np.arange(4)).tolist() == [obs.ravel().tolist() for obs in expected]
    codec = SpaceCodec.from_json(buffer.spec.spaces)
    single, batched = codec.observe(expected[3]), codec.observe(np.stack(expected[1:]))
    assert (single.is_batched, batched.is_batched) == (False, True)
    assert batched.sensors[0].tolist() == first_sensor(buffer, np.arange(1, 4)).tolist()


def test_wrappers_take_their_arguments():
    wrappers = [{"name": "gymnasium.wrappers:ClipReward", "kwargs": {"max_reward": 0.25}}]
    assert played(Toy, 1, wrappers=wrappers)["reward"][0] == 0.25


def test_the_dummy_video_driver_is_replaced_so_that_frames_are_drawn(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    for name in ("SDL_AUDIODRIVER", "SDL_NO_SIGNAL_HANDLERS"):
        monkeypatch.setenv(name, "dummy")

    def cartpole(**options):
        import os

        assert os.environ["SDL_VIDEODRIVER"] == "offscreen"
        return gymnasium.make("CartPole-v1", **options)

    frames = played(cartpole, 1, pixels=True, resize=(40, 60))["obs_0"]
    assert frames.shape == (2, 40, 60, 3) and np.asarray(frames).std() > 0


def test_each_part_of_a_composite_action_gets_its_own_columns_and_mask():
    space = spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 2), spaces.Dict(z=spaces.Discrete(3))])
    codec = saved_codec(spaces.Box(0, 1), space)
    assert codec.actions.single(Actions(np.array([[0.5]]), np.array([[1, 2]]))) == [
        (1, [1.5], {"z": 2})
    ]
    mask = codec.read_mask((None, None, {"z": np.int8([0, 1, 0])}), 1)
    assert mask.tolist() == [[True, True, False, True, False]]


def test_a_saved_codec_tells_a_batch_of_nested_observations_from_one():
    space = everything().observation_space
    codec, batch = saved_codec(space), gymnasium.vector.utils.batch_space(space, 3).sample()
    together = codec.observe(batch)
    last = {"camera": batch["camera"][2], "table": batch["table"][2]}
    alone = codec.observe(last | {"nested": [part[2] for part in batch["nested"]]})
    assert (together.is_batched, alone.is_batched) == (True, False)
    assert all(map(np.array_equal, (x[2:] for x in together.sensors), alone.sensors))
    with pytest.raises(HeadlightError, match="leading axes"):
        codec.observe(batch | last)


def test_kinds_are_declared_by_name():
    prices, depth = spaces.Box(900, 1100, (30, 50, 5)), spaces.Box(0, 10, (24, 32))
    nested = spaces.Dict(foes=spaces.Box(0, 1, (8, 3)), junk=spaces.Discrete(9))
    space = spaces.Dict(
        prices=prices, depth=depth, near=nested, legal=spaces.MultiBinary(2), own=spaces.Space()
    )
    kinds = {"prices": "vector", "depth": "image", "near": "ignore", "near.foes": "entities"}
    codec = saved_codec(space, kinds=kinds | {"legal": "mask"})
    sensors = {s.name: (s.shape, s.dtype, s.is_entities) for s in codec.behavior_spec("B").sensors}
    assert sensors == {
        "prices": ((7500,), "float32", False),
        "depth": ((24, 32, 1), "float32", False),
        "near.foes": ((8, 3), "float32", True),
    }
    obs = {"prices": prices.sample(), "depth": depth.sample(), "near": nested.sample()}
    assert codec.observe(obs | {"legal": [0, 1]}).action_mask.tolist() == [[False, True]]
    with pytest.raises(HeadlightError, match="names 'cost', but the observation has only state"):
        played(Toy, 0, observations={"cost": "vector"})


class Spoiled(Spaces):
    """Its third observation holds `value`."""

    def __init__(self, space, value):
        super().__init__(space, spaces.Discrete(2))
        self._value = value

    def step(self, action):
        obs, *rest = super().step(action)
        obs = obs.astype(np.float64)
        if len(self.actions) == 3:
            obs.flat[0] = self._value
        return obs, *rest


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("space", "value"),
    [(spaces.Box(0, 255, (16, 16, 3)), np.nan), (spaces.Box(0, 1, (2,), np.float64), 1e300)],
    ids=["cast to bytes", "overflows float32"],
)
def test_non_finite_values_are_seen_before_they_are_converted(space, value):
    game = Played(lambda: Spoiled(space, value), 5)
    assert "NaN or infinity in sensor" in game.warnings[0]
    assert game.buffer.transitions == 1 and np.isfinite(np.asarray(game.buffer["obs_0"])).all()
