"""`eval --record`: writes the scored episodes as an .npz file that `demo_path` reads."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from headlight_trainer.envs.arrays import to_numpy
from headlight_trainer.envs.gymnasium.codec import SpaceCodec
from headlight_trainer.envs.gymnasium.images import ImageConverter
from headlight_trainer.envs.gymnasium.observations import raw_leaves
from headlight_trainer.envs.recordings import array_name, flattened
from headlight_trainer.envs.spec import FRAME_SENSOR, BehaviorSpec
from headlight_trainer.envs.steps import Actions, Steps
from headlight_trainer.runners.evaluation.referee import Episode
from headlight_trainer.utils.files import atomic_file, writing
from headlight_xorg.errors import HeadlightError
from headlight_xorg.system.capacity import usable_memory_bytes

_MAX_SHARE_OF_MEMORY = 0.25  # writing needs as much again


class Recorder:
    """Keeps every step that may be scored, with values as the environment gives and takes them.

    With `pixels`, rendered frames take the place of the observations, scaled to `resize`.
    """

    def __init__(self, path: Path, pixels: bool, resize: Sequence[int] | None) -> None:
        if path.suffix.lower() != ".npz":
            raise HeadlightError(f"--record {path}: the name must end in .npz.")
        with writing(path, "--record"):
            path.parent.mkdir(parents=True, exist_ok=True)
        self._path, self._pixels, self._resize = path, pixels, resize
        self._room = _MAX_SHARE_OF_MEMORY * usable_memory_bytes()
        self._codecs: dict[str, SpaceCodec] = {}
        # Each episode's rows, by array.
        self._rows: dict[Episode, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))

    def add(self, steps: Steps, actions: Actions | None, episodes: list[Episode | None]) -> None:
        if not (scored := {entry: episode for entry, episode in enumerate(episodes) if episode}):
            return
        if (spec := steps.spec).name not in self._codecs:
            self._codecs[spec.name] = SpaceCodec.of_spec(spec)
        seen = self._observations(spec, [to_numpy(values)[[*scored]] for values in steps.obs])
        self._room -= sum(values.nbytes for values in seen.values())
        if self._room < 0:
            raise HeadlightError(
                "The recording does not fit in memory. Record fewer --episodes into each of "
                "several files, or make the frames of --pixels smaller with --resize."
            )
        chosen = {"action_masks": steps.action_mask[steps.ended :].copy()} if spec.branches else {}
        if actions:
            chosen |= flattened("actions", self._codecs[spec.name].actions.batched(actions))
        for position, (entry, episode) in enumerate(scored.items()):
            row = {
                f"{'' if episode.is_open else 'final_'}{k}": v[position] for k, v in seen.items()
            }
            if episode.is_open:
                row |= {name: values[entry - steps.ended] for name, values in chosen.items()}
            if episode.length:  # what the previous action led to
                is_terminal = entry < steps.ended and bool(steps.terminated[entry])
                row |= {"rewards": steps.reward[entry], "terminations": is_terminal}
                row["truncations"] = not (episode.is_open or is_terminal)
            for name, value in row.items():
                self._rows[episode][name].append(value)

    def write(self, episodes: Sequence[Episode], suffix: str = "") -> Path:
        """Write one behavior's episodes. `suffix` is added to the file's stem."""
        rows, path = [self._rows[each] for each in episodes], self._path
        arrays: dict[str, Any] = {
            name: np.array([row for each in rows for row in each[name]]) for name in rows[0]
        }
        with atomic_file(path := path.with_stem(path.stem + suffix)) as file:
            np.savez_compressed(file, **arrays)
        return path

    def _observations(self, spec: BehaviorSpec, obs: list[np.ndarray]) -> dict[str, np.ndarray]:
        codec = self._codecs[spec.name]
        if spec.is_from_unity:
            return flattened("observations", codec.to_observation(obs))
        by_name = {sensor.name: values for sensor, values in zip(spec.sensors, obs, strict=True)}
        if self._pixels:
            frames = by_name[FRAME_SENSOR]
            space = spaces.Box(0, 255, frames.shape[1:], np.uint8)
            return {"observations": ImageConverter(space, self._resize, False, False)(frames)}
        return {
            array_name(leaf): by_name[leaf.sensor.name]
            .view(str(leaf.space.dtype))
            .reshape(-1, *leaf.space.shape or ())
            for leaf in raw_leaves(codec.observation_space)
        }
