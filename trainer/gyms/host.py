"""Runs Gymnasium environments for the pool."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass

from trainer.envs.host import Launch
from trainer.envs.outbox import Outbox
from trainer.envs.steps import Actions
from trainer.envs.uplink import Uplink
from trainer.gyms.recipe import Recipe


@dataclass(frozen=True)
class GymHost:
    recipe: Recipe
    envs: int = 1  # over all workers
    in_process: bool = False
    restartable: bool = True

    def title(self, worker: int) -> str:
        return f"Environment {worker}"

    def play(self, outbox: Outbox, launch: Launch) -> Generator[None, dict[str, Actions], None]:
        """Yields with each step posted, to be sent the actions."""
        from trainer.gyms.group import Group

        own = range(launch.worker, self.envs, launch.workers)
        seeds = [launch.seed * self.envs + index for index in own]
        with closing(Group(self.recipe, seeds)) as group:
            while True:
                group.post(outbox)
                group.step((yield)[group.spec.name])

    def run(self, uplink: Uplink, launch: Launch) -> None:
        with closing(self.play(uplink, launch)) as game:
            next(game)
            while (actions := uplink.exchange()) is not None:
                game.send(actions)
