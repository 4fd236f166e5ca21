"""What every algorithm has."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from headlight_trainer.algorithms.batches import Batch
from headlight_trainer.algorithms.cloning import Cloning
from headlight_trainer.algorithms.footprint import measure_footprint
from headlight_trainer.algorithms.functional import scheduled
from headlight_trainer.algorithms.reward_scale import RewardScale
from headlight_trainer.compute import cuda_recorder
from headlight_trainer.compute.flat_adam import FlatAdam
from headlight_trainer.compute.gradient_step import (
    GradientStep,
    Objective,
    OnDone,
    Pausing,
    Piece,
    StepQueue,
)
from headlight_trainer.compute.group import LocalGroup
from headlight_trainer.compute.transfer import Result, Tensors
from headlight_trainer.config.algorithms import AlgorithmTraits
from headlight_trainer.config.behavior import BehaviorSettings
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.models.heads import Head, PolicyHead
from headlight_trainer.models.policy import Policy
from headlight_trainer.rewards import learned_signals
from headlight_trainer.storage.memory_budget import buffer_capacity, holds_observations
from headlight_trainer.storage.rollout_buffer import RolloutBuffer
from headlight_xorg.errors import HeadlightError

Metrics = dict[str, float]


class AlgorithmContext(NamedTuple):
    """All that an algorithm is made from. A subclass passes it on to `super().__init__`."""

    policy: Policy
    settings: BehaviorSettings
    seed: int
    group: LocalGroup


class Algorithm(AlgorithmTraits):
    """Improves one behavior's policy from the experience in its buffer.

    The trainer acts and fills `buffer`, and runs `update` whenever `is_due`. Checkpoints keep
    every public attribute that has `state_dict` and `load_state_dict`, under its name.
    """

    buffer_class: type[RolloutBuffer] = RolloutBuffer

    def __init__(self, context: AlgorithmContext) -> None:
        self.policy = policy = context.policy
        self.settings = settings = context.settings
        self.hyper: Any = settings.hyperparameters  # an instance of `Settings`
        self.group = context.group
        self.random = np.random.default_rng(context.seed)
        self.buffer = self.make_buffer()
        for name in self.recurrent_states:
            self.buffer.add_blank_state(name, policy.backbone.memory_size)
        self.buffer.use_device(
            policy.device, holds_observations(policy.device, policy.spec, settings)
        )
        self.overlaps = False  # whether rows may be added while an update is paused
        self.lag = 0.0  # gradient steps that were due but not yet taken as actions were chosen
        self.gradient_steps = 0
        self.graphed_steps = 0  # those that replayed a CUDA graph
        self.cloning: Cloning | None = None
        self._queue = StepQueue()
        self._was_replayed: list[bool] = []  # each part of the gradient step under way
        self._recorder = cuda_recorder.recorder_for(policy.device, "learning")
        if self._recorder:
            policy.register_state_dict_pre_hook(lambda *_: self.join())

        named = settings.reward_signals.named
        self.signal_names = list(named)  # in the order of the value heads
        self.signals = learned_signals(policy, settings.reward_signals, self.random)
        self.gammas = np.array([each.gamma for each in named.values()], np.float32)
        self.stops_at_ends = np.array(
            [name == "extrinsic" or self.signals[name].stops_at_ends for name in named]
        )
        self.extrinsic = extrinsic = settings.reward_signals.extrinsic
        self.reward_scale = (
            RewardScale(extrinsic.gamma) if extrinsic and settings.normalize_reward else None
        )

    @classmethod
    def make_head(cls, inputs: int, spec: BehaviorSpec, hyper: Any) -> Head:
        """The policy's last layers, which turn `inputs` features into actions."""
        return PolicyHead(inputs, spec.continuous, spec.branches)

    def make_buffer(self) -> RolloutBuffer:
        """The buffer that the trainer appends each step to."""
        capacity, policy = buffer_capacity(self.settings), self.policy
        return self.buffer_class(policy.spec, capacity, policy.backbone.memory_size)

    def finish_setup(self) -> None:
        """Called once, after the subclass has made its networks."""
        networks = [*self.networks(), *self.signals.values()]
        for network in networks:
            # Even a move to its own device gives an LSTM new storage, which the optimizer lacks.
            if any(each.device != self.policy.device for each in network.state_dict().values()):
                network.to(self.policy.device)
        self.footprint = measure_footprint(self.policy, networks, self.hyper.batch_size)
        self.rows_per_piece = self.footprint.rows_per_piece

    def advance_to(self, step: int) -> None:
        """Called before each decision, for what follows the count of steps."""

    def is_due(self) -> bool:
        """Whether to update now."""
        held = self.group.transitions_of(self.policy.spec.name, self.buffer.transitions)
        return held > self.hyper.buffer_size

    def may_pause(self) -> bool:
        """Whether the update under way can wait while the players take a step."""
        return False

    def update(self, step: int) -> Iterator[Metrics]:
        """Learn, yielding often so that the caller can stop. What is yielded is logged."""
        raise self._missing("update(self, step)")

    def learning_rate_at(self, step: int) -> float:
        """The learning rate, by its schedule."""
        hyper, progress = self.hyper, step / self.settings.max_steps
        return scheduled(hyper.learning_rate_schedule, hyper.learning_rate, 1e-10, progress)

    def scale(self, rewards: np.ndarray) -> np.ndarray:
        """The environment's rewards, as the extrinsic signal pays them."""
        strength = self.extrinsic.strength if self.extrinsic else 0.0
        return (self.reward_scale(rewards) if self.reward_scale else rewards) * strength

    def parts(self) -> dict[str, Any]:
        """What a checkpoint keeps, by name."""
        self.join()
        parts = {
            name: value
            for name, value in vars(self).items()
            if not name.startswith("_") and hasattr(value, "load_state_dict")
        }
        for name, signal in self.signals.items():
            parts |= {name: signal, f"{name}_optimizer": signal.optimizer}
        return parts | ({"cloning_optimizer": self.cloning.optimizer} if self.cloning else {})

    def join(self) -> None:
        """Have all later work on the device come after the gradient steps that are queued."""
        if self._recorder:
            self._recorder.join()

    def networks(self) -> list[nn.Module]:
        """The policy, its critics and their targets."""
        kept = [part for part in self.parts().values() if isinstance(part, nn.Module)]
        return [network for network in kept if network not in self.signals.values()]

    def gradient_of(self, weight: Tensor) -> Tensor | None:
        """The latest gradient of a weight that one of our optimizers holds."""
        for part in self.parts().values():
            if isinstance(part, FlatAdam) and any(weight is each for each in part.parameters):
                return part.gradient_for(weight)
        return None

    def warm_up_critic(self) -> None:
        """Called when a trained policy was loaded, but its critic starts afresh."""

    def save_experience(self, folder: Path) -> None:
        """On-policy experience is stale by the time of a resume, and is not kept."""

    def load_experience(self, folder: Path) -> str | None:
        """Returns something to tell the user, if there is anything."""
        return None

    def _missing(self, method: str) -> HeadlightError:
        return HeadlightError(f"The algorithm {type(self).__name__} needs a method {method}.")

    def _start_cloning(
        self, optimizer: FlatAdam, parameters: Iterable[nn.Parameter] | None = None
    ) -> None:
        """Cloning trains `parameters`, by default the policy's. They are `optimizer`'s first."""
        if self.settings.behavioral_cloning:
            own = optimizer.for_first(parameters or self.policy.parameters())
            self.cloning = Cloning(self.policy, self.settings, own, self.random)

    def _objective(
        self, loss: Callable[[Batch], Any], optimizer: FlatAdam, **options: Any
    ) -> Objective:
        """`loss` returns what to minimize, and other tensors by name."""

        def of_tensors(tensors: Tensors) -> tuple[Tensor, Tensors]:
            result = loss(Batch(tensors, self.policy))
            if not isinstance(result, tuple):
                raise HeadlightError(
                    f"{loss.__qualname__} must return two things: the loss, and a dict of tensors "
                    "to log, which may be empty."
                )
            return result

        return Objective(of_tensors, optimizer, **options)

    def _changed_by_a_step(self) -> list[Tensor]:
        """All that a gradient step may write, so that the trial of a graph can be undone."""
        tensors: list[Tensor] = []
        for part in self.parts().values():
            if isinstance(part, FlatAdam):
                tensors += part.changed_by_a_step()
            elif isinstance(part, nn.Module):
                tensors += [*part.parameters(), *part.buffers()]
        return tensors

    def _take(self, step: GradientStep, pieces: Sequence[Piece], lr: float) -> Pausing[Result]:
        """Take one part of a gradient step, such as the policy's or a reward signal's."""
        result = yield from step(pieces, lr)
        self._was_replayed.append(step.was_replayed)
        return result

    def _train_signals(
        self, buffer: RolloutBuffer, rows: np.ndarray, most: int, on_done: OnDone
    ) -> Pausing[None]:
        """A gradient step of each reward signal, on rows of which there could have been `most`."""
        for signal in self.signals.values():
            pieces = signal.pieces_of(buffer, rows, most, self.rows_per_piece)
            result = yield from self._take(signal.step, pieces, signal.settings.learning_rate)
            self._queue.add(result, on_done)

    def _count_gradient_step(self) -> None:
        self.gradient_steps += 1
        self.graphed_steps += bool(self._was_replayed) and all(self._was_replayed)
        self._was_replayed.clear()
