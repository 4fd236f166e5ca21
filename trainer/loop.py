"""Receive, store, act, send, update when due, report."""

from trainer.cast import Cast
from trainer.results.reporter import Reporter
from trainer.stage import Stage
from trainer.stopping import StopRequest

_WAIT_S = 0.2


def run_loop(stage: Stage, cast: Cast, reporter: Reporter, stop: StopRequest) -> None:
    pool, timers = stage.pool, reporter.timers
    while not (stop or cast.finished):
        stage.revive_displays()
        arrivals = pool.recv(_WAIT_S)
        timers.lap("waiting" if cast.records else "starting")

        stage.judge_renderer(arrivals.steps)
        batches = cast.sort(arrivals.steps)
        for behaviour in cast:
            for worker in arrivals.lost_workers:
                behaviour.forget_worker(worker, pool.settings.workers)
            if arrivals.stats and not behaviour.finished:
                behaviour.summary.add_stats(arrivals.stats)
        pool.send(
            reply for behaviour, batch in batches.items() for reply in behaviour.decide(batch)
        )
        timers.lap("acting")

        for behaviour in batches:
            for _ in behaviour.learn():
                reporter.show_progress()
                if stop:
                    break
        timers.lap("updating")

        reporter.write_what_is_due()
        timers.lap("saving")
