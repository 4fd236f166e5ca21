"""Describes the files that training reads and writes. Each reader is imported only when needed."""

from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np

from headlight_trainer.checkpoints.layout import BEST, LOGS, stored_behaviors
from headlight_trainer.checkpoints.location import locate
from headlight_xorg.errors import HeadlightError

if TYPE_CHECKING:
    from headlight_trainer.checkpoints.checkpoint import Checkpoint

_MAX_CHOICES_SHOWN = 12


def describe(name: str, warn: Callable[[str], None]) -> Iterator[str]:
    """Describe a file, a folder of recordings or a run. None of the user's code is imported."""
    path = locate(name).path
    readers = {".demo": _recording, ".npz": _arrays, ".onnx": _model, ".pt": _checkpoint_file}
    if path.suffix.lower() in readers and not path.is_dir():
        yield from readers[path.suffix.lower()](path)
        return
    if path.is_file():
        raise HeadlightError(f"{path} is not a .demo, .npz, .onnx or .pt file, nor a run's folder.")
    recordings = sorted(path.glob("*.demo"))
    for recording in recordings:
        yield from _recording(recording)
    if not recordings or any(path.glob("*/*.pt")):
        yield from _run(name, warn)


def _run(given: str, warn: Callable[[str], None]) -> Iterator[str]:
    from headlight_trainer.checkpoints.checkpoint import read_checkpoint
    from headlight_trainer.checkpoints.saved_run import SavedRun

    run = SavedRun.open(given, warn)
    yield f"{run.path}: a run"
    for name, checkpoint in run.checkpoints.items():
        assert checkpoint.path
        yield from _checkpoint(checkpoint)
        yield f"    Loaded {run.source(name)}"
        if (best := checkpoint.path.with_name(BEST)).exists():
            try:
                yield f"    The best checkpoint is {best}, at step {read_checkpoint(best).step:,}"
            except HeadlightError as error:
                warn(str(error))
        if not (run.path / f"{name}.onnx").exists():
            yield f"    {name}.onnx is missing; headlight export writes it"
    named = {path.parent.name for path in run.path.glob("*/events.out.tfevents.*")}
    named |= set(map(str, stored_behaviors(run.path)))
    saved = {path.parent.name for path in run.path.glob("*/*.pt")} | run.checkpoints.keys()
    for name in sorted(named - saved - {LOGS, "default_settings"}):
        yield f"  {name} is named in the run, but has no checkpoint"


def _recording(path: Path) -> Iterator[str]:
    from headlight_trainer.envs.unity.recording import read_recording

    recording = read_recording(path)
    spec, ends = recording.spec, np.flatnonzero(recording.ended)
    yield f"{path}: a recording of {len(recording.ended):,} steps"
    yield f"  {spec.name} {spec.describe()}"
    if len(ends):
        mean = recording.reward[: ends[-1] + 1].sum() / len(ends)
        yield f"  {len(ends):,} whole episodes, with a mean return of {mean:.4g}"
    else:
        yield f"  No episode ends in it; its rewards sum to {recording.reward.sum():.4g}"
    if recording.actions_were_late:
        yield "  Each action was recorded one step late, and is paired with the step before"
    if recording.lacks_last_actions:
        yield "  Each episode's last action was not recorded, so cloning leaves that step out"
    if order := recording.assumed_order:
        yield (
            f"  Uncompressed images are taken to be in {order.upper()} order. Training goes by the "
            "player's package, or by --float-image-order"
        )
    acted = np.flatnonzero(~recording.ended[:-1])
    if not len(acted):
        return
    if spec.continuous:
        sent = recording.continuous[acted]
        yield f"  Continuous actions run from {sent.min():.3g} to {sent.max():.3g}"
    for branch, size in enumerate(spec.branches):
        choices, counts = np.unique(recording.discrete[acted, branch], return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:_MAX_CHOICES_SHOWN]
        listed = (f"{counts[at] / len(acted):.0%} choice {choices[at]}" for at in commonest)
        yield f"  Branch {branch}: {', '.join(listed)}"
        if strays := recording.stray_actions[acted, branch].sum():
            yield (
                f"    {strays:,} actions are outside its choices, 0 to {size - 1}. Cloning and "
                "GAIL's use_actions cannot use this recording"
            )


