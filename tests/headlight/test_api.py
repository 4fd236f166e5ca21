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


ENVS = """
import gymnasium, numpy as np

class Pays(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, pay=1.0, bonus=None, limit=9):
        self.pay = min(limit, pay + (bonus[0].item() if bonus else 0))

    def reset(self, seed=None, options=None):
        return np.zeros(1, "f"), {}

    def step(self, action):
        return np.zeros(1, "f"), self.pay, True, False, {}
"""
CELL = """
import functools, gymnasium, headlight, numpy, torch, paying

class Encoder(torch.nn.Linear):
    def __init__(self, shapes, outputs):
        super().__init__(1, outputs)

    def forward(self, obs):
        return super().forward(obs["state"])

gymnasium.register("Pays-v0", lambda **_: paying.Pays(3.0))
headlight.train(
    functools.partial(paying.Pays, pay=7.0),
    set={
        "network_settings.encoder": Encoder,
        "eval_settings": {"env_path": "Pays-v0"},
        "gym_settings.wrappers": [{"name": "TransformReward", "kwargs": {"func": lambda r: 2 * r}}],
        "gym_settings.kwargs": {"bonus": {0: numpy.ones(1)}, "limit": float("inf")},
    },
    max_steps=20,
    display="none",
)
"""


def test_what_a_script_passed_is_rebuilt_without_it(runs, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (code := runs.folder / "code").mkdir()
    (code / "paying.py").write_text(ENVS)
    (code / "cell.py").write_text(CELL)
    subprocess.run([sys.executable, code / "cell.py"], check=True)
    for command in ("inspect", "report"):
        assert runs.command(command, "ppo").code == 0 and "paying" not in sys.modules
    assert headlight.load("ppo").predict([0.0])[0] in (0, 1)
    assert " 6.0" in runs.command("eval", "ppo", "--env=Pays-v0", "--display=none").out
    runs.train("--resume", "--max-steps", 60, "--set", "eval_settings=null")
    assert runs.final_return("Pays") == 16
    (runs.run / "run_logs/objects.json").unlink()
    assert "Pass it to headlight.train" in runs.refused("--resume", "--max-steps", 99)


def test_mistakes_raise_the_public_error(runs):
    with pytest.raises(headlight.HeadlightError, match=r"no option 'ent_coef'.*parameters\.beta"):
        headlight.train("CartPole-v1", ent_coef=0.1)
    with pytest.raises(headlight.HeadlightError, match="Pass its id, or a function"):
        headlight.train(object())
