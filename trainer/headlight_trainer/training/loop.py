"""Receive, store, act, send, update when due, report."""

from collections.abc import Callable

from headlight_trainer.compute.transfer import pinned_bytes, pins_memory
from headlight_trainer.envs.manager import EnvManager
from headlight_trainer.training.controller import TrainerController
from headlight_trainer.training.overlap import Overlap
from headlight_trainer.training.run_logger import RunLogger
from headlight_trainer.utils.stopping import StopRequest


def run_loop(
    env_manager: EnvManager,
    controller: TrainerController,
    overlap: Overlap,
    logger: RunLogger,
    stop: StopRequest,
    synchronize: Callable[[], None] = lambda: None,
    wait_s: float = 0.2,
) -> None:
    """Train until done or stopped. Ranks `synchronize` at least once every `wait_s`."""
    pool, timers = env_manager.pool, logger.timers
    if pins_memory(controller.device):
        pool.stage_in(pinned_bytes)
    while not (stop or controller.finished):
        env_manager.restart_dead_displays()
        polled = pool.recv(wait_s)
        timers.lap("waiting" if controller.trainers else "starting")

        env_manager.check_renderer(polled)
        replies = controller.decide(polled, pool.settings.workers)
        if command := controller.new_command():
            pool.set_command(command)
        pool.send(replies)
        timers.lap("acting")

        synchronize()
        overlap.review(timers.seconds)
        for trainer in controller:
            for _ in trainer.learn(pool.has_ready):
                logger.tick()
                if stop:
                    break
        timers.lap("updating")

        logger.write_what_is_due()
        timers.lap("saving")
