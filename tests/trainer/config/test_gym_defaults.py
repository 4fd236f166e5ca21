"""The defaults for Gymnasium environments follow the number of copies."""

import pytest

from headlight_trainer.config.defaults import EnvInfo
from headlight_trainer.config.resolve import Request


def resolved(info, preset="auto", **env):
    config = {"preset": preset, "env_settings": {"env_path": "Pendulum-v1"} | env}
    return Request(config).resolve(info)


@pytest.mark.parametrize(
    ("cores", "env", "sizes"),
    [(2, {}, (8, 1024)), (16, {}, (64, 8192)), (16, {"num_envs": 8}, (8, 1024))],
)
def test_atari_has_settings_for_many_cores(cores, env, sizes):
    config = resolved(EnvInfo(84, False, cores, has_spare_cores=cores > 2), "atari", **env)
    hyper = config.default_settings.hyperparameters
    assert (config.env_settings.num_envs, hyper.buffer_size) == sizes


@pytest.mark.parametrize(
    ("copies", "sizes"), [(8, (1024, 128)), (64, (2048, 256)), (4096, (24 * 4096, 6 * 4096))]
)
def test_the_buffer_grows_with_the_copies(copies, sizes):
    hyper = resolved(EnvInfo(), num_envs=copies).default_settings.hyperparameters
    assert (hyper.buffer_size, hyper.batch_size) == sizes


def test_ppo_explores_half_of_a_bounded_range_except_under_the_defaults_of_mlagents():
    configs = [
        resolved(EnvInfo()),
        resolved(EnvInfo(has_unbounded_actions=True)),
        resolved(EnvInfo(), "mlagents"),
    ]
    assert [each.default_settings.hyperparameters.init_std for each in configs] == [3, 1, 1]
