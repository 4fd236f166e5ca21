"""What a worker needs to make a Python environment."""

import random
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class EnvFactory:
    """Holds an environment's name and the user's options, and what the first look has settled."""

    name: str  # "Id", "module:Id" or "module:factory"
    options: Mapping[str, Any] = field(default_factory=dict)  # gym_settings, as plain values
    renders: bool = False  # render() will be called, even if the policy does not see it
    records: bool = False  # each part of an observation is also sent as it came
    in_process: bool = False
    workers: int = 1  # that share the cores
    vectorized: bool = False  # an id that has both entry points uses the vector one
    reports_episodes: bool = False  # it gives info["episode"] whenever a game is over
    # `BehaviorSpec.spaces` of the policies that will play, by behavior; empty for format 1.
    saved_spaces: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    wrapper_state: Mapping[str, Any] = field(default_factory=dict)  # to restore in each copy
    evaluates: bool = False  # so that state is frozen
    seeds_globals: bool = True  # not where the process is the user's own

    @property
    def behavior(self) -> str:
        return self.name.rpartition(":")[2].replace("/", "-")

    @property
    def needs_frames(self) -> bool:
        return self.renders or bool(self.options.get("pixels"))

    def seed_process(self, seed: int) -> None:
        """Seed the global generators that an environment may draw from."""
        if not self.seeds_globals:
            return
        random.seed(seed)
        np.random.seed(seed % 2**32)
        if torch := sys.modules.get("torch"):
            # The trainer keeps its own state of the CPU's generator, but shares those of the GPUs.
            (torch.default_generator if self.in_process else torch).manual_seed(seed)
