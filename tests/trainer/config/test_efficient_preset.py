"""The preset efficient completes each behavior's settings once it appears."""

import pytest
import yaml

from headlight_trainer.config.defaults import EnvInfo, Hardware
from headlight_trainer.config.document import parse_document
from headlight_trainer.config.resolve import Request
from headlight_trainer.config.writing import to_yaml
from headlight_trainer.envs.spec import BehaviorSpec, Sensor
from headlight_xorg.errors import HeadlightError

VECTOR = (Sensor("vector", (4,)),)
DISCRETE = BehaviorSpec("A", VECTOR, 0, (3,))
CONTINUOUS = BehaviorSpec("B", VECTOR, 2)
HYBRID = BehaviorSpec("C", (Sensor("camera", (480, 640, 3), "uint8"),), 2, (3,))


def request_for(text="", **keys):
    request = Request(parse_document(f"preset: efficient\n{text}", "config.yaml").values)
    for key, value in keys.items():
        request.set(key.replace("__", "."), value)
    return request


def fitted(spec, text="", **keys):
    return request_for(text, **keys).resolve().fitted_to(spec).settings_of(spec.name)


def test_each_behavior_gets_its_own_algorithm_and_a_replay_that_fits():
    config = request_for("behaviors: {A: {max_steps: 900}}\ndefault_settings: {}").resolve()
    for spec in (DISCRETE, CONTINUOUS, HYBRID):
        config = config.fitted_to(spec)
    assert [config.behaviors[name].trainer_type for name in "ABC"] == ["dqn", "sac", "sac"]
    assert all(config.behaviors[name].network_settings.normalize for name in "ABC")
    assert config.behaviors["A"].hyperparameters.buffer_init_steps < 300
    assert config.behaviors["C"].hyperparameters.buffer_size * 480 * 640 * 3 <= 2**31


def test_the_users_keys_win_and_the_preset_makes_room_for_them():
    assert fitted(DISCRETE, trainer_type="sac").hyperparameters.shared_encoder
    assert fitted(DISCRETE, hyperparameters__init_entcoef="0.5").trainer_type == "sac"
    assert fitted(DISCRETE, network_settings__critic={"num_layers": 3}).trainer_type == "sac"
    assert fitted(DISCRETE, hyperparameters__dueling="false").hyperparameters.duelling is False
    assert fitted(DISCRETE, hyperparameters__buffer_size="50").hyperparameters.batch_size == 25
    assert not fitted(DISCRETE, network_settings__critic_only="a").hyperparameters.shared_encoder
    own = fitted(DISCRETE, hyperparameters__exploration_fraction="0.5", hyperparameters__n_step="9")
    assert (own.hyperparameters.exploration_steps, own.hyperparameters.n_step) == (None, 9)
    with_memory = fitted(DISCRETE, network_settings__memory={"sequence_length": "256"})
    assert with_memory.hyperparameters.batch_size >= 4 * 256
    only_rnd = fitted(DISCRETE, "default_settings: {reward_signals: {rnd: }}")
    assert (only_rnd.trainer_type, list(only_rnd.reward_signals.named)) == ("dqn", ["rnd"])


def test_a_key_of_the_wrong_algorithm_is_named_once_the_actions_are_known():
    with pytest.raises(HeadlightError, match="a setting of dqn, but trainer_type is sac"):
        fitted(CONTINUOUS, hyperparameters__double="false")


def test_another_trainer_is_kept_with_a_warning():
    request = request_for("behaviors: {A: {trainer_type: ppo}}")
    assert request.resolve().fitted_to(DISCRETE).settings_of("A").trainer_type == "ppo"
    assert "the preset efficient is for sac and dqn" in request.warnings()[0]


def test_a_stored_config_keeps_what_was_chosen_and_leaves_the_rest_open():
    request = request_for("behaviors: {Late: }\ndefault_settings: {max_steps: 5e3}")
    config = request.resolve().fitted_to(CONTINUOUS)
    stored = yaml.safe_load(to_yaml(config, keeps_open=True))
    assert stored["default_settings"] == {"max_steps": 5000}
    assert stored["behaviors"]["B"] == config.behaviors["B"].plain()
    late = BehaviorSpec("Late", VECTOR, 0, (3,))
    assert Request(stored).resolve().fitted_to(late).settings_of("Late").trainer_type == "dqn"


def test_a_gpu_gets_the_large_size_and_any_size_can_be_named():
    def on(hardware, **keys):
        return request_for(**keys).resolve().fitted_to(HYBRID, hardware).settings_of("C")

    gpu = Hardware("large", 80 * 2**30)
    large, small = on(gpu), on(gpu, preset_size="small")
    assert (large.preset_size, small.preset_size) == ("large", "small")
    assert (large.hyperparameters.batch_size, large.network_settings.hidden_units) == (512, 256)
    assert (small.hyperparameters.batch_size, small.network_settings.hidden_units) == (64, 128)
    assert 2**34 < large.hyperparameters.buffer_size * 480 * 640 * 3 < gpu.gpu_bytes / 2
    recurrent = on(gpu, network_settings__memory={"sequence_length": "8"})
    encoders = [each.network_settings.vis_encode_type for each in (large, small, recurrent)]
    assert encoders == ["centered", "normalized", "normalized"]
    assert on(Hardware(), preset_size="Large").network_settings == large.network_settings
    # A short run keeps enough updates, however fast its scene is.
    ratios = [on(gpu, max_steps=n).hyperparameters.auto_steps_per_update for n in (1e4, 2e5, 1e7)]
    assert ratios == [(2, 2), (2, 20), (2, 64)]
    rises = [on(gpu, max_steps=n).hyperparameters.gamma_steps for n in (1e4, 2e5, 1e7)]
    assert rises == [50_000, 100_000, 320_000]


@pytest.mark.parametrize(
    "spec", [DISCRETE, CONTINUOUS, HYBRID, BehaviorSpec("D", HYBRID.sensors, 0, (3,))]
)
def test_both_sizes_replay_a_step_equally_often_at_most(spec):
    small, large = (fitted(spec, preset_size=size).hyperparameters for size in ("small", "large"))
    assert large.batch_size >= 4 * small.batch_size
    assert len({each.batch_size / each.auto_steps_per_update[0] for each in (small, large)}) == 1


def test_the_large_dqn_explores_for_longer_but_for_a_third_of_the_run_at_most():
    def steps(**keys):
        return fitted(DISCRETE, **keys).hyperparameters.exploration_steps

    assert (steps(preset_size="small"), steps(preset_size="large")) == (1500, 5000)
    assert steps(preset_size="large", max_steps=600) == 200


def test_many_copies_get_fewer_and_larger_updates():
    request = request_for(env_settings__env_path="CartPole-v1")
    few, many = (
        request.resolve(EnvInfo(copies=copies)).default_settings.hyperparameters
        for copies in (4, 256)
    )
    assert many.batch_size == 8 * few.batch_size
    assert many.auto_steps_per_update[1] == 8 * few.auto_steps_per_update[1]
