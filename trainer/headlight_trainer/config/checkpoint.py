"""Where a run's results go, and how it starts."""

from pydantic import ValidationInfo, field_validator

from headlight_trainer.config.fields import Section, doc
from headlight_trainer.utils.run_names import RESULTS_DIR, RUN_ID, plain_run_id


class CheckpointSettings(Section):
    """Where a run's results go, and whether it starts, resumes or replaces one."""

    results_dir: str = doc(RESULTS_DIR, "The folder that holds runs.")
    run_id: str = doc(RUN_ID, "The name of the run's folder.")
    initialize_from: str | None = doc(
        None, "The id or path of a run, or a checkpoint, whose weights start this run."
    )
    resume: bool = doc(False, "Continue the run from its newest whole checkpoint.")
    resume_if_exists: bool = doc(False, "Continue the run if there is one, and otherwise start it.")
    force: bool = doc(False, "Start afresh, and move the run that is there to .replaced.")
    inference: bool = doc(False, "Only act, until stopped, and save no model.")
    load_model: bool = doc(False, "Obsolete. It only gives a warning.")
    train_model: bool = doc(False, "Obsolete. It only gives a warning.")

    @field_validator("run_id")
    @classmethod
    def _in_one_spelling(cls, given: str, info: ValidationInfo) -> str:
        return plain_run_id(given, info.data.get("results_dir", RESULTS_DIR))
