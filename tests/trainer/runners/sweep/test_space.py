import pytest

from headlight_trainer.config.resolve import Request
from headlight_trainer.runners.sweep.space import Axis, Space, parse_axes
from headlight_trainer.runners.sweep.trials import folder_name
from headlight_xorg.errors import HeadlightError


def space_of(*assignments):
    return Space(Request(), parse_axes(assignments)[1])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1e-4, 3e-4,1e-4,", Axis("k", ("1e-4", "3e-4"))),
        ("[64,64],{a: 1, b: 2},null", Axis("k", ("[64,64]", "{a: 1, b: 2}", "null"))),
        ("'a,b',it's,Bob's", Axis("k", ("'a,b'", "it's", "Bob's"))),
        ("-1..0.5", Axis("k", ("-1", "0.5"), "linear")),
        ("1e-5..1e-2:log", Axis("k", ("1e-5", "1e-2"), "log")),
        ("[1,2]", None),
        ("../Game.x86_64", None),
        ('"1..2"', None),
    ],
)
def test_lists_and_ranges_are_told_from_single_values(text, expected):
    assert parse_axes([f"k={text}"]) == (([], [expected]) if expected else ([f"k={text}"], []))


def test_a_range_holds_whole_numbers_if_its_key_does():
    space = space_of(
        "max_steps=1e3..1e4",
        "hyperparameters.beta=0..1",
        "environment_parameters.mass=1..5",
        "gym_settings.kwargs.size=1..5",
        "gym_settings.kwargs.gravity=1..5.0",
    )
    assert [axis.is_whole for axis in space.axes] == [True, False, False, True, False]


def test_a_grid_leaves_out_only_the_combinations_that_are_invalid():
    space = space_of(
        "network_settings.memory.sequence_length=64,4", "hyperparameters.batch_size=8,64"
    )
    warnings = []
    assert [tuple(each.values()) for each in space.grid(warnings.append)] == [
        ("64", "64"),
        ("4", "8"),
        ("4", "64"),
    ]
    assert "sequence_length=64 batch_size=8" in warnings[0]


def test_folders_have_plain_names_that_differ():
    values = ["a/b", "a_b", "../..", "x" * 300, "x" * 301, "é", "è"]
    names = {folder_name({"kwargs.path": value}) for value in values}
    assert len(names) == len(values)
    assert all("/" not in name and len(name) < 120 for name in names)
    assert (
        folder_name({"hyperparameters.beta": "1e-3", "max_steps": "5"}) == "beta=1e-3+max_steps=5"
    )


@pytest.mark.parametrize(
    ("assignments", "expected"),
    [
        (["hyperparameters.lambd=0.9,1.5", "max_steps=1,2"], "lambd is '1.5'"),
        (["hyperparameters.lambd=0.9..2"], "lambd is '2'"),
        (["hyperparameters.bta=1,2"], "Did you mean 'beta'"),
        (["hyperparameters.beta=0..1:log"], "above 0"),
        (["hyperparameters.beta=1..0"], "lower end"),
        (["hyperparameters.beta=0..1:exp"], "LOW..HIGH:log"),
        (["env_settings.seed=1,2"], "--seeds"),
    ],
)
def test_a_bad_value_is_refused_before_anything_trains(assignments, expected):
    with pytest.raises(HeadlightError, match=expected):
        space_of(*assignments)
