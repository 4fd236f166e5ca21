"""Turns validation errors into messages with a place, a cause and the nearest valid spelling."""

import re

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from headlight_trainer.config.document import Document
from headlight_trainer.config.hints import did_you_mean, key_hint
from headlight_xorg.errors import HeadlightError

_MAX_SHOWN = 10
_NOT_A_SECTION = ("model_type", "dict_type", "model_attributes_type")


def describe(error: ValidationError, document: Document) -> HeadlightError:
    """Return one error with a line for each mistake."""
    problems = list(dict.fromkeys(_problem(details, document) for details in error.errors()))
    if len(problems) > _MAX_SHOWN:
        problems[_MAX_SHOWN:] = [f"... and {len(problems) - _MAX_SHOWN} more"]
    return HeadlightError("\n".join(problems))


def _problem(details: ErrorDetails, document: Document) -> str:
    path, kind, given = details["loc"], details["type"], details["input"]
    origin = document.origin_of(path)
    keys = [part for part in path if isinstance(part, str) and part != "[key]"]
    name = keys[-1] if keys else "the config"
    if kind == "extra_forbidden":
        return f"{origin}: unknown key '{name}'. {key_hint(document, path)}"
    if kind == "missing":
        return f"{origin}: '{name}' is missing. Add it."
    subject = origin if origin.startswith("--") else f"{origin}: '{name}'"
    if kind in _NOT_A_SECTION and origin.startswith("--"):
        return f"{origin}: '{name}' holds keys. Set one of them, or give {{key: value}} or null."
    if kind in _NOT_A_SECTION:
        return f"{subject} must hold keys, each on its own line and indented below it."
    cause = details["msg"].removeprefix("Value error, ").replace("Input should", "must")
    if isinstance(given, dict):
        return f"{subject} {cause}."
    problem = f"{subject} is {str(given)[:60]!r}, but {cause}."
    if kind == "literal_error":
        problem += " " + did_you_mean(str(given), re.findall(r"'([^']+)'", cause))
    return problem.rstrip()
