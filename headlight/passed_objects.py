"""Gives names to the classes, functions and objects that a call of the Python API passes."""

import os
import pickle
import re
import sys
from collections.abc import Mapping
from typing import Any

from headlight_trainer.utils.passed import OBJECTS, PASSED_MODULE, table_of
from headlight_xorg.errors import HeadlightError

# Keys whose value, or each of whose values, is written module:Name in a file.
_PLUGIN_KEYS = {
    *("trainer", "trainer_type", "encoder"),
    *("callbacks", "loggers", "side_channels", "wrappers"),
}
_ARGUMENT_KEYS = {"kwargs", "encoder_kwargs"}


class PassedObjects:
    """The objects of one call, by the names under which `load_plugin` finds them in any process."""

    def __init__(self) -> None:
        self._objects: dict[str, Any] = {}

    def name_env(self, env: Any) -> str | None:
        """What --env would be."""
        if env is None or callable(env):
            return env and self._name(env, "env")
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
            *above, last = str(key).split(".")
            if _ARGUMENT_KEYS & {*above, last}:
                named[key] = self._name_arguments(value, last)
            elif last == "env_path":
                named[key] = self.name_env(value)
            elif last in _PLUGIN_KEYS:
                named[key] = self._name_plugin(value, last)
            else:
                named[key] = self.name_all(value)
        return named

    def add_from_main(self, run: str | os.PathLike[str], results_dir: str) -> None:
        """Pass what a run names in the caller's script, if it stored no objects, as in format 2."""
        from headlight_trainer.checkpoints.location import locate

        file = locate(run, results_dir).configuration
        if not file or (file.parent / OBJECTS).exists():
            return
        for name in re.findall(r"__main__:(\w+)", file.read_text(errors="replace")):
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

    def _name_plugin(self, value: Any, key: str) -> Any:
        if isinstance(value, list | tuple):
            return [self._name_plugin(each, key) for each in value]
        if isinstance(value, Mapping):
            return self.name_all({**value, "name": self._name_plugin(value.get("name"), key)})
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        return value if value is None or isinstance(value, str) else self._name(value, key)

    def _name_arguments(self, value: Any, key: str) -> Any:
        """What YAML cannot hold, such as an array or a function, gets a name."""
        if type(value) is dict and all(type(inner) is str for inner in value):
            return {inner: self._name_arguments(each, inner) for inner, each in value.items()}
        if type(value) in (list, tuple):
            return [self._name_arguments(each, key) for each in value]
        is_plain = value is None or type(value) in (bool, int, float, str)
        return value if is_plain else self._name(value, key, is_argument=True)

    def _name(self, value: Any, key: str, *, is_argument: bool = False) -> str:
        source = getattr(value, "func", value)  # of a functools.partial
        own = re.sub(r"\W", "", getattr(source, "__name__", type(source).__name__))
        module = getattr(source, "__module__", "__main__")
        # The name must not be one that an import, or a later call, gives to something else.
        is_own_name = own != "lambda" and getattr(sys.modules.get(module), own, value) is value
        if is_argument or not is_own_name:
            module = f"{PASSED_MODULE}.{re.sub(r'[^A-Za-z0-9]', '_', key)}"
        name = f"{module}:{own}"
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
