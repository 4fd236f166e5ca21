"""Algorithms that users write, through the real command."""

import json
import subprocess
import sys

import onnxruntime
import pytest
import torch
import yaml
from torch import nn

from headlight_trainer.envs.spec import BehaviorSpec
from headlight_xorg.errors import HeadlightError
from tests.support import ROOT, VECTOR_SPEC, make_steps
from tests.trainer.algorithms.test_algorithms import MEMORY, VECTORS, batch_at, behavior_of, collect

PLUGINS = "tests.trainer.algorithms.plugins"
CARTPOLE = ["--env", "CartPole-v1", "--placement", "trainer", "--lockstep"]


@pytest.mark.parametrize("name", ["a2c:A2C", "pqn:PQN"])
def test_the_examples_learn_resume_export_and_evaluate(runs, name):
    runs.train(*CARTPOLE, "--trainer", f"examples.{name}", "--max-steps", 16_000)
    assert runs.final_return("CartPole-v1") > 70  # random play earns 22
    saved = runs.checkpoint("CartPole-v1")
    assert saved.settings["hyperparameters"]["num_epoch"] == (1 if "a2c" in name else 4)

    assert "resumes from step" in runs.train("--resume", "--max-steps", 17_000).out
    resumed = runs.checkpoint("CartPole-v1")
    assert resumed.parts["optimizer"]["step"] > saved.parts["optimizer"]["step"] > 0
    assert onnxruntime.InferenceSession(runs.run / "CartPole-v1.onnx").get_inputs()
    result = runs.command("eval", runs.run, "--episodes", 3, "--display", "none", "--json")
    assert result.code == 0 and json.loads(result.out), result.err


def test_an_off_policy_plugin_learns_and_its_attributes_are_checkpointed(runs):
    hyper = {"buffer_size": 4000, "steps_per_update": 8}
    config = runs.config(trainer_type=f"{PLUGINS}:PlainDQN", hyperparameters=hyper, max_steps=3000)
    arguments = [config, "--env", runs.build("masks")]
    runs.train(*arguments)
    saved = runs.checkpoint()
    assert runs.final_return() > 0.8 and "target" in saved.parts
    assert runs.events().Scalars("Policy/Constant")[0].value == 3
    runs.train(*arguments, "--resume", "--max-steps", 4000)
    before, after = (c.parts["optimizer"]["state"][0]["step"] for c in (saved, runs.checkpoint()))
    assert after > before


@pytest.mark.parametrize(
    ("name", "tag"), [("DecayedPPO", "Losses/Decay"), ("FromScratch", "Policy/Transitions")]
)
def test_ppo_and_the_bare_algorithm_can_be_extended(name, tag):
    behavior, logged = behavior_of(VECTOR_SPEC, trainer_type=f"{PLUGINS}:{name}"), {}
    behavior.update_listeners.append(logged.update)
    collect(behavior)
    list(behavior.learn())
    assert logged[tag] > 0 and behavior.updates == 1 and not behavior.algorithm.is_due()
    assert not behavior.schedule.learner.graph.is_static  # graphs freeze numbers


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (f"{PLUGINS}:Mistyped", ["batch.advantages.mean()", "no 'advantages'", "advantage, "]),
        (f"{PLUGINS}:LossAlone", ["LossAlone.loss must return", "dict"]),
        (f"{PLUGINS}:Unfinished", ["Unfinished needs a method loss"]),
        (f"{PLUGINS}:OwnSettings", ["class Settings(OnPolicyAlgorithm.Settings)"]),
        (f"{PLUGINS}:AwkwardEncoder", ["is no algorithm"]),
        ("nowhere:A2C", ["no module 'nowhere'"]),
        ("a2c", ["module:Class"]),
    ],
)
def test_a_mistake_in_a_plugin_is_named(runs, name, expected):
    error = runs.train(runs.config(trainer_type=name), *CARTPOLE, code=1).err
    assert all(part in error for part in expected), error


