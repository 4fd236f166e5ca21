from types import SimpleNamespace

import pytest
import yaml

from headlight_trainer.autotune.env_count import Timing
from headlight_trainer.config.defaults import EnvInfo, Hardware
from headlight_trainer.config.resolve import Request
from headlight_trainer.envs.spec import BehaviorSpec, Sensor
from headlight_trainer.runners import bench, init
from headlight_trainer.runners.init import SeenBehavior, config_for


@pytest.fixture(autouse=True)
def _a_short_look(monkeypatch):
    monkeypatch.setattr(init, "_LOOK_S", 0.05)


def written_for(tmp_path, behaviors, env="Game.x86_64"):
    request = Request(run={("env_settings", "env_path"): (env, "--env")})
    text = config_for(request, {each.spec.name: each for each in behaviors}, EnvInfo())
    (tmp_path / "config.yaml").write_text(text, encoding="utf-8")
    return Request(tmp_path / "config.yaml").resolve(), text


def test_a_builds_config_trains_and_is_never_replaced_unasked(runs):
    build, file = runs.build("hybrid"), runs.folder / "config.yaml"
    result = runs.command("init", "--env", build, "--display", "none")
    assert result.code == 0, result.err
    text = file.read_text()
    assert list(yaml.safe_load(text)["behaviors"]) == ["Toy"]
    assert len(text.splitlines()) < 35
    runs.train(file, "--max-steps", 50)
    assert runs.checkpoint().step >= 50

    again = runs.command("init", "--env", "demo")
    assert (again.code, file.read_text()) == (1, text)
    assert "--force" in again.err


@pytest.mark.parametrize(
    ("steps_per_s", "flags", "size"),
    [(300, [], "small"), (9000, [], None), (300, ["--set", "preset_size=large"], "large")],
)
def test_a_slow_camera_with_discrete_actions_gets_the_small_size_on_a_gpu(
    runs, monkeypatch, steps_per_s, flags, size
):
    spec = BehaviorSpec("Car", (Sensor("eye", (32, 32, 3)),), 0, (3,))
    timing = Timing(1, steps_per_s, 1, 0, has_cameras=True, is_discrete=True)
    monkeypatch.setattr(init, "_look", lambda *_: ({"Car": SeenBehavior(spec)}, EnvInfo(), timing))
    monkeypatch.setattr(bench, "find_gpus", lambda: SimpleNamespace(gpus=[0]))
    runs.command("init", "--env", "editor", *flags)
    (file,) = runs.folder.glob("*.yaml")
    assert yaml.safe_load(file.read_text())["behaviors"]["Car"].get("preset_size") == size


@pytest.mark.parametrize(
    ("steps_per_s", "has_gpu", "flags", "preset"),
    [
        (100, False, [], "efficient"),
        (5000, False, [], None),
        (5000, True, [], "efficient"),
        (50_000, True, [], None),
        (100, True, ["--trainer", "ppo"], None),
    ],
)
def test_the_speed_and_the_device_pick_the_preset(
    runs, monkeypatch, steps_per_s, has_gpu, flags, preset
):
    seen = {"Car": SeenBehavior(BehaviorSpec("Car", (Sensor("eye", (32, 32, 3)),), 2), {0}, 1)}
    timing = Timing(1, steps_per_s, 1, 0, has_cameras=True)
    monkeypatch.setattr(init, "_look", lambda *_: (seen, EnvInfo(), timing))
    monkeypatch.setattr(bench, "find_gpus", lambda: SimpleNamespace(gpus=[0] * has_gpu))
    said = runs.command("init", "--env", "editor", *flags).out
    assert (f"gives about {steps_per_s:,} steps/s" in said) == (not flags)
    config = Request(runs.folder / "config.yaml").resolve()
    settings = config.fitted_to(seen["Car"].spec, Hardware("large", 2**34)).settings_of("Car")
    assert config.preset == preset
    assert (settings.trainer_type, settings.hyperparameters.batch_size) == (
        ("sac", 512) if preset else ("ppo", 1024)
    )


def test_a_gymnasium_config_means_what_its_flags_do(runs):
    flags = ["--env", "CartPole-v1", "--trainer", "dqn", "--frame-stack", 2]
    flags += ["--set", "gym_settings.kwargs.sutton_barto_reward=true", "--set", "time_horizon=9"]
    printed = runs.command("init", *flags, "--display", "none", "--out", "-").out
    (runs.folder / "config.yaml").write_text(printed)
    from_file = yaml.safe_load(runs.command("check", "config.yaml").out)
    from_flags = yaml.safe_load(runs.command("check", *flags).out)
    assert list(from_file["behaviors"].values()) == [from_flags["default_settings"]]
    for section in ("env_settings", "gym_settings"):
        assert from_file[section] == from_flags[section]


def test_settings_follow_from_groups_teams_and_cameras(tmp_path):
    player = BehaviorSpec("Player", (Sensor("rays", (200,)),), 0, (3, 3))
    goalie = BehaviorSpec("Goalie", (Sensor("grid", (8, 8, 3)), Sensor("speed", (2,))), 2)
    seen = [SeenBehavior(player, {0}, 400, in_groups=True), SeenBehavior(goalie, {1}, 1)]
    player, goalie = written_for(tmp_path, seen)[0].behaviors.values()
    assert (player.trainer_type, goalie.trainer_type) == ("poca", "ppo")
    assert player.self_play is not None
    assert player.hyperparameters.buffer_size >= 400 * player.time_horizon
    assert (goalie.network_settings.vis_encode_type, goalie.network_settings.normalize) == (
        "match3",
        True,
    )
    assert written_for(tmp_path, seen[:1])[0].behaviors["Player"].self_play is None


def test_names_stay_text(tmp_path):
    names = ["no", "007", "1e5", "null", "a: b # c", 'Zoë\'s "ball"', "x\nmax_steps: 1", "<<", "*a"]
    seen = [SeenBehavior(BehaviorSpec(n, (Sensor(f"{n}\x1b\n", (1,)),), 1), {0}, 1) for n in names]
    config, text = written_for(tmp_path, seen, env="My #1: game.x86_64")
    assert list(config.behaviors) == list(yaml.safe_load(text)["behaviors"]) == names
    assert config.env_settings.env_path == "My #1: game.x86_64"
    assert written_for(tmp_path, seen[:1], env="editor")[0].env_settings.env_path is None
