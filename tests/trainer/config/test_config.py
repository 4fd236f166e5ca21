import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.support import ROOT, UNITY_DATA, needs_unity_data
from trainer.config.document import parse_document
from trainer.config.resolve import Request, to_yaml
from xorg.errors import HeadlightError

CLEAN = """\
behaviors:
  Ball:
    trainer_type: ppo
    hyperparameters:
      learning_rate: 0.0003
      batch_size: 10
    network_settings:
      normalize: true
    max_steps: 500000
"""


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "config.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Request(path).resolve()

    return load


@pytest.mark.parametrize(
    "typed",
    [
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")),
        ("# größer\n" + CLEAN).encode("cp1252"),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", " \t\n", "\n\n")),
        *(CLEAN.replace("500000", n) for n in ("5e5", "5.0e+5", "500_000", "500,000", "'500000'")),
        CLEAN.replace("0.0003", "3e-4"),
        CLEAN.replace(": 10", ": 010"),
        CLEAN.replace("ppo", "PPO").replace("true", "True"),
        CLEAN.replace(" ", "\u00a0"),
        CLEAN + "    reward_signals:\n      extrinsic:\n    self_play:\nenv_settings:\n",
        CLEAN.replace(
            "    max_steps: 500000", "    <<: &shared {max_steps: 5e5, trainer_type: sac}"
        ),
    ],
    ids=range(20),
)
def test_configs_as_people_type_them_give_the_clean_result(load, typed):
    assert load(typed) == load(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("learning_rate", "learing_rate", [":5:", "Did you mean 'learning_rate'"]),
        ("normalize", "normalise", [":8:", "Did you mean 'normalize'"]),
        ("behaviors", "behaviours", [":1:", "Did you mean 'behaviors'"]),
        ("      batch_size", "    batch_size", [":6:", "belongs under hyperparameters"]),
        ("batch_size", "tau", [":6:", "a setting of sac, but trainer_type is ppo"]),
        ("batch_size: 10", "learning_rate: 1", [":6:", "already set on line 5"]),
        ("      batch_size", "\tbatch_size", [":6:", "tab"]),
        ("batch_size: 10", "lambd: 1.5", [":6:", "'lambd' is '1.5'", "less than or equal to 1"]),
        (": 10", ": 0", [":6:", "greater than or equal to 1"]),
        (": 10", ": 2.5", [":6:", "whole number"]),
        ("0.0003", "0,0003", [":5:", "written 0.0003"]),
        ("0.0003", "nan", [":5:", "finite"]),
        ("500000", "500.000", [":9:", "ambiguous"]),
        ("500000", "1e999999999", [":9:", "too large"]),
        ("ppo", "pp0", [":3:", "Did you mean 'ppo'"]),
        ("normalize: true", "memory: {sequence_length: 64}", [":2:", "above its batch_size"]),
        ("normalize: true", "normalize:true", [":7:", "must hold keys"]),
        ("behaviors:", "default:", [":1:", "0.16 or earlier"]),
        ("ppo", "poca", [":3:", "'trainer_type: poca' is not built yet"]),
        ("max_steps: 500000", "self_play: {window: 3}", [":9:", "'self_play' is not built yet"]),
        ("max_steps: 500000", "self_play: {}", [":9:", "'self_play' is not built yet"]),
        ("max_steps: 500000", "reward_signals: {rnd: }", [":9:", "'rnd' is not built yet"]),
        ("max_steps: 500000", "threaded: y", [":9:", "'threaded: y' is not built yet"]),
    ],
)
def test_mistakes_name_file_line_and_cause(load, old, new, expected):
    with pytest.raises(HeadlightError, match=r"config\.yaml") as error:
        load(CLEAN.replace(old, new))
    assert all(part in str(error.value) for part in expected), error.value


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25))


@pytest.mark.parametrize(
    "content", ["#" * 2**21, "a: " + "[" * 5000, "a: &a [*a]", "a: &a {<<: *a}", BOMB], ids=range(5)
)
def test_limits(load, content):
    with pytest.raises(HeadlightError, match="limit"):
        load(content)


@given(st.text(" \n\t:-[]{}&*<!'\"#,?|aé0\0", max_size=40))
def test_any_text_parses_or_is_refused_with_a_line(text):
    try:
        assert isinstance(parse_document(text, "f").values, dict)
    except HeadlightError as error:
        assert str(error).split(":")[1].isdigit()


def test_default_settings_lie_under_each_behaviour(load):
    defaults = (
        "default_settings: {time_horizon: 7, network_settings: {memory: {sequence_length: 2}}}\n"
    )
    config = load(CLEAN + "  no: {network_settings: {memory: null}}\n" + defaults)
    network = config.settings_of("Ball").network_settings
    assert (network.normalize, network.memory.sequence_length) == (True, 2)
    assert config.settings_of("no").network_settings.memory is None
    assert config.settings_of("Unlisted").time_horizon == 7


def test_environment_arguments_are_typed_by_their_spelling_and_survive_saving(load):
    config = load("gym_settings: {kwargs: {a: {b: [1, 1e-3, true, x, '1e5', 'no', null]}}}")
    assert config.gym_settings.kwargs == {"a": {"b": [1, 0.001, True, "x", "1e5", "no", None]}}
    assert load(to_yaml(config)) == config


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.name)
def test_our_configs_resolve_to_something_that_resolves_to_itself(load, path):
    config = Request(path).resolve()
    assert load(to_yaml(config)) == config


@needs_unity_data
def test_unitys_configs_keep_every_value_or_are_refused_by_name():
    def assert_kept(written, resolved):
        for key, value in written.items():
            if isinstance(value, dict):
                assert_kept(value, resolved[key])
            else:
                assert resolved[key] == (float(value) if key == "max_steps" else value)

    taken = 0
    for path in UNITY_DATA.glob("configs/*/*.yaml"):
        try:
            assert_kept(yaml.safe_load(path.read_text()), Request(path).resolve().model_dump())
            taken += 1
        except HeadlightError as error:
            assert "is not built yet" in str(error)
    assert taken >= 24
