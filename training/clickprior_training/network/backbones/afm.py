"""Attentional factorisation machine (Xiao et al., 2017)."""

import torch
from torch import Tensor, nn

from clickprior_training.network.backbones.base import Shape, Share, stack, total
from clickprior_training.network.backbones.lr import LR


class AFM(LR):
    """logit = linear + pᵀ Σ aij (vi ⊙ vj), with a the softmax over pairs of hᵀ relu(W(vi ⊙ vj) + b)."""

    left: Tensor
    right: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        left, right = torch.triu_indices(shape.fields, shape.fields, 1)
        self.register_buffer("left", left, persistent=False)
        self.register_buffer("right", right, persistent=False)
        self.attention = nn.Sequential(nn.Linear(shape.size, 8), nn.ReLU(), nn.Linear(8, 1, bias=False))
        self.p = nn.Parameter(torch.full((shape.size, 1), len(left) / 16))  # undoes the averaging, at first

    def share(self, part: int, v: Tensor, rows: Tensor | None) -> Share:
        return v, self.linear(part, v)

    def forward(self, shares: list[Share]) -> Tensor:
        v = stack(shares)
        pairs = v.index_select(1, self.left) * v.index_select(1, self.right)
        attention = torch.softmax(self.attention(pairs).transpose(1, 2), -1)
        return total([share[1:] for share in shares])[0] + (attention @ pairs)[:, 0] @ self.p
