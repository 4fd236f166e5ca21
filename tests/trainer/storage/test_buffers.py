import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.storage.priorities import Priorities
from headlight_trainer.storage.replay_buffer import ReplayBuffer
from headlight_trainer.storage.rollout_buffer import NONE, RolloutBuffer
from tests.support import VECTOR_SPEC, first_sensor, make_steps, transition_rows

WORKERS = 2
EVENTS = st.lists(
    st.tuples(
        st.sampled_from(["step"] * 8 + ["terminate", "truncate", "crash", "spoil", "clear"]),
        st.sets(st.integers(0, 5), min_size=1, max_size=4),
    ),
    max_size=50,
)


class Lists:
    """The slow, obvious buffer: a list of frames for each agent. Every frame is a new number."""

    def __init__(self, stack):
        self.stack, self.open, self.transitions, self.frames = stack, {}, [], 0

    def stacked(self, frames):
        return tuple(([frames[0]] * self.stack + frames)[-self.stack :])

    def apply(self, buffer, kind, agents):
        if kind == "crash":
            buffer.forget_worker(agents[0] % WORKERS, WORKERS)
            self.open = {a: f for a, f in self.open.items() if a % WORKERS != agents[0] % WORKERS}
            return
        numbers = np.arange(self.frames, self.frames + len(agents)) + 1.0
        self.frames += len(agents)
        ended = len(agents) * (kind in ("terminate", "truncate"))
        steps = make_steps(buffer.spec, agents, obs=[numbers], reward=-numbers, ended=ended)
        steps.terminated[:], steps.non_finite[:] = kind == "terminate", kind == "spoil"
        buffer.append(steps)
        for agent, number in zip(agents, numbers, strict=True):
            frames = self.open.pop(agent, [])
            if kind == "spoil":
                self.transitions = [t for t in self.transitions if t[0][-1] not in frames]
                continue
            if frames:
                before, after = self.stacked(frames), self.stacked([*frames, number])
                self.transitions.append((before, -number, after, kind == "terminate"))
            if not ended:
                self.open[agent] = [*frames, number]


def transitions_in(buffer, rows):
    later = buffer["next"][rows]
    before, after = (map(tuple, first_sensor(buffer, at)) for at in (rows, later))
    rewards, ends = buffer["reward"][rows].tolist(), buffer["terminal"][later].tolist()
    return sorted(zip(before, rewards, after, ends, strict=True))


def drawn(replay, count=2000):
    replay.publish()
    return replay.sample(count)


def stacking(stack):
    return BehaviorSpec("Agent", VECTOR_SPEC.sensors, 0, (2,), stack)


@given(EVENTS, st.integers(1, 3), st.integers(1, 5))
def test_the_buffer_holds_what_plain_lists_hold(events, stack, length):
    buffer, lists = RolloutBuffer(stacking(stack), 4, sequence_length=length), Lists(stack)
    for kind, agents in events:
        if kind == "clear":
            buffer.clear()
            lists.transitions = []
        else:
            lists.apply(buffer, kind, sorted(agents))
        assert buffer.transitions == len(lists.transitions)
    rows, mask = buffer.sequences_from(buffer.opens_sequence().nonzero()[:, 0])
    assert transitions_in(buffer, rows[mask]) == sorted(lists.transitions)
    assert (buffer["next"][rows[:, :-1]] == rows[:, 1:])[mask[:, 1:]].all()
    assert (buffer["episode_step"][rows[:, 1:]] % length != 0)[mask[:, 1:]].all()


@given(EVENTS, st.integers(1, 3), st.integers(8, 20))
def test_the_replay_offers_only_true_transitions_and_all_recent_ones(events, stack, capacity):
    replay, lists = ReplayBuffer(stacking(stack), capacity), Lists(stack)
    forgotten = False
    for kind, agents in events:
        waiting = [frames[-1] for frames in lists.open.values()]
        lists.apply(replay, "step" if kind == "clear" else kind, sorted(agents))
        # An agent that outwaits the whole replay starts afresh, which the lists do not model.
        forgotten |= any(frame <= lists.frames - capacity for frame in waiting)
    held = [t for t in lists.transitions if t[0][0] > lists.frames - capacity]
    if held and not forgotten:
        rows = drawn(replay).unique()
        assert set(held) <= set(transitions_in(replay, rows)) <= set(lists.transitions)


def test_memory_passes_along_an_episode_and_across_a_clear_but_not_past_an_end():
    buffer = RolloutBuffer(VECTOR_SPEC, 16, memory_size=1)
    rows = buffer.append(make_steps(VECTOR_SPEC, [0, 1]))
    buffer["memory_after"][rows] = torch.tensor([[5.0], [7]])
    buffer.clear()
    buffer.append(make_steps(VECTOR_SPEC, [1], ended=1))
    rows = buffer.append(make_steps(VECTOR_SPEC, [0, 1]))
    assert buffer["memory"][rows].tolist() == [[5], [0]]


def filled_replay(capacity, frames):
    replay = ReplayBuffer(VECTOR_SPEC, capacity)
    for frame in range(frames):
        replay.append(make_steps(VECTOR_SPEC, [0], obs=[frame], reward=frame))
    return replay


@pytest.mark.parametrize("capacity", [6, 10, 40])
def test_a_saved_replay_loads_into_any_capacity_with_its_newest_rows(tmp_path, capacity):
    saved = io.BytesIO()
    filled_replay(10, 23).save(saved)
    (tmp_path / "replay.npz").write_bytes(saved.getvalue())
    replay = ReplayBuffer(VECTOR_SPEC, capacity)
    replay.load(tmp_path / "replay.npz")
    first = 23 - min(capacity, 10)
    expected = [((n,), n + 1, (n + 1,), False) for n in range(first, 22)]
    assert transitions_in(replay, transition_rows(replay)) == expected
    new = replay.append(make_steps(VECTOR_SPEC, [0]))
    assert replay["prev"][new] == NONE


def test_priorities_give_the_worked_probabilities_and_weights():
    torch.manual_seed(0)
    replay = ReplayBuffer(VECTOR_SPEC, 600)
    replay.priorities = priorities = Priorities(replay, alpha=0.5)
    for _ in range(4):
        replay.append(make_steps(VECTOR_SPEC, [0]))
    priorities.update(torch.tensor([0, 1, 2, 2]), torch.tensor([1.0, 4, 16, 3]))
    shares = drawn(replay, 20_000).bincount() / 20_000
    assert shares.tolist() == pytest.approx([1 / 7, 2 / 7, 4 / 7], abs=0.01)
    assert priorities.importance(torch.arange(3)).tolist() == pytest.approx(
        [1, 0.5, 0.25], abs=1e-5
    )
    replay.append(make_steps(VECTOR_SPEC, [0]))
    assert (drawn(replay, 20_000) == 3).float().mean() == pytest.approx(4 / 11, abs=0.01)


@pytest.mark.parametrize("margin", [0, 3])
def test_uniform_sampling_reaches_every_transition_across_the_seam_but_the_margin(margin):
    replay = filled_replay(10, 23)
    replay.margin = margin
    assert set(first_sensor(replay, drawn(replay))[:, 0]) == set(range(13 + margin, 22))


def test_stacked_replay_takes_little_more_than_its_raw_frames():
    from headlight_trainer.envs.spec import Sensor

    spec = BehaviorSpec("Agent", (Sensor("camera", (84, 84, 1), "uint8"),), 0, (18,), stack=4)
    assert ReplayBuffer(spec, 2).row_bytes < 1.02 * 84 * 84
