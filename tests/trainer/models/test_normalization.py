import numpy as np
import pytest
import torch

from headlight_trainer.envs.spec import Sensor
from headlight_trainer.learning.observer import Observer
from headlight_trainer.models.normalization import Preprocessor

pytestmark = pytest.mark.filterwarnings("ignore:Sensor 'body' sent")


def observed(size, **options):
    inputs = Preprocessor([Sensor("body", (size,))], normalize=True)
    return Observer(inputs, torch.device("cpu"), **options), inputs.normalizers["0"]


def normalizer_after(values, rows=64, convert=np.asarray):
    observer, normalizer = observed(values.shape[1])
    for start in range(0, len(values), rows):
        observer.observe([convert(values[start : start + rows])])
        observer.warn_of_outliers()
    return normalizer


def noise(rows):
    """Columns of very different centers and scales."""
    values = np.random.default_rng(0).normal([0, 1000, -3, 0], [1, 50, 0.02, 1e4], (rows, 4))
    return values.astype(np.float32)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_ordinary_values_and_rare_flags_give_their_exact_moments(convert):
    flags = np.arange(20_480) % 5000 == 4999
    values = np.column_stack([noise(20_480), flags]).astype(np.float32)
    normalizer = normalizer_after(values, convert=convert)
    with_prior = np.vstack([np.zeros(5), values])
    assert normalizer.mean.numpy() == pytest.approx(with_prior.mean(0))
    assert normalizer.squares.numpy() == pytest.approx(1 + with_prior.var(0) * len(with_prior))


@pytest.mark.parametrize("size", [1e9, -3e38])
@pytest.mark.parametrize(
    ("rows", "per_step"),
    [([0], 1), ([0], 64), ([6000], 64), (range(0, 12_288, 3000), 64), (range(6000, 6010), 1)],
)
def test_outliers_leave_the_other_values_visible(size, rows, per_step):
    values = noise(12_288)
    clean = normalizer_after(values)
    values[list(rows)] = size
    with pytest.warns(UserWarning, match="Sensor 'body' sent") as caught:
        normalizer = normalizer_after(values, per_step)
    assert len(caught) == 1
    assert (normalizer.scale / clean.scale).min() > 0.6
    assert ((normalizer.shift - clean.shift) * clean.scale).abs().max() < 0.1
    assert normalizer(torch.from_numpy(values)).isfinite().all()


def test_a_step_in_which_every_agent_explodes_is_no_change_of_scale():
    values = noise(100 * 256)
    values[50 * 256 : 51 * 256] = 1e9
    assert normalizer_after(values, 256).scale[0] > 0.3


def test_a_lasting_change_of_scale_is_followed():
    values = noise(20_480)
    values[10_240:] *= 1000
    normalizer = normalizer_after(values)
    assert 1 / normalizer.scale.numpy() == pytest.approx(values.std(0), rel=0.05)


def test_ranks_pool_moments_that_no_outlier_is_in():
    ranks, normalizers = zip(*(observed(4, updates_itself=False) for _ in range(2)), strict=True)
    values = noise(1024)
    values[0, 0] = 1e30
    for start in range(0, len(values), 2):
        for number, rank in enumerate(ranks):
            rank.observe([values[start + number][None]])
        for moments in [rank.take_moments() for rank in ranks]:
            for rank in ranks:
                rank.update(moments)
    torch.testing.assert_close(*(each.state_dict() for each in normalizers), rtol=0, atol=0)
    assert normalizers[0].scale[0] == pytest.approx(1, abs=0.1)
