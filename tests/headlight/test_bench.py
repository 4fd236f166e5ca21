import json

import pytest

from tests.xorg.stand_ins import driverless_machine, machine  # noqa: F401


def test_each_working_display_is_timed_with_rising_numbers(runs, driverless_machine):  # noqa: F811
    driverless_machine.set(gpus=1)
    driverless_machine.add_graphics_libraries()
    build = runs.build("count", "--wait-s", 0.04, "--agents", 4)
    code, out, error = runs.command(
        "bench", "--env", build, "--num-envs", 2, "--seconds", 0.3, "--json"
    )
    assert code == 0, error
    result = json.loads(out)
    results = {result["display"]: result for result in result["displays"]}
    assert [name for name in results if results[name]["timings"]] == ["xvfb-nvidia", "software"]
    assert "nvidia_drv.so" in results["xorg"]["problem"]
    one, two = (timing["steps_per_s"] for timing in results["software"]["timings"])
    # Four agents that wait 40 ms take at most 100 steps a second.
    assert 50 < one < 110 < two < 220
    assert result["best"]["num_envs"] == 2 and 0.6 < result["gain_over_software"] < 1.6


def test_what_draws_nothing_is_timed_once(runs, machine):  # noqa: F811
    code, out, _ = runs.command("bench", "--env", "CartPole-v1", "--num-envs", 4, "--seconds", 0.1)
    rows = [line.split()[:2] for line in out.splitlines()[1:4]]
    assert code == 0 and rows == [["none", "1"], ["none", "2"], ["none", "4"]]
    assert "Best: --display none --num-envs" in out and "Not on" not in out
    assert "should reach a score sooner: the environment gives about" in out


@pytest.mark.parametrize(
    ("flags", "said"), [([], "cameras still draw"), (["--stalls-in-batch-mode"], "Not with -batch")]
)
def test_batch_mode_counts_only_while_the_cameras_draw(runs, flags, said):
    build = runs.build("shapes", "--agents=1", "--shapes=[[[20, 20, 3]], 1, []]", *flags)
    arguments = ("--env", build, "--num-envs=1", "--seconds=0.1", "--display=none")
    assert said in runs.command("bench", *arguments).out


def test_bad_input_is_named(runs):
    assert "--seconds must be" in runs.command("bench", "--seconds", "nan").err
    assert "unknown argument --max-steps" in runs.command("bench", "--max-steps=5").err
    assert "Add --env BUILD" in runs.command("bench", runs.config()).err
    code, _, error = runs.command("bench", "--env", "/bin/false", "--display", "none")
    assert code == 1 and "Player 0 could not start" in error
