"""How many threads an update gets on the CPU."""

import contextlib
import os
from collections.abc import Iterator

import torch

from headlight_trainer.config.behavior import BehaviorSettings
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.utils.cores import own_cores

_MAX_THREADS = 16
_PRODUCTS_WORTH_THREADS = 2**23  # in one layer of one batch


def max_threads() -> int:
    """One for each of this run's cores, as far as torch gains by them, or OMP_NUM_THREADS."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(asked) if asked.isdecimal() else min(int(own_cores()), _MAX_THREADS))


def threads_for(spec: BehaviorSpec, settings: BehaviorSettings) -> int:
    """All cores for a large network, and one for a small one, where threads only wait."""
    network = settings.network_settings
    widest = max(*network.widths, *network.of_critic.widths)
    is_large = (
        settings.hyperparameters.batch_size * widest**2 >= _PRODUCTS_WORTH_THREADS
        or network.encoder is not None
        or any(sensor.is_image or sensor.is_entities for sensor in spec.sensors)
    )
    return max_threads() if is_large else 1


@contextlib.contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Give torch `count` threads, and one afterwards, since idle ones spin on players' cores."""
    if count == 1:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(1)
