import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from headlight_trainer.checkpoints.checkpoint import DamagedCheckpoint, read_checkpoint
from headlight_trainer.checkpoints.saved_run import SavedRun
from headlight_trainer.config.behavior import BehaviorSettings
from headlight_trainer.envs.spec import BehaviorSpec, Sensor
from headlight_trainer.metrics.tensorboard import EventFile
from headlight_trainer.models.backbone import SequenceLayout, unroll_memory
from headlight_trainer.models.batch import Batch
from headlight_trainer.models.heads import flat_actions
from headlight_trainer.storage.minibatches import gather_transitions
from headlight_trainer.training.behavior_trainer import BehaviorTrainer
from headlight_trainer.training.restore import restore
from headlight_xorg.errors import HeadlightError
from tests.support import ROOT, make_steps, random_obs

FIXTURES = ROOT / "tests" / "fixtures" / "mlagents-learn"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
OFFICIAL_PYTHON = Path(os.environ.get("PEER") or CACHE / "headlight-peer") / "bin" / "python"
BUILT_CASES = [
    *("simple", "nature_cnn", "resnet", "match3", "attention", "entities_alone"),
    *("one_layer_goal", "plain_goal", "sac_memory", "shared_critic", "signals"),
]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    if not OFFICIAL_PYTHON.exists():
        pytest.skip("mlagents 1.1.0 is not installed; `make bench` installs it")
    folder, script = tmp_path_factory.mktemp("official"), Path(__file__).parent / "official_runs.py"
    subprocess.run([OFFICIAL_PYTHON, "-I", script, folder, *BUILT_CASES], check=True)
    return folder


@pytest.fixture(params=["ppo", "sac", "poca", *BUILT_CASES])
def run(request):
    is_built = request.param in BUILT_CASES
    return (request.getfixturevalue("built") if is_built else FIXTURES) / request.param


def restored(checkpoint, spec=None):
    settings = BehaviorSettings.model_validate(checkpoint.settings)
    trainer = BehaviorTrainer(spec or checkpoint.spec, settings, torch.device("cpu"), 0)
    assert restore(trainer, checkpoint, weights_only=False) == []
    return trainer


def test_the_imported_policy_acts_as_its_own_model_does(run):
    saved = SavedRun.open(run, pytest.fail)
    policy, random = saved.policy("Toy"), np.random.default_rng(0)
    spec, policy.deterministic = policy.spec, True
    obs = random_obs(spec.sensors, 64, random)
    for values in (x for x in obs if x.ndim == 3):
        values[random.random(values.shape[:2]) < 0.6] = 0
    masks = random.random((64, sum(spec.branches))) < 0.8
    memory = random.normal(size=(64, policy.backbone.memory_size)).astype("f4")
    feed = {
        f"obs_{at}": np.float32(x.transpose(0, 3, 1, 2) / 255) if x.ndim == 4 else x
        for at, x in enumerate(obs)
    }
    feed |= {"action_masks": np.float32(masks), "recurrent_in": memory[:, None]}
    session = onnxruntime.InferenceSession(run / "Toy.onnx")
    outputs = session.run(None, {each.name: feed[each.name] for each in session.get_inputs()})
    theirs = dict(zip((each.name for each in session.get_outputs()), outputs, strict=True))

    ours = policy.act(obs, masks, memory)
    if spec.branches:
        assert (ours.discrete == theirs["deterministic_discrete_actions"]).all()
    if spec.continuous:
        expected = theirs["deterministic_continuous_actions"]
        if saved.checkpoints["Toy"].settings["trainer_type"] == "sac":
            expected = np.tanh(expected)  # which its model applies only to sampled actions
        assert ours.sent_continuous == pytest.approx(expected, abs=2e-5)
    if memory.size:
        assert ours.memory_after == pytest.approx(theirs["recurrent_out"][:, 0], abs=2e-5)


