"""Reads what `demo_path` names: Unity's .demo files, .npz files or a Minari dataset."""

import os
import re
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from headlight_trainer.envs.gymnasium.actions import nested
from headlight_trainer.envs.gymnasium.codec import SpaceCodec
from headlight_trainer.envs.gymnasium.images import ImageConverter
from headlight_trainer.envs.gymnasium.observations import Leaf, parts_of
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.envs.unity.recording import Recording, read_recording
from headlight_xorg.errors import HeadlightError

Arrays = dict[str, np.ndarray]  # by names such as "actions" and "observations/camera"


def read_recordings(demo_path: str, spec: BehaviorSpec) -> dict[str, Recording]:
    """Read a file, a folder of files or a Minari dataset, for the live behavior `spec`."""
    path = Path(demo_path).expanduser()
    if folder := minari_folder(path):
        return {demo_path: _converted(demo_path, _read_minari(folder), spec)}
    return {
        str(file): _converted(file, read_arrays(file), spec)
        if file.suffix.lower() == ".npz"
        else read_recording(file, spec.unity_package, spec.float_image_order)
        for file in recording_files(path)
    }


def minari_folder(path: Path) -> Path | None:
    """Find the Minari dataset that `path` is the folder or the id of. Nothing is downloaded."""
    is_id = re.search(r"-v\d+$", path.name) and not (path.exists() or path.is_absolute())
    home = os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets"
    folder = Path(home).expanduser() / path if is_id else path
    if (folder / "data" / "metadata.json").is_file():
        return folder
    if is_id:
        raise HeadlightError(
            f"There is no Minari dataset at {folder}. Run `minari download {path}`."
        )
    return None


def recording_files(path: Path) -> list[Path]:
    """List the file itself, or the .demo and .npz files of a folder."""
    found = [*path.glob("*.demo"), *path.glob("*.npz")] if path.is_dir() else [path]
    # macOS leaves a "._" file beside each one that it copies to a foreign disk.
    files = sorted(file for file in found if file.is_file() and not file.name.startswith("._"))
    if not files:
        raise HeadlightError(
            f"There is no .demo or .npz file at {path.absolute()}. Give a recording, a folder of "
            "them, or a Minari dataset."
        )
    return files


def array_name(leaf: Leaf) -> str:
    """Name the array that holds one part of the observations."""
    return "/".join(["observations", *map(str, leaf.keys)])


def flattened(name: str, values: Any) -> Arrays:
    """Name each array in nested dicts and tuples by its path, as in "observations/camera"."""
    if not isinstance(values, Mapping | tuple):
        return {name: np.asarray(values)}
    parts = values.items() if isinstance(values, Mapping) else enumerate(values)
    return {k: v for key, part in parts for k, v in flattened(f"{name}/{key}", part).items()}


def read_arrays(path: Path) -> Arrays:
    """Read an .npz file. Nothing in it is unpickled."""
    try:
        with np.load(path) as file:
            return dict(file)
    except OSError as error:
        cause = error.strerror
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it is cut off, damaged or not an .npz file"
        if "Object arrays" in str(error):
            cause = "it holds Python objects. Save each part of a dict as observations/KEY"
    raise HeadlightError(f"Cannot read {path}: {cause}.")


def _read_minari(path: Path) -> Arrays:
    try:
        import minari

        dataset = minari.MinariDataset(path / "data")
        episodes = [
            flattened("observations", each.observations)
            | flattened("actions", each.actions)
            | {"rewards": each.rewards, "terminations": each.terminations}
            | {"truncations": np.arange(len(each)) == len(each) - 1}
            for each in dataset.iterate_episodes()
        ]
        return {name: np.concatenate([each[name] for each in episodes]) for name in episodes[0]}
    except ImportError as error:
        problem = f"{error}. Run `pip install 'headlight-rl[minari]'`"
    except (OSError, ValueError, LookupError) as error:
        problem = f"it is empty or damaged ({error})"
    raise HeadlightError(f"Cannot read the Minari dataset {path}: {problem}.")


def _converted(source: object, arrays: Arrays, spec: BehaviorSpec) -> Recording:
    try:
        return _as_recording(arrays, spec)
    except KeyError as error:
        problem = f"It has no array {error}, but only {', '.join(arrays)}."
    except (HeadlightError, ValueError) as error:
        problem = str(error)
    raise HeadlightError(f"{source} is no recording for '{spec.name}'. {problem}")


