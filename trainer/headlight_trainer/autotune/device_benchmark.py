"""Times a behavior's acting and learning on made-up steps, to choose its device."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from headlight_trainer.config.behavior import BehaviorSettings
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.envs.steps import Steps
from headlight_trainer.training.behavior_trainer import BehaviorTrainer

_SECONDS = 0.5
_WARM_ROUNDS = 2  # which load kernels and record graphs
_MAX_SLOWDOWN = 5.0  # against the best device so far, at which the timing is given up


class Workload(NamedTuple):
    """A behavior to time."""

    spec: BehaviorSpec
    settings: BehaviorSettings
    agents: int  # that decide together


def time_devices(
    workloads: Sequence[Workload], devices: Sequence[torch.device]
) -> dict[str, float]:
    """By device, the seconds for a step of all behaviors; infinite if far behind another."""
    costs: dict[str, float] = {}
    for device in devices:
        max_cost_s = _MAX_SLOWDOWN * min(costs.values(), default=math.inf)
        costs[str(device)] = sum(
            _seconds_per_step(workload, device, max_cost_s) for workload in workloads
        )
    return costs


def describe_costs(costs: Mapping[str, float]) -> str:
    """The result of `time_devices` as steps a second."""
    return ", ".join(
        f"{device} far slower" if math.isinf(cost) else f"{device} {1 / cost:,.0f} steps/s"
        for device, cost in costs.items()
    )


def _seconds_per_step(workload: Workload, device: torch.device, max_cost_s: float) -> float:
    settings, repeats = _shortened(workload)
    trainer, steps = BehaviorTrainer(workload.spec, settings, device, seed=0), _made_up(workload)
    costs: list[float] = []
    until = math.inf
    while len(costs) <= _WARM_ROUNDS or time.perf_counter() < until:
        if len(costs) == _WARM_ROUNDS:
            until = time.perf_counter() + _SECONDS
        cost = math.inf
        for cost in _round(trainer, steps, repeats):
            if costs and min(cost, *costs) > max_cost_s:
                return math.inf
        costs.append(cost)
    return float(np.median(costs[_WARM_ROUNDS:]))


def _round(trainer: BehaviorTrainer, steps: Steps, repeats: int) -> Iterator[float]:
    """Acts until an update is due and makes it. Yields the cost per step so far."""
    taken, acting_s, has_updated = 0, 0.0, False
    while not has_updated:
        began = time.perf_counter()
        trainer.decide([steps])
        acted = time.perf_counter()
        taken, acting_s = taken + steps.deciding, acting_s + acted - began
        for _ in trainer.learn():
            has_updated = True
            yield (acting_s + repeats * (time.perf_counter() - acted)) / taken
    if trainer.policy.device.type == "cuda":
        torch.cuda.synchronize()
    yield (acting_s + repeats * (time.perf_counter() - acted)) / taken


def _shortened(workload: Workload) -> tuple[BehaviorSettings, int]:
    """Settings that update soon, and how many such updates the real ones make for each step."""
    hyper = workload.settings.hyperparameters
    change: dict[str, int] = {"num_epoch": 1, "buffer_init_steps": 0}
    if workload.settings.traits.on_policy:
        change["buffer_size"] = hyper.batch_size
    else:
        change["buffer_size"] = 8 * max(hyper.batch_size, workload.agents)
    change = {key: value for key, value in change.items() if hasattr(hyper, key)}
    repeats = getattr(hyper, "num_epoch", 1)
    sooner = {"hyperparameters": hyper.model_copy(update=change), "behavioral_cloning": None}
    return workload.settings.model_copy(update=sooner | {"max_steps": 2**62}), repeats


def _made_up(workload: Workload) -> Steps:
    random = np.random.default_rng(0)
    steps = Steps.zeros(workload.spec, workload.agents)
    steps.agent[:], steps.action_mask[:] = np.arange(workload.agents), True
    steps.reward[:] = random.random(workload.agents)
    for values in steps.obs:
        values[:] = random.random(values.shape) * (255 if values.dtype == np.uint8 else 1)
    return steps
