"""What a first look at a Python environment shows, and where its copies run because of it."""

import math
from typing import NamedTuple

from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.utils.cores import own_cores
from headlight_xorg.errors import HeadlightError
from headlight_xorg.system.capacity import usable_cores, usable_memory_bytes

# About what a message to a worker costs both ends; a cheaper step cannot repay it.
CHEAP_STEP_S = 100e-6
_CHEAP_LONE_STEP_S = 1e-3  # one copy has no other to step beside, so a worker only isolates it
ENVIRONMENTS_MEMORY_SHARE = 0.5  # the rest is for the trainer and its experience
EMULATOR_PACKAGES = ("ale_py", "envpool")  # whose batches are as good in several parts as in one
GOALS = ("achieved_goal", "desired_goal")  # the keys of Gymnasium-Robotics' goal interface
_WORKERS_PER_CORE = 2  # so that one steps while the other waits for its actions
# With cores to spare, only the trainer's end of a message counts, so cheaper steps move out too.
_MIN_CORES_TO_SPARE = 4
_MIN_STEP_S_TO_SPARE = 40e-6
_MIN_WORK_S_PER_MESSAGE = 200e-6


class Measurement(NamedTuple):
    """What a few random steps of an environment have shown."""

    specs: tuple[BehaviorSpec, ...]
    step_s: float | None  # of one copy; None if it crashed before it was timed
    draws: bool  # it has loaded a graphics library
    is_batched: bool = False
    copies: int | None = (
        None  # the size of a batch that has its own; 1 if seeds cannot be relied on
    )
    is_resizable: bool = True  # we can choose another size
    gives_tensors: bool = False
    can_vectorize: bool = False  # its id has a vector entry point with the same spaces
    reports_episodes: bool = False
    render_fps: float | None = None
    hints: tuple[str, ...] = ()
    memory_bytes: int = 0  # that its process does not share with others
    is_emulator: bool = False  # a batch from one of `EMULATOR_PACKAGES`
    shares_state: bool | None = False  # copies in one process disturb each other; None if untried
    uses_global_random: bool = False  # it draws from random, np.random or torch
    kept_in: str | None = None  # "trainer" or "workers", where it is still open with its `copies`

    @property
    def image_sides(self) -> list[int]:
        return [min(s.shape[:2]) for spec in self.specs for s in spec.sensors if s.is_image]

    @property
    def has_goals(self) -> bool:
        keys = {sensor.name.partition(".")[0] for spec in self.specs for sensor in spec.sensors}
        return keys >= set(GOALS)

    def is_cheap(self, lockstep: bool) -> bool:
        """Whether a step costs less than a message. A run that must repeat goes by no timing."""
        if self.draws or self.image_sides or self.step_s is None:
            return False
        return lockstep or self.is_batched or self.step_s < CHEAP_STEP_S

    def can_use_spare_cores(self, cores: float, lockstep: bool) -> bool:
        """Whether copies are quicker in workers here, even if a step is cheap."""
        is_divisible = self.is_emulator or not (self.is_batched or self.can_vectorize)
        is_worth_it = cores >= _MIN_CORES_TO_SPARE and (self.step_s or 0) >= _MIN_STEP_S_TO_SPARE
        return is_divisible and is_worth_it and not (lockstep or self.shares_state is not False)


def affordable_cores(memory_bytes: int) -> int:
    """Count the cores that this run can fill with two processes of this size each."""
    cores = own_cores()
    # Ranks and the runs of a sweep share the memory as they share the cores.
    room = ENVIRONMENTS_MEMORY_SHARE * usable_memory_bytes() * cores / usable_cores()
    return max(1, min(math.ceil(cores), int(room / max(1, _WORKERS_PER_CORE * memory_bytes))))


class Layout(NamedTuple):
    """The number of an environment's copies, and the processes that run them."""

    copies: int
    workers: int
    in_process: bool
    where: str  # in words
    adopts: bool = False  # the environment of the first look


def lay_out(
    measured: Measurement,
    envs: int,
    cores: float,
    asked: str,
    lockstep: bool,
    evaluates: bool = False,
) -> Layout:
    """Choose the processes for `envs` copies. `asked` is the value of --placement."""
    envs = envs if measured.is_resizable else measured.copies or envs
    kind = "as one batch " if measured.is_batched else ""
    in_trainer = Layout(envs, 1, True, f"{kind}in the trainer's process")
    in_one_worker = Layout(envs, 1, False, f"{kind}in a worker process")
    if measured.kept_in and envs == measured.copies and asked in ("auto", measured.kept_in):
        return (in_trainer if measured.kept_in == "trainer" else in_one_worker)._replace(
            adopts=True
        )
    if reason := _why_apart(measured, envs, asked, evaluates):
        return Layout(envs, envs, False, f"each in its own process, since {reason}")
    if asked == "trainer":
        return in_trainer
    workers = _WORKERS_PER_CORE * math.ceil(cores)
    if asked == "auto":
        step_s, is_batched = measured.step_s or 0, measured.is_batched
        if measured.can_use_spare_cores(cores, lockstep):
            if step_s < CHEAP_STEP_S and not measured.image_sides:
                workers = min(int(cores) - 1, int(envs * step_s / _MIN_WORK_S_PER_MESSAGE))
                if min(workers, envs) < 2:
                    return in_trainer
        elif is_batched:
            # Tensors stay on their device only in our process, which is worth more than a display.
            is_risky = not step_s or (measured.draws and not measured.gives_tensors)
            return in_one_worker if is_risky else in_trainer
        elif measured.is_cheap(lockstep):
            return in_trainer
        if (
            envs == 1
            and 0 < step_s < _CHEAP_LONE_STEP_S
            and not (is_batched or measured.image_sides)
        ):
            return in_trainer
    if (workers := min(workers, envs)) == 1 or not measured.is_resizable:
        return in_one_worker
    return Layout(envs, workers, False, f"over {workers} worker processes")


def _why_apart(measured: Measurement, envs: int, asked: str, evaluates: bool) -> str | None:
    """Say why each copy needs a process of its own, if it does."""
    if measured.is_batched:
        return None
    if measured.draws:
        reason, harm = "it renders", "draw into each other's frames"
    elif measured.shares_state and envs > 1:
        reason, harm = "its copies share state", "change each other's episodes"
    elif envs == 1 or asked == "trainer":
        return None
    elif measured.shares_state is None:
        return "it is slow to make or to step"
    else:
        return (
            "it draws global random numbers" if evaluates and measured.uses_global_random else None
        )
    if asked == "trainer":
        raise HeadlightError(
            f"This environment cannot run in the trainer, since {reason}: copies in one process "
            f"would {harm}. Remove --placement trainer."
        )
    return reason