def _as_recording(arrays: Arrays, spec: BehaviorSpec) -> Recording:
    """Lay out T steps of E episodes as T + E records, the last of each episode having no action."""
    codec, terminated = SpaceCodec.of_spec(spec), np.ravel(arrays["terminations"]) != 0
    steps, ends = len(terminated), terminated.copy()
    if not steps or arrays["truncations"].size != steps:
        raise ValueError("Its terminations and truncations need one entry for each step.")
    ends |= np.ravel(arrays["truncations"]) != 0
    ends[-1] = True
    last_steps = np.flatnonzero(ends)

    def with_final(values: np.ndarray, final: Any) -> np.ndarray:
        return np.insert(values, last_steps + 1, final, axis=0)

    def observed(name: str) -> np.ndarray:
        if len(values := np.atleast_1d(arrays[name])) == steps + len(last_steps):
            return values
        if len(values) != steps:
            raise ValueError(f"It has {len(values):,} {name} for {steps:,} steps.")
        final = arrays.get(f"final_{name}", arrays.get(f"next_{name}", values))
        return with_final(values, final[last_steps] if len(final) == steps else final)

    obs = []
    for leaf in codec.leaves:
        name = array_name(leaf)
        if spec.is_from_unity and name not in arrays:  # the recorded build may have more sensors
            name = f"observations/{leaf.sensor.name}"
        obs.append(_sensor_values(leaf, observed(name), codec))
    actions = codec.actions.encode(_unflattened("actions", codec.action_space, arrays), steps)
    mask = np.ones((steps + len(last_steps), sum(spec.branches)), bool)
    if spec.branches and "action_masks" in arrays:
        mask = with_final(codec.read_mask(arrays["action_masks"], steps), True)
    elif spec.branches and "mask" in codec.kinds.values():
        parts = {name: observed(name) for name in arrays if name.startswith("observations/")}
        mask = codec.read_mask(
            codec.mask_in(_unflattened("observations", codec.observation_space, parts)), len(mask)
        )
    rewards = np.reshape(arrays.get("rewards", np.full(steps, np.nan)), steps).astype(np.float32)
    return Recording(
        replace(spec, sensors=tuple(leaf.sensor for leaf in codec.leaves)),
        tuple(obs),
        mask,
        with_final(actions.continuous, 0),
        with_final(actions.discrete, 0),
        np.roll(with_final(rewards, 0), 1),
        with_final(np.zeros(steps, bool), True),
        with_final(np.zeros(steps, bool), terminated[last_steps]),
        actions_were_late=True,  # so that no episode's last record is the next one's first
        lacks_last_actions=False,
        assumed_order=None,
    )


def _sensor_values(leaf: Leaf, values: np.ndarray, codec: SpaceCodec) -> np.ndarray:
    """Preprocess one part of the observations, as the environment's own are."""
    shape, convert = leaf.space.shape or (), leaf.convert
    if codec.arrives_stacked and values.shape[1:] == (codec.stack, *shape):
        values = values[:, -1]
    if codec.resize and values.shape[1:] == (*codec.resize, *shape[2:]) and leaf.sensor.is_image:
        assert isinstance(leaf.space, spaces.Box)  # and it was resized as it was recorded
        small = spaces.Box(
            leaf.space.low.min(), leaf.space.high.max(), values.shape[1:], leaf.space.dtype.type
        )
        convert = ImageConverter(small, None, codec.grey, leaf.sensor.dtype != "uint8")
    elif values.shape[1:] != shape and values.shape[1:] + shape != (1,):
        raise ValueError(
            f"Its '{leaf.sensor.name}' has the shape {values.shape[1:]}, and the environment's has "
            f"{shape}. For a run with --pixels, record with --pixels and the same --resize."
        )
    if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise ValueError(f"Its '{leaf.sensor.name}' holds NaN, infinity or text.")
    return convert(values)


def _unflattened(name: str, space: spaces.Space[Any], arrays: Arrays) -> Any:
    """Reverse `flattened`."""
    paths = ("/".join([name, *map(str, keys)]) for keys, _ in parts_of(space))
    return nested(space, (arrays[path] for path in paths))
