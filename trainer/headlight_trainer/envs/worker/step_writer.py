"""Where a backend puts its steps, and where they are checked before the trainer sees them."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from headlight_trainer.envs.arrays import STEPS_PER_DEVICE_READ, is_tensor, to_numpy
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.envs.steps import Failure, Stat, Steps
from headlight_trainer.envs.worker.agent_slots import AgentIds, AgentSlots, too_many_agents
from headlight_trainer.envs.worker.block import Block, BlockView
from headlight_trainer.envs.worker.camera_check import CameraCheck
from headlight_trainer.envs.worker.finite_check import FiniteCheck
from headlight_trainer.envs.worker.shared_buffer import SharedBuffer
from headlight_trainer.utils import limits


class StepMessage(NamedTuple):
    """The extras of a worker's steps. Most messages have none."""

    new_blocks: list[Block]
    stats: list[Stat]
    warnings: list[str]
    failures: Sequence[Failure] = ()  # of single copies, which the worker has made again
    wrapper_state: dict[str, Any] | None = None  # the statistics that wrappers keep


class _Reserved(NamedTuple):
    steps: Steps
    ids: AgentIds
    finish: Callable[[Steps], None] | None


class StepWriter:
    """Builds a worker's messages. A backend calls `reserve` for each behavior and fills the
    arrays, and `seal` ends the message.
    """

    def __init__(
        self, shared: SharedBuffer, worker: int, workers: int, check_cameras: bool = True
    ) -> None:
        self.slots = AgentSlots(worker, workers)
        self.sealed: list[Steps] = []
        # For the next message:
        self.stats: list[Stat] = []
        self.failures: list[Failure] = []
        self.wrapper_state: dict[str, Any] | None = None
        self._shared = shared
        self._worker = worker
        self._check_cameras = check_cameras
        self._messages = 0
        self._views: dict[str, BlockView] = {}  # by behavior id, as are the checks
        self._new_blocks: list[Block] = []
        self._reserved: list[_Reserved] = []
        self._passed_on: list[Steps] = []
        self._finite_checks: dict[str, FiniteCheck] = {}
        self._camera_checks: dict[str, dict[int, CameraCheck]] = {}
        self._warnings: deque[str] = deque()
        self._warned: set[str] = set()

    def reserve(
        self,
        spec: BehaviorSpec,
        behavior_id: str,
        ids: AgentIds,
        ended: int,
        in_groups: bool = False,
        finish: Callable[[Steps], None] | None = None,
    ) -> Steps:
        """Lay out one behavior's entries. `finish` gets them once their episodes are totaled."""
        if len(ids) - ended > limits.AGENTS_PER_PLAYER:
            raise too_many_agents()
        if (view := self._views.get(behavior_id)) is None:
            self._finite_checks[behavior_id] = FiniteCheck()
            self._camera_checks[behavior_id] = {
                position: CameraCheck(spec.name, sensor)
                for position, sensor in enumerate(spec.sensors)
                if sensor.is_image and self._check_cameras
            }
        if view is None or len(ids) > view.block.capacity:
            view = self._claim_block(spec, behavior_id, len(ids))
        steps = view.steps(ended, len(ids) - ended, in_groups)
        steps.terminated.fill(False)
        steps.non_finite.fill(False)
        steps.action_mask.fill(True)
        self._reserved.append(_Reserved(steps, ids, finish))
        return steps

    def pass_on(self, steps: Steps) -> None:
        """Add steps that the backend has made and checked itself, in the trainer's process."""
        if steps.behavior_id not in self._views:
            self.reserve(steps.spec, steps.behavior_id, [0], 0)  # which announces the behavior
            self._reserved.pop()
        self._look_at_cameras(steps, ())
        self._passed_on.append(steps)

    def mark_non_finite(self, steps: Steps, entries: np.ndarray, source: str) -> None:
        """Report NaN or infinity that was seen before a conversion hid it."""
        self._finite_checks[steps.behavior_id].mark(steps, entries, source)

    def warn_once(self, text: str) -> None:
        """Send a warning with the next message, unless it was sent before. Any thread may."""
        if text not in self._warned:
            self._warned.add(text)
            self._warnings.append(text)

    def seal(self, stats: Sequence[Stat] = ()) -> StepMessage:
        """Check and count the reserved steps, which are then `sealed`."""
        for steps in self.sealed:
            counts = self._views[steps.behavior_id].counts
            counts[0] = counts[1] = 0
        self.sealed = self._passed_on
        for steps, ids, finish in self._reserved:
            self._inspect(steps, ids, finish)
            counts = self._views[steps.behavior_id].counts
            counts[0], counts[1] = steps.ended, len(ids) - steps.ended
            counts[2] = steps.groups is not None
            self.sealed.append(steps)
        self.slots.end_message()
        if self.slots.vanished:
            self.warn_once(
                "Some agents have vanished without ending their episodes. Those count as "
                "truncated, and their returns are not shown. End an agent's episode as it goes."
            )
        warnings = [self._warnings.popleft() for _ in range(len(self._warnings))]
        message = StepMessage(
            self._new_blocks, [*stats, *self.stats], warnings, self.failures, self.wrapper_state
        )
        self._new_blocks, self.stats, self.failures, self.wrapper_state = [], [], [], None
        self._messages += 1
        self.discard()
        return message

    def forget_episodes(self) -> None:
        """Drop all open episodes, as a reset does."""
        self.slots.clear()
        self._finite_checks = {behavior_id: FiniteCheck() for behavior_id in self._finite_checks}

    def discard(self) -> None:
        self._reserved, self._passed_on = [], []

    def _claim_block(self, spec: BehaviorSpec, behavior_id: str, entries: int) -> BlockView:
        others = [view.block for key, view in self._views.items() if key != behavior_id]
        room = limits.STEP_BYTES - sum(len(block.extent) for block in others)
        block = Block.claim(self._shared, spec, behavior_id, entries, room)
        self._new_blocks.append(block)
        self._views[behavior_id] = view = BlockView(self._shared, block)
        view.steps(0, block.capacity, False).worker.fill(self._worker)
        return view

    def _inspect(self, steps: Steps, ids: AgentIds, finish: Callable[[Steps], None] | None) -> None:
        finite_check = self._finite_checks[steps.behavior_id]
        finite_check.clean(steps)
        self.slots.admit(steps, ids)
        self._warnings += filter(None, [finite_check.review(steps)])
        if finish:
            finish(steps)
        self._look_at_cameras(steps, ids)

    def _look_at_cameras(self, steps: Steps, ids: AgentIds) -> None:
        found = []
        for position, check in self._camera_checks[steps.behavior_id].items():
            frames = steps.obs[position]
            if not is_tensor(frames):
                # Only a player that draws on its own clock can repeat a frame by mistake.
                deciding = list(ids[steps.ended :]) if steps.spec.is_from_unity else ()
                found.append(check.look(frames, deciding))
            elif self._messages % STEPS_PER_DEVICE_READ == 0:
                found.append(check.look(to_numpy(frames[-1:])))
        self._warnings += filter(None, found)
