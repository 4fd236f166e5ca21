"""`headlight.load`: a trained policy in the caller's own process."""

import contextlib
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from headlight_trainer.envs.arrays import to_numpy
from headlight_trainer.envs.gymnasium.codec import SpaceCodec
from headlight_trainer.envs.gymnasium.wrappers import restore_wrapper_state
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.models.actor import Actor, ActorState
from headlight_trainer.runners.evaluation.sources import open_source
from headlight_xorg.errors import HeadlightError


class TrainedPolicy:
    """Chooses an environment's actions from its observations, on the CPU."""

    def __init__(self, actor: Actor, spaces: Mapping[str, Any] | None) -> None:
        self._actor = actor
        self._codec = SpaceCodec.from_json(spaces) if spaces else SpaceCodec.of_sensors(actor.spec)
        self.behavior = actor.spec.name
        self.observation_space = self._codec.observation_space
        self.action_space = self._codec.action_space

    def predict(
        self,
        obs: Any,
        state: ActorState | None = None,
        deterministic: bool = True,
        *,
        episode_start: Any = None,
        action_masks: Any = None,
    ) -> tuple[Any, ActorState | None]:
        """Return the action for one observation, or the actions for a batch, and the next state.

        `state` holds the memory and the stacked frames, and is None for a policy with neither.
        Pass it back at each step, and None at an episode's start; in a batch, `episode_start` says
        which entries have just begun one. `action_masks` has 1 for each allowed choice.
        """
        actor, codec = self._actor, self._codec
        seen = codec.observe(obs, actor.spec.critic_only)
        count = len(seen.sensors[0])
        if not all(np.isfinite(each).all() for each in seen.sensors if each.dtype != np.uint8):
            raise HeadlightError("The observation holds NaN or infinity.")
        starts = np.full(count, state is None)
        if state is None:
            state = actor.initial_state(count)
        elif not isinstance(state, ActorState) or len(state.memory) != count:
            raise HeadlightError(
                f"`state` must be what predict returned for a batch of the same size, {count}. "
                "To start afresh, pass None."
            )
        if episode_start is not None:
            if (given := np.ravel(to_numpy(episode_start))).size not in (1, count):
                raise HeadlightError(f"episode_start has {given.size} entries, and needs {count}.")
            starts |= given.astype(bool)
        mask = seen.action_mask if action_masks is None else codec.read_mask(action_masks, count)
        if mask is None:
            mask = np.ones((count, sum(actor.spec.branches)), bool)
        actions, state = actor.act(seen.sensors, mask, state, starts, deterministic)
        action = (
            codec.actions.batched(actions) if seen.is_batched else codec.actions.single(actions)[0]
        )
        return action, state if actor.memory_size or state.frames else None


def load(
    path: str | os.PathLike[str],
    behavior: str | None = None,
    *,
    best: bool = False,
    env: Any = None,
) -> TrainedPolicy:
    """Load a policy from a run's folder, a checkpoint or an ONNX file.

    A run with several behaviors needs one's name. `best` takes its best checkpoint, and not the
    latest. A checkpoint that names the user's own encoder or algorithm imports it.

    A policy that was trained under a wrapper such as NormalizeObservation needs `env`, wrapped in
    the same way. Its wrappers get the statistics of training, frozen.
    """
    source = open_source(Path(path), warnings.warn, best)
    if behavior is None and len(source.specs) == 1:
        (behavior,) = source.specs
    if behavior not in source.specs:
        names = ", ".join(map(repr, source.specs))
        raise HeadlightError(f"{path} holds {names}. Pass one of these as `behavior`.")
    spec = source.specs[behavior]
    missing = state = (spec.spaces or {}).get("wrappers", {})
    if env is not None:
        missing = restore_wrapper_state(env, state, freeze=True)
    if needed := [name for name in missing if not name.endswith("return_rms")]:
        raise HeadlightError(
            f"This policy needs observations normalized by {', '.join(needed)}. Wrap your "
            "environment as for training, and pass it as load(..., env=env) to get the statistics."
        )
    live = None if spec.spaces else _spec_of_environment(source.configuration)
    actor = (live and source.actor(behavior, live)) or source.actor(behavior)
    assert actor
    return TrainedPolicy(actor, live.spaces if live and actor.spec.fits(live) else spec.spaces)


def _spec_of_environment(stored: Path | None) -> BehaviorSpec | None:
    """Runs of format 1 did not save their spaces, so their Gymnasium environment is asked."""
    # Imported here, so that loading any other policy does not wait for them.
    from headlight_trainer.config.env_names import is_gym_id
    from headlight_trainer.config.resolve import Request
    from headlight_trainer.config.stored import read_stored
    from headlight_trainer.envs.gymnasium.factory import EnvFactory
    from headlight_trainer.envs.python.making import open_batch
    from headlight_trainer.envs.worker.shared_buffer import SharedBuffer
    from headlight_trainer.envs.worker.step_writer import StepWriter

    env = stored and read_stored(stored).get(("env_settings", "env_path"))
    if not (env and is_gym_id(str(env))):
        return None
    options = Request(stored).resolve().gym_settings.model_dump()
    factory = EnvFactory(str(env), options, saved_spaces={"": {}}, seeds_globals=False)
    try:
        with (
            contextlib.chdir(Path.cwd()),
            contextlib.closing(SharedBuffer.create()) as shared,
            contextlib.closing(open_batch(factory, [0])) as batch,
        ):
            return batch.write(StepWriter(shared, 0, 1))[0].spec
    except HeadlightError as error:
        raise HeadlightError(
            f"This run did not save its spaces, and {env} cannot be made to learn them. {error}"
        ) from None
