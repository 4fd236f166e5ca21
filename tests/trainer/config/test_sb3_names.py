"""An argument of Stable-Baselines3 gets its counterpart in the error."""

import re

import pytest

from headlight_trainer.config.hints import dotted_keys
from headlight_trainer.config.sb3_names import COUNTERPARTS, PAGE, WITHOUT_COUNTERPART
from tests.support import ROOT


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("--set=n_steps=128", "name for hyperparameters.buffer_size"),
        ("--set=hyperparameters.clip_range=0.1", "name for hyperparameters.epsilon"),
        ("--ent-coef=0.1", "name for hyperparameters.beta"),
        ("--gamma=0.9", "as reward_signals.extrinsic.gamma"),
        ("behaviors: {A: {hyperparameters: {gae_lambda: 1}}}", "name for hyperparameters.lambd"),
        ("CartPole-v1: {n_envs: 8}", "Stable-Baselines3's zoo"),
    ],
)
def test_the_error_names_our_key(runs, argument, expected):
    (runs.folder / "config.yaml").write_text(argument)
    result = runs.command("check", argument if argument.startswith("--") else "config.yaml")
    assert result.code and expected in result.err


def test_every_name_is_on_the_page_and_leads_to_keys_that_exist():
    page, keys = (ROOT / PAGE).read_text(), set(dotted_keys())
    assert not [name for name in (*COUNTERPARTS, *WITHOUT_COUNTERPART) if f"`{name}`" not in page]
    for text in COUNTERPARTS.values():
        named = {re.match(r"\w+(\.\w+)*", text)[0], *re.findall(r"\w+(?:\.\w+)+", text)}
        assert named <= keys and all(f"`{key}`" in page for key in named)
