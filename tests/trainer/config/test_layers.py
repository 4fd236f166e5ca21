"""A preset lies beneath the config, and flags and --set lie over it."""

import pytest
import yaml

from headlight.flags import request_from, run_parser
from headlight_trainer.config.defaults import EnvInfo
from headlight_trainer.config.presets import preset_names
from headlight_trainer.config.resolve import Request
from headlight_trainer.config.writing import to_yaml, written_yaml

GYM = ("--env", "CartPole-v1")


@pytest.fixture
def request_for(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def request_for(*arguments, text=None, sets=()):
        if text is not None:
            (tmp_path / "config.yaml").write_text(text)
            arguments = ("config.yaml", *arguments)
        words = [*arguments, *(f"--set={each}" for each in sets)]
        return request_from(run_parser("train", "").parse_args(words))

    return request_for


def changes(before, after, at=""):
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return {} if before == after else {at[1:]: after}
    pairs = (changes(before.get(k), after.get(k), f"{at}.{k}") for k in before | after)
    return {key: value for pair in pairs for key, value in pair.items()}


def test_set_changes_one_key_and_keeps_the_defaults_chosen_for_the_environment(request_for):
    before = request_for(*GYM).resolve().model_dump()
    assert before["default_settings"]["network_settings"]["normalize"]
    for key in ("hyperparameters.learning_rate", "default_settings.hyperparameters.learning_rate"):
        after = request_for(*GYM, sets=[f"{key}=1e-4"]).resolve().model_dump()
        assert changes(before, after) == {"default_settings.hyperparameters.learning_rate": 1e-4}


def test_a_file_keeps_its_meaning_unless_it_asks_for_our_defaults(request_for):
    text = "default_settings: {max_steps: 7}\n"
    plain, on_ours = (
        request_for(*GYM, text=text).resolve().default_settings,
        request_for(*GYM, text=f"{text}preset: auto").resolve().default_settings,
    )
    assert (plain.max_steps, plain.network_settings.normalize) == (7, False)
    assert on_ours == request_for(*GYM, "--max-steps=7").resolve().default_settings
    assert (
        plain == request_for(*GYM, "--max-steps=7", "--preset=mlagents").resolve().default_settings
    )
    for given, note in ((text, "add 'preset: auto'"), (None, "chosen for CartPole-v1")):
        request = request_for(*GYM, text=given)
        assert note in request.describe_defaults(request.resolve())


def test_each_behavior_gets_the_preset_of_its_own_trainer(request_for):
    text = "preset: auto\nbehaviors: {A: , B: {trainer_type: SAC}}"
    images = EnvInfo(smallest_image_side=64)
    config = request_for(*GYM, text=text).resolve(images)
    for name, trainer in (("A", "ppo"), ("B", "sac")):
        alone = request_for(*GYM, sets=[f"trainer_type={trainer}"]).resolve(images)
        assert config.behaviors[name] == alone.default_settings


@pytest.mark.parametrize("trainer", ["ppo", "sac", "dqn"])
@pytest.mark.parametrize("preset", preset_names())
def test_every_preset_resolves_to_a_config_that_reads_back(request_for, preset, trainer):
    config = request_for(*GYM, "--preset", preset, "--trainer", trainer).resolve()
    assert request_for(text=to_yaml(config)).resolve() == config


def test_set_reaches_every_behavior_or_one_and_any_other_section(request_for):
    text = """\
behaviors: {Pong.v2: {max_steps: 1, self_play: {}}, "no": {max_steps: 2}}
gym_settings: {wrappers: [{name: A, kwargs: {x: 1, y: 2}}]}
environment_parameters: {ball.mass: 1}
"""
    sets = [
        "behaviors.Pong.v2.max_steps=5",
        "max_steps=9",
        "self_play=null",
        "network_settings.memory={sequence_length: 4}",
        "reward_signals.rnd.strength=0.1",
        "gym_settings.wrappers.0.kwargs.x=[1, on, '2', a=b]",
        "gym_settings.kwargs.label=a # b: c",
        "environment_parameters.ball.mass={sampler_type: gaussian}",
        "checkpoint_settings.run_id=007",
    ]
    request = request_for(text=text, sets=sets)
    config = request.resolve()
    assert {name: each.max_steps for name, each in config.behaviors.items()} == {
        "Pong.v2": 5,
        "no": 9,
    }
    for settings in config.behaviors.values():
        assert settings.self_play is None
        assert settings.network_settings.memory.sequence_length == 4
        assert list(settings.reward_signals.named) == ["extrinsic", "rnd"]
    assert config.gym_settings.wrappers[0].kwargs == {"x": [1, True, "2", "a=b"], "y": 2}
    assert config.gym_settings.kwargs == {"label": "a # b: c"}
    assert config.environment_parameters["ball.mass"].sampler_type == "gaussian"
    assert config.checkpoint_settings.run_id == "007"
    assert request_for(text=written_yaml(request.document().values)).resolve() == config


def test_values_from_python_keep_their_types():
    options = run_parser("train", "").parse_args(GYM)
    options.set = {"hyperparameters": {"beta": 0.5}, "gym_settings.kwargs.version": "1"}
    config = request_from(options).resolve()
    assert config.default_settings.hyperparameters.beta == 0.5
    assert config.default_settings.hyperparameters.num_epoch == 10
    assert config.gym_settings.kwargs == {"version": "1"}


def test_a_flag_beats_the_other_spelling_in_the_file(request_for):
    for written, flagged in (("gray", "grey"), ("grey", "gray")):
        text, sets = f"gym_settings: {{{written}: true}}", [f"gym_settings.{flagged}=false"]
        assert request_for(text=text, sets=sets).resolve().gym_settings.grey is False


def store(tmp_path, values):
    (tmp_path / "results" / "mine").mkdir(parents=True)
    (tmp_path / "results" / "mine" / "configuration.yaml").write_text(yaml.safe_dump(values))


STORED = {
    "default_settings": None,
    "behaviors": {"Ball": {"init_path": "old.pt", "reward_signals": {"extrinsic": {"gamma": 0.9}}}},
    "environment_parameters": None,
    "env_settings": {"env_path": "Game.x86_64", "env_args": ["-x"], "num_envs": 3},
    "checkpoint_settings": {"run_id": "was", "force": True, "inference": True, "results_dir": "/"},
}


@pytest.mark.parametrize("flag", ["--resume", "--resume-if-exists"])
def test_resuming_with_no_config_takes_the_runs_own_but_not_how_it_started(
    request_for, tmp_path, flag
):
    store(tmp_path, STORED)
    request = request_for("--run-id", "mine", flag, "--max-steps", "9")
    config = request.resolve()
    ball = config.behaviors["Ball"]
    assert (ball.reward_signals.extrinsic.gamma, ball.max_steps, ball.init_path) == (0.9, 9, None)
    assert (config.env_settings.env_path, config.env_settings.num_envs) == ("Game.x86_64", 3)
    start = config.checkpoint_settings.model_dump(exclude_defaults=True)
    assert start == {"run_id": "mine", flag[2:].replace("-", "_"): True}
    assert not request.is_implicit_demo


def test_only_a_resume_with_no_config_reads_the_stored_one(request_for, tmp_path):
    store(tmp_path, STORED)
    assert request_for("--run-id", "mine", "--force").is_implicit_demo
    assert request_for("--run-id", "new", "--resume-if-exists").is_implicit_demo
    with_config = request_for("--run-id", "mine", "--resume", text="default_settings: {}")
    assert with_config.resolve().env_settings.env_path is None
    in_editor = request_for("--run-id", "mine", "--resume", "--env", "editor").resolve()
    assert in_editor.env_settings == Request({}).resolve().env_settings


@pytest.mark.parametrize("preset", ["auto", "efficient"])
def test_presets_read_numbers_however_they_are_written(request_for, preset):
    plain, *others = (
        request_for(*GYM, "--preset", preset, "--num-envs", count, "--max-steps", steps).resolve()
        for count, steps in (("1000", "20000"), ("1e3", "2e4"), ("1,000", "20_000"))
    )
    assert others == [plain, plain]


@pytest.mark.parametrize("preset", ["auto", "efficient", "atari"])
def test_a_resumed_run_keeps_the_defaults_that_it_was_made_with(request_for, tmp_path, preset):
    text = f"preset: {preset}\ndefault_settings: {{keep_checkpoints: 2}}"
    stored = yaml.safe_load(to_yaml(request_for(*GYM, "--seed=7", text=text).resolve()))
    cart = stored["behaviors"]["Cart"] = stored.pop("default_settings")
    stored["env_settings"]["num_envs"], cart["hyperparameters"]["learning_rate"] = 3, 0.123
    cart["reward_signals"]["rnd"], cart["keep_checkpoints"] = {}, 9
    del cart["network_settings"]["normalize"]  # as if this key were newer than the run
    store(tmp_path, stored | {"preset": None} if preset == "auto" else stored)  # as in format 2
    config = request_for(*GYM, "--run-id=mine", "--resume", text=text).resolve()
    settings = config.settings_of("Cart")
    assert (settings.hyperparameters.learning_rate, settings.keep_checkpoints) == (0.123, 2)
    assert (config.env_settings.num_envs, config.env_settings.seed) == (3, 7)
    assert list(settings.reward_signals.named) == ["extrinsic"]
    alone = request_for("--run-id=mine", "--resume").resolve().settings_of("Cart")
    assert not (settings.network_settings.normalize or alone.network_settings.normalize)


def test_a_deleted_key_is_dropped_from_stored_settings_and_warned_of_in_a_config(
    request_for, tmp_path, monkeypatch
):
    for module in ("stored", "tolerance"):
        keys = ("torch_settings.gone", "hyperparameters.gone")
        monkeypatch.setattr(f"headlight_trainer.config.{module}.DELETED_KEYS", keys)
    values = {"torch_settings": {"gone": 1}, "behaviors": {"A": {"hyperparameters": {"gone": 1}}}}
    store(tmp_path, values)
    assert request_for("--run-id=mine", "--resume").warnings() == []
    warnings = request_for(text=yaml.safe_dump(values)).warnings()
    assert len(warnings) == 2 and all("earlier release" in each for each in warnings)


def test_a_newer_key_gets_the_value_that_leaves_an_older_run_as_it_was(
    request_for, tmp_path, monkeypatch
):
    earlier = {"hyperparameters.beta": 0.25, "hyperparameters.tau": 1, "gym_settings.grey": True}
    monkeypatch.setattr("headlight_trainer.config.stored.EARLIER_VALUES", earlier)
    stored = yaml.safe_load(to_yaml(request_for(*GYM).resolve()))
    del stored["default_settings"]["hyperparameters"]["beta"], stored["gym_settings"]["grey"]
    store(tmp_path, stored)
    config = request_for("--run-id=mine", "--resume").resolve()
    assert config.default_settings.hyperparameters.beta == 0.25 and config.gym_settings.grey


def test_the_demo_fills_the_cores_unless_it_must_repeat_or_has_a_config(request_for):
    def players(*arguments, cores=2, text=None):
        return (
            request_for(*arguments, text=text).resolve(EnvInfo(cores=cores)).env_settings.num_envs
        )

    assert [players(cores=cores) for cores in (1, 2, 64)] == [1, 3, 8]
    assert players("--lockstep") == players("--env", "demo", text="behaviors: {Beacon: }") == 1
