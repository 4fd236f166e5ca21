"""What a learner is given agrees with what each kind of environment wrote down as it played."""

import pytest

import headlight
from tests.scenes.ledger import SEEN, STEPS

LEARNED = []


class Recorder(headlight.OffPolicyAlgorithm):
    def train_on(self, batch, lr):
        after = batch.next
        columns = (batch.inputs[0], batch.action_mask, batch.discrete[:, 0], batch.reward[0])
        columns += (after.inputs[0], after.action_mask, batch.discount[0])
        LEARNED.extend(zip(*(column.tolist() for column in columns), strict=True))
        return {}


@pytest.mark.parametrize(
    ("kind", "masks", "stack", "saves_replay"),
    [
        ("single", "method", 3, True),
        ("single", "info", 1, False),
        ("NextStep", "method", 2, False),
        ("SameStep", "info", 3, True),
        ("SameStep", "dict", 1, False),
        ("Disabled", "info", 2, True),
        ("parallel", "dict", 3, False),
        ("turns", "info", 2, True),
    ],
)
def test_the_learner_gets_what_happened_before_and_after_a_resume(
    runs, kind, masks, stack, saves_replay
):
    def stacked(serial):
        history = SEEN[serial][0]
        return list((history[:1] * stack + history)[-stack:])

    gym = {"kwargs": {"kind": kind, "masks": masks}, "frame_stack": stack, "placement": "trainer"}
    config = runs.config(
        {"gym_settings": gym},
        trainer_type=f"{__name__}:Recorder",
        hyperparameters={"batch_size": 32, "buffer_size": 128, "save_replay_buffer": saves_replay},
        network_settings={"hidden_units": 8, "normalize": False},
        reward_signals={"extrinsic": {"gamma": 0.5}},
    )
    for more in (["--max-steps", 150], ["--max-steps", 300, "--resume"]):
        LEARNED.clear()
        runs.train(config, "--env", "tests.scenes.ledger:make", "--num-envs", 3, *more)
        endings = set()
        for obs, mask, action, reward, next_obs, next_mask, discount in LEARNED:
            taken, earned, following, terminated = STEPS[obs[-1]]
            assert (obs, mask) == (stacked(obs[-1]), SEEN[obs[-1]][1]) and mask[action]
            assert (action, reward, discount) == (taken, earned, 0 if terminated else 0.5)
            assert terminated or (next_obs, next_mask) == (stacked(following), SEEN[following][1])
            endings.add((terminated, following in STEPS))
        assert endings == {(True, False), (False, False), (False, True)}
