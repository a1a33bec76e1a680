"""Attentional factorisation machine (Xiao et al., 2017)."""

import torch
from torch import Tensor, nn

from clickprior_training.network.backbones.base import Backbone, Precomputed, Shape
from clickprior_training.network.backbones.layers import Gains, Linear, Stacked


class AFM(Backbone):
    """logit = linear + pᵀ Σ aij (vi ⊙ vj), with a the softmax over pairs of hᵀ relu(W(vi ⊙ vj) + b)."""

    left: Tensor
    right: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.linear = Linear(shape)
        self.stacked = Stacked(Gains(shape))
        left, right = torch.triu_indices(shape.fields, shape.fields, 1)
        self.register_buffer("left", left, persistent=False)
        self.register_buffer("right", right, persistent=False)
        h = nn.Linear(8, 1, bias=False)
        self.attention = nn.Sequential(nn.Linear(shape.size, 8), nn.ReLU(), h)
        self.p = nn.Parameter(torch.full((shape.size, 1), float(len(left))))
        nn.init.zeros_(h.weight)  # so that, with this p, it starts as a factorisation machine

    def forward(self, x: Precomputed) -> Tensor:
        v = self.stacked(x)
        pairs = v.index_select(1, self.left) * v.index_select(1, self.right)  # [batch, pairs, size]
        attention = torch.softmax(self.attention(pairs).transpose(1, 2), -1)  # [batch, 1, pairs]
        return self.linear(x) + (attention @ pairs)[:, 0] @ self.p
