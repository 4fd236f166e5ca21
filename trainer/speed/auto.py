"""The choices behind --num-envs auto and --torch-device auto."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from trainer.config.run import RunConfig
from trainer.envs.pool import Pool
from trainer.envs.steps import Orders
from trainer.speed.sweep import RandomPlay, best_of
from trainer.stage import Stage

if TYPE_CHECKING:
    import torch

MEASURE_S = 1.0
_LOOK_S = 0.2


def best_num_envs(
    stage: Stage, config: RunConfig, orders: Orders | None, say: Callable[[str], None]
) -> int:
    say("Timing random actions, to choose --num-envs.")
    timings = list(stage.sweep(MEASURE_S, config.gym_settings.placement, orders=orders))
    count = best_of(timings).num_envs
    seen = ", ".join(f"{each.steps_per_s:,.0f} with {each.num_envs}" for each in timings)
    say(f"--num-envs auto: {count}, from steps/s of {seen}.")
    return count


def faster_device(
    gpu: "torch.device", pool: Pool, config: RunConfig, say: Callable[[str], None]
) -> "torch.device":
    """The GPU or the CPU, for the behaviours that show up in the first steps."""
    import torch

    from trainer.speed.rehearsal import Role, describe_costs, time_devices

    if gpu == (cpu := torch.device("cpu")):
        return cpu
    play = RandomPlay(pool)
    play.until_all_have_started()
    play.for_at_least(_LOOK_S)
    roles = [
        Role(spec, config.settings_of(name), play.largest_batches[name])
        for name, spec in play.specs.items()
    ]
    costs = time_devices(roles, [gpu, cpu])
    best = min(costs, key=costs.__getitem__)
    say(f"--torch-device auto: {best}, from acting and learning on {describe_costs(costs)}.")
    return torch.device(best)
