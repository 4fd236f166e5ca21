"""Stores agents' steps and chooses their actions."""

import numpy as np
import torch

from headlight_trainer.compute.cuda_graphs import GraphedFunction, padded_size
from headlight_trainer.compute.transfer import Arrays, Tensors, upload
from headlight_trainer.envs.steps import Actions, Steps
from headlight_trainer.models.placement import dynamic_layer, layer_statistics
from headlight_trainer.models.policy import Policy
from headlight_trainer.storage.rollout_buffer import NONE, RolloutBuffer


class Collector:
    """Answers a message with one function of tensors: on a GPU one upload, graph and download.

    For a batch of tensors, nothing is uploaded or downloaded.
    """

    def __init__(self, policy: Policy, buffer: RolloutBuffer) -> None:
        self.policy = policy
        self.buffer = buffer
        self.graph = GraphedFunction(
            "acting", self._act, policy.device, "acting", state=lambda: layer_statistics([policy])
        )
        self._is_reviewed = False

    def review(self) -> None:
        """Use graphs only while no code of the user's would be frozen by them."""
        self._is_reviewed = True
        self.graph.is_static = self.buffer.holds_observations and not dynamic_layer([self.policy])

    def answer(self, steps: Steps) -> Actions:
        """Store the steps, and return the actions of the agents that wait."""
        if not self._is_reviewed:
            self.review()
        buffer, policy, count = self.buffer, self.policy, len(steps.agent)
        entries, first, size = buffer.link(steps), steps.ended, None
        if self.graph.is_active and not buffer.is_fed_tensors:
            # So that a few graphs serve all messages, endings and padding get actions too.
            first, size = 0, padded_size(count)
            for name, filler in (("rows", buffer.sink), ("prev", NONE)):
                entries[name] = np.append(entries[name], np.full(size - count, filler))
        result = self.graph(
            entries, first, policy.deterministic, rows=size, version=buffer.capacity
        )
        if buffer.is_fed_tensors:
            self.graph.join()
            chosen: Arrays = buffer.take(
                upload(entries["rows"][first:], buffer.device), *Actions._fields
            )
            return Actions(policy.head.for_environment(chosen["continuous"]), chosen["discrete"])
        deciding = slice(steps.ended - first, count - first)
        actions = Actions(*(values[deciding] for values in result.read().values()))
        policy.check_actions(actions.continuous)
        return actions

    @torch.no_grad()
    def _act(self, entries: Tensors, first: int, _deterministic: bool) -> Tensors:
        """Record the entries, and choose actions for those from `first` on."""
        buffer = self.buffer
        buffer.record(entries)
        if first:
            entries = {name: values[first:] for name, values in entries.items()}
        if not len(rows := entries["rows"]):
            return buffer.take(rows, *Actions._fields)
        seen = buffer.observations(rows) if buffer.spec.stack > 1 else entries
        memory = buffer.columns["memory"].index_select(0, rows)
        chosen = self.policy(
            [seen[name] for name in buffer.obs_names], entries["action_mask"], memory
        )
        stored = chosen._asdict()
        sent = stored.pop("sent_continuous")
        buffer.write(rows, **stored)
        return {} if buffer.is_fed_tensors else {"continuous": sent, "discrete": chosen.discrete}