@torch.no_grad()
def test_the_imported_critics_and_signals_answer_as_theirs_do(run):
    checkpoint = read_checkpoint(run / "Toy" / "checkpoint.pt")
    trainer, theirs = restored(checkpoint), dict(np.load(run / "answers.npz"))
    spec, critic = trainer.spec, trainer.parts()["critic"]
    obs = [theirs[f"obs_{at}"] for at in range(len(spec.sensors))]
    obs = [x.transpose(0, 2, 3, 1) if x.ndim == 4 else x for x in obs]
    inputs, rows = trainer.policy.inputs([torch.tensor(x) for x in obs]), torch.arange(len(obs[0]))
    layout = SequenceLayout(rows[None], rows, torch.zeros(1, trainer.policy.backbone.memory_size))
    continuous, discrete = (torch.tensor(theirs[name]) for name in ("continuous", "discrete"))

    ours = {}
    if "critic" not in checkpoint.parts:
        assert run.name == "sac_memory" and "the critics" in checkpoint.notes[0]
    elif "q" in theirs:
        ours["q"] = critic(critic.encode(inputs, layout)[0], continuous)[:, 0, ..., 0]
    elif "baseline" in theirs:
        actions = flat_actions(continuous / 3, discrete, spec.branches)
        for name, mates in {"value": rows.roll(1), "baseline": rows.roll(1) + len(rows)}.items():
            sets = torch.stack([rows, mates], dim=1)
            features = critic(inputs, actions, sets, torch.ones_like(sets, dtype=bool))
            if critic.memory:
                features, _ = unroll_memory(critic.memory, features, layout)
            ours[name] = critic.head(features)[:, 0]
    else:
        backbone = getattr(critic, "backbone", trainer.policy.backbone)
        values = critic["head"](backbone.unroll(backbone(inputs), layout))
        for name, column in zip(trainer.algorithm.signal_names, values.T, strict=True):
            ours[f"value_{name}"] = column
    for name, signal in trainer.algorithm.signals.items():
        trainer.buffer.clear()
        trainer.buffer.forget_worker(0, 1)
        for row in rows.tolist():
            trainer.buffer.append(make_steps(spec, [0], obs=[x[row] for x in obs]))
        taken = torch.arange(trainer.buffer.size - len(rows), trainer.buffer.size)
        trainer.buffer["continuous"][taken] = continuous
        trainer.buffer["discrete"][taken] = discrete
        signal.settings = signal.settings.model_copy(update={"strength": 1e-6})
        given = Batch(gather_transitions(trainer.buffer, taken[:-1]), trainer.policy)
        ours[f"reward_{name}"] = signal.raw_rewards(given)
    for name, values in ours.items():
        assert values.numpy() == pytest.approx(theirs[name], rel=1e-4, abs=1e-4), name


def test_lessons_elo_entropy_and_the_curve_come_from_the_files_around_it(tmp_path):
    run = shutil.copytree(FIXTURES / "sac", tmp_path / "sac")
    assert "the entropy coefficients" in read_checkpoint(run / "Toy/checkpoint.pt").notes[0]
    (run / "run_logs").mkdir()
    status = {"Toy": {"elo": 1350.5}, "height": {"lesson_num": 2}, "metadata": {}}
    (run / "run_logs" / "training_status.json").write_text(json.dumps(status))
    events = EventFile(run / "Toy", 0)
    for step, value in ((500, 0.5), (1000, 0.25), (1500, 0.125)):
        tags = ["Policy/Continuous Entropy Coeff", "Policy/Discrete Entropy Coeff"]
        events.write(step, dict.fromkeys([*tags, "Environment/Cumulative Reward"], value), {})

    checkpoint = read_checkpoint(run / "Toy" / "checkpoint.pt")
    assert checkpoint.parts["lessons"] == {"height": 2}
    assert checkpoint.parts["self_play"]["elo"] == 1350.5
    trainer = restored(checkpoint)
    assert trainer.step == 1000 and trainer.summary.curve == [(500, 0.5), (1000, 0.25)]
    coefficients = trainer.parts()["entropy_coefficients"][0].exp().tolist()
    assert coefficients == pytest.approx([0.25, 0.125, 0.125])


def test_a_checkpoint_alone_takes_its_sensors_from_the_environment(tmp_path):
    whole = read_checkpoint(FIXTURES / "ppo" / "Toy" / "checkpoint.pt")
    saved = SavedRun.open(shutil.copy(whole.path, tmp_path / "Toy-1000.pt"), pytest.fail)
    with pytest.raises(HeadlightError, match="only in its ONNX models"):
        saved.policy("Toy")
    torch.testing.assert_close(saved.policy("Toy", whole.spec).state_dict(), whole.parts["policy"])
    other = BehaviorSpec("Toy", (Sensor("v", (13,)),), 2, (3, 2))
    with pytest.raises(HeadlightError, match="does not fit"):
        restored(saved.checkpoints["Toy"], other)
    # Normalized vectors show their sizes in the weights.
    lone = shutil.copy(FIXTURES / "toy" / "Toy" / "checkpoint.pt", tmp_path)
    assert [sensor.shape for sensor in read_checkpoint(Path(lone)).spec.sensors] == [(2,)]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("damage", ["code", "nan", "other network"])
def test_a_checkpoint_that_cannot_be_trusted_is_refused(tmp_path, damage):
    contents = torch.load(FIXTURES / "toy" / "Toy" / "checkpoint.pt", weights_only=True)
    bias = "action_model._continuous_distribution.mu.bias"
    if damage == "code":
        contents["extra"] = Trap(tmp_path / "ran")
    elif damage == "nan":
        contents["Policy"][bias].fill_(np.nan)
    else:
        contents["Policy"] = {"q.weight": torch.ones(1)}
    torch.save(contents, tmp_path / "checkpoint.pt")
    with pytest.raises(DamagedCheckpoint):
        read_checkpoint(tmp_path / "checkpoint.pt")
    assert not (tmp_path / "ran").exists()
