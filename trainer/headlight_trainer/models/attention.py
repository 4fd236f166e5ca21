"""Self-attention over sets: the entities of a BufferSensor, or the members of a group."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from headlight_trainer.models.layers import LayerNorm, dense

HEADS = 4
ENTITY_WIDTH = 128
ABSENT_SCORE = -1e6
MIN_PRESENT = 0.01  # an entity whose squares sum to less is padding


def embedding(inputs: int, width: int) -> nn.Linear:
    """A linear layer with the small weights that ML-Agents gives the layers of attention."""
    return dense(inputs, width, gain=(0.125 * inputs / width) ** 0.5)


class SetPooling(nn.Module):
    """One residual self-attention block, and then the mean of the members."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.head_width = max(1, width // HEADS)
        self.norm = LayerNorm()
        self.query_key_value = dense(width, 3 * HEADS * self.head_width, gain=0.125**0.5)
        self.output = embedding(HEADS * self.head_width, width)

    def forward(self, members: Tensor, present: Tensor) -> Tensor:
        """[N, M, width] and [N, M] -> [N, width]."""
        members = self.norm(members)
        parts = self.query_key_value(members).unflatten(2, (3, HEADS, self.head_width))
        query, key, value = parts.permute(2, 0, 3, 1, 4)
        # Written out, since the fused kernels have no second derivative and GAIL needs one.
        scores = query @ key.transpose(2, 3) / self.width**0.5
        attended = torch.where(present[:, None, None], scores, ABSENT_SCORE).softmax(3) @ value
        mixed = self.norm(members + self.output(attended.transpose(1, 2).flatten(2)))
        return (mixed * present[..., None]).sum(1) / present.sum(1, keepdim=True).clamp_min(1)


class EntityAttention(nn.Module):
    """Summarizes all BufferSensors, each entity seen together with the agent's other inputs."""

    def __init__(self, entity_sizes: Sequence[int], own_size: int) -> None:
        super().__init__()
        self.own = (
            nn.Sequential(
                embedding(own_size, ENTITY_WIDTH),
                nn.SiLU(),
                embedding(ENTITY_WIDTH, len(entity_sizes) * ENTITY_WIDTH),
            )
            if own_size
            else None
        )
        self.entities = nn.ModuleList(embedding(size, ENTITY_WIDTH) for size in entity_sizes)
        self.pooling = SetPooling(ENTITY_WIDTH)

    def forward(self, own: Tensor | None, buffers: Sequence[Tensor]) -> Tensor:
        embedded = [layer(buffer) for layer, buffer in zip(self.entities, buffers, strict=True)]
        if self.own is not None:
            # The same as joining it to every entity, but computed once.
            shifts = self.own(own)[:, None].chunk(len(buffers), dim=2)
            embedded = [part + shift for part, shift in zip(embedded, shifts, strict=True)]
        present = torch.cat([b.detach().square().sum(2) >= MIN_PRESENT for b in buffers], dim=1)
        return self.pooling(nn.functional.silu(torch.cat(embedded, dim=1)), present)
