"""Reads observations and action masks from what a batch's `reset` and `step` return."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from headlight_trainer.envs.arrays import is_tensor, library_of, to_numpy
from headlight_trainer.envs.gymnasium.codec import SpaceCodec


class Seen(NamedTuple):
    """The observations and action masks of some copies."""

    obs: list[Any]  # a batch for each leaf, which may be a tensor on any device
    mask: Any  # [copies, choices] bool, or None if everything is allowed

    def of(self, copies: np.ndarray) -> "Seen":
        mask = None if self.mask is None else self.mask[copies]
        return Seen([batch[copies] for batch in self.obs], mask)

    def copy(self) -> "Seen":
        return Seen([library_of(each).asarray(each, copy=True) for each in self.obs], self.mask)


class SeenReader:
    """Finds a mask in the observations, the info, or else the batch's method `action_masks`."""

    def __init__(
        self, codec: SpaceCodec, copies: int, action_masks: Callable[[], Any] | None
    ) -> None:
        self._codec, self._copies, self._action_masks = codec, copies, action_masks

    def read(self, obs: Any, info: Mapping[str, Any]) -> Seen:
        if (given := self._codec.mask_in(obs, info)) is None and self._action_masks:
            given = self._action_masks()
        batches = [leaf.of_batch(obs, self._copies) for leaf in self._codec.leaves]
        return Seen(batches, self._read_masks(given, info.get("_action_mask")))

    def read_final(self, info: Mapping[str, Any], before: Seen) -> Seen | None:
        """Read the last observations in `info`. Only those of the copies that ended are real."""
        codec, infos = self._codec, info.get("final_info")
        if (final := info.get("final_obs", info.get("final_observation"))) is None:
            return None
        infos, is_given = {} if infos is None else infos, None
        if has_entry_for_each(final):
            filler = next(each for each in final if each is not None)
            final = [filler if each is None else each for each in final]
            batches = [leaf.collect(final) for leaf in codec.leaves]
            given = _unless_all_none([codec.mask_in(each) for each in final])
        else:
            batches = [leaf.of_batch(final, self._copies) for leaf in codec.leaves]
            given = codec.mask_in(final)
        if given is None and codec.actions.branches:
            if has_entry_for_each(infos):
                given = _unless_all_none([(each or {}).get("action_mask") for each in infos])
            else:
                given, is_given = infos.get("action_mask"), infos.get("_action_mask")
        if given is None and (self._action_masks or "final_info" not in info):
            return Seen(batches, before.mask)  # the last mask went with the reset
        return Seen(batches, self._read_masks(given, is_given))

    def _read_masks(self, given: Any, is_given: Any) -> Any:
        codec, copies, branches = self._codec, self._copies, self._codec.actions.branches
        if given is None:
            return None
        if has_entry_for_each(given):
            return np.concatenate([codec.read_mask(each, 1) for each in given])
        if is_tensor(given) and is_given is None and given.numel() == copies * sum(branches):
            # It stays on its device. A branch that allows nothing allows everything.
            parts = (given.reshape(copies, -1) != 0).split(branches, 1)
            return library_of(given).cat([part | ~part.any(1, keepdim=True) for part in parts], 1)
        mask = codec.read_mask(given, copies)
        return mask if is_given is None else mask | ~to_numpy(is_given)[:, None]


def has_entry_for_each(values: Any) -> bool:
    """Tell whether `values` holds an object for each copy, as opposed to being one batch."""
    return isinstance(values, list) or (isinstance(values, np.ndarray) and values.dtype == object)


def _unless_all_none(values: list[Any]) -> Any:
    return values if any(each is not None for each in values) else None
