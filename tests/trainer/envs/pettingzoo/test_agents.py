import collections
import random
import uuid

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv

from headlight_trainer.envs.pettingzoo.roles import RoleRules
from headlight_xorg.errors import HeadlightError
from tests.trainer.envs.playing import Played


class Relay(ParallelEnv):
    """red_0 dies at step 2, red_1 joins then, and blue_0 vanishes at 3. Time is up at 4."""

    possible_agents = ("red_0", "red_1", "blue_0")

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self._time = ["red_0", "blue_0"], 0
        return {agent: np.float32([0]) for agent in self.agents}, {}

    def step(self, actions):
        assert list(actions) and set(actions) == set(self.agents)
        self._time += 1
        seen = [["red_0", "blue_0"], ["red_0", "red_1", "blue_0"], ["red_1"], ["red_1"]]
        seen = seen[self._time - 1]
        terminated = {agent: agent == "red_0" and self._time == 2 for agent in seen}
        truncated = dict.fromkeys(seen, self._time == 4)
        self.agents = [agent for agent in seen if not (terminated[agent] or truncated[agent])]
        obs = {agent: np.float32([self._time]) for agent in seen}
        infos = {agent: {"time": self._time} for agent in seen}
        return obs, dict.fromkeys(seen, self._time), terminated, truncated, infos


def test_agents_come_and_go():
    game = Played(Relay, 8)
    red = [(0, 1, 1, False), (1, 2, 2, True), (2, 3, 3, False), (3, 4, 4, False)]
    assert game.transitions("red?team=0") == red * 2
    assert (
        game.transitions("blue?team=1")
        == [(0, 1, 1, False), (1, 2, 2, False), (2, 0, 2, False)] * 2
    )
    assert game.episodes["red?team=0"].returns == [3, 7] * 2
    assert game.logged("Info/red/time") == [2, 4] * 2


def test_rules_give_behaviors_teams_and_groups():
    rules = RoleRules({"*": {"behavior": "Runner"}, "blue": {"team": 7}}, True, {"Runner": True})
    game = Played(Relay, 2, copies=2, rules=rules)
    red, blue = game.latest
    assert (red.behavior_id, blue.behavior_id) == ("Runner?team=0", "Runner?team=7")
    # In each copy the agent that has died and the one that has joined are mates.
    first, second = red.groups.id[:2]
    assert red.groups.id.tolist() == [first, second] * 2
    assert len({*red.groups.id, *blue.groups.id}) == 4
    with pytest.raises(HeadlightError, match="'green' matches none of the agents"):
        Played(Relay, 0, rules=RoleRules({"green": {"team": 1}}))


def test_turn_based_games_keep_their_masks_and_pay_both_players():
    # An illegal move would end a game with rewards of -1 and 0.
    game = Played("classic/connect_four-v3", 400, copies=2, rules=RoleRules(self_play=True))
    first, second = (game.episodes[f"player?team={team}"] for team in (0, 1))
    assert len(first.returns) > 20 and first.returns == [-value for value in second.returns]
    assert set(np.subtract(first.lengths, second.lengths)) == {0, 1}
    buffer = game.buffers["player?team=0"]
    assert [sensor.shape for sensor in buffer.spec.sensors] == [(84,)]
    assert not buffer["action_mask"].all()
    outcomes = collections.Counter((r, end) for _, r, _, end in game.transitions("player?team=1"))
    assert set(outcomes) - {(0, True)} == {(0, False), (1, True), (-1, True)}


def test_agents_with_different_spaces_cannot_share_a_behavior():
    name = "mpe2:simple_adversary_v3"
    assert sorted(Played(name, 1).buffers) == ["adversary?team=0", "agent?team=1"]
    with pytest.raises(HeadlightError, match="their spaces differ"):
        Played(name, 1, rules=RoleRules({"*": {"behavior": "All"}}))


@pytest.mark.parametrize("env", ["mpe2:simple_spread_v4", "mpe2.simple_spread_v4:env"])
def test_a_time_limit_truncates_in_both_forms_of_an_environment(env):
    game = Played(env, 25 if env.endswith("v4") else 75, rules=RoleRules())
    assert [length for _, length in game.scores] == [25] * 3
    assert not game.buffer["terminal"].any()


def test_self_play_with_poca_trains_on_a_turn_based_game_and_evaluates(runs):
    self_play = {"save_steps": 100, "team_change": 200, "swap_steps": 50}
    config = runs.config(trainer_type="poca", self_play=self_play)
    runs.train(config, "--env", "classic/tictactoe-v3", "--num-envs", 4, "--lockstep")
    assert "Self-play/ELO" in runs.events("player").Tags()["scalars"]
    assert "player" in runs.command("eval", "ppo", "--display", "none").out


class Traffic(ParallelEnv):
    """Three cars with new names drive two steps. With `crashes`, the second step raises."""

    def __init__(self, name, crashes=False):
        self._name, self._crashes = name, crashes

    observation_space, action_space = Relay.observation_space, Relay.action_space

    def reset(self, seed=None, options=None):
        self.agents, self._time = [self._name() for _ in range(3)], 0
        return dict.fromkeys(self.agents, np.float32([0])), {}

    def step(self, actions):
        self._time += 1
        if is_over := self._time == 2:
            self.agents = [] if not self._crashes else 1 / 0
        values = np.float32([self._time]), 1.0, is_over, False, {}
        return [dict.fromkeys(actions, value) for value in values]


@pytest.mark.parametrize(
    ("name", "rules", "expected"),
    [
        ("car_{n}_east", RoleRules(), ["car_east?team=0"]),
        ("lap{n}_car_0", RoleRules(), ["lap_car?team=0"]),
        ("car-{id}", RoleRules(), ["car?team=0"]),
        ("{word}", RoleRules({"*": {"behavior": "Car"}}), ["Car?team=0"]),
        ("car_{n}", RoleRules(self_play=True), [f"car?team={team}" for team in range(3)]),
        ("{word}", RoleRules(), None),
    ],
)
def test_names_that_are_always_new_make_no_new_teams(name, rules, expected):
    def new_name():
        word = "".join(random.choices("ghijklmnop", k=9))
        return name.format(n=random.getrandbits(20), id=uuid.uuid4(), word=word)

    if expected:
        assert sorted(Played(lambda: Traffic(new_name), 60, rules=rules).buffers) == expected
    else:
        with pytest.raises(HeadlightError, match="keep coming under new names"):
            Played(lambda: Traffic(new_name), 60, rules=rules)


def test_a_copy_that_raises_is_made_again_and_the_others_play_on():
    crashes, names = iter([True, False, False]), map("car_{}".format, range(99))
    game = Played(lambda: Traffic(names.__next__, next(crashes)), 4, copies=2)
    assert len(game.failures) == 1 and game.scores == [(2, 2)] * 9
    assert all(after == before + 1 for before, _, after, _ in game.transitions())
