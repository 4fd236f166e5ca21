"""Brings environment_parameters, and so curricula, to Python environments."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

Samplers = Mapping[str, Mapping[str, Any]]  # by parameter, as in the config

_INNER_ENV_ATTRIBUTES = ("env", "aec_env", "gym_env")


def layers_of(env: Any) -> Iterator[Any]:
    """Walk from the outermost wrapper to the environment itself."""
    while env is not None:
        yield env
        own = getattr(env, "__dict__", {})
        inner = next((own[name] for name in _INNER_ENV_ATTRIBUTES if name in own), None)
        env = inner if hasattr(inner, "step") else None


def has_layer(env: Any, *class_names: str) -> bool:
    """Tell whether `env` or a wrapper of it is of one of these classes, without importing them."""
    return any(type(layer).__name__ in class_names for layer in layers_of(env))


def owner_of(env: Any, name: str) -> Any | None:
    """Find the innermost layer of `env` that has a value called `name`."""
    for layer in reversed(list(layers_of(env))):
        if not callable(getattr(layer, name, id)):
            return layer
    return None


def set_parameter(owner: Any, name: str, value: float) -> None:
    """Set an attribute. A whole number keeps the type of the int or bool that it replaces."""
    setattr(owner, name, like(getattr(owner, name), value))


def like(old: Any, value: float) -> Any:
    """Give a whole `value` the type of `old`, if that is an int or a bool."""
    return type(old)(value) if isinstance(old, int | np.integer) and value.is_integer() else value


class EnvParameters:
    """Draws the current lesson's values for each new episode."""

    def __init__(self, samplers: Samplers, seed: int) -> None:
        self.samplers = samplers
        self.seed = seed
        self._generators: dict[tuple[str, int], np.random.Generator] = {}

    def reseed(self, seed: int) -> None:
        self.seed, self._generators = seed, {}

    def draw(self, name: str, count: int) -> np.ndarray:
        """[count] values of one parameter."""
        sampler = self.samplers[name]
        given = sampler["sampler_parameters"]
        if (key := (name, given.get("seed", -1))) not in self._generators:
            seed = [self.seed, *name.encode()] if key[1] == -1 else key[1]
            self._generators[key] = np.random.default_rng(seed)
        random = self._generators[key]
        match sampler["sampler_type"]:
            case "uniform":
                return random.uniform(given["min_value"], given["max_value"], count)
            case "gaussian":
                return random.normal(given["mean"], given["st_dev"], count)
            case "multirangeuniform":
                low, high = np.array(given["intervals"], float).T
                weights = high - low if (high > low).any() else np.ones(len(low))
                chosen = random.choice(len(weights), count, p=weights / weights.sum())
                return random.uniform(low[chosen], high[chosen])
        return np.full(count, float(given["value"]))

    def prepare(self, env: Any) -> dict[str, Any]:
        """Set one environment's attributes for its next episode, and return reset's arguments."""
        if not self.samplers:
            return {}
        values = {name: self.draw(name, 1).item() for name in self.samplers}
        for name, value in values.items():
            if (owner := owner_of(env, name)) is not None:
                set_parameter(owner, name, value)
        return {"options": values}
