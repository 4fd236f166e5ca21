"""What every algorithm has. An algorithm says what is learned, and `learning` decides when."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from headlight_trainer.algorithms.functional import scheduled
from headlight_trainer.algorithms.reward_scale import RewardScale
from headlight_trainer.compute.group import LocalGroup
from headlight_trainer.compute.transfer import Tensors
from headlight_trainer.config.algorithms import AlgorithmTraits
from headlight_trainer.config.behavior import BehaviorSettings
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.models.batch import Batch
from headlight_trainer.models.heads import Head, PolicyHead
from headlight_trainer.models.normalized_encoder import CenteredLinear
from headlight_trainer.models.policy import Policy
from headlight_trainer.rewards import learned_signals
from headlight_trainer.storage.memory_budget import buffer_capacity, holds_observations
from headlight_trainer.storage.minibatches import gather_steps
from headlight_trainer.storage.rollout_buffer import RolloutBuffer
from headlight_xorg.errors import HeadlightError

Metrics = dict[str, float]
_Network = TypeVar("_Network", bound=nn.Module)


class AlgorithmContext(NamedTuple):
    """All that an algorithm is made from. A subclass passes it on to `super().__init__`."""

    policy: Policy
    settings: BehaviorSettings
    seed: int
    group: LocalGroup


@dataclass
class Objective:
    """A loss, and the weights that an optimizer of their own moves to minimize it.

    Attributes:
        loss: Takes a `Batch`, and returns a scalar and a dict of tensors to log, by tag.
        trains: Modules or parameters. What no objective names is trained by every one.
        every: It takes a step at each so many of the algorithm's gradient steps.
        start: The gradient steps that it sits out at first.
        max_grad_norm: Its gradient is scaled down to this norm.
        logs_norm: Whether that norm is logged, from before the clipping.
        adam_epsilon: By default, that of the hyperparameters.
    """

    loss: Callable[[Batch], tuple[Tensor, Tensors]]
    trains: Sequence[nn.Module | nn.Parameter] = ()
    every: int = 1
    start: int = 0
    max_grad_norm: float | None = None
    logs_norm: bool = False
    adam_epsilon: float | None = None

    def parameters(self) -> list[nn.Parameter]:
        return _trainable(self.trains)


class Target(NamedTuple):
    """A frozen copy of a network, which moves by `tau` toward it at `every` gradient steps."""

    network: nn.Module
    source: nn.Module
    tau: float
    every: int

    @torch.no_grad()
    def follow(self) -> None:
        """Buffers, such as BatchNorm's statistics, are copied outright, but our means move too."""
        pairs = zip(self.network.parameters(), self.source.parameters(), strict=True)
        if trained := {own: theirs for own, theirs in pairs if theirs.requires_grad}:
            torch._foreach_lerp_([*trained], [*trained.values()], self.tau)
        for layer, source in zip(self.network.modules(), self.source.modules(), strict=True):
            for own, theirs in zip(layer.buffers(False), source.buffers(False), strict=True):
                if isinstance(layer, CenteredLinear):
                    own.lerp_(theirs, self.tau)
                else:
                    own.copy_(theirs)


