"""The container's health check: every X server of ours answers, and the GPU is still there."""

import sys
import tempfile
from pathlib import Path

from headlight_xorg.diagnosis.signatures import with_advice
from headlight_xorg.display.select import gpu_required_by_environment
from headlight_xorg.display.server import server_answers
from headlight_xorg.gpu.gpus import find_gpus
from headlight_xorg.system.scratch import PREFIX

ANSWER_TIMEOUT_S = 5.0


def problems(timeout_s: float = ANSWER_TIMEOUT_S) -> list[str]:
    """Return what is wrong, which is nothing in a healthy container."""
    found = []
    for path in Path(tempfile.gettempdir()).glob(f"{PREFIX}*/number"):
        try:
            number = int(path.read_text())
        except (OSError, ValueError):
            continue  # its server is starting or closing
        if not server_answers(number, timeout_s):
            found.append(f"The X server at :{number} does not answer.")
    if gpu_required_by_environment() and not (inventory := find_gpus()).gpus:
        found.append(with_advice(inventory.why_empty()))
    return found


if __name__ == "__main__":
    sys.exit("\n".join(problems()) or 0)
