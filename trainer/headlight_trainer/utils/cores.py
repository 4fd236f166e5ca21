"""This run's share of the CPU quota."""

import math
import os

from headlight_xorg.errors import HeadlightError
from headlight_xorg.system.capacity import usable_cores

CORES_VARIABLE = "HEADLIGHT_CORES"

_SPIN_VARIABLE = "GOMP_SPINCOUNT"
_is_spin_the_users = _SPIN_VARIABLE in os.environ
_SHORT_SPIN, _LONG_SPIN = 3_000, 200_000  # turns of about 20 ns


def own_cores() -> float:
    """Return the cores that this run may use. Ranks on one machine share them evenly."""
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    return min(usable_cores(), _allotted_cores()) / max(1, int(ranks) if ranks.isdecimal() else 1)


def choose_spinning(players: float = math.inf) -> None:
    """Set how long torch's threads stay awake for their next task. torch reads this as it loads.

    Waking a thread costs as much as a small layer, and far more in a virtual machine. But one that
    stays awake holds a core, so they do so only if the processes of `players` leave a core free.
    """
    if not _is_spin_the_users:
        os.environ[_SPIN_VARIABLE] = str(_LONG_SPIN if players + 1 <= own_cores() else _SHORT_SPIN)


def _allotted_cores() -> float:
    """Return the cores in HEADLIGHT_CORES, which a sweep sets for each run, or infinity."""
    text = os.environ.get(CORES_VARIABLE) or "inf"
    try:
        cores = float(text)
    except ValueError:
        cores = math.nan
    if not cores > 0:
        raise HeadlightError(f"{CORES_VARIABLE} is {text!r}. Set it to a number of cores above 0.")
    return cores
