"""Soft actor-critic for continuous, discrete and hybrid actions."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from headlight_trainer.algorithms.base import AlgorithmContext, Metrics, Objective
from headlight_trainer.algorithms.off_policy import ValueLearning
from headlight_trainer.compute.transfer import Tensors
from headlight_trainer.config.algorithms import SacTraits
from headlight_trainer.config.hyperparameters import SacSettings
from headlight_trainer.envs.spec import BehaviorSpec
from headlight_trainer.models.batch import Batch
from headlight_trainer.models.critics import SharedEncoderCritic, TwinCritic, TwinQ
from headlight_trainer.models.heads import FORBIDDEN_LOGIT, SoftActionSample, SquashedGaussianHead
from headlight_trainer.models.value_bins import ValueBins

_DISCRETE_ENTROPY_FRACTION = 0.2  # of a branch's greatest entropy, as its target
_BIN_UNIT = 0.1  # finer than DQN's, since the policy follows small differences in value
_MIN_TEMPERATURE = 1e-6
_MAX_CLONED_COEFFICIENT, _CLONED_DELAY = 0.01, 10
_STATE = "critic_memory"


class SAC(SacTraits, ValueLearning):
    """SAC with tuned entropy coefficients (Haarnoja et al. 2018, arXiv:1812.05905).

    Entropy targets and coefficients are those of ML-Agents. Its extra value network is left out:
    targets come from slow copies of the two critics. With `shared_encoder`, only the critics' loss
    trains the encoders, as in DrQ-v2 (Yarats et al. 2021, arXiv:2107.09645).
    """

    hyper: SacSettings
    loss_is_static = True

    def __init__(self, context: AlgorithmContext) -> None:
        super().__init__(context)
        hyper, policy, spec = self.hyper, self.policy, self.policy.spec
        self._bins = ValueBins(hyper.value_bins, _BIN_UNIT) if hyper.value_bins else None
        self.critic = self._make_critic()
        self.target = self.target_of(self.critic, hyper.tau)
        if hyper.shared_encoder:
            # Without a slow copy, each step would move the targets along with the values.
            self.target_encoders = self.target_of(policy.backbone.encoders, hyper.tau)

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
        self.entropy_coefficients = nn.ParameterList([torch.tensor(starts).log()])  # their logs

    @classmethod
    def make_head(cls, inputs: int, spec: BehaviorSpec, hyper: Any) -> SquashedGaussianHead:
        return SquashedGaussianHead(inputs, spec.continuous, spec.branches)

    def objectives(self) -> dict[str, Objective]:
        shared = [*self.policy.backbone.encoders.parameters()] if self.hyper.shared_encoder else []
        own = [weight for weight in self.policy.parameters() if weight not in set(shared)]
        return {
            "critic": Objective(self.critic_loss, [self.critic, *shared]),
            "actor": Objective(
                self.actor_loss, [*own, self.entropy_coefficients], every=self.hyper.policy_delay
            ),
        }

    def warm_up_critic(self) -> None:
        """Random critics would wreck the actor, so it waits until their targets have caught up."""
        self.update_schedule.learner.objectives["actor"].start = round(
            5 / max(self.hyper.tau, 1e-3)
        )

    def begin_update(self, progress: float) -> Metrics:
        if cloning := self.update_schedule.cloning:
            holds = cloning.holds_clone(progress * self.settings.max_steps)
            # Step for step, the actor outruns cloning toward actions that the critics never saw.
            delay = self.hyper.policy_delay * (_CLONED_DELAY if holds else 1)
            self.update_schedule.learner.objectives["actor"].every = delay
            if holds:  # the entropy stays below its target, so these would grow without end
                self.entropy_coefficients[0].data.clamp_max_(math.log(_MAX_CLONED_COEFFICIENT))
        return super().begin_update(progress)

    def critic_loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        """Return the two critics' errors, and tensors to log, by tag."""
        backbone = self.policy.backbone
        with torch.no_grad():
            encoders = self.target_encoders if self.hyper.shared_encoder else backbone.encoders
            sensed = encoders(batch.next.encoder_inputs)
            features = backbone.unroll(backbone.layers(sensed), batch.next.layout())
            choice = self.policy.head(features, batch.next.action_mask)
            inputs = [sensed] if self.hyper.shared_encoder else batch.next.encoder_inputs
            encoded, _ = self.target.encode(inputs, batch.next.layout(_STATE))
            value = self._soft_value(self._lesser(self.target(encoded, choice.continuous)), choice)
            target = batch.reward + batch.discount * value

        inputs = batch.encoder_inputs
        if self.hyper.shared_encoder:
            inputs = [backbone.encoders(inputs)]
            batch.keep(sensed=inputs[0])
        encoded, state = self.critic.encode(inputs, batch.layout(_STATE))
        batch.keep(encoded=encoded)  # the actor's step uses the critics' features again
        if state is not None:
            batch.keep(critic_memory_after=state)
        q = self.critic(encoded, batch.continuous)
        if self.policy.head.branches is not None:
            q = self.policy.head.branches.taken(q, batch.discrete)
        if self._bins:
            losses = self._bins.loss(q, target[..., None]).mean(-1)
        else:
            losses = 0.5 * (q[..., 0].mean(-1) - target).square()
        first, second = (batch.mean(each, dim=1) for each in losses)
        return first + second, {"Losses/Q1 Loss": first, "Losses/Q2 Loss": second}

    def actor_loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        """Return the actor's loss plus the entropy coefficients', and tensors to log, by tag."""
        spec, backbone = self.policy.spec, self.policy.backbone
        if self.hyper.shared_encoder:
            features = backbone.unroll(backbone.layers(batch.sensed), batch.layout())
        else:
            features = batch.features()
        choice = self.policy.head(features, batch.action_mask)
        q = self._lesser(self.critic(batch.encoded, choice.continuous))
        values = self._soft_value(q, choice)
        entropy, loss = choice.entropy.detach(), -batch.mean(values, dim=1)
        tuning = batch.mean((entropy - self._target_entropy) @ self.entropy_coefficients[0])

        metrics = {"Losses/Policy Loss": loss, "Policy/Entropy": batch.mean(entropy.sum(dim=1))}
        for name, value, reward in zip(
            self.signal_names, values.detach(), batch.reward, strict=True
        ):
            metrics[f"Policy/{name.title()} Value"] = batch.mean(value)
            if name in self.signals:
                metrics[f"Policy/{name.title()} Reward"] = batch.mean(reward)
        coefficients = self.entropy_coefficients[0].detach().exp()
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
        if self.policy.head.branches is not None and choice.log_probs is not None:
            q = (choice.log_probs.exp() * self.policy.head.branches.by_branch(q)).sum(-1)
        return q.mean(-1) + choice.entropy @ self.entropy_coefficients[0].detach().exp()

    def _cross_entropy(self, batch: Batch, q: Tensor, choice: SoftActionSample) -> Tensor | float:
        """The discrete choices' cross-entropy with the softmax that maximizes the soft value.

        The soft value's own gradient vanishes for a choice that the policy has all but given up,
        however good the critics then find it. This one's does not.
        """
        branches = self.policy.head.branches
        if branches is None or choice.log_probs is None:
            return 0.0
        count = len(branches.sizes)
        temperatures = count * self.entropy_coefficients[0].detach()[-count:, None].exp()
        values = branches.by_branch(torch.where(batch.action_mask, q.mean(0), FORBIDDEN_LOGIT))
        best = (values / temperatures.clamp_min(_MIN_TEMPERATURE)).softmax(-1)
        return -batch.mean((best * choice.log_probs).sum((1, 2)))
