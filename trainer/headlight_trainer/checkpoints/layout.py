"""The names in a run's folder, and how to tell a run's own files from others."""

import json
import re
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from headlight_trainer.config.stored import CONFIGURATION
from headlight_trainer.utils.passed import OBJECTS
from headlight_trainer.utils.run_names import expand_home
from headlight_xorg.errors import HeadlightError

LOGS = "run_logs"
STATUS = f"{LOGS}/training_status.json"
MANIFEST = f"{LOGS}/files.json"  # lists the files that the run wrote
ORIGINALS = f"{LOGS}/originals"  # others' files, as they were before the run wrote over them
REPLACED = ".replaced"  # what the last --force replaced
# In a behavior's folder:
LATEST, PREVIOUS = "checkpoint.pt", "checkpoint-previous.pt"
BEST, PREVIOUS_BEST = "best.pt", "best-previous.pt"
BEST_MODEL, BEST_SCORE = "best.onnx", "best.json"
CURVE, CLIP = "curve.png", "clip.gif"

_MAX_NAME_BYTES = 200
# What runs write, besides numbered checkpoints and events.
_IN_A_BEHAVIOR = (
    *(LATEST, PREVIOUS, BEST, BEST_MODEL, BEST_SCORE, PREVIOUS_BEST, CURVE, CLIP),
    *("last_replay_buffer.npz", "last_replay_buffer.hdf5", "progress.csv"),
)
_IN_A_RUN = (CONFIGURATION, STATUS, f"{LOGS}/timers.json", f"{LOGS}/speed.json", OBJECTS)


def is_plain_name(name: str) -> bool:
    """Whether `name` is a single folder name, with no separator or path traversal."""
    return (
        name.strip() not in ("", ".", "..")
        and name.isprintable()
        and not {"/", "\\"} & set(name)
        and len(name.encode()) <= _MAX_NAME_BYTES
    )


def run_path(results_dir: str, run_id: str) -> Path:
    """The folder of a run. Its id may name a subfolder, but may not lead out of `results_dir`."""
    if not all(map(is_plain_name, run_id.rstrip("/").split("/"))):
        raise HeadlightError(
            f"The run id {run_id!r} is not a folder inside the results folder. Use a plain name, "
            "and --results-dir to put results elsewhere."
        )
    return expand_home(results_dir) / run_id


def behaviors_saved_in(run: Path) -> list[str]:
    """The behaviors that have a checkpoint. A folder of copies that someone kept is not one."""
    folders = {path.parent.name for path in run.glob("*/*.pt")}
    known = {name.partition("/")[0] for name in read_manifest(run) or read_status(run)}
    return sorted(
        name
        for name in folders
        if name in known
        or not known - {"metadata", LOGS, CONFIGURATION}
        or (run / f"{name}.onnx").exists()
        or any(path.name.startswith(f"{name}-") for path in (run / name).glob("*.pt"))
    )


def numbered_checkpoints(folder: Path) -> dict[int, Path]:
    """The BEHAVIOR-STEP.pt files in a behavior's folder, by step and oldest first."""
    pattern = re.compile(rf"{re.escape(folder.name)}-(\d+)\.pt")
    matches = ((pattern.fullmatch(path.name), path) for path in folder.glob("*.pt"))
    return dict(sorted((int(match[1]), path) for match, path in matches if match))


def read_status(run: Path) -> dict[str, dict[str, Any]]:
    """The entries of training_status.json: one for each behavior and parameter, and metadata."""
    status = _read_json(run / STATUS)
    entries = status.items() if isinstance(status, dict) else ()
    return {name: entry for name, entry in entries if isinstance(entry, dict)}


def status_numbers(run: Path, key: str) -> dict[str, Any]:
    """The number under `key` in training_status.json, by behavior or parameter."""
    found = {name: entry.get(key) for name, entry in read_status(run).items()}
    return {name: value for name, value in found.items() if isinstance(value, int | float)}


def stored_behaviors(run: Path) -> dict[str, Any]:
    """The behaviors' sections of configuration.yaml, with default_settings under its own name.

    They are read as plain YAML, since validating them would import the plugins that they name.
    """
    try:
        config = yaml.safe_load((run / CONFIGURATION).read_bytes())
        return {"default_settings": config.get("default_settings"), **config["behaviors"]}
    except (OSError, yaml.YAMLError, LookupError, TypeError, AttributeError):
        return {}


def read_manifest(run: Path) -> set[str] | None:
    """The files that the run wrote, relative to its folder, or None if it kept no list."""
    names = _read_json(run / MANIFEST)
    if not isinstance(names, list):
        return None
    return {
        name for name in names if isinstance(name, str) and all(map(is_plain_name, name.split("/")))
    }


def files_by_layout(run: Path) -> set[str]:
    """The files of a run that has no manifest: one of format 1, or of mlagents-learn."""
    behaviors, status = behaviors_saved_in(run), read_status(run)
    paths = [run / name for name in _IN_A_RUN] + list(run.glob(f"{LOGS}/events.out.tfevents.*"))
    for name in behaviors:
        paths += [run / f"{name}.onnx", *(run / name).glob("events.out.tfevents.*")]
        paths += [run / name / file for file in _IN_A_BEHAVIOR]
        for stem in _numbered_in(status.get(name)):
            paths += [run / name / f"{stem}{suffix}" for suffix in (".pt", ".onnx")]
    return {str(path.relative_to(run)) for path in paths if behaviors and path.is_file()}


def unlisted_files(run: Path) -> set[str]:
    """The run's files that its manifest may lack, because other processes wrote them."""
    logs = ("Player-*", "*_timers.json", "wandb.json", "mlflow.json")
    folders = ("originals", "inference", "wandb", "rank-*")
    paths = [
        p for each in (*logs, *(f"{f}/**/*" for f in folders)) for p in run.glob(f"{LOGS}/{each}")
    ]
    paths += [run / name for name in files_by_layout(run)]
    for name in behaviors_saved_in(run):
        paths += filter(zipfile.is_zipfile, numbered_checkpoints(run / name).values())
    models = [path.with_suffix("") for path in paths if path.suffix in (".pt", ".onnx")]
    paths += [Path(f"{stem}{end}") for stem in models for end in (".onnx", "-headlight.onnx")]
    return {str(p.relative_to(run)) for p in paths if p.is_file() and not p.is_symlink()}


def _numbered_in(entry: Any) -> list[str]:
    try:
        paths = [each["file_path"].replace("\\", "/") for each in entry["checkpoints"]]
    except (LookupError, TypeError, AttributeError):
        return []
    return [PurePosixPath(path).stem for path in paths]


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
