"""Unknown config keys that are accepted.

These are American spellings of our keys, keys of earlier releases, and the stray keys that
mlagents-learn lets through.
"""

from headlight_trainer.config.document import Document, KeyPath
from headlight_trainer.config.hints import AMERICAN_SPELLINGS, is_misspelled, key_hint
from headlight_trainer.config.stored import DELETED_KEYS

# mlagents-learn 1.1.0 does not check the keys of these sections, nor those of a sampler.
_UNCHECKED_SECTIONS = (
    "network_settings",
    "memory",
    "behavioral_cloning",
    "self_play",
    "completion_criteria",
    "torch_settings",
)
_OBSOLETE = {
    "framework": "Remove it.",
    "use_recurrent": "A memory section under network_settings turns the LSTM on.",
    "play_against_current_self_ratio": "It is now play_against_latest_model_ratio.",
    "play_against_current_best_ratio": "It is now play_against_latest_model_ratio.",
}


def tolerate(document: Document, path: KeyPath, section_keys: list[str]) -> bool:
    """Respell the unknown key at `path` or drop it with a warning, or else return False."""
    key, section = str(path[-1]), document.get(path[:-1])
    if not (isinstance(section, dict) and key in section):
        return False
    if AMERICAN_SPELLINGS.get(key) in section_keys:
        _respell(document, path, AMERICAN_SPELLINGS[key])
        return True
    origin = document.origin_of(path)
    dotted = ".".join(map(str, ("", *path)))
    if any(dotted.endswith(f".{deleted}") for deleted in DELETED_KEYS):
        warning = f"'{key}' is from an earlier release, and does nothing now. Remove it."
    elif origin.startswith("--") or not _is_let_through(document, path):
        return False
    elif key in _OBSOLETE:
        warning = f"'{key}' is obsolete and does nothing, as in mlagents-learn. {_OBSOLETE[key]}"
    elif is_misspelled(key, section_keys):
        return False
    else:
        warning = f"'{key}' does nothing here, as in mlagents-learn. {key_hint(document, path)}"
    document.warnings.append(f"{origin}: {warning}")
    del section[key]
    return True


def _is_let_through(document: Document, path: KeyPath) -> bool:
    section = path[:-1]
    if section == ("default_settings",) or (len(section) == 2 and section[0] == "behaviors"):
        return path[-1] == "framework"
    is_sampler = {"sampler_type", "sampler_parameters"} <= document.get(section).keys()
    return is_sampler or bool(section and section[-1] in _UNCHECKED_SECTIONS)


def _respell(document: Document, path: KeyPath, spelling: str) -> None:
    """Where both spellings are set, a flag wins, and else the one in the upper layer."""
    section, other = document.get(path[:-1]), (*path[:-1], spelling)
    value = section.pop(path[-1])
    if spelling not in section or not document.origin_of(other).startswith("--"):
        section[spelling] = value
        document.origins[other] = document.origin_of(path)
