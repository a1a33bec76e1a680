"""Field-aware factorisation machine (Juan et al., 2016)."""

import torch
from torch import Tensor

from clickprior_training.network.backbones.base import Backbone, Precomputed, Shape
from clickprior_training.network.backbones.layers import Gains, Linear, Stacked


class FFM(Backbone):
    """logit = linear + Σ⟨v(i, field j), v(j, field i)⟩ over pairs.

    A field's embedding is one short vector for each other field, a quarter of `embedding_size` long.
    """

    upper: Tensor

    def __init__(self, shape: Shape) -> None:
        self.fields, self.rank = shape.fields, max(1, shape.size // 4)
        shape = shape._replace(size=self.fields * self.rank)
        super().__init__(shape)
        self.linear = Linear(shape)
        self.stacked = Stacked(Gains(shape))
        upper = torch.ones(self.fields, self.fields).triu(1).repeat_interleave(self.rank, 1)
        self.register_buffer("upper", upper.reshape(-1, 1), persistent=False)  # picks each pair once

    def forward(self, x: Precomputed) -> Tensor:
        v = self.stacked(x).reshape(-1, self.fields, self.fields, self.rank)
        return self.linear(x) + (v * v.transpose(1, 2)).flatten(1) @ self.upper
