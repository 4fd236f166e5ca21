"""A batch of tensors whose steps stay on its device, and have the same shape every time."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from headlight_trainer.envs.arrays import STEPS_PER_DEVICE_READ, to_numpy
from headlight_trainer.envs.steps import Actions, Steps
from headlight_trainer.envs.vector.autoreset import Autoreset
from headlight_trainer.envs.vector.batch import NO_FINAL_OBS, VectorEnvBatch, last_info
from headlight_trainer.envs.vector.episode_log import EpisodeLog, Episodes
from headlight_trainer.envs.vector.seen import Seen
from headlight_trainer.envs.worker.finite_check import FiniteCheck
from headlight_trainer.envs.worker.step_writer import StepWriter


class TensorBatch(VectorEnvBatch):
    """Drives a batch of N copies in the trainer's process, with no read from its device.

    Each `Steps` has 2N entries: a last observation of each copy, and then the one that waits for
    an action. An entry that is no successor of the copy's previous one has `episode_start`. So has
    the last observation of a copy that has not ended, and whatever holds or follows a NaN.
    Finished episodes are reported in bulk, in arrays of any length on the host.

    A batch that gives no tensors, or needs the host at each step, is driven as any other.
    """

    _log: EpisodeLog | None = None
    _finished: Episodes | None = None

    def reset(self, seeds: Sequence[int] | None = None) -> None:
        self._finished, self._log = None if self._log is None else self._log.read(), None
        super().reset(seeds)
        if self.device is None or self._is_autoreset_assumed or self._ends_on_life_loss:
            return
        self._torch = torch = sys.modules["torch"]
        self._log = EpisodeLog(self.copies, self.device, self._autoreset is Autoreset.NEXT_STEP)
        self._finite_check = FiniteCheck("an observation or the reward")
        self._agents = torch.arange(self.copies, device=self.device).repeat(2)
        choices = sum(self._behavior.spec.branches)
        self._allowed = torch.ones((2 * self.copies, choices), dtype=torch.bool, device=self.device)
        self._zeros = np.zeros(2 * self.copies, np.int64), np.zeros(2 * self.copies, bool)
        self._is_cut = everyone = self._agents[: self.copies] >= 0  # from its previous entry
        self._lay_out(self._seen, torch.zeros(self.copies, device=self.device), ~everyone, everyone)

    def step(self, actions: Mapping[str, Actions]) -> None:
        if self._log is None:
            super().step(actions)
            return
        chosen = actions[self._behavior.spec.name]
        reward, terminated, truncated, info = self._step_env(chosen, self._on_device)
        is_done, last = terminated | truncated, self._seen
        if self._autoreset is Autoreset.SAME_STEP:
            final = self._reader.read_final(info, self._previous)
            last, self._gives_final_obs = (
                final or self._previous,
                self._gives_final_obs or bool(final),
            )
        self._log.add_info(last_info(info))
        # The one read: these take the numbers of the copies that have ended.
        needs_host = self._autoreset is Autoreset.DISABLED or self.parameters.samplers
        if needs_host and len(ended := to_numpy(is_done).nonzero()[0]):
            last, reward, terminated = last.copy(), reward.clone(), terminated.clone()
            self._start_episodes(ended)
        self._log.add(*self._lay_out(last, reward.detach(), terminated, is_done), is_done)
        if self._autoreset is Autoreset.NEXT_STEP:
            self._is_cut = self._is_cut | is_done

    def write(self, writer: StepWriter) -> list[Steps]:
        if self._log is None:
            return super().write(writer)
        if len(self._log) >= STEPS_PER_DEVICE_READ:
            self._finished = self._log.read()
        if self._finished:
            self._report(self._finished, writer)
            self._finished = None
        writer.pass_on(self._steps)
        return [self._steps]

    def _lay_out(
        self, last: Seen, reward: Any, terminated: Any, is_done: Any
    ) -> tuple[Any, Any, Any]:
        """Make the next `Steps`. Returns its true rewards, starts and terminations, each [2, N]."""
        torch, copies, behavior = self._torch, self.copies, self._behavior
        pairs = zip(last.obs, self._seen.obs, strict=True)
        raw = [torch.cat([self._on_device(half) for half in pair]) for pair in pairs]
        total = reward.expand(2, copies)  # finite only if all that it adds up is
        for batch in raw:
            if batch.is_floating_point():
                total = total + batch.reshape(2, copies, -1).sum(2, dtype=torch.float32)
        is_non_finite = (total * 0).isnan()
        obs = [leaf.convert(batch) for leaf, batch in zip(behavior.codec.leaves, raw, strict=True)]
        obs = [each.nan_to_num_(0, 0, 0) if each.is_floating_point() else each for each in obs]
        starts = torch.stack([~is_done, is_done]) | is_non_finite | self._is_cut
        rewards, terminations = reward.masked_fill(starts, 0), terminated & ~starts
        mask = self._allowed
        if not (last.mask is None and self._seen.mask is None):
            halves = (mask[:copies] if s.mask is None else s.mask for s in (last, self._seen))
            mask = torch.cat(list(map(self._on_device, halves)))
        self._is_cut = is_non_finite[1]
        own_mask = None if self._seen.mask is None else mask[copies:]
        self._previous = Seen([batch[copies:] for batch in raw], own_mask)
        self._steps = Steps(
            behavior.spec,
            behavior.spec.name,
            ended=copies,
            obs=tuple(obs),
            worker=self._zeros[0],
            agent=self._agents,
            reward=(rewards.clamp(-1, 1) if behavior.clips_rewards else rewards).flatten(),
            terminated=terminations.flatten(),
            action_mask=mask,
            non_finite=self._zeros[1],
            episode_start=starts.flatten(),
            episode_return=np.zeros(0),
            episode_length=np.zeros(0, np.int64),
        )
        return rewards, starts, terminations

    def _report(self, finished: Episodes, writer: StepWriter) -> None:
        steps, endings = self._steps, finished.endings
        steps.episode_return, steps.episode_length = finished.returns, finished.lengths
        terminated = np.asarray(endings.terminated)
        of_endings = replace(steps, ended=len(terminated), terminated=terminated)
        scorekeeper = self._behavior.scorekeeper
        writer.stats += scorekeeper.stats(*scorekeeper.score(of_endings, endings), keys=None)
        is_same_step = self._autoreset is Autoreset.SAME_STEP
        if is_same_step and not (self._gives_final_obs or terminated.all()):
            writer.warn_once(NO_FINAL_OBS)
        if warning := self._finite_check.review_in_bulk(steps, *finished.faults):
            writer.warn_once(warning)
