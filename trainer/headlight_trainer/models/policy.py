"""The network that acts. Export, evaluation and self-play need it without an algorithm."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from headlight_trainer.compute.cuda_graphs import GraphedFunction
from headlight_trainer.compute.group import ALONE, LocalGroup
from headlight_trainer.compute.transfer import Arrays, Lookup, Tensors, upload
from headlight_trainer.config.network import NetworkSettings
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.envs.steps import Actions, Steps
from headlight_trainer.models.backbone import Backbone
from headlight_trainer.models.heads import Head
from headlight_trainer.models.normalization import Preprocessor, as_float
from headlight_trainer.models.placement import layer_statistics, place
from headlight_trainer.storage.rollout_buffer import RolloutBuffer
from headlight_xorg.errors import HeadlightError

_FEWEST_GRAPHED_AGENTS = 16  # fewer take a GPU just as long


class Decision(NamedTuple):
    """The actions of N agents, with what a buffer keeps of how they were chosen."""

    continuous: np.ndarray
    discrete: np.ndarray
    log_prob: np.ndarray
    memory_after: np.ndarray
    sent_continuous: np.ndarray  # what the environment gets, in -1..1


class Policy(nn.Module):
    """Turns observations into actions: `inputs` normalizes, `backbone` encodes, `head` chooses."""

    def __init__(
        self,
        spec: BehaviorSpec,
        network: NetworkSettings,
        device: torch.device,
        make_head: Callable[[int], Head],
        group: LocalGroup = ALONE,
    ) -> None:
        """`make_head` gets the number of the backbone's outputs."""
        super().__init__()
        self.spec = spec
        self.device = device
        self.deterministic = network.deterministic
        # Among ranks, the normalizers move only by what all have pooled.
        self.inputs = Preprocessor(
            spec.stacked_sensors, network.normalize, updates_itself=group.size == 1
        )
        self.backbone = Backbone(spec.stacked_sensors, network)
        self.head: Any = make_head(self.backbone.outputs)  # each algorithm knows its own kind
        place(self, device)
        self.observers = [self.inputs]  # those that learn their moments from what agents see
        self._choosers = {
            deterministic: GraphedFunction(
                "acting",
                functools.partial(self._choose, deterministic=deterministic),
                device,
                "acting",
                state=lambda: layer_statistics([self]),
            )
            for deterministic in (False, True)
        }

    def tensor(self, values: np.ndarray) -> Tensor:
        return upload(values, self.device)

    def prepare(self, obs: Sequence[np.ndarray]) -> list[Tensor]:
        """Each sensor's observations as networks take them."""
        return list(map(as_float, self.inputs([self.tensor(values) for values in obs])))

    def answer(self, steps: Steps, buffer: RolloutBuffer, *, observe: bool = False) -> Actions:
        """Store the steps, and choose the actions of the agents that wait in one forward pass."""
        rows = buffer.append(steps)
        if not len(rows):
            return Actions(*buffer.read(rows, "continuous", "discrete"))
        if observe:
            for observer in self.observers:
                observer.observe(functools.partial(_seen, steps, buffer, rows))
        obs = buffer.select_obs(rows)
        decision = self.act(obs, *buffer.read(rows, "action_mask", "memory"))
        buffer.write(
            rows,
            continuous=decision.continuous,
            discrete=decision.discrete,
            log_prob=decision.log_prob,
            memory_after=decision.memory_after,
        )
        return Actions(decision.sent_continuous, decision.discrete)

    def act(self, obs: Sequence[Any], action_mask: np.ndarray, memory: np.ndarray) -> Decision:
        """Choose for N agents. An action that is not a number raises, and is never returned."""
        decision = self._act_in_torch(obs, action_mask, memory)
        sent = decision.sent_continuous
        if sent.size and math.isnan(np.vdot(sent, sent)):  # they are clipped, so none is infinite
            raise HeadlightError(
                f"The actions of '{self.spec.name}' became NaN or infinite, and were not sent. If "
                "its observations can be huge, set network_settings.normalize: true; otherwise "
                "lower learning_rate. Then continue with --resume."
            )
        return decision

    def _act_in_torch(
        self, obs: Sequence[np.ndarray | Lookup], action_mask: np.ndarray, memory: np.ndarray
    ) -> Decision:
        arrays: Arrays = {f"obs_{at}": values for at, values in enumerate(obs)}
        arrays |= {"action_mask": action_mask, "memory": memory}
        count, choose = len(action_mask), self._choosers[bool(self.deterministic)]
        if choose.recorder:
            # Rounded up to a power of two, so that a few graphs serve any number of agents.
            size = max(_FEWEST_GRAPHED_AGENTS, 1 << (count - 1).bit_length())
            arrays = arrays if size == count else _repeated(arrays, np.arange(size) % count)
        return Decision(*(output[:count] for output in choose(arrays).read().values()))

    @torch.no_grad()
    def _choose(self, given: Tensors, deterministic: bool) -> Tensors:
        inputs = self.inputs([given[f"obs_{at}"] for at in range(len(self.spec.sensors))])
        features, state = self.backbone.step(self.backbone(inputs), given["memory"])
        choice = self.head.choose(features, given["action_mask"], deterministic)
        outputs = (*choice, state, self.head.for_environment(choice.continuous))
        return dict(zip(Decision._fields, outputs, strict=True))


def _seen(steps: Steps, buffer: RolloutBuffer, rows: np.ndarray, sensor: int) -> np.ndarray:
    """What the agents that wait see, from the host's copy if that is all of it."""
    values = steps.obs[sensor]
    if steps.spec.stack == 1 and isinstance(values, np.ndarray):
        return values[steps.ended :].copy()
    return buffer.obs_of(sensor, rows)


def _repeated(arrays: Arrays, entries: np.ndarray) -> Arrays:
    """These entries of each array. Sensors go on sharing their row numbers."""
    repeated: Arrays = {}
    rows = None
    for name, values in arrays.items():
        if isinstance(values, Lookup):
            rows = values.rows.take(entries, axis=0) if rows is None else rows
            repeated[name] = Lookup(values.column, rows)
        else:
            repeated[name] = values.take(entries, axis=0)
    return repeated