class Algorithm(AlgorithmTraits):
    """Improves one behavior's policy from the experience in its buffer.

    The trainer acts and fills `buffer`, and runs `update` whenever `is_due`. Checkpoints keep
    every public attribute that has `state_dict` and `load_state_dict`, under its name.
    """

    buffer_class: type[RolloutBuffer] = RolloutBuffer
    # Whether the losses depend on nothing but tensors and average with `batch.mean`, so that they
    # may be padded, replayed by a CUDA graph, and compiled. Each subclass declares it anew.
    loss_is_static = False
    gather_is_static = True  # whether `gather` reads nothing back from the device
    # The schedule sets these, once the algorithm has made its networks.
    update_schedule: Any
    max_rows: int  # that fit in one backward pass
    rows_per_pass: int  # of a forward pass over the whole buffer

    def __init_subclass__(cls) -> None:
        cls.loss_is_static = vars(cls).get("loss_is_static", False)

    def __init__(self, context: AlgorithmContext) -> None:
        self.policy = policy = context.policy
        self.settings = settings = context.settings
        self.hyper: Any = settings.hyperparameters  # an instance of `Settings`
        self.group = context.group
        self.gradient_steps = 0
        spec, device, memory = policy.spec, policy.device, settings.network_settings.memory
        self.buffer = self.buffer_class(
            spec,
            buffer_capacity(settings),
            device,
            policy.backbone.memory_size,
            memory.sequence_length if memory else 1,
            holds_observations(device, spec, settings),
        )
        for name in self.recurrent_states:
            self.buffer.add_state(name)
        self._target_links: list[Target] = []

        named = settings.reward_signals.named
        self.signal_names = list(named)  # in the order of the value heads
        self.signals = learned_signals(policy, settings.reward_signals)
        self.gammas = torch.tensor([each.gamma for each in named.values()], device=device)
        stops = [name == "extrinsic" or self.signals[name].stops_at_ends for name in named]
        self.stops_at_ends = torch.tensor(stops, device=device)
        self.reward_scale = RewardScale.if_needed(settings, device)

    @classmethod
    def make_head(cls, inputs: int, spec: BehaviorSpec, hyper: Any) -> Head:
        """Make the policy's last layers, which turn `inputs` features into actions."""
        return PolicyHead(inputs, spec.continuous, spec.branches)

    def objectives(self) -> dict[str, Objective]:
        """Declare what each gradient step minimizes, by name and in order."""
        return {}

    def target_of(self, source: _Network, tau: float = 1.0, every: int = 1) -> _Network:
        """Make a target network. After `every` gradient steps it moves by `tau` to `source`."""
        network = copy.deepcopy(source).requires_grad_(False)
        self._target_links.append(Target(network, source, tau, every))
        return network

    def advance_to(self, step: int) -> None:
        """Set what follows the count of steps. It is called before each decision."""

    def begin_update(self, progress: float) -> Metrics:
        """Set what follows a schedule, and return it for the log. `progress` runs from 0 to 1."""
        return {}

    def is_due(self) -> bool:
        """Whether to update now."""
        return self.update_schedule.is_due()

    def update(self, step: int) -> Iterator[Metrics]:
        """Learn, yielding often so that the caller can stop. What is yielded is logged."""
        return self.update_schedule.update(step)

    def gather(self, buffer: Any, first_rows: Tensor, is_padded: bool) -> Tensors:
        """Gather the columns of the minibatch whose sequences start at these rows."""
        return gather_steps(buffer, first_rows, is_padded)

    def write_back(self, tensors: Tensors) -> None:
        """Store in the buffer what the losses have kept of a minibatch."""

    def warm_up_critic(self) -> None:
        """Called when a trained policy was loaded, but its critic starts afresh."""

    def start_from_clone(self) -> None:
        """Called when the policy has been cloned, and has had no update yet."""
        self.warm_up_critic()

    def save_experience(self, folder: Path) -> None:
        """On-policy experience is stale by the time of a resume, and is not kept."""

    def load_experience(self, folder: Path) -> str | None:
        """Returns something to tell the user, if there is anything."""
        return None

    def progress_at(self, step: int) -> float:
        return min(1.0, step / self.settings.max_steps)

    def learning_rate_at(self, step: int) -> float:
        """Return the learning rate, by its schedule."""
        kind, first = self.hyper.learning_rate_schedule, self.hyper.learning_rate
        return scheduled(kind, first, 1e-10, self.progress_at(step))

    def scale(self, rewards: Tensor) -> Tensor:
        """Return the environment's rewards as the extrinsic signal pays them."""
        extrinsic = self.settings.reward_signals.extrinsic
        rewards = rewards / self.reward_scale.divisor if self.reward_scale else rewards
        return rewards * (extrinsic.strength if extrinsic else 0.0)

    def parts(self) -> dict[str, Any]:
        """Return what a checkpoint keeps, by name."""
        self.update_schedule.join()
        own = {name: each for name, each in self._held().items() if not name.startswith("_")}
        return own | self.signals | self.update_schedule.optimizers()

    def networks(self) -> list[nn.Module]:
        """List every module that it holds, the policy first and its reward signals last."""
        modules = [each for each in self._held().values() if isinstance(each, nn.Module)]
        return [*modules, *self.signals.values()]

    def target_links(self) -> list[Target]:
        """List the target networks that it still holds."""
        held = {module for network in self.networks() for module in network.modules()}
        return [target for target in self._target_links if target.network in held]

    def all_objectives(self) -> dict[str, Objective]:
        """Return the objectives, each also training the weights that nothing else claims."""
        objectives = self.objectives()
        claimed = {weight for each in objectives.values() for weight in each.parameters()}
        claimed |= {*_trainable(self.signals.values()), *self.self_trained_weights()}
        rest = [weight for weight in _trainable(self.networks()) if weight not in claimed]
        return {name: replace(o, trains=[*o.trains, *rest]) for name, o in objectives.items()}

    def self_trained_weights(self) -> list[nn.Parameter]:
        """List the weights of the optimizers that a subclass holds and steps by itself."""
        own = [each for each in vars(self).values() if isinstance(each, torch.optim.Optimizer)]
        return [weight for each in own for group in each.param_groups for weight in group["params"]]

    def learned_tensors(self) -> list[Tensor]:
        """List every tensor of the algorithm's that a gradient step may change."""
        return [x for each in self.networks() for x in (*each.parameters(), *each.buffers())]

    def missing_method(self, method: str) -> HeadlightError:
        return HeadlightError(f"The algorithm {type(self).__name__} needs a method {method}.")

    def _held(self) -> dict[str, Any]:
        held = {
            name: nn.ParameterList([value]) if isinstance(value, nn.Parameter) else value
            for name, value in vars(self).items()
        }
        return {name: value for name, value in held.items() if hasattr(value, "load_state_dict")}


def _trainable(owners: Iterable[nn.Module | nn.Parameter]) -> list[nn.Parameter]:
    """Each weight once, though two networks may share a layer."""
    weights = [w for o in owners for w in (o.parameters() if isinstance(o, nn.Module) else [o])]
    return [weight for weight in dict.fromkeys(weights) if weight.requires_grad]
