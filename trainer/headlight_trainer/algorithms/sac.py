"""Soft actor-critic for continuous, discrete and hybrid actions."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from headlight_trainer.algorithms.base import AlgorithmContext
from headlight_trainer.algorithms.batches import Batch
from headlight_trainer.algorithms.value_learning import ValueLearning
from headlight_trainer.compute.flat_adam import FlatAdam
from headlight_trainer.compute.gradient_step import Pausing
from headlight_trainer.compute.target_network import TargetNetwork
from headlight_trainer.compute.transfer import Tensors
from headlight_trainer.config.algorithms import SacTraits
from headlight_trainer.config.hyperparameters import SacSettings
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.models.critics import SharedEncoderCritic, TwinCritic, TwinQ
from headlight_trainer.models.heads import FORBIDDEN_LOGIT, SoftActionSample, SquashedGaussianHead
from headlight_trainer.models.placement import place
from headlight_trainer.models.value_bins import ValueBins

_DISCRETE_ENTROPY_FRACTION = 0.2  # of a branch's greatest entropy, as its target
_BIN_UNIT = 0.1  # finer than DQN's, since the policy follows small differences in value
_LEAST_TEMPERATURE = 1e-6
_STATE = "critic_memory"


class SAC(SacTraits, ValueLearning):
    """SAC with tuned entropy coefficients (Haarnoja et al. 2018, arXiv:1812.05905).

    Entropy targets and coefficients are those of ML-Agents. Its extra value network is left out:
    targets come from slow copies of the two critics. With `shared_encoder`, only the critics' loss
    trains the encoders, as in DrQ-v2 (Yarats et al. 2021, arXiv:2107.09645).
    """

    hyper: SacSettings

    def __init__(self, context: AlgorithmContext) -> None:
        super().__init__(context)
        hyper, policy, spec = self.hyper, self.policy, self.policy.spec
        self._head: SquashedGaussianHead = policy.head
        self._bins = None
        if hyper.value_bins:
            self._bins = ValueBins(hyper.value_bins, _BIN_UNIT).to(policy.device)
        self.critic = self._make_critic()
        place(self.critic, policy.device)
        valuing = nn.ModuleDict({"critic": self.critic})
        if hyper.shared_encoder:
            valuing["encoders"] = policy.backbone.encoders
        self.critic_optimizer = FlatAdam(valuing.parameters(), epsilon=hyper.adam_epsilon)
        self._follower = TargetNetwork(valuing, self.critic_optimizer)
        self.target: Any = self._follower.network.critic
        if hyper.shared_encoder:
            # Without a slow copy, each step would move the targets along with the values.
            self.target_encoders: Any = self._follower.network.encoders

        # One coefficient for all continuous actions, then one for each branch. Values are averaged
        # over the branches, so their entropies are too: the coefficients are held divided.
        targets, starts = [], []
        if spec.continuous:
            targets.append(hyper.target_entropy * spec.continuous)
            starts.append(hyper.init_entcoef)
        for size in spec.branches:
            targets.append(_DISCRETE_ENTROPY_FRACTION * math.log(size))
            starts.append(hyper.init_entcoef / len(spec.branches))
        self._target_entropy = torch.tensor(targets, device=policy.device)
        self._log_coefficients = nn.Parameter(
            torch.tensor([math.log(start) for start in starts], device=policy.device)
        )
        self.entropy_coefficients = nn.ParameterList([self._log_coefficients])
        shared = set(valuing.parameters())
        own = [parameter for parameter in policy.parameters() if parameter not in shared]
        self.actor_optimizer = FlatAdam([*own, self._log_coefficients], epsilon=hyper.adam_epsilon)

        # The actor's step uses the critics' features again.
        critics = self._objective(
            self.critic_loss, self.critic_optimizer, keeps=("sensed", "encoded", "last_state")
        )
        actor = self._objective(self.actor_loss, self.actor_optimizer)
        self._step = self._make_step([critics, actor], self._after_step)
        self._critic_step = self._make_step([critics], self._after_step)
        self._critic_only_steps = 0
        self._start_cloning(self.actor_optimizer, own)

    @classmethod
    def make_head(cls, inputs: int, spec: BehaviorSpec, hyper: Any) -> SquashedGaussianHead:
        return SquashedGaussianHead(inputs, spec.continuous, spec.branches)

    def warm_up_critic(self) -> None:
        """Random critics would wreck the actor, so it waits until their targets have caught up."""
        self._critic_only_steps = round(5 / max(self.hyper.tau, 1e-3))

    def critic_loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        """The two critics' errors, and tensors by tag."""
        batch, backbone = self._shifted(batch), self.policy.backbone
        with torch.no_grad():
            encoders = self.target_encoders if self.hyper.shared_encoder else backbone.encoders
            sensed = encoders(batch.next.encoder_inputs)
            features = backbone.after_encoders(sensed, batch.next.layout())
            choice = self._head(features, batch.next.action_mask)
            inputs = [sensed] if self.hyper.shared_encoder else batch.next.encoder_inputs
            encoded, _ = self.target.encode(inputs, batch.next.layout(_STATE))
            value = self._soft_value(self._lesser(self.target(encoded, choice.continuous)), choice)
            target = batch.reward + batch.discount * value

        inputs = batch.encoder_inputs
        outputs: Tensors = {}
        if self.hyper.shared_encoder:
            outputs["sensed"] = backbone.encoders(inputs)
            inputs = [outputs["sensed"]]
        encoded, state = self.critic.encode(inputs, batch.layout(_STATE))
        q = self.critic(encoded, batch.continuous)
        if self._head.branches is not None:
            q = self._head.branches.taken(q, batch.discrete)
        if self._bins:
            losses = self._bins.loss(q, target[..., None]).mean(-1)
        else:
            losses = 0.5 * (q[..., 0].mean(-1) - target).square()
        first, second = (batch.mean(each, dim=1) for each in losses)
        outputs |= {"Losses/Q1 Loss": first, "Losses/Q2 Loss": second, "encoded": encoded}
        if state is not None:
            outputs["last_state"] = state
        return first + second, outputs

    def actor_loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        """The actor's loss plus the entropy coefficients', and tensors by tag."""
        spec = self.policy.spec
        if self.hyper.shared_encoder:
            features = self.policy.backbone.after_encoders(batch.sensed, batch.layout())
        else:
            features = self._shifted(batch).features()
        choice = self._head(features, batch.action_mask)
        q = self._lesser(self.critic(batch.encoded, choice.continuous))
        values = self._soft_value(q, choice)
        entropy, loss = choice.entropy.detach(), -batch.mean(values, dim=1)
        tuning = batch.mean((entropy - self._target_entropy) @ self._log_coefficients)

        metrics = {"Losses/Policy Loss": loss, "Policy/Entropy": entropy.sum(dim=1)}
        for name, value, reward in zip(
            self.signal_names, values.detach(), batch.reward, strict=True
        ):
            metrics[f"Policy/{name.title()} Value"] = value
            if name in self.signals:
                metrics[f"Policy/{name.title()} Reward"] = reward
        coefficients = self._log_coefficients.detach().exp()
        if spec.continuous:
            metrics["Policy/Continuous Entropy Coeff"] = coefficients[0]
        if spec.branches:
            metrics["Policy/Discrete Entropy Coeff"] = coefficients[-len(spec.branches) :].sum()
        if weight := self.hyper.cross_entropy_weight:
            loss = loss + weight * self._cross_entropy(batch, q.detach(), choice)
        return tuning + loss, metrics

    def _make_critic(self) -> TwinQ:
        policy, hyper = self.policy, self.hyper
        shape = (
            policy.spec,
            self.settings.network_settings,
            len(self.signal_names),
            hyper.value_bins,
        )
        if hyper.shared_encoder:
            return SharedEncoderCritic(*shape, policy.backbone.encoders.outputs)
        return TwinCritic(*shape)

    def _lesser(self, outputs: Tensor) -> Tensor:
        """[signals, N, choices]: the lower of the two critics' values."""
        return torch.minimum(*(self._bins(outputs) if self._bins else outputs[..., 0]))

    def _soft_value(self, q: Tensor, choice: SoftActionSample) -> Tensor:
        """[signals, N]: the expectation of the values, plus the entropy's worth."""
        if self._head.branches is not None and choice.log_probs is not None:
            q = (choice.log_probs.exp() * self._head.branches.by_branch(q)).sum(-1)
        return q.mean(-1) + choice.entropy @ self._log_coefficients.detach().exp()

    def _cross_entropy(self, batch: Batch, q: Tensor, choice: SoftActionSample) -> Tensor | float:
        """The discrete choices' cross-entropy with the softmax that maximizes the soft value.

        The soft value's own gradient vanishes for a choice that the policy has all but given up,
        however good the critics then find it. This one's does not.
        """
        branches = self._head.branches
        if branches is None or choice.log_probs is None:
            return 0.0
        count = len(branches.sizes)
        temperatures = count * self._log_coefficients.detach()[-count:, None].exp()
        values = branches.by_branch(torch.where(batch.action_mask, q.mean(0), FORBIDDEN_LOGIT))
        best = (values / temperatures.clamp_min(_LEAST_TEMPERATURE)).softmax(-1)
        return -batch.mean((best * choice.log_probs).sum((1, 2)))

    def _gradient_step(self, progress: float, lr: float) -> Pausing[None]:
        if not len(first_rows := self._sampler.sample(self._sequences_per_batch).rows):
            return
        taken = self.gradient_steps
        actor_waits = taken < self._critic_only_steps or taken % self.hyper.policy_delay
        step = self._critic_step if actor_waits else self._step
        pieces = [
            self._piece_of(first_rows[at], step.padding) for at in self._slices(len(first_rows))
        ]
        result = yield from self._take(step, pieces, lr)
        self._queue.add(result, self._log if self._is_reported else None)

    def _after_step(self, pieces: list[Tensors]) -> Tensors:
        self._follower.follow(self.hyper.tau)
        for piece in pieces:
            if "last_state" in piece:
                # The critic does not run while agents act, so a sequence starts the next one's.
                states = self.buffer.state_tensor(_STATE)
                states.index_copy_(0, piece["continued"], piece["last_state"])
        return {}
