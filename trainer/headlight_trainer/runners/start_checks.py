"""What is checked and said about an existing run before training starts in its folder."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from headlight_trainer.checkpoints.layout import read_status
from headlight_trainer.checkpoints.run_folder import RunFolder
from headlight_trainer.config.env_names import DEMO
from headlight_trainer.config.run import RunConfig
from headlight_trainer.config.stored import CONFIGURATION, read_stored
from headlight_trainer.config.validation import validated
from headlight_trainer.utils.mappings import describe_changes
from headlight_xorg.errors import HeadlightError

if TYPE_CHECKING:
    from headlight_trainer.checkpoints.checkpoint import Checkpoint

DEMO_NOTE = (
    "Training the built-in demo, as there is no config and no --env. "
    "For the Unity Editor, add --env editor."
)
# Behaviors are compared with their checkpoints, and the others say how one command started.
_NOT_COMPARED = {"behaviors", "default_settings", "checkpoint_settings", "debug", "preset"}


def refuse_demo_over_another_run(folder: RunFolder) -> None:
    """Refuse to let the demo replace another run when nothing named the demo.

    `mlagents-learn --force` with no config means the Editor, so its users type it by habit.
    """
    env = None
    with suppress(HeadlightError):
        env = read_stored(folder.path / CONFIGURATION).get(("env_settings", "env_path"))
    if folder.holds_a_run and env != DEMO:
        raise HeadlightError(
            f"With no config and no --env the demo runs, but {folder.given} holds a run of "
            f"{', '.join(map(repr, folder.saved_behaviors()))}. Nothing was changed. Add "
            "--env editor to train in the Unity Editor, or --env demo if you do mean the demo."
        )


def why_finished(
    folder: RunFolder, saved: Mapping[str, "Checkpoint"], config: RunConfig
) -> str | None:
    """Return what to say if the saved run has nothing left to do under this config."""
    steps = {name: checkpoint.step for name, checkpoint in saved.items()}
    if not saved or config.checkpoint_settings.inference:
        return None
    if config.is_done_at(steps):
        return f"{folder.given} is finished. To train it further, raise --max-steps."
    if read_status(folder.path).get("metadata", {}).get("stopped_at") != steps:
        return None
    changes = changed_keys(folder, saved, config)
    if any(
        line.startswith(("eval_settings", "callbacks")) or ": max_steps " in line
        for line in changes
    ):
        return None
    return (
        f"{folder.given} is finished: an evaluation or a callback stopped it early. To train it "
        "further, give another --max-steps, or change eval_settings or callbacks."
    )


def changed_keys(
    folder: RunFolder, saved: Mapping[str, "Checkpoint"], config: RunConfig
) -> Iterator[str]:
    """Yield a line for each setting that differs from the one that the run was saved with."""
    for name, checkpoint in saved.items():
        settings = checkpoint.fitting(config.settings_of(name))
        yield from (f"{name}: {line}" for line in checkpoint.changes_to(settings))
    with suppress(HeadlightError):
        stored = read_stored(folder.path / CONFIGURATION)
        stored.values |= {"behaviors": None, "default_settings": {}}
        before, now = (
            each.model_dump(mode="json", fallback=repr, exclude=_NOT_COMPARED)
            for each in (validated(stored), config)
        )
        yield from describe_changes(before, now)
