import subprocess
import sys

import pytest

import headlight

SCRIPT = """
import gymnasium, headlight, trainer

assert trainer.MINE

def short_cartpole(limit):
    return gymnasium.make("CartPole-v1", max_episode_steps=limit)

config = {"gym_settings": {"kwargs": {"limit": 3}}}
run = headlight.train(short_cartpole, config, trainer="dqn", max_steps=200, display="none")
print(run, headlight.evaluate(run, short_cartpole, episodes=2))
"""


def test_a_script_beside_its_own_trainer_py_trains_a_factory_with_no_main_guard(runs):
    (runs.folder / "trainer.py").write_text("MINE = True")
    (runs.folder / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.stdout.endswith("results/ppo {'short_cartpole': [3.0, 3.0]}\n"), done.stderr


def test_mistakes_raise_the_public_error(runs):
    with pytest.raises(headlight.HeadlightError, match="no option 'max_step'"):
        headlight.train("CartPole-v1", max_step=5)
    with pytest.raises(headlight.HeadlightError, match="Pass its id, or a function"):
        headlight.train(object())
