"""Finds weights that get a gradient and are never trained, which no loss or curve would show."""

import torch
from torch import nn

from headlight_trainer.learning.schedule import Schedule
from headlight_xorg.errors import HeadlightError

_MIN_RELATIVE_STEP = 1e-5  # a smaller one can be lost to rounding
_MIN_STEPS = 8  # so that an actor that sits some steps out has had its turn


class WeightCheck:
    """Remembers an algorithm's weights from before its first update."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        parts = schedule.algorithm.parts()
        if not schedule.learner.objectives:  # which others it means to train is not known
            parts = {"policy": parts["policy"]}
        self._before = {
            weight: (name, weight.detach().clone())
            for prefix, network in parts.items()
            if isinstance(network, nn.Module)
            for name, weight in network.named_parameters(prefix)
            if weight.requires_grad
        }

    def verify(self, step: int) -> bool:
        """Raise if a weight stood still that should have moved. Return whether it is done."""
        schedule, algorithm = self._schedule, self._schedule.algorithm
        if not algorithm.on_policy and algorithm.gradient_steps < _MIN_STEPS:
            return False
        schedule.join()
        lr, theirs = algorithm.learning_rate_at(step), set(algorithm.self_trained_weights())
        optimizers = schedule.optimizers().values()
        ours = {weight: size for each in optimizers for weight, size in each.unit_steps().items()}
        stuck = []
        for weight, (name, before) in self._before.items():
            if weight in theirs or not weight.equal(before):
                continue
            if weight in ours:
                size = ours[weight]
            elif schedule.learner.objectives:  # it was put in after the optimizers were made
                size = torch.full_like(before, torch.inf)
            else:
                size = torch.zeros_like(before) if weight.grad is None else weight.grad.to_dense()
            if (lr * size.abs() > _MIN_RELATIVE_STEP * before.abs()).any():
                stuck.append(name)
        if stuck:
            raise HeadlightError(
                f"These weights should have been trained by the first update, and did not move: "
                f"{', '.join(stuck)}. Make every layer in the constructor of your encoder or "
                "algorithm, and do not replace it later. If they are headlight's own layers, "
                "report this as a bug."
            )
        return True
