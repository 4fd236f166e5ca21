"""Writes what a run records about itself: its configuration, its status and its timers."""

import json
from importlib.metadata import version

from headlight_trainer.checkpoints.layout import STATUS, read_status
from headlight_trainer.config.stored import CONFIGURATION
from headlight_trainer.config.writing import to_yaml
from headlight_trainer.training.run import Run
from headlight_trainer.utils.files import write_atomically
from headlight_trainer.utils.passed import OBJECTS, table_for


def write_configuration(run: Run) -> None:
    """Write every resolved setting, with each behavior that has trained under its own name."""
    config = run.config
    trained = [*run.controller.trainers, *run.controller.saved_steps]
    behaviors = {name: config.settings_of(name) for name in [*trained, *config.behaviors]}
    # Training from this file later must not replace the run unasked.
    config = config.updated("checkpoint_settings", force=False)
    text = to_yaml(config.model_copy(update={"behaviors": behaviors}), keeps_open=True)
    if objects := table_for(text):
        write_atomically(run.path / OBJECTS, objects)
    write_atomically(run.path / CONFIGURATION, text.encode())


def write_status(run: Run) -> None:
    """Write training_status.json and timers.json, in the shapes that ML-Agents gives them."""
    controller = run.controller
    # A behavior may not have appeared again since a resume.
    absent = controller.saved_steps.keys() - controller.trainers.keys()
    status = {name: old for name, old in read_status(run.path).items() if name in absent}
    status |= {name: checkpointer.status() for name, checkpointer in run.checkpointers.items()}
    for name, opponents in controller.opponents.items():
        status[name]["elo"] = opponents.elo
    for name, number in controller.curriculum.numbers.items():
        status.setdefault(name, {})["lesson_num"] = number
    status["metadata"] = {
        "stats_format_version": "0.3.0",
        "mlagents_version": f"headlight {version('headlight-rl')}",
        "torch_version": version("torch"),
        "finished": [trainer.spec.name for trainer in controller if trainer.finished],
    }
    if controller.is_stopped:
        status["metadata"]["stopped_at"] = controller.saved_steps | run.steps
    timers = run.folder.logs / "timers.json"
    for path, content in ((run.path / STATUS, status), (timers, run.timers.as_tree())):
        write_atomically(path, json.dumps(content, indent=4).encode())
