"""One place to draw, and what a program needs in order to draw there."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from headlight_xorg.display.frame import Frame, draw_test_frame
from headlight_xorg.display.server import XServer
from headlight_xorg.display.vulkan import INDEX_VARIABLE, vulkan_devices
from headlight_xorg.errors import HeadlightError
from headlight_xorg.gpu.gpus import Gpu

START_TIMEOUT_S = 30.0

# Vsync would cap every player at the refresh rate of a monitor that nobody watches.
_ALWAYS: dict[str, str | None] = {
    "__GL_SYNC_TO_VBLANK": "0",
    "WAYLAND_DISPLAY": None,
    INDEX_VARIABLE: None,
}


@dataclass(eq=False)
class Display:
    """A place to draw: its backend, its GPU, its server, and the environment of its programs."""

    backend: str
    gpu: Gpu | None  # the one for CUDA
    variables: Mapping[str, str | None]  # None removes a variable
    server: XServer | None = None
    prefix: Sequence[str] = ()  # the command that programs are run through
    drawing_gpu: Gpu | None = None  # differs from `gpu` only where ranks have to share a display
    frame: Frame | None = None

    @property
    def renderer(self) -> str:
        return self.frame.renderer.name if self.frame else "none"

    @property
    def software(self) -> bool:
        return self.frame is not None and self.frame.renderer.verdict == "software"

    @property
    def has_x(self) -> bool:
        return self.backend not in ("egl", "none")

    def environ(self) -> dict[str, str]:
        """The complete environment for a child process."""
        own = self.server.client_variables() if self.server else {}
        merged = {**os.environ, **_ALWAYS, **self.variables, **own}
        return {name: value for name, value in merged.items() if value is not None}

    def wrap(self, command: Sequence[str]) -> list[str]:
        return [*self.prefix, *command]

    def prove(self, timeout_s: float) -> Frame:
        """Draw the test frame exactly as a child would draw."""
        api = "glx" if self.has_x else "egl"
        self.frame = draw_test_frame(api, self.environ(), timeout_s, self.prefix)
        return self.frame

    def steer_vulkan(self, timeout_s: float) -> None:
        """Put Vulkan's index of the drawing GPU into the environment, if Vulkan lists that GPU."""
        # OpenGL players do not need Vulkan, and the preflight says why it fails.
        with contextlib.suppress(HeadlightError):
            for device in reversed(vulkan_devices(self.environ(), timeout_s)):
                if self.drawing_gpu and device.uuid == self.drawing_gpu.uuid:
                    self.variables = {**self.variables, INDEX_VARIABLE: str(device.index)}

    def alive(self) -> bool:
        """False once our own server has died. A server of the user's is not watched."""
        return self.server is None or self.server.alive()

    def answers(self) -> bool:
        """False if our own server is frozen, which takes a moment to find out."""
        return self.server is None or self.server.answers()

    def restart(self) -> None:
        """Start the server again, possibly under another display number."""
        if self.server is None:
            return
        before = self.renderer
        self.server.start(START_TIMEOUT_S)
        self.prove(START_TIMEOUT_S)
        if self.renderer != before:
            self.server.stop()
            raise HeadlightError(
                f"The restarted display renders on {self.renderer} instead of {before}. "
                "Run `headlight preflight` to see what changed."
            )

    def __str__(self) -> str:
        if self.frame is None:
            return "none, so nothing can be drawn"
        address = f" at {self.environ()['DISPLAY']}" if self.has_x else ""
        card = f" on GPU {self.drawing_gpu.index}" if self.drawing_gpu else ""
        return f"{self.backend}{address}{card}, renderer {self.renderer}"
