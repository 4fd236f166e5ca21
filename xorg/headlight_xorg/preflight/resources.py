"""Checks of shared memory, cores and memory, under the container's limits."""

import os
import shutil
from pathlib import Path

from headlight_xorg.preflight.check import Check, fault, passed
from headlight_xorg.system.capacity import usable_cores, usable_memory_bytes

MIB, GIB = 2**20, 2**30
SHM = Path("/dev/shm")


def check_shm(folder: Path = SHM) -> Check:
    """Check that shared memory has room for NCCL, through which ranks share gradients."""
    fix = "Start the container with `--shm-size 2g`, or raise HEADLIGHT_SHM_SIZE in .env."
    if not os.access(folder, os.W_OK):
        return fault("/dev/shm", "missing or not writable", fatal=False, fix=fix)
    free = shutil.disk_usage(folder).free
    saw = f"{free / MIB:,.0f} MiB free"
    if free < 256 * MIB:
        return fault("/dev/shm", saw, fatal=False, fix=fix)
    return passed("/dev/shm", saw)


def check_cores() -> Check:
    """Check that the trainer and a player can run at once."""
    cores = usable_cores()
    saw = f"{cores:g} usable of {os.cpu_count()}"
    if cores < 2:
        fix = "The trainer and the players will take turns. Raise --cpus, or use a larger machine."
        return fault("cores", saw, fatal=False, fix=fix)
    return passed("cores", saw)


def check_memory() -> Check:
    """Check that torch and a player fit in memory."""
    memory = usable_memory_bytes()
    saw = f"{memory / GIB:.1f} GiB usable"
    if memory < 3 * GIB:
        fix = "torch and one player need about 2 GiB. Raise --memory, or use a larger machine."
        return fault("memory", saw, fatal=memory < GIB // 2, fix=fix)
    return passed("memory", saw)
