"""The test frame that every display has to pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from headlight_xorg.diagnosis.renderer import Renderer
from headlight_xorg.diagnosis.signatures import with_advice
from headlight_xorg.errors import HeadlightError
from headlight_xorg.gpu.gpus import find_gpus
from headlight_xorg.system.process import python_module, run_probe


@dataclass(frozen=True)
class Frame:
    """What drew the test frame, and the RGB values inside and outside its triangle."""

    renderer: Renderer
    version: str
    gpu_uuid: str | None
    pixels: list[list[int]]


def draw_test_frame(
    api: str, environ: Mapping[str, str], timeout_s: float, prefix: Sequence[str] = ()
) -> Frame:
    """Draw through `api` (glx or egl), and raise unless the right pixels come back."""
    outcome = run_probe(
        [*prefix, *python_module("headlight_xorg.gpu.probes.frame", api)], timeout_s, environ
    )
    if not (seen := outcome.answer()):
        driver = find_gpus(timeout_s).driver if outcome.code else ""  # not after a hang
        problem = f"test frame: {outcome.complaint()}"
        raise HeadlightError(with_advice(problem, outcome.output, driver))
    return Frame(
        Renderer(seen["name"], seen["vendor"]), seen["version"], seen["uuid"], seen["pixels"]
    )
