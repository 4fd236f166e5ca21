import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headlight_trainer.envs.steps import AgentGroups
from headlight_trainer.storage.group_buffer import GroupBuffer, membership_of
from headlight_trainer.storage.rollout_buffer import NONE
from headlight_trainer.training.self_play import expected_result
from tests.support import VECTOR_SPEC, make_steps, transition_rows


def send(buffer, ending=(), deciding=(), own=None, shared=0.0, group_of=lambda agent: 1):
    """Returns each agent's new row."""
    agents = [*ending, *deciding]
    rewards = [(own or {}).get(agent, 0.0) + shared for agent in agents]
    steps = make_steps(VECTOR_SPEC, agents, reward=rewards, ended=len(ending))
    ids = np.array([group_of(agent) for agent in agents])
    steps.groups = AgentGroups(ids, np.full(len(agents), shared, "f4"), np.zeros(len(ending)))
    buffer.append(steps)
    return dict(zip(agents, range(buffer.size - len(agents), buffer.size), strict=True))


def members_of(membership, row):
    return set(membership.members[membership.moment[row]].tolist()) - {NONE}


def test_an_agent_that_leaves_is_credited_with_what_its_group_earns_afterwards():
    buffer = GroupBuffer(VECTOR_SPEC, 16)
    first = send(buffer, deciding=[0, 1, 2])
    send(buffer, ending=[0], own={0: -1.0})
    second = send(buffer, deciding=[1, 2, 3], own={1: 0.5, 3: 99}, shared=10.0)  # 3 has just joined
    last = send(buffer, ending=[1, 2, 3], shared=100.0)
    membership = membership_of(buffer)
    assert membership.stand_in[first[0]] in (first[1], first[2])
    assert membership.reward[[first[1], first[2], second[3]]].tolist() == [9.5, 9.5, 100]
    assert members_of(membership, second[1]) == set(second.values())
    assert members_of(membership, last[1]) == set(last.values())
    assert all(membership.stand_in[row] == row for row in second.values())


def test_a_new_episode_in_the_same_message_is_no_survivor_of_the_old_one():
    buffer = GroupBuffer(VECTOR_SPEC, 16)
    first = send(buffer, deciding=[0, 1])
    both = send(buffer, ending=[0, 1], deciding=[2, 3], own={0: 1.0, 1: 2.0})
    send(buffer, deciding=[2, 3])
    membership = membership_of(buffer)
    assert (membership.stand_in == np.arange(buffer.size)).all()
    assert membership.reward[[first[0], both[2]]].tolist() == [3, 0]
    assert members_of(membership, both[2]) == {both[2], both[3]}


@given(
    st.lists(
        st.dictionaries(st.integers(0, 5), st.tuples(st.booleans(), st.integers(0, 9)), min_size=1),
        min_size=1,
        max_size=12,
    )
)
def test_members_and_rewards_match_a_plain_account(messages):
    def group_of(agent):
        return agent % 3  # 0 is no group

    def mates(agent, among):
        return [a for a in among if a == agent or group_of(a) == group_of(agent) > 0]

    buffer, latest, earned, members, rewards = GroupBuffer(VECTOR_SPEC, 4), {}, {}, {}, {}
    for message in messages:
        ending = [agent for agent, (ends, _) in message.items() if ends and agent in latest]
        deciding = [agent for agent in message if agent not in ending]
        own = {agent: reward for agent, (_, reward) in message.items()}
        rows = send(buffer, ending, deciding, own, 0.5, group_of)
        for part in (ending, deciding):
            for agent in latest:
                earned[agent] += sum(own[a] for a in mates(agent, part) if a in latest)
            for agent in part:
                if agent in latest:
                    rewards[latest[agent]] = earned[agent] + 0.5
                latest[agent], earned[agent] = rows[agent], 0
            members |= {rows[agent]: {latest[a] for a in mates(agent, latest)} for agent in part}
            for agent in ending if part is ending else ():
                del latest[agent]
    membership = membership_of(buffer)
    assert {row: members_of(membership, row) for row in members} == members
    assert {row: membership.reward[row] for row in transition_rows(buffer).tolist()} == rewards


def test_elo_expects_ten_to_one_at_400_points():
    assert expected_result(1600, 1200) == pytest.approx(10 / 11)
    assert expected_result(1200, 1200) == 0.5
