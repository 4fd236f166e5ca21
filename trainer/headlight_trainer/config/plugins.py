"""How a config names the user's own code, and the arguments that it passes."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer, model_validator

from headlight_trainer.config.document import QuotedText
from headlight_trainer.config.fields import Section, doc
from headlight_trainer.utils.passed import PASSED_MODULE
from headlight_trainer.utils.plugins import PASSED_NAMES, passed_object


def _typed(value: Any) -> Any:
    """Convert free-form arguments to bools and numbers by their spelling, unless quoted."""
    if id(value) in PASSED_NAMES:
        return value
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    if isinstance(value, str) and value.startswith(f"{PASSED_MODULE}."):
        return passed_object(str(value))
    if not isinstance(value, str) or isinstance(value, QuotedText):
        return str(value) if isinstance(value, str) else value
    if value.lower() in ("true", "false", "yes", "no", "on", "off"):
        return value.lower() in ("true", "yes", "on")
    if re.fullmatch(r"[-+]?\d+(_\d+)*", value):
        return int(value)
    if re.fullmatch(r"[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|\.inf)", value):
        return float(value.replace(".inf", "inf"))
    return value


def _named(value: Any) -> Any:
    """Replace each object that was passed from Python by its name."""
    if id(value) in PASSED_NAMES:
        return PASSED_NAMES[id(value)]
    if isinstance(value, dict):
        return {key: _named(item) for key, item in value.items()}
    return list(map(_named, value)) if isinstance(value, list) else value


Arguments = Annotated[
    dict[str, Any], BeforeValidator(_typed), PlainSerializer(_named, when_used="json")
]


class PluginSettings(Section):
    """A class and its arguments. A bare name stands for one with no arguments."""

    name: str = doc(..., "module:Class, or a name that is built in.")
    kwargs: Arguments = doc({}, "Its arguments.")

    @model_validator(mode="before")
    @classmethod
    def _a_name_is_enough(cls, data: Any) -> Any:
        return {"name": data} if isinstance(data, str) else data
