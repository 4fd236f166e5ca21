"""Draws every agent's first-person view with OpenGL, into one strip that is read back once."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import moderngl
import numpy as np

from headlight_trainer.envs.demo.world import BEACONS, HALF_ROOM, World

_VERTEX_SHADER = f"""
#version 150
uniform vec3 eye;  // x, y, heading
uniform vec2 anchors[{BEACONS + 1}];  // the room's, then each beacon's
in vec3 point;
in vec3 color;
in float anchor;
flat out vec3 shade;
out vec3 place;
void main() {{
    place = point + vec3(anchors[int(anchor)], 0.0);
    vec3 seen = place - vec3(eye.xy, 0.9);
    float ahead = seen.x * cos(eye.z) + seen.y * sin(eye.z);
    float right = seen.x * sin(eye.z) - seen.y * cos(eye.z);
    // A 90 degree view from 0.1 to 20 away, upside down so that rows read back top first.
    gl_Position = vec4(right, -seen.z, 1.01 * ahead - 0.201, ahead);
    shade = color;
}}
"""
_FRAGMENT_SHADER = """
#version 150
flat in vec3 shade;
in vec3 place;
out vec4 pixel;
void main() {
    float tile = mod(floor(place.x) + floor(place.y), 2.0);
    pixel = vec4(shade * (place.z < 0.001 ? 0.85 + 0.15 * tile : 1.0), 1.0);
}
"""
_SKY = (0.06, 0.08, 0.14)
_FLOOR = (0.30, 0.31, 0.36)
_WALL = (0.22, 0.27, 0.42)
_GOAL = (0.15, 1.0, 0.35)
_HAZARD = (1.0, 0.20, 0.16)

Vertex = tuple[float, ...]


def _quad(corners: Sequence[Vertex], color: Sequence[float], anchor: int) -> Iterator[Vertex]:
    return ((*corners[index], *color, anchor) for index in (0, 1, 2, 0, 2, 3))


def _sides(half: float, height: float, color: Sequence[float], anchor: int) -> Iterator[Vertex]:
    ring = [(half, half), (-half, half), (-half, -half), (half, -half), (half, half)]
    for (start, end), light in zip(itertools.pairwise(ring), (1.0, 0.8, 0.7, 0.9), strict=True):
        corners = [(*start, 0.0), (*end, 0.0), (*end, height), (*start, height)]
        yield from _quad(corners, [light * part for part in color], anchor)


def _vertices() -> np.ndarray:
    floor = [(x * HALF_ROOM, y * HALF_ROOM, 0.0) for x, y in ((1, 1), (-1, 1), (-1, -1), (1, -1))]
    vertices = [*_quad(floor, _FLOOR, 0), *_sides(HALF_ROOM, 1.6, _WALL, 0)]
    for beacon in range(BEACONS):
        vertices += _sides(0.4, 2.4, _HAZARD if beacon else _GOAL, beacon + 1)
    return np.array(vertices, np.float32)


class Renderer:
    """Draws what each agent sees, with OpenGL, as [agents, size, size, 3] bytes."""

    def __init__(self, agents: int, size: int) -> None:
        # The versioned names are there without the development packages.
        libraries: dict[str, Any] = {"libgl": "libGL.so.1", "libx11": "libX11.so.6"}
        self._context = moderngl.create_context(require=320, standalone=True, **libraries)
        self._context.enable(moderngl.DEPTH_TEST)
        self._size = size
        self._program = self._context.program(_VERTEX_SHADER, _FRAGMENT_SHADER)
        mesh = self._context.buffer(_vertices().tobytes())
        self._scene = self._context.vertex_array(
            self._program, [(mesh, "3f 3f 1f", "point", "color", "anchor")]
        )
        self._strip = self._context.simple_framebuffer((size, size * agents))
        self._strip.use()

    def describe(self) -> str:
        """Describe the renderer as a Unity player's log does."""
        info = self._context.info
        return "".join(
            f"{field}: {info[f'GL_{field.upper()}']}\n"
            for field in ("Renderer", "Vendor", "Version")
        )

    def draw(self, world: World, agents: np.ndarray) -> np.ndarray:
        """Return these agents' views, as [len(agents), size, size, 3] uint8."""
        size = self._size
        used = (0, 0, size, size * len(agents))
        self._strip.clear(*_SKY, viewport=used)
        anchors = np.zeros((BEACONS + 1, 2), np.float32)
        eye_uniform, anchors_uniform = self._program["eye"], self._program["anchors"]
        assert isinstance(eye_uniform, moderngl.Uniform)
        assert isinstance(anchors_uniform, moderngl.Uniform)
        for tile, agent in enumerate(agents):
            anchors[1:] = world.beacons[agent]
            eye_uniform.value = (*world.position[agent], world.heading[agent])
            anchors_uniform.write(anchors)
            self._strip.viewport = (0, tile * size, size, size)
            self._scene.render()
        pixels = self._strip.read(viewport=used, components=3)
        return np.frombuffer(pixels, np.uint8).reshape(len(agents), size, size, 3)
