"""Writes configs as YAML that reads back as the same values."""

import re
from typing import Any

import yaml

from headlight_trainer.config.behavior import BehaviorSettings
from headlight_trainer.config.document import QuotedText, with_keys_of
from headlight_trainer.config.hints import typed
from headlight_trainer.config.run import RunConfig

_TEXT = "tag:yaml.org,2002:str"


class _TypedDumper(yaml.SafeDumper):
    """For values that have their types."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        """YAML 1.1 would leave the text "1e5" bare, and we would read it back as a number."""
        could_be_typed = re.match(r"(?i)[-+.]*\d|(true|false|yes|no|on|off)$", data)
        return self.represent_scalar(_TEXT, data, "'" if could_be_typed else None)


class _WrittenDumper(yaml.SafeDumper):
    """For a document's values, which are all text, and bare unless the user quoted them."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        if isinstance(data, QuotedText):
            return self.represent_scalar(_TEXT, str(data), "'")
        tag = self.resolve(yaml.ScalarNode, data, (True, False))
        stays_bare = tag.endswith((":int", ":float", ":bool"))
        return self.represent_scalar(tag if stays_bare else _TEXT, data)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_TypedDumper.add_representer(str, _TypedDumper.represent_str)
_WrittenDumper.add_representer(str, _WrittenDumper.represent_str)
_WrittenDumper.add_representer(QuotedText, _WrittenDumper.represent_str)


def to_yaml(config: RunConfig, *, keeps_open: bool = False) -> str:
    """Write a config with every key, so that it resolves to itself.

    With `keeps_open`, a section that a preset has yet to complete has only the user's own keys.
    """
    values = config.model_dump(mode="json", fallback=repr)
    if keeps_open:
        for (*above, name), own in config.open_sections.items():
            sections = values["behaviors"] if above else values
            sections[name] = with_keys_of(typed(own, BehaviorSettings), sections[name])
    return yaml.dump(values, Dumper=_TypedDumper, sort_keys=False, allow_unicode=True)


def written_yaml(values: dict[str, Any]) -> str:
    """Write a document's values as the user typed them."""
    return yaml.dump(values, Dumper=_WrittenDumper, sort_keys=False, allow_unicode=True)
