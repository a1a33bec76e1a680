"""Field-aware factorisation machine (Juan et al., 2016)."""

import torch
from torch import Tensor

from clickprior_training.network.backbones.base import Gains, Shape, Share, stack, total
from clickprior_training.network.backbones.lr import LR


class FFM(LR):
    """logit = linear + Σ⟨v(i, field j), v(j, field i)⟩ over pairs.

    A field's embedding is one short vector for each other field, a quarter of `embedding_size` long.
    """

    upper: Tensor

    def __init__(self, shape: Shape) -> None:
        self.fields, self.rank = shape.fields, max(1, shape.size // 4)
        super().__init__(shape._replace(size=self.fields * self.rank))
        self.gains = Gains(shape)
        upper = torch.ones(self.fields, self.fields).triu(1).repeat_interleave(self.rank, 1)
        self.register_buffer("upper", upper.reshape(-1, 1), persistent=False)

    def share(self, part: int, v: Tensor, rows: Tensor | None) -> Share:
        return self.gains.applied(part, v), self.linear(part, v)

    def forward(self, shares: list[Share]) -> Tensor:
        v = stack(shares).reshape(-1, self.fields, self.fields, self.rank)
        return total([share[1:] for share in shares])[0] + (v * v.transpose(1, 2)).flatten(1) @ self.upper
