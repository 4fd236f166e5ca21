"""Gives names to the classes, functions and objects that a call of the Python API passes."""

import os
import pickle
import re
import sys
from collections.abc import Mapping
from typing import Any

from headlight_trainer.utils.passed import PASSED_MODULE, table_of
from headlight_xorg.errors import HeadlightError

# Keys whose value, or each of whose values, is written module:Name in a file.
_PLUGIN_KEYS = {
    *("trainer", "trainer_type", "encoder"),
    *("callbacks", "loggers", "side_channels", "wrappers"),
}
_ARGUMENT_KEYS = ("kwargs", "encoder_kwargs")


class PassedObjects:
    """The objects of one call, by the names under which `load_plugin` finds them in any process."""

    def __init__(self) -> None:
        self._objects: dict[str, Any] = {}

    def name_env(self, env: Any) -> str | None:
        """What --env would be."""
        if env is None or callable(env):
            return env and self._name(env)
        if not isinstance(env, str | os.PathLike):
            raise HeadlightError(
                f"env is a {type(env).__name__}. Pass its id, or a function that makes one."
            )
        # An id that the caller registered exists only in this process.
        spec = getattr(sys.modules.get("gymnasium"), "registry", {}).get(env)
        if spec is None:
            return os.fspath(env)
        name = spec.id if re.search(r"-v\d+$", spec.id) else f"gymnasium:{spec.id}"
        self._objects[name] = spec
        return name

    def name_all(self, settings: Any) -> Any:
        """A config or flags, with a name in place of each object."""
        if not isinstance(settings, Mapping):
            return settings
        named = dict(settings)
        for key, value in settings.items():
            last = str(key).rpartition(".")[2]
            if last == "env_path":
                named[key] = self.name_env(value)
            elif last in _PLUGIN_KEYS:
                named[key] = self._name_plugin(value)
            elif last not in _ARGUMENT_KEYS:
                named[key] = self.name_all(value)
        return named

    def add_from_main(self, text: str) -> None:
        """Pass what a stored config names in the caller's script, which no other process has."""
        for name in re.findall(r"__main__:(\w+)", text):
            if (found := getattr(sys.modules["__main__"], name, None)) is not None:
                self._objects.setdefault(f"__main__:{name}", found)

    def to_bytes(self) -> bytes:
        """The content of the file that `load_plugin` reads."""
        return table_of({name: pickled(value) for name, value in self._objects.items()})

    @property
    def instances(self) -> list[str]:
        """The names of the objects whose state a run may change."""
        return [
            name
            for name, found in self._objects.items()
            if hasattr(found, "__dict__")
            and not callable(found)
            and any(member.startswith(("on_", "write")) for member in dir(found))
        ]

    def take_states(self, states: Mapping[str, bytes]) -> None:
        """Give the caller's callbacks and loggers the attributes that their copies ended with."""
        for name, state in states.items():
            vars(self._objects[name]).update(pickle.loads(state))

    def _name_plugin(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(self._name_plugin, value))
        if isinstance(value, Mapping):
            return {k: self._name_plugin(v) if k == "name" else v for k, v in value.items()}
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        return value if value is None or isinstance(value, str) else self._name(value)

    def _name(self, value: Any) -> str:
        source = getattr(value, "func", value)  # of a functools.partial
        own = re.sub(r"\W", "", getattr(source, "__name__", type(source).__name__))
        module = getattr(source, "__module__", "__main__")
        # The name must not be one that an import gives to something else.
        is_own_name = getattr(sys.modules.get(module), own, value) is value
        name = f"{module if is_own_name else PASSED_MODULE}:{own}"
        while self._objects.setdefault(name, value) is not value:
            name += "_"
        return name


def pickled(value: Any) -> bytes:
    """`value` for another process, with any classes and functions of the caller's script."""
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(value))
    except (pickle.PicklingError, TypeError) as error:
        raise HeadlightError(
            f"The environment, config or a plugin cannot be sent to another process: {error}. "
            "Make such objects inside the factory, or when the plugin is first called."
        ) from None
