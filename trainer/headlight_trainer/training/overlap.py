"""Decides whether players step while a behavior updates."""

from collections.abc import Callable, Mapping

from headlight_trainer.training.controller import TrainerController

_FIRST_LOOK_S = 1.0
_MIN_WAITING_SHARE = 0.25
_MIN_UPDATING_SHARE = 0.05


class Overlap:
    """Turns overlapping on for each behavior, as `threaded` says or else where it pays.

    It always pays on a GPU, which learns while the host serves the players, and
    `steps_per_update: auto` needs it. Otherwise the clock decides: there must be waiting to fill
    with updates. A single player is then left alone, since its run repeats exactly.
    """

    def __init__(
        self, controller: TrainerController, workers: int, allowed: bool, say: Callable[[str], None]
    ) -> None:
        self._controller = controller
        self._workers = workers
        self._allowed = allowed
        self._say = say
        self._settled: set[str] = set()

    def review(self, seconds: Mapping[str, float]) -> None:
        if not self._allowed or len(self._settled) == len(self._controller.trainers):
            return
        waiting, updating = seconds.get("waiting", 0.0), seconds.get("updating", 0.0)
        total = waiting + updating + seconds.get("acting", 0.0)
        pays = waiting > _MIN_WAITING_SHARE * total and updating > _MIN_UPDATING_SHARE * total
        for trainer in self._controller:
            name, asked = trainer.spec.name, trainer.settings.threaded
            if name in self._settled:
                continue
            if trainer.buffer.is_fed_tensors:
                overlaps = False  # the simulator and the learner share one device
            elif asked is not None:
                overlaps = asked
            elif trainer.policy.device.type != "cpu" or trainer.has_auto_ratio:
                overlaps = True
            elif self._workers == 1:
                overlaps = False
            elif pays and total > _FIRST_LOOK_S:
                overlaps = True
            else:
                continue  # it may pay later
            self._settled.add(name)
            if not overlaps:
                continue
            if self._controller.budget.reserve_second_buffer(trainer.spec, trainer.settings):
                trainer.schedule.overlaps = True
                self._say(f"{name}'s updates overlap with collection.")
            elif asked:
                self._say(f"{name} is not threaded after all: a second buffer does not fit.")
