import gymnasium
import numpy as np
import pytest
import torch

from headlight_trainer.envs.gymnasium.codec import SpaceCodec
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.training.head_start import HeadStart
from headlight_trainer.training.restore import restore
from headlight_xorg.errors import HeadlightError
from tests.support import make_steps, transition_rows
from tests.trainer.algorithms.test_algorithms import batch_at, behavior_of

STATES = np.random.default_rng(0).normal(100, 0.1, (200, 1)).astype("f4")
CHOICES = (STATES[:, 0] > 100).astype(int)
SPACES = gymnasium.spaces.Box(0, 200, (1,)), gymnasium.spaces.Discrete(2)


@pytest.fixture
def cloner(tmp_path):
    def make(trainer="ppo", spec=None, rewards=None, **cloning):
        ends, path = np.arange(200) % 10 == 9, tmp_path / "expert.npz"
        arrays = {"terminations": ends, "truncations": ends & False}
        arrays |= {} if rewards is None else {"rewards": rewards}
        np.savez(path, observations=STATES, actions=CHOICES, **arrays)
        return behavior_of(
            spec or SpaceCodec(*SPACES).behavior_spec("Agent"),
            {"normalize": True},
            {"learning_rate": 0.01, "buffer_size": 100 if trainer == "ppo" else 1000},
            trainer_type=trainer,
            behavioral_cloning={"demo_path": str(path), **cloning},
        )

    return make


def start(behavior, is_stopped=bool, clips=False):
    HeadStart(None, None, None, clips, lambda _: None, is_stopped)(behavior)
    return behavior.schedule.cloning.steps_taken


def accuracy(behavior):
    behavior.algorithm.advance_to(behavior.step)
    chosen = behavior.policy.act([STATES], np.ones((200, 2), bool), np.zeros((200, 0), "f4"))
    return (chosen.discrete[:, 0] == CHOICES).mean()


def learn_without_rewards(behavior, messages):
    for states in STATES.reshape(-1, 4, 1)[:messages]:
        behavior.decide([make_steps(behavior.spec, range(4), obs=[states])])
        list(behavior.learn())


@pytest.mark.parametrize("trainer", ["ppo", "sac", "dqn"])
def test_the_policy_imitates_from_its_first_step_and_updates_do_not_undo_that(cloner, trainer):
    behavior = cloner(trainer, pretrain_steps=150)
    assert start(behavior) == 150 and accuracy(behavior) > 0.9
    learn_without_rewards(behavior, 30 if trainer == "ppo" else 15)
    assert behavior.schedule.cloning.steps_taken - 150 == behavior.algorithm.gradient_steps > 0
    assert accuracy(behavior) > 0.9


def test_sacs_actor_and_entropy_bonus_are_held_back_until_cloning_has_faded(cloner):
    algorithm = cloner("sac", steps=1000).algorithm
    for progress, expected, delay in ((1.0, 1.0, 1), (0.0, 0.01, 10)):
        algorithm.begin_update(progress)
        assert algorithm.update_schedule.learner.objectives["actor"].every == delay
        assert algorithm.entropy_coefficients[0].exp().item() == pytest.approx(expected)


def test_only_a_new_policy_in_a_python_environment_is_cloned_first_by_default(cloner):
    cloning = cloner().schedule.cloning
    assert (cloning.pretrain_steps(False), cloning.pretrain_steps(has_weights=True)) == (2000, 0)
    unity = cloner(spec=BehaviorSpec("Agent", cloning.demonstrations.spec.sensors, 0, (2,)))
    assert start(unity) == 0
    assert len(list(unity.schedule.cloning.steps(0))) == 3 * (200 // 32)


def test_a_resume_finishes_interrupted_cloning_and_never_starts_it_again(cloner):
    def resumed(behavior, steps):
        again = cloner(pretrain_steps=steps)
        restore(again, behavior.checkpoint(), weights_only=False)
        return again

    first = cloner(pretrain_steps=20)
    assert start(first, is_stopped=lambda: True) == 1
    second = resumed(first, 20)
    assert start(second) == 20
    learn_without_rewards(second, 30)
    assert start(resumed(second, 500)) == second.schedule.cloning.steps_taken


@pytest.mark.parametrize("clips", [False, True])
def test_the_replay_can_start_with_the_recording_and_its_rewards(cloner, clips):
    rewards = np.arange(200, dtype="f4") / 100
    behavior = cloner("sac", rewards=rewards, fill_replay=True, strength=0)
    assert start(behavior, clips=clips) == 0
    batch = batch_at(behavior, torch.as_tensor(transition_rows(behavior.buffer)))
    assert batch.obs[0].tolist() == STATES.tolist()
    assert batch.discrete[:, 0].tolist() == CHOICES.tolist()
    assert batch.reward[0].tolist() == rewards.clip(max=1 if clips else 2).tolist()
    assert (batch.discount[0] == 0).tolist() == [at % 10 == 9 for at in range(200)]
    learn_without_rewards(behavior, 12)
    assert behavior.algorithm.gradient_steps and behavior.buffer.size == 220 + 48


def test_filling_takes_rewards_and_a_replay(cloner):
    with pytest.raises(HeadlightError, match="lacks rewards"):
        cloner("dqn", fill_replay=True)
    with pytest.raises(ValueError, match="ppo has no replay"):
        cloner("ppo", fill_replay=True)
