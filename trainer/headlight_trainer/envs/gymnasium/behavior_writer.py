"""Writes what a Python environment gave for one behavior into a message."""

import re
from collections.abc import Sequence
from dataclasses import replace
from types import NoneType
from typing import Any

import numpy as np

from headlight_trainer.envs.arrays import cast, is_tensor, library_of, to_numpy
from headlight_trainer.envs.cameras import MAX_LABEL, MIN_CAMERA_SIDE
from headlight_trainer.envs.gymnasium.codec import SpaceCodec
from headlight_trainer.envs.gymnasium.factory import EnvFactory
from headlight_trainer.envs.gymnasium.observations import Leaf, declared_kind, name_of
from headlight_trainer.envs.gymnasium.scores import Endings, Scorekeeper
from headlight_trainer.envs.spec import FRAME_SENSOR, BehaviorSpec, Sensor
from headlight_trainer.envs.steps import EPISODE_STARTED, GAME_OVER, Aggregation, Stat, Steps
from headlight_trainer.envs.worker.agent_slots import AgentIds
from headlight_trainer.envs.worker.finite_check import non_finite_entries
from headlight_trainer.envs.worker.step_writer import StepWriter

_PICTURE_NAME = re.compile("camera|render|pixel|rgb", re.IGNORECASE)


class BehaviorWriter:
    """Converts one behavior's observations, and has its rewards clipped and its games scored."""

    def __init__(
        self,
        name: str,
        codec: SpaceCodec,
        factory: EnvFactory,
        *,
        frame: np.ndarray | None = None,
        tag_prefix: str = "Info/",
    ) -> None:
        """Given an example of a rendered `frame`, the spec has a last sensor for such frames."""
        self.codec = codec
        self.spec = codec.behavior_spec(name)
        if factory.wrapper_state and self.spec.spaces:
            self.spec.spaces["wrappers"] = factory.wrapper_state
        if frame is not None:
            film = Sensor(FRAME_SENSOR, frame.shape, "uint8")
            self.spec = replace(self.spec, sensors=(*self.spec.sensors, film))
        self.scorekeeper = Scorekeeper(tag_prefix, factory.reports_episodes)
        self.clips_rewards = bool(factory.options.get("clip_rewards"))
        self.games: dict[int, int] | None = None  # those of `EnvBatch`
        self._is_in_trainer = factory.in_process
        # The largest value so far of each byte image that may yet turn out to be a grid.
        self._peaks = {
            name_of(leaf.keys): 0.0 for leaf in codec.leaves if _may_be_grid(leaf, codec, factory)
        }

    @property
    def spec_as_seen(self) -> BehaviorSpec:
        """The spec for a run to follow, with the images that held only small values as grids."""
        grids = {name: "grid" for name, peak in self._peaks.items() if peak}
        spaces = (self.spec.spaces or {}) | {"kinds": self.codec.kinds | grids}
        return replace(self.spec, spaces=spaces)

    def write(
        self,
        writer: StepWriter,
        behavior_id: str,
        ids: AgentIds,
        obs: Sequence[Any],
        rewards: Sequence[float] | np.ndarray,
        endings: Endings | None,
        in_groups: bool = False,
        copies: Sequence[int] | None = None,
    ) -> Steps:
        """Write N entries, the endings first. `obs` has an [N, ...] batch for each leaf.

        `copies` has each entry's copy, where a copy has several agents. Otherwise `ids` has.
        """

        def finish(steps: Steps) -> None:
            games, owners = self.games, np.asarray(copies or ids if self.games else ())
            if endings:
                numbers, is_over = self.scorekeeper.score(steps, endings)
                keys = None if games is None else steps.agent
                writer.stats += self.scorekeeper.stats(numbers, is_over, keys)
                if games and copies is None:
                    report_games_over(writer, games, owners[: steps.ended][is_over].tolist())
            for entry in np.flatnonzero(steps.episode_start) if games else ():
                if games and (seed := games.get(owners[entry])) is not None:
                    key = int(steps.agent[entry])
                    writer.stats.append(Stat(EPISODE_STARTED, seed, Aggregation.SUM, agent=key))
            # Only now, so that returns are totals of the true rewards.
            if self.clips_rewards:
                steps.reward.clip(-1, 1, out=steps.reward)

        has_more = endings or self.games or self.clips_rewards
        ended = len(endings.agents) if endings else 0
        steps = writer.reserve(
            self.spec, behavior_id, ids, ended, in_groups, finish if has_more else None
        )
        steps.reward[:] = cast(np.asarray(rewards), "float32")
        if endings:
            steps.terminated[:ended] = endings.terminated
        for position, (leaf, batch) in enumerate(zip(self.codec.leaves, obs, strict=True)):
            is_bytes = leaf.sensor.dtype == "uint8"
            if is_bytes and leaf.sensor.is_image:
                self._look_before_rounding(writer, steps, leaf, batch)
            values = leaf.convert(batch)
            if self._is_in_trainer and (is_bytes or is_tensor(values)):
                steps.obs = (*steps.obs[:position], values, *steps.obs[position + 1 :])
            else:
                steps.obs[position][:] = to_numpy(values)
        return steps

    def write_masks(self, steps: Steps, masks: Sequence[Any]) -> None:
        """Write each entry's mask, given as the environment gives it, or as None."""
        kinds = set(map(type, masks))
        if kinds == {np.ndarray}:
            steps.action_mask[:] = self.codec.read_mask(np.concatenate(masks, None), len(masks))
        elif kinds != {NoneType}:
            steps.action_mask[:] = [self.codec.read_mask(given, 1)[0] for given in masks]

    def _look_before_rounding(
        self, writer: StepWriter, steps: Steps, leaf: Leaf, batch: Any
    ) -> None:
        is_rounded = batch.dtype != library_of(batch).uint8
        if is_rounded and (entries := non_finite_entries(batch)) is not None:
            writer.mark_non_finite(steps, entries, f"sensor '{leaf.sensor.name}'")
        elif self._peaks and (name := name_of(leaf.keys)) in self._peaks:
            self._peaks[name] = max(self._peaks[name], float(batch.max()))
            if self._peaks[name] > MAX_LABEL:
                del self._peaks[name]


def report_games_over(writer: StepWriter, games: dict[int, int], copies: Sequence[int]) -> None:
    """Take these copies out of an evaluation's `games`, and tell the trainer."""
    writer.stats += [Stat(GAME_OVER, games.pop(c), Aggregation.SUM) for c in copies if c in games]


def _may_be_grid(leaf: Leaf, codec: SpaceCodec, factory: EnvFactory) -> bool:
    """Bounds of 0..255 do not tell: MiniGrid has them for labels, and others for 0..1."""
    if leaf.sensor.dtype != "uint8" or codec.saved_kinds or codec.version < 3 or factory.records:
        return False
    if leaf.space.dtype != np.uint8:
        return True
    options = factory.options
    is_declared = declared_kind(leaf.keys, options.get("observations", {}))
    return not (
        any(options.get(key) for key in ("atari", "pixels", "resize", "grey"))
        or _PICTURE_NAME.search(name_of(leaf.keys))
        or (is_declared and min(leaf.sensor.shape[:2]) >= MIN_CAMERA_SIDE)
    )
