"""Writes saved policies as ONNX models, without replacing a model that cannot be made again."""

from contextlib import suppress
from pathlib import Path

from headlight_trainer.checkpoints.checkpoint import read_checkpoint
from headlight_trainer.checkpoints.layout import LATEST
from headlight_trainer.checkpoints.saved_run import SavedRun
from headlight_trainer.models.onnx.export import export_onnx
from headlight_trainer.models.onnx.graph import PRODUCER
from headlight_trainer.models.onnx.metadata import read_model
from headlight_trainer.utils.console import Console
from headlight_trainer.utils.files import write_atomically, writing
from headlight_xorg.errors import HeadlightError


def export(run: str, out: Path | None, unity_package: str | None, console: Console) -> None:
    """Export each behavior of `run`. `out` is a folder, or a .onnx file for a single behavior."""
    saved = SavedRun.open(run, console.warn)
    out = out.expanduser() if out else None
    is_file = out is not None and out.suffix.lower() == ".onnx" and not out.is_dir()
    if is_file and len(saved.checkpoints) > 1:
        raise HeadlightError(
            f"{saved.path} has the behaviors {', '.join(saved.checkpoints)}, and --out names one "
            "file. Give a folder, or export one behavior's folder."
        )
    problems = []
    for behavior in saved.checkpoints:
        if out and is_file:
            path = out
        elif out and out.resolve() != saved.path.resolve():
            path = out / f"{behavior}.onnx"
        else:
            path = _place_in_run(saved, behavior, console)
        try:
            model = export_onnx(saved.policy(behavior), unity_package, console.warn)
        except HeadlightError as error:
            problems.append(str(error))
            continue
        with writing(path, "--out"):
            path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, model)
        console.say(f"{path} ({saved.source(behavior)})")
    if problems:
        raise HeadlightError("\n".join(problems))


def _place_in_run(saved: SavedRun, behavior: str, console: Console) -> Path:
    """Return BEHAVIOR.onnx if it is missing or this is the latest; else a path by the .pt."""
    checkpoint = saved.checkpoints[behavior]
    assert checkpoint.path
    model = path = saved.path / f"{behavior}.onnx"
    if model.exists() and not _is_latest(checkpoint.path, checkpoint.step):
        path = checkpoint.path.with_suffix(".onnx")
    if _is_from_another_tool(path):
        path = path.with_stem(f"{path.stem}-headlight")
    if path != model:
        console.say(f"{model} is left as it is.")
    return path


def _is_latest(path: Path, step: int) -> bool:
    with suppress(HeadlightError):
        return path.name == LATEST or read_checkpoint(path.with_name(LATEST)).step == step
    return False


def _is_from_another_tool(path: Path) -> bool:
    with suppress(HeadlightError):
        return bool(read_model(path).producer_name != PRODUCER)
    return False
