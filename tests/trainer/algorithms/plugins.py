"""Users' code for the tests: algorithms, right and wrong, and an awkward encoder."""

import copy

import torch
from torch import nn

from headlight import DQN, POCA, PPO, SAC, Algorithm, OffPolicyAlgorithm, OnPolicyAlgorithm, QHead


class PlainDQN(OffPolicyAlgorithm):
    recurrent_states = ()

    def __init__(self, context):
        super().__init__(context)
        self.target = copy.deepcopy(self.policy.backbone).requires_grad_(False)
        self.optimizer = torch.optim.Adam(self.policy.parameters(), self.hyper.learning_rate)
        self.policy.head.epsilon.fill_(0.1)

    @classmethod
    def make_head(cls, inputs, spec, hyper):
        return QHead(inputs, spec.branches)

    def train_on(self, batch, lr):
        head = self.policy.head
        with torch.no_grad():
            best = head(batch.next.features(self.target), batch.next.action_mask).amax(2).mean(1)
        q = head(batch.features(), batch.action_mask).gather(2, batch.discrete[..., None])
        loss = nn.functional.huber_loss(q.mean((1, 2)), batch.reward[0] + batch.discount[0] * best)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.target.load_state_dict(self.policy.backbone.state_dict())
        return {"Losses/Value Loss": loss, "Policy/Constant": 3}


class DecayedPPO(PPO):
    def loss(self, batch):
        loss, metrics = super().loss(batch)
        decay = self.policy.head.branches.linear.weight.square().sum()
        return loss + 0.01 * decay, metrics | {"Losses/Decay": decay}


class DivergingPPO(PPO):
    def advance_to(self, step):
        self._gain = 1.0 if step < 700 else torch.inf

    def loss(self, batch):
        loss, metrics = super().loss(batch)
        return self._gain * loss, metrics


class Extension:
    """Adds a layer, a bare weight and a hook, swaps a layer, and looks without gradients first."""

    def __init__(self, context):
        super().__init__(context)
        layers = self.policy.backbone.layers
        self.extra = nn.Linear(self.policy.backbone.outputs, 1)
        self.offset = nn.Parameter(torch.zeros(1))
        self.sizes, self.hook_calls = set(), 0
        self.targets = self.schedule = self.limits = None  # likely names, which must stay free
        layers[2] = nn.Linear(16, 16)
        layers[0].register_forward_hook(self.count)

    def count(self, *_):
        self.hook_calls += 1

    def extend(self, loss, batch):
        with torch.no_grad():
            self.sizes.add(len(batch.features()))
        value, logged = loss(batch)
        return value + (self.extra(batch.features()) + self.offset - 5).square().mean(), logged

    def loss(self, batch):
        return self.extend(super().loss, batch)

    def actor_loss(self, batch):
        return self.extend(super().actor_loss, batch)


class ExtendedPPO(Extension, PPO):
    pass


class ExtendedPOCA(Extension, POCA):
    pass


class ExtendedSAC(Extension, SAC):
    pass


class ExtendedDQN(Extension, DQN):
    pass


class FromScratch(Algorithm):
    def update(self, step):
        yield {"Policy/Transitions": self.buffer.transitions}
        self.buffer.clear()


class Mistyped(OnPolicyAlgorithm):
    def loss(self, batch):
        return batch.advantages.mean(), {}


class LossAlone(OnPolicyAlgorithm):
    def loss(self, batch):
        return self.value(batch).square().mean()


class Unfinished(OnPolicyAlgorithm):
    pass


class OwnSettings(OnPolicyAlgorithm):
    class Settings:
        beta = 0.1


class AwkwardEncoder(nn.Module):
    """BatchNorm, dropout, a sparse gradient, and weights that are frozen, unused, 0-D or 5-D."""

    def __init__(self, shapes, outputs):
        super().__init__()
        size = sum(torch.Size(shape).numel() for shape in shapes.values())
        self.frozen = nn.Linear(size, 32).requires_grad_(False)
        self.unused = nn.Conv3d(2, 2, 2)
        self.table = nn.Embedding(2, outputs, sparse=True)
        self.gain = nn.Parameter(torch.ones(()))
        self.layers = nn.Sequential(nn.BatchNorm1d(32), nn.Dropout(0.05), nn.Linear(32, outputs))

    def forward(self, obs):
        x = self.frozen(torch.cat([each.flatten(1) for each in obs.values()], dim=1))
        return self.gain * self.layers(x) + 0.01 * self.table((x[:, 0] > 0).long())


class RepackingEncoder(nn.Module):
    """Takes new storage whenever it is moved, as an LSTM does under cuDNN."""

    def __init__(self, shapes, outputs):
        super().__init__()
        self.layer = nn.Linear(sum(shape[0] for shape in shapes.values()), outputs)

    def forward(self, obs):
        return self.layer(torch.cat(list(obs.values()), dim=1))

    def _apply(self, *arguments, **options):
        for weight in self.parameters():
            weight.data = weight.data.clone()
        return super()._apply(*arguments, **options)
