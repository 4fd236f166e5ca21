"""ViZDoom's Basic scenario from its screen alone, with its own rewards."""

import gymnasium
import vizdoom.gymnasium_wrapper  # noqa: F401  (registers the scenarios)


def make():
    """The agent sidesteps until it faces a monster, and shoots. A kill is worth about 100."""
    env = gymnasium.make("VizdoomBasic-v1", frame_skip=4, screen_resolution="RES_160X120")
    return gymnasium.wrappers.FilterObservation(env, ["screen"])
