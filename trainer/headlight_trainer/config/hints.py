"""Looks keys up in the config types: their values' types, and what an unknown key may mean."""

import difflib
import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel, TypeAdapter, ValidationError

from headlight_trainer.config.algorithms import BUILT_IN, trainer_name, traits_of
from headlight_trainer.config.behavior import BehaviorSettings
from headlight_trainer.config.document import Document, KeyPath
from headlight_trainer.config.fields import fold_case
from headlight_trainer.config.parameters import SAMPLERS, CurriculumSettings, Sampler
from headlight_trainer.config.run import RunConfig
from headlight_trainer.config.sb3_names import COUNTERPARTS, PAGE, sb3_hint

AMERICAN_SPELLINGS = {"dueling": "duelling", "prioritized": "prioritised", "gray": "grey"}
# difflib's ratio: 'stpes' is 0.8 of 'steps', and 'hidden_layers' 0.64 of 'hidden_units'.
_MISSPELLED_FROM = 0.75


def typed(values: Any, *models: type[BaseModel]) -> dict[str, Any]:
    """Return a section's keys with the types that the first model which has each gives it.

    A value that is not valid is left out, and reported when the whole config is checked.
    """
    result: dict[str, Any] = {}
    for written, value in values.items() if isinstance(values, dict) else ():
        key = AMERICAN_SPELLINGS.get(written, str(written))
        model = next((each for each in models if key in each.model_fields), None)
        if model is None or value is None:
            result[key] = value
        elif isinstance(value, dict) and (inner := sections_under(model, key)):
            result[key] = typed(value, *inner)
        else:
            with suppress(ValidationError):
                result[key] = _adapter(model, key).validate_python(value)
    return result


@functools.cache
def _adapter(model: type[BaseModel], key: str) -> TypeAdapter[Any]:
    field = model.model_fields[key]
    annotation: Any = Annotated[field.annotation, None, *field.metadata]
    return TypeAdapter(annotation)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return a question that names the nearest choice, or nothing if none is near."""
    nearest = difflib.get_close_matches(word[:100].lower(), list(choices), n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else ""


def is_misspelled(key: str, section_keys: list[str]) -> bool:
    """Whether `key` is near one of its section's keys, and is no key of another section."""
    is_near = difflib.get_close_matches(key[:100].lower(), section_keys, cutoff=_MISSPELLED_FROM)
    return bool(is_near) and _home_of(key) is None


def keys_at(document: Document, section: KeyPath) -> list[str]:
    """Return the keys that a section of the document may hold."""
    if section[-1:] == ("hyperparameters",):
        return list(traits_of(trainer_type(document, section[:-1])).Settings.model_fields)
    if section[-1:] == ("sampler_parameters",):
        return list(SAMPLERS[fold_case(document.get((*section[:-1], "sampler_type")))].model_fields)
    model = _model_at(section)
    if model is CurriculumSettings:
        return [*model.model_fields, *Sampler.model_fields]
    return list(model.model_fields)


def trainer_type(document: Document, behavior: KeyPath) -> str:
    """Return the trainer_type of the behavior at that path."""
    name = document.get((*behavior, "trainer_type"))
    return trainer_name(name or BehaviorSettings.model_fields["trainer_type"].default)


def key_hint(document: Document, path: KeyPath) -> str:
    """Return a sentence that says where the key at `path` belongs, or how it is spelled."""
    key, section = str(path[-1]), path[:-1]
    valid, value = keys_at(document, section), document.get(path)
    if hint := sb3_hint(key):
        return hint
    if not section and isinstance(value, dict) and value.keys() & COUNTERPARTS:
        return f"This looks like a config of Stable-Baselines3's zoo. See {PAGE}."
    if section[-1:] == ("hyperparameters",):
        trainer = trainer_type(document, section[:-1])
        if others := [name for name, each in BUILT_IN.items() if key in each.Settings.model_fields]:
            return f"It is a setting of {' and '.join(others)}, but trainer_type is {trainer}."
    if section[-1:] == ("sampler_parameters",):
        kind = fold_case(document.get((*section[:-1], "sampler_type")))
        return f"A {kind} sampler has: {', '.join(valid)}."
    if (home := _home_of(key)) is None:
        return did_you_mean(key, valid) or f"The keys here are: {', '.join(valid)}."
    inner = [part for part in home if part != "default_settings"]
    if document.origin_of(path).startswith("--"):
        return f"Its full name is {'.'.join([*inner, key])}."
    place = f"under {'.'.join(inner) or 'the name of a behavior'}" if home else "at the top level"
    return f"It belongs {place}; check its indentation."


def option_hint(name: str, options: Iterable[str]) -> str:
    """Return a sentence about an unknown flag or keyword, whose `name` has underscores."""
    if (home := _home_of(name)) is not None:
        key = ".".join([*(part for part in home if part != "default_settings"), name])
        return f"Give it to `set`, as {key}."
    return sb3_hint(name) or did_you_mean(name, options)


def models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    """Yield the sections that a field of this type may hold."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from models_in(argument)


def sections() -> list[tuple[tuple[str, ...], type[BaseModel]]]:
    """Return every section with its path, shallowest first."""
    found: list[tuple[tuple[str, ...], type[BaseModel]]] = [((), RunConfig)]
    for path, model in found:
        for name in model.model_fields:
            found += [((*path, name), inner) for inner in sections_under(model, name)]
    return found


def dotted_keys() -> list[str]:
    """Return the keys that --set takes, but for those under a name of the user's."""
    keys = []
    for path, model in sections():
        if not {"behaviors", "environment_parameters"} & set(path):
            section = path[1:] if path[:1] == ("default_settings",) else path
            keys += [".".join((*section, key)) for key in model.model_fields]
    return sorted(set(keys))


def sections_under(model: type[BaseModel], key: str) -> Sequence[type[BaseModel]]:
    """Return the sections that one key of a section may hold."""
    if key == "hyperparameters":
        return list(dict.fromkeys(traits.Settings for traits in BUILT_IN.values()))
    return list(models_in(model.model_fields[key].annotation))


def _home_of(key: str) -> tuple[str, ...] | None:
    return next((path for path, model in sections() if key in model.model_fields), None)


def _model_at(path: KeyPath) -> type[BaseModel]:
    model: type[BaseModel] = RunConfig
    parts = iter(path)
    for part in parts:
        if field := model.model_fields.get(str(part)):
            model = next(models_in(field.annotation), model)
            if get_origin(field.annotation) is dict:
                next(parts, None)  # a name of the user's
    return model
