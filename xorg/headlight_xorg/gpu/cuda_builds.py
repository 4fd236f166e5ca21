"""Which CUDA build of torch fits a machine's GPUs and driver. preflight.sh has the same rule."""

import re
from collections.abc import Sequence

from headlight_xorg.errors import HeadlightError

# The image's builds, the default first, each with its CUDA version and its minimum driver.
BUILDS = {"cu126": ((12, 6), 525), "cu130": ((13, 0), 580)}
SMI_QUERY = ("nvidia-smi", "--query-gpu=compute_cap,driver_version", "--format=csv,noheader")


def build_covers(cuda: tuple[int, int], capability: Sequence[int]) -> bool:
    """Say whether torch's wheel for this CUDA version has kernels for this compute capability."""
    dropped = cuda >= (13, 0) and tuple(capability) < (7, 5)
    too_new = cuda < (12, 8) and tuple(capability) >= (10, 0)
    return not (dropped or too_new)


def choose_cuda_build(smi_output: str, wanted: str | None = None) -> str:
    """Return the name of the build for the machine on which SMI_QUERY printed `smi_output`.

    A `wanted` build is returned if it serves any of the GPUs, and refused otherwise. Output that
    lists no GPU gives `wanted` or the default, and leaves the diagnosis to the preflight.
    """
    rows = re.findall(r"^\s*(\d+)\.(\d+), *(\d+)\.", smi_output, re.MULTILINE)
    if not rows or (wanted and wanted not in BUILDS):
        return wanted or next(iter(BUILDS))
    capabilities = sorted({(int(major), int(minor)) for major, minor, _ in rows})
    listed = " and ".join(f"{major}.{minor}" for major, minor in capabilities)
    covered = {
        name: [build_covers(cuda, capability) for capability in capabilities]
        for name, (cuda, _) in BUILDS.items()
    }
    best = next((name for name in BUILDS if all(covered[name])), None)
    if wanted and not any(covered[wanted]):
        raise HeadlightError(
            f"torch's {wanted} build has no kernels for compute capability {listed}. "
            f"Choose {best}, or leave the choice to headlight."
        )
    chosen = wanted or best
    if chosen is None:
        raise HeadlightError(
            f"No one build of torch serves compute capabilities {listed}. Choose cu126 for the "
            "older GPUs or cu130 for the newer ones, and name those with --gpus."
        )
    driver, min_driver = int(rows[0][2]), BUILDS[chosen][1]
    if driver < min_driver:
        raise HeadlightError(
            f"torch's {chosen} build needs driver {min_driver} or newer, and this machine has "
            f"{driver}. Upgrade the driver."
        )
    return chosen
