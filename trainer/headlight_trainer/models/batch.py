"""A minibatch as a loss sees it."""

import torch
from torch import Tensor

from headlight_trainer.compute.transfer import Tensors
from headlight_trainer.models.backbone import Backbone, SequenceLayout
from headlight_trainer.models.normalization import as_float
from headlight_trainer.models.policy import Policy
from headlight_trainer.storage.minibatches import NEXT, WEIGHT


class Batch:
    """N steps on the training device, with S reward signals. Columns are read as attributes.

    Every batch has `action_mask` [N, choices], `continuous` [N, dimensions] and `discrete`
    [N, branches]. An on-policy one adds `log_prob` [N, dimensions + branches], `advantage` [N] and
    `returns` [N, S]. An off-policy one adds `reward` and `discount` [S, N], and `next`.

    For a static loss with a memory, some steps may be padding, which `mean` leaves out.
    """

    def __init__(self, tensors: Tensors, policy: Policy, prefix: str = "") -> None:
        self.tensors = tensors
        self.kept: Tensors = {}
        self._policy = policy
        self._prefix = prefix
        self._parts: dict[str, Batch] = {}
        self._inputs: list[Tensor] = []
        self._features: dict[tuple[int, str, bool], Tensor] = {}

    def __getattr__(self, name: str) -> Tensor:
        if (tensor := self.tensors.get(self._prefix + name)) is None:
            raise AttributeError(f"This batch has no '{name}', only {', '.join(self.tensors)}.")
        return tensor

    def part(self, prefix: str) -> "Batch":
        """Return the columns whose names begin with `prefix`, as a batch of their own."""
        if prefix not in self._parts:
            self._parts[prefix] = Batch(self.tensors, self._policy, self._prefix + prefix)
        return self._parts[prefix]

    @property
    def next(self) -> "Batch":
        """What each step led to: its `inputs`, `features` and `action_mask`."""
        return self.part(NEXT)

    @property
    def obs(self) -> list[Tensor]:
        """Each sensor's observations as they were stored."""
        sensors = range(len(self._policy.spec.sensors))
        return [self.tensors[f"{self._prefix}obs_{at}"] for at in sensors]

    @property
    def encoder_inputs(self) -> list[Tensor]:
        """What a backbone takes: frames are still bytes, and rows are those of the `layout`."""
        if not self._inputs:
            self._inputs = self._policy.inputs(self.obs)
        return self._inputs

    @property
    def inputs(self) -> list[Tensor]:
        """Each sensor's N observations, normalized, and with images in 0..1."""
        inputs = self.encoder_inputs
        if self._prefix and (layout := self.layout()):
            inputs = [x[layout.order.take(layout.wanted)] for x in inputs]
        return [as_float(x) for x in inputs]

    def features(self, backbone: Backbone | None = None, state: str = "memory") -> Tensor:
        """Run a backbone, by default the policy's, and return [N, outputs].

        Its LSTM starts from the column `state`. A second call reuses the result.
        """
        if backbone is None:
            backbone = self._policy.backbone
        key = id(backbone), state, torch.is_grad_enabled()
        if key not in self._features:
            encoded = backbone(self.encoder_inputs)
            self._features[key] = backbone.unroll(encoded, self.layout(state))
        return self._features[key]

    def mean(self, values: Tensor, dim: int = 0) -> Tensor:
        """Average all values of the real steps, which lie along `dim`."""
        if WEIGHT not in self.tensors:
            return values.mean()
        return (values.movedim(dim, -1) * self.tensors[WEIGHT]).mean()

    def keep(self, **tensors: Tensor) -> None:
        """Make these columns of the batch, without gradients, for the losses that come later."""
        self.kept |= {name: tensor.detach() for name, tensor in tensors.items()}

    def layout(self, state: str = "memory") -> SequenceLayout | None:
        """Return how the rows line up in time, if there is a memory."""
        if f"{self._prefix}order" not in self.tensors:
            return None
        return SequenceLayout(self.order, self.wanted, getattr(self, state))
