"""Removes passwords, tokens and keys from text and settings that other people may see."""

import os
import re
from collections.abc import Mapping
from typing import Any

REDACTED = "REDACTED"

# How the name of a setting, a flag or a variable ends when its value is a secret.
_SECRET_NAME = (
    r"(?i:(?:pass(?:word|wd|phrase|code)|(?<![a-z])pass|pwd|secrets?|token|cookie|credentials?"
    r"|auth|authorization|signature|dsn|key)(?:[_-]?(?:value|\d))?|(?:key|secret)[_-]?id)"
)
_SECRET_VARIABLE = re.compile(r"(?i)KEY|TOKEN|SECRET|PASS|_PWD|CREDENTIAL|COOKIE")
# A "key" may also be one of a dict, as in obs_key: camera_1.
_ANY_KEY = re.compile(r"(?i)(?!.*(api|access|secret|private|licen[cs]e|auth|app)[_-]?key).*key")
_PLAIN_NAME = re.compile(r"[A-Z]?[a-z][A-Za-z]{0,19}\d?([_/.][a-z]{0,20}+\d?)*")
_ASSIGNMENT = re.compile(
    rf"""(?<![\w.-])(?P<head>(?P<name>(?P<flag>-)?[\w.-]{{0,80}}?{_SECRET_NAME})"""
    r"""(?:["']? *=|["']:|:(?= )|(?(flag)(?:["'],|(?= +[^-\s]))|(?!))) *(?:(?:Bearer|Basic) )?)"""
    r"""(?P<value>(?P<quote>["']).*?(?P=quote)|\S+)"""
)
_SECRET_SHAPES = (
    (r"(?<=://)(?:[^/\s:@]*:\S*|[^/\s]+)@", f"{REDACTED}@"),
    (r"(://[^\s?]{1,500}\?)\S+", rf"\1{REDACTED}"),
    (r"(://(?:hooks\.[^/\s]+|\S{1,200}/webhooks?)/)\S+", rf"\1{REDACTED}"),
    (r"(?<=Bearer )\S+", REDACTED),
    (r"\b(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[abp]-|AKIA)(?=\S*[A-Z])[\w-]{16,}", REDACTED),
)


def redacted(value: Any, variables: Mapping[str, str] = os.environ) -> Any:
    """Return text, or nested dicts and lists, with each secret replaced by `REDACTED`.

    A secret is known by the name of its key or flag, by its place in a URL, by its form, or by
    being the value of one of the environment `variables` that has such a name.
    """
    known = [
        text for name, text in variables.items() if len(text) >= 6 and _SECRET_VARIABLE.search(name)
    ]
    return _redacted(value, sorted(known, key=len, reverse=True))


def restored(value: Any, original: Any) -> Any:
    """Return redacted settings with their secrets back, as far as `original` has them."""
    if isinstance(value, dict) and isinstance(original, dict):
        return {key: restored(item, original.get(key)) for key, item in value.items()}
    if isinstance(value, list) and isinstance(original, list) and len(value) == len(original):
        return list(map(restored, value, original))
    is_missing = isinstance(value, str) and REDACTED in value
    return original if is_missing and original is not None else value


def _redacted(value: Any, known: list[str]) -> Any:
    if isinstance(value, Mapping):
        return {
            key: REDACTED if _is_secret(str(key), item) else _redacted(item, known)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        flags = [each if str(each).startswith("-") else "" for each in ["", *value]]
        return type(value)(
            REDACTED if _is_secret(str(flag), item) else _redacted(item, known)
            for flag, item in zip(flags, value, strict=False)
        )
    if not isinstance(value, str):
        return value
    for secret in known:
        value = value.replace(secret, REDACTED)
    for pattern, replacement in _SECRET_SHAPES:
        value = re.sub(pattern, replacement, value)
    return _ASSIGNMENT.sub(_redacted_assignment, value)


def _redacted_assignment(match: re.Match[str]) -> str:
    quote = match["quote"] or ""
    is_secret = _is_secret(match["name"], match["value"].strip(quote))
    return f"{match['head']}{quote}{REDACTED}{quote}" if is_secret else match[0]


def _is_secret(name: str, value: Any) -> bool:
    if "=" in name or not re.search(rf"{_SECRET_NAME}$", name):
        return False
    if isinstance(value, str):
        is_dict_key = _ANY_KEY.fullmatch(name) and _PLAIN_NAME.fullmatch(value)
        return bool(value) and not is_dict_key
    if isinstance(value, Mapping | list | tuple):
        # A behavior or a parameter may well be named FindKey.
        return bool(re.search(r"(?i)(auth|credentials?|secrets)$", name))
    return isinstance(value, int) and len(str(value)) >= 6