def _arrays(path: Path) -> Iterator[str]:
    from headlight_trainer.envs.recordings import read_arrays

    arrays = read_arrays(path)
    yield f"{path}: {len(arrays)} arrays"
    for name, values in arrays.items():
        ends = f", {np.count_nonzero(values):,} true" if values.dtype == bool else ""
        yield f"  {name}: {values.dtype} {list(values.shape)}{ends}"


def _model(path: Path) -> Iterator[str]:
    from headlight_trainer.models.onnx.metadata import read_model, recorded_spec
    from headlight_trainer.models.onnx.operators import UNITY_OPERATORS

    model = read_model(path)
    graph = model.graph
    constants = {tensor.name: int(np.prod(tensor.dims)) for tensor in graph.initializer}
    yield (
        f"{path}: an ONNX model by {model.producer_name or 'an unnamed tool'}, opset "
        f"{model.opset_import[0].version}, with {sum(constants.values()):,} weights"
    )
    for role, values in (("in ", graph.input), ("out", graph.output)):
        for value in (v for v in values if role == "out" or v.name not in constants):
            axes = [str(d.dim_value or d.dim_param) for d in value.type.tensor_type.shape.dim]
            yield f"  {role} {value.name} [{', '.join(axes)}]"
    operators = {node.op_type for node in graph.node}
    yield f"  Operators: {', '.join(sorted(operators))}"
    if doubts := sorted(operators - UNITY_OPERATORS):
        yield f"  Unity is not known to import: {', '.join(doubts)}"
    if spec := recorded_spec(model):
        yield f"  {spec.name} {spec.describe()}"
        if spec.unity_package:
            yield f"  Exported for Unity's package {spec.unity_package}"


def _checkpoint_file(path: Path) -> Iterator[str]:
    from headlight_trainer.checkpoints.checkpoint import read_checkpoint

    checkpoint = read_checkpoint(path)
    yield f"{path}: a checkpoint"
    yield from _checkpoint(checkpoint)


def _checkpoint(checkpoint: "Checkpoint") -> Iterator[str]:
    settings, spec = checkpoint.settings, checkpoint.spec
    if checkpoint.knows_sensors:
        yield f"  {spec.name} {spec.describe()}"
    else:
        yield f"  {spec.name} has sensors that only its ONNX models show, and those are missing"
    yield (
        f"    {settings['trainer_type']} on {', '.join(settings['reward_signals'])}, at step "
        f"{checkpoint.step:,} of {settings['max_steps']:,}"
    )
    if encoder := settings["network_settings"].get("encoder"):
        yield f"    Using it imports the encoder {encoder}"
    if spec.unity_package:
        yield f"    Trained with Unity's package {spec.unity_package}"
    try:
        yield from _progress(checkpoint.parts)
    except (LookupError, TypeError, ValueError, AttributeError):
        yield "    Its record of returns, lessons or ratings is incomplete"
    for note in checkpoint.notes:
        yield f"    {note}"


def _progress(parts: dict[str, Any]) -> Iterator[str]:
    if returns := parts["summary"]["recent_returns"]:
        yield f"    Mean return {fmean(returns):.4g} over the last {len(returns)} episodes"
    elif curve := parts["summary"]["curve"]:
        yield f"    Mean return {curve[-1][1]:.4g} in the summary at step {curve[-1][0]:,}"
    for name, number in parts.get("lessons", {}).items():
        yield f"    Parameter '{name}' is at lesson {number}"
    if self_play := parts.get("self_play"):
        yield f"    Elo {self_play['elo']:.0f}, with {len(self_play['snapshots'])} snapshots"
