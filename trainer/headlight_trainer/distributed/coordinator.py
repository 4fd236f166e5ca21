"""Keeps the ranks in agreement, while each collects at its own pace.

Ranks add up a few numbers in rounds that nobody waits for. All see the same sums in the same order,
so all make the same blocking calls after the same round, and none can be left waiting alone.
"""

import hashlib
import io
import time
from collections.abc import Callable
from typing import Self

import torch

from headlight_trainer.checkpoints.checkpoint import Checkpoint
from headlight_trainer.distributed.process_group import PendingSums, ProcessGroup, RankLost
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.training.behavior_trainer import BehaviorTrainer
from headlight_trainer.training.controller import TrainerController
from headlight_trainer.training.restore import restore
from headlight_trainer.utils.stopping import StopRequest
from headlight_xorg.errors import HeadlightError

_ROUND_EVERY_S = 0.01
_MEET_EVERY_S = 1.0
_MAX_ROUND_S = 5.0
_FIRST_STEPS = 256


class DistributedCoordinator:
    """Wraps the training loop of one rank among several. The loop calls `poll` on every turn."""

    wait_s = 0.005  # the longest that the loop may wait for its players

    def __init__(
        self,
        group: ProcessGroup,
        controller: TrainerController,
        stop: StopRequest,
        say: Callable[[str], None],
    ) -> None:
        self._group = group
        self._controller = controller
        self._stop = stop
        self._say = say
        self._shared: dict[str, BehaviorTrainer] = {}  # those that every rank has, in one order
        self._round: PendingSums | None = None
        self._round_at = self._met_at = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        if self._stop:
            self._group.announce_stop()
            return kind is RankLost  # ranks leave one after another, and a frozen one never does
        if kind is None:
            self._check_agreement()
        return False

    def poll(self) -> None:
        """Start or finish a round. A behavior's update is then due on every rank or on none."""
        self._group.pooled_transitions.clear()
        if self._round is None:
            if time.monotonic() - self._round_at > _ROUND_EVERY_S:
                held = [trainer.buffer.transitions for trainer in self._shared.values()]
                self._round = self._group.start_all_reduce([self._wants_to_meet(), *held])
        elif self._round.work.is_completed() or self._is_far_ahead(self._round):
            wishes, *pooled = self._group.finish(self._round)
            self._round, self._round_at = None, time.monotonic()
            if wishes or any(map(_is_full, self._shared.values(), pooled)):
                self._meet()

    def _is_far_ahead(self, pending: PendingSums) -> bool:
        """Whether to wait for the others, so that a frozen rank cannot make this one grow."""
        return time.monotonic() - pending.began_at > _MAX_ROUND_S or any(
            _is_full(trainer, trainer.buffer.transitions) for trainer in self._controller
        )

    def _wants_to_meet(self) -> bool:
        if len(self._controller.trainers) > len(self._shared):
            return True
        for trainer in self._shared.values():
            steps = trainer.unreported_steps * self._group.size
            # Early on the normalizers move fast, and at the end the count should be near exact.
            left = trainer.settings.max_steps - trainer.step
            if steps and steps >= min(max(_FIRST_STEPS, trainer.step / 4), left):
                return True
        return time.monotonic() - self._met_at > _MEET_EVERY_S

    def _meet(self) -> None:
        new_specs = [each.spec for each in self._controller if each.spec.name not in self._shared]
        own = {name: trainer.take_report() for name, trainer in self._shared.items()}
        everyone = self._group.all_gather((new_specs, own))
        for name, trainer in self._shared.items():
            reports = [theirs[name] for _, theirs in everyone]
            trainer.merge(reports)
            self._group.pooled_transitions[name] = sum(each.transitions for each in reports)
        for spec in (spec for specs, _ in everyone for spec in specs):
            self._share(spec)
        self._met_at = time.monotonic()

    def _share(self, spec: BehaviorSpec) -> None:
        """Give this rank a behavior with rank 0's weights, even if its players lack it."""
        trainer = self._controller.admit(spec)
        if spec.name in self._shared:
            return
        stream = io.BytesIO()
        if self._group.rank.number == 0:
            torch.save(trainer.checkpoint().parts, stream)
        step, data = self._group.broadcast((trainer.step, stream.getvalue()))
        if self._group.rank.number:
            parts = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
            checkpoint = Checkpoint(step, spec, trainer.settings.plain(), parts)
            restore(trainer, checkpoint, weights_only=False)
            trainer.buffer.clear()  # it was collected with other weights
        self._shared[spec.name] = trainer
        # To the end, so that every rank updates its behaviors in one order.
        trainers = self._controller.trainers
        trainers[spec.name] = trainers.pop(spec.name)

    def _check_agreement(self) -> None:
        digest = hashlib.sha256()
        for trainer in self._shared.values():
            for tensor in trainer.policy.state_dict().values():
                digest.update(tensor.cpu().numpy().tobytes())
        if len(set(self._group.all_gather(digest.hexdigest()))) > 1:
            raise HeadlightError(
                "The ranks ended with different weights; the model is rank 0's. Run the same "
                "headlight, config and kind of processor on every machine."
            )
        self._say(f"All {self._group.size} ranks hold the same weights.")


def _is_full(trainer: BehaviorTrainer, transitions: float) -> bool:
    return not trainer.finished and transitions > trainer.settings.hyperparameters.buffer_size