def test_a_plugins_keys_are_checked_like_ours(runs):
    config = runs.config(
        trainer_type="examples.a2c:A2C", hyperparameters={"entropy_weight": "1e-2"}
    )
    checked = yaml.safe_load(runs.command("check", config).out)["default_settings"]
    assert checked["hyperparameters"]["entropy_weight"] == 0.01
    config = runs.config(trainer_type="examples.a2c:A2C", hyperparameters={"entropy_wieght": 1})
    assert "Did you mean 'entropy_weight'" in runs.command("check", config).err


def test_checking_a_built_in_algorithm_imports_no_torch():
    code = "import sys; from headlight.cli import main; main(['check', '--trainer', 'sac']); "
    code += "sys.exit('torch' in sys.modules)"
    assert (
        subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True).returncode == 0
    )


def test_the_off_policy_example_learns(runs):
    hyper = {"buffer_size": 4000, "steps_per_update": 4, "quantiles": 5, "dropped_quantiles": 1}
    config = runs.config(trainer_type="examples.tqc:TQC", hyperparameters=hyper, max_steps=4000)
    runs.train(config, "--env", runs.build("aim"))
    assert runs.final_return() > 0.8 and "log_alpha" in runs.checkpoint().parts


def extended(name):
    hyper = {"steps_per_update": 10} if name in ("SAC", "DQN") else {}
    spec = BehaviorSpec("Agent", VECTORS, 0, (3,))
    return behavior_of(spec, hyper=hyper, trainer_type=f"{PLUGINS}:Extended{name}")


def train(behavior):
    for seed in range(2):
        collect(behavior, seed=seed)
        list(behavior.learn())


@pytest.mark.parametrize("name", ["PPO", "POCA", "SAC", "DQN"])
def test_a_subclass_is_ordinary_torch(name):
    """What it adds or swaps is trained, its hooks fire, and its loss sees a whole minibatch."""
    behavior = extended(name)
    algorithm, layers = behavior.algorithm, behavior.policy.backbone.layers
    weights = [algorithm.extra.weight, algorithm.offset, layers[0].weight, layers[2].weight]
    before = [weight.clone() for weight in weights]
    train(behavior)
    assert not any(map(torch.equal, weights, before)) and all(w.grad.any() for w in weights)
    assert algorithm.sizes == {32} and algorithm.hook_calls > algorithm.gradient_steps > 0
    assert {"extra", "offset"} <= behavior.checkpoint().parts.keys()
    assert not (behavior.collector.graph.is_static or behavior.schedule.learner.graph.is_static)


def test_a_layer_that_is_swapped_after_the_optimizer_was_made_is_an_error():
    behavior = behavior_of(VECTOR_SPEC)
    behavior.policy.backbone.layers[2] = nn.Linear(16, 16)
    with pytest.raises(HeadlightError, match=r"did not move: policy\.backbone\.layers\.2\.weight"):
        train(behavior)


@pytest.mark.parametrize(
    ("encoder", "obstacle"),
    [("examples.encoder:PooledConvEncoder", None), (f"{PLUGINS}:AwkwardEncoder", "is_static")],
)
def test_an_encoder_is_replayed_only_if_it_declares_itself_static(encoder, obstacle):
    found = behavior_of(VECTOR_SPEC, {"encoder": encoder}).schedule.review()
    assert obstacle in found if obstacle else found is None


@pytest.mark.parametrize("n_step", [1, 3])
def test_with_a_memory_the_next_inputs_are_those_of_the_same_steps(n_step):
    hyper = {"n_step": n_step}
    behavior = behavior_of(VECTOR_SPEC, {"memory": MEMORY}, hyper, trainer_type="dqn")
    for time in range(7):
        behavior.decide([make_steps(VECTOR_SPEC, [0], obs=[time])])
    batch = batch_at(behavior, torch.tensor([4, 0]))
    assert batch.inputs[0].flatten().tolist() == [4, 5, 0, 1, 2, 3]
    expected = [5, 6, 1, 2, 3, 4] if n_step == 1 else [6, 6, 3, 4, 4, 4]
    assert batch.next.inputs[0].flatten().tolist() == expected
